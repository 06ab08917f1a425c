#!/usr/bin/env python3
"""Builds the models of benches/race/models.py for GPUs, and runs their Metal sources on the host at reduced sizes.

    check_gpu_models.py target/release/upat [NAME ...]

Each model is compiled by each target's own compiler, on a null device. Its reduced form then runs through the test
suite's headers for Metal, and must agree with ONNX Runtime. It goes on after a failure, and needs no GPU.
Needs cargo, clang, NVRTC, and `pip install torch transformers timm onnx onnxscript onnxruntime`.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
LISTED = runpy.run_path(str(ROOT / "benches/race/models.py"))
FOLDER = Path.home() / ".cache/upat-models"
TARGETS = "cuda:sm_90,ptx:sm_90,amd:gfx1100,amd:gfx942,metal"


def model(name: str, table: str) -> Path:
    """It is fetched or exported once."""
    path = FOLDER / name / ("model.onnx" if table == "MODELS" else "reduced/model.onnx")
    if not path.with_name("inputs.npz").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_name("inputs.npz"), **LISTED[table][name][0](path))
    return path


def succeed(command: list[str], **settings: str) -> str:
    done = subprocess.run(command, check=False, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr).strip()[-1500:])
    return done.stdout


def build(upat: str, name: str, target: str) -> str:
    path = model(name, "MODELS")
    command = [upat, "run", str(path), f"--inputs={path.with_name('inputs.npz')}", f"--device=null:{target}", "--compile"]
    return succeed(command).splitlines()[-1]


def run_for_metal(name: str) -> str:
    path = model(name, "REDUCED")
    feeds = dict(np.load(path.with_name("inputs.npz")))
    wanted = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for key, array in feeds.items():
            array.tofile(folder / f"{key}.bin")
            (folder / f"{key}.shape").write_text(" ".join(map(str, array.shape)))
        cargo = ["cargo", "test", f"--manifest-path={ROOT / 'Cargo.toml'}", "--locked", "--test=suite", "--"]
        succeed([*cargo, "--ignored", "--exact", "models::for_metal_on_the_host"], UPAT_MODEL=str(path), UPAT_ARRAYS=scratch)
        found = np.fromfile(folder / "result.bin", wanted.dtype)
    error = np.linalg.norm(found - wanted.ravel()) / np.linalg.norm(wanted) if found.size == wanted.size else np.inf
    if not error <= LISTED["REDUCED"][name][1]:
        raise RuntimeError(f"wrong result: {found.size} elements, with an error of {error:.1e} of the norm")
    return f"runs on the host, with an error of {error:.1e} of the norm"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("upat", help="the binary")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--targets", default=TARGETS, help=f"some of {TARGETS}")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in LISTED["MODELS"]]:
        parser.error(f"there is no model {unknown[0]}; choose among {', '.join(LISTED['MODELS'])}")
    failures = 0
    for name in args.names or LISTED["MODELS"]:
        for target in args.targets.split(","):
            start = time.perf_counter()
            try:
                outcome = run_for_metal(name) if target == "metal" else build(args.upat, name, target)
            except (RuntimeError, OSError) as error:
                outcome = f"FAILED: {error}"
                failures += 1
            print(f"{name} for {target}, {time.perf_counter() - start:.0f} s: {outcome}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
