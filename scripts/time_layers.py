#!/usr/bin/env python3
"""Times `upat emit` on programs of 100 and 1,000 layers, each with weights of its own. The argument is the binary."""

import os
import subprocess
import sys
import tempfile
import time

LAYER = """fn layer(x, w, b) {
    let centred = x - reduce_add(x, [1]) / 64.0;
    x + max(matmul(centred / sqrt(reduce_add(centred * centred, [1]) + 1e-5), w) + b, 0.0)
}"""


def measure(layers: int, target: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    params = "".join(f", w{at}: f32[64, 64], b{at}: f32[64]" for at in range(layers))
    body = "".join(f"let x = layer(x, w{at}, b{at});\n" for at in range(layers))
    with tempfile.NamedTemporaryFile("w", buffering=1) as file:
        file.write(f"{LAYER}\nfn main(x: f32[n, 64]{params}) {{\n{body}x }}\n")
        start = time.perf_counter()
        child = subprocess.Popen([sys.argv[1], "emit", file.name, "--target", target], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss / 1e3


for name in ["cpu:avx2", "cuda:sm_90"]:
    (short, small), (long, large) = (min(measure(layers, name) for _ in range(2)) for layers in (100, 1000))
    print(f"{name}: {short:.2f} s and {small:.0f} MB; {long:.2f} s ({long / short:.1f}x) and {large:.0f} MB ({large / small:.1f}x)")
