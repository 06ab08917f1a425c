"""Runs upat's selftest on an NVIDIA card, races PyTorch there, and writes one report. scripts/check_card.sh starts it.

Each step is a process of its own with a limit on its time, so a failure or a hang costs only that step. Each result is
compared with PyTorch's in f32. A time is the median of several batches of calls, by the card's clock. TF32 is off.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from card_cases import Case, Param, Tensors, cases

BATCH = 10
# In seconds: the whole run, and the most that one step of each kind gets.
BUDGET = 570
LIMITS = {"about": 60, "selftest": 240, "race": 90, "inductor": 120}
SELFTEST_GROUPS = ["hazards", "ops", "functions", "schedules", "random", "ordered", "layers", "kernels"]
# PyTorch's name for each dtype, and the error that is allowed, as a share of the reference's norm.
DTYPES = {"f32": ("float32", 1e-4), "f16": ("float16", 2e-2), "bf16": ("bfloat16", 2e-2), "i64": ("int64", 0)}


def tell(**figures: float | str) -> None:
    """Gives figures to the process that writes the report."""
    print("figures:", json.dumps(figures), flush=True)


def start_torch() -> Any:
    import torch
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    return torch


def random_tensor(torch: Any, param: Param, device: str) -> Any:
    if param.dtype == "i64":
        return torch.randint(int(param.scale), param.shape, device=device)
    return (torch.randn(param.shape, device=device) * param.scale).to(getattr(torch, DTYPES[param.dtype][0]))


def save(path: Path, params: dict[str, Param], tensors: Tensors) -> None:
    """As a safetensors file, which needs neither NumPy nor that package."""
    header = {}
    end = 0
    for name, tensor in tensors.items():
        offsets = [end, end + tensor.nbytes]
        header[name] = {"dtype": params[name].dtype.upper(), "shape": params[name].shape, "data_offsets": offsets}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            on_host = tensor.cpu().contiguous()
            file.write(ctypes.string_at(on_host.data_ptr(), on_host.nbytes))


def load(torch: Any, path: Path) -> Any:
    """The only array of a safetensors file."""
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    array = json.loads(content[8:start])["out"]
    return torch.frombuffer(content[start:], dtype=getattr(torch, DTYPES[array["dtype"].lower()][0])).view(array["shape"])


def median_us(torch: Any, device: str, call: Callable[[], Any]) -> float:
    def batch() -> float:
        if device == "cpu":
            began = time.perf_counter()
            for _ in range(BATCH):
                call()
            return (time.perf_counter() - began) * 1e6 / BATCH
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(BATCH):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / BATCH

    return statistics.median([batch() for _ in range(12)][5:])


def about(device: str) -> None:
    torch = start_torch()
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU, at small sizes"
    print(f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, on {name}")
    source, target = torch.ones(2, 1 << 27 if device == "cuda" else 1 << 16, device=device)
    print(f"A copy moves {2 * source.nbytes / median_us(torch, device, lambda: target.copy_(source)) / 1e3:.0f} GB/s")


def contend(step: str, case: Case, args: argparse.Namespace) -> None:
    """The step `race` times PyTorch and upat, and the step `inductor` only that."""
    torch = start_torch()
    tensors = {name: random_tensor(torch, param, args.device) for name, param in case.params.items()}
    widened = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
    reference = case.function(torch.nn.functional, widened)
    tolerance = max(DTYPES[param.dtype][1] for param in case.params.values())

    def check(who: str, result: Any) -> None:
        if result.shape != reference.shape:
            sys.exit(f"{who} gives the shape {list(result.shape)}, not {list(reference.shape)}")
        error = ((result.to(reference) - reference).norm() / reference.norm()).item()
        if not error <= tolerance:
            sys.exit(f"{who} gives a wrong result: its error is {error:.1e} of the norm")

    who = "inductor" if step == "inductor" else "peer"
    function = torch.compile(case.function) if step == "inductor" else case.function
    result = function(torch.nn.functional, tensors)
    check(who, result)
    tell(**{who: median_us(torch, args.device, lambda: function(torch.nn.functional, tensors))})
    if step == "inductor":
        return
    tell(bytes=sum(tensor.nbytes for tensor in [result, *tensors.values()]))

    program, inputs, output = (args.scratch / name for name in ["case.uop", "inputs.safetensors", "out.safetensors"])
    program.write_text(case.text())
    save(inputs, case.params, tensors)
    command = [args.upat, "bench", program, "--inputs", inputs, "--output", output, "--device", args.device]
    done = subprocess.run([*command, "--json", f"--batch={BATCH}"], stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"upat ended with status {done.returncode}")
    check("upat", load(torch, output))
    tell(upat=json.loads(done.stdout)["median_us"])


class Report:
    def __init__(self, path: Path, all_cases: dict[str, Case]) -> None:
        self.path = path
        self.cases = all_cases
        self.start = time.monotonic()
        self.figures: dict[str, dict[str, float]] = {name: {} for name in all_cases}
        self.notes: list[str] = []
        self.failures: list[str] = []

    def run(self, title: str, command: list[str], limit: int) -> str:
        """Gives what the command printed, and notes its failure."""
        sys.stderr.write(f"{title}\n")
        seconds = min(limit, BUDGET - (time.monotonic() - self.start))
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            failure = run_for(seconds, command, log) if seconds > 1 else "no time was left"
            log.seek(0)
            text = log.read().strip()
        if failure:
            self.failures.append(f"### {title}: {failure}\n\n```text\n{text[-1500:]}\n```")
        return text

    def row(self, name: str) -> str:
        case = self.cases[name]
        figures = self.figures[name]
        cells = [f"{figures[who]:.1f}" if who in figures else "-" for who in ["upat", "peer", "inductor"]]
        if "upat" not in figures:
            return f"| {name} | {case.peer} | {' | '.join(cells)} | - | - |"
        own = figures["upat"]
        rate = f"{case.flops / own / 1e6:.3g} TFLOP/s" if case.flops else f"{figures['bytes'] / own / 1e3:.0f} GB/s"
        fastest = min(figures[who] for who in ["peer", "inductor"] if who in figures)
        return f"| {name} | {case.peer} | {' | '.join(cells)} | {fastest / own:.0%} | {rate} |"

    def write(self) -> None:
        head = "| Case | Peer | upat, us | Peer, us | Inductor, us | Speed beside the faster | upat's rate |"
        table = "\n".join([head, "|---" * 7 + "|", *map(self.row, self.cases)])
        end = f"{len(self.failures)} step(s) failed, in {time.monotonic() - self.start:.0f} s."
        self.path.write_text("\n\n".join(["# upat beside PyTorch", *self.notes, table, end, *self.failures]) + "\n")


def run_for(seconds: float, command: list[str], log: Any) -> str:
    """Says why the command failed, if it did. The processes that it started end with it."""
    try:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    except OSError as error:
        return str(error)
    try:
        status = process.wait(seconds)
        return f"status {status}" if status else ""
    except subprocess.TimeoutExpired:
        return f"not done after {seconds:.0f} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_all(args: argparse.Namespace, chosen: dict[str, Case], scratch: str) -> int:
    report = Report(args.report, chosen)
    report.write()
    myself = [sys.executable, "-B", __file__, args.upat, f"--scratch={scratch}", *["--cpu"] * args.cpu]
    report.notes.append(f"```text\n{report.run('about', [*myself, '--step=about'], LIMITS['about'])}\n```")

    def selftest(group: str) -> str:
        command = [args.upat, "selftest", f"--device={args.device}", f"--only={group}/"]
        return report.run(f"selftest {group}", command, LIMITS["selftest"])[:3000]

    # Its time goes into compiling, and a fault on the card spoils the rest of a process.
    with ThreadPoolExecutor(len(SELFTEST_GROUPS)) as pool:
        texts = list(pool.map(selftest, SELFTEST_GROUPS[-2:] if args.cpu else SELFTEST_GROUPS))
    lines = dict.fromkeys(line for text in texts for line in text.splitlines() if not line.startswith("all "))
    report.notes.append("\n".join(["```text", *lines, "```"]))
    report.write()
    # Inductor compiles for longest, so it gets the time that is left.
    steps = [("race", name) for name in chosen]
    steps += [("inductor", name) for name, case in chosen.items() if not case.is_library_call]
    for step, name in steps:
        text = report.run(f"{step} {name}", [*myself, f"--step={step}", f"--case={name}"], LIMITS[step])
        for line in text.splitlines():
            if line.startswith("figures:"):
                report.figures[name] |= json.loads(line.removeprefix("figures:"))
        report.write()
    print(args.report.read_text())
    return int(bool(report.failures))


def main() -> int:
    parser = argparse.ArgumentParser(prog="check_card.sh", description=__doc__)
    parser.add_argument("upat", help="the binary")
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--report", type=Path, default=Path("card.md"))
    parser.add_argument("--cpu", action="store_true", help="try the script itself, on the CPU and at small sizes")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    args.device = "cpu" if args.cpu else "cuda"
    known = cases(is_small=args.cpu)
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no case {unknown[0]}; choose among {', '.join(known)}")
    if not os.access(args.report.parent, os.W_OK):
        parser.error(f"cannot write {args.report}; name another file with --report")
    if args.step == "about":
        about(args.device)
    elif args.step:
        contend(args.step, known[args.case], args)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            return run_all(args, {name: known[name] for name in args.names or known}, scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
