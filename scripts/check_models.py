#!/usr/bin/env python3
"""Holds real models to ONNX Runtime's results, on each device that runs here, and measures their memory.

    check_models.py target/release/upat

It fetches or exports the models of benches/race/models.py that it needs, once.
Needs `pip install torch transformers timm onnx onnxscript onnxruntime`.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

LISTED = runpy.run_path(str(Path(__file__).resolve().parent.parent / "benches/race/models.py"))
FOLDER = Path.home() / ".cache/upat-models"
# GNU time gives the peak memory of a process and of the compilers that it starts.
TIME = ["/usr/bin/time", "--format=%M"]


def model(name: str) -> Path:
    path = FOLDER / name / "model.onnx"
    if not path.with_name("inputs.npz").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_name("inputs.npz"), **LISTED["MODELS"][name][0](path))
    return path


def run(path: Path, inputs: Path, device: str, scratch: Path) -> str:
    """Checks one run, and says what it took."""
    command = [sys.argv[1], "run", str(path), f"--inputs={inputs}", f"--device={device}", f"--output={scratch}/all.npz"]
    environment = os.environ | {"UPAT_CACHE": f"{scratch}/cache"}
    start = time.perf_counter()
    done = subprocess.run(TIME + command, check=False, env=environment, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    assert done.returncode == 0, done.stderr
    session = onnxruntime.InferenceSession(path)
    found = np.load(scratch / "all.npz")
    for output, wanted in zip(session.get_outputs(), session.run(None, dict(np.load(inputs))), strict=True):
        assert found[output.name].shape == wanted.shape, (path, device)
        assert np.linalg.norm(found[output.name] - wanted) <= 1e-4 * np.linalg.norm(wanted), (path, device)
    return f"{seconds:.2f} s, {int(done.stderr.split()[-1]) / 1024:.0f} MB"


def main(scratch: Path) -> None:
    entries = []
    for batch, length in [(1, 1), (1, 128), (8, 37)]:
        np.savez(scratch / "tokens.npz", **LISTED["sentences"](batch, length, "token_type_ids"))
        print(f"minilm, {batch}x{length} tokens: {run(model('minilm'), scratch / 'tokens.npz', 'cpu', scratch)}")
        entries.append(sorted((scratch / "cache").rglob("*")))
    assert entries[0] == entries[1] == entries[2], "MiniLM was compiled again"
    for name in ["resnet50", "bert"]:
        path = model(name)
        size = sum(file.stat().st_size for file in path.parent.glob("model.onnx*")) / 2**20
        cold, warm = (run(path, path.with_name("inputs.npz"), "cpu", scratch) for _ in range(2))
        print(f"{name}, {size:.0f} MB: {cold} with an empty cache, then {warm}")
    for name in ["minilm", "resnet18"]:
        path = model(name)
        for device in ["opencl", "webgpu"]:
            print(f"{name} on {device}: {run(path, path.with_name('inputs.npz'), device, scratch)}")
        cubin = scratch / "model.cubin"
        subprocess.run([sys.argv[1], "emit", path, "--target=cuda:sm_90", "--stage=cubin", "-o", cubin], check=True)
        print(f"{name} for cuda:sm_90: {cubin.stat().st_size} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
