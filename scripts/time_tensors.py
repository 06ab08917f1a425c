#!/usr/bin/env python3
"""Times the tensor stage, with its saturation, on models and on programs of 100 and 1,000 layers.

    time_tensors.py target/release/upat ~/.cache/upat-models/*

Each folder has a `model.onnx` and its `inputs.npz`, as benches/race/race_models.py leaves them.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LAYER = """fn layer(x, q, k, v, gain) {
    let centred = x - reduce_add(x, [1]) / 16.0;
    let h = centred / sqrt(reduce_add(centred * centred, [1]) + 1e-5) * gain;
    let e = exp(matmul(matmul(h, q) * 0.25, permute(matmul(h, k), [1, 0])));
    x + matmul(e / reduce_add(e, [1]), matmul(h, v))
}"""


def milliseconds(*arguments: str | Path) -> float:
    """The least of three runs, each with an empty cache."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            profile = Path(folder) / "profile.json"
            command = [sys.argv[1], "run", *arguments, "--device", "null:cpu", "--profile", profile]
            subprocess.run(command, check=True, capture_output=True, env=os.environ | {"UPAT_CACHE": folder})
            events = json.loads(profile.read_text())["traceEvents"]
        times.append(max(event["dur"] for event in events if event["name"].endswith(": tensor")) / 1e3)
    return min(times)


def layers(count: int) -> float:
    weights = [f"const {name}{at}: f32[16, 16]" for at in range(count) for name in "qkv"]
    gains = [f"const gain{at}: f32[16]" for at in range(count)]
    body = "".join(f"let x = layer(x, q{at}, k{at}, v{at}, gain{at});\n" for at in range(count))
    with tempfile.NamedTemporaryFile("w", suffix=".uop", buffering=1) as file:
        file.write(f"{LAYER}\nfn main(x: f32[32, 16], {', '.join(weights + gains)}) {{\n{body}x }}\n")
        return milliseconds(file.name, "--math", "fast")


for model in map(Path, sys.argv[2:]):
    usual, fast = (
        milliseconds(model / "model.onnx", "--inputs", model / "inputs.npz", "--math", math) for math in ["default", "fast"]
    )
    print(f"{model.name}: {usual:.1f} ms, and {fast:.1f} ms with fast math")
short = layers(100)
long = layers(1000)
print(f"100 layers: {short:.0f} ms; 1,000 layers: {long:.0f} ms ({long / short:.1f}x)")
