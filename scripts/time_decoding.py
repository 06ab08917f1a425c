#!/usr/bin/env python3
"""Times a decoding step of SmolLM2-135M with weights of 32, 8 and 4 bits, with gcc and with clang.

    time_decoding.py target/release/upat

It exports the model once, with 64 tokens in its cache, and has ONNX Runtime quantise each product's weights in blocks
of 32. Needs `pip install torch transformers onnx onnxscript onnxruntime`.
"""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)
from transformers import AutoModelForCausalLM, DynamicCache

FOLDER = Path.home() / ".cache/upat-models/smollm2"


class Step(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
        # The quantiser takes only a product that reads its weights as they are stored.
        self.head = torch.nn.Parameter(self.model.lm_head.weight.detach().T.contiguous())

    def forward(self, token: torch.Tensor, place: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
        cache = DynamicCache()
        for layer in range(len(past)):
            cache.update(past[layer, 0], past[layer, 1], layer)
        return self.model.model(input_ids=token, position_ids=place, past_key_values=cache)[0] @ self.head


def export() -> None:
    # The quantiser would report on each node.
    logging.disable(logging.INFO)
    FOLDER.mkdir(parents=True, exist_ok=True)
    inputs = (torch.tensor([[1234]]), torch.tensor([[64]]), torch.zeros(30, 2, 1, 3, 64, 64))
    torch.onnx.export(Step().eval(), inputs, FOLDER / "32.onnx", input_names=["token", "place", "past"], verbose=False)
    for bits in (8, 4):
        config = DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True, bits=bits)
        quantiser = MatMulNBitsQuantizer(onnx.load(FOLDER / "32.onnx"), algo_config=config)
        quantiser.process()
        quantiser.model.save_model_to_file(str(FOLDER / f"{bits}.onnx"), True)


def milliseconds(bits: int, compiler: str) -> float:
    command = [sys.argv[1], "bench", str(FOLDER / f"{bits}.onnx"), "--input=token=1234", "--input=place=64", "--json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"CC": compiler}))["median_us"] / 1000


if not (FOLDER / "4.onnx").exists():
    export()
# With no compiler named, the device is `x86`.
for compiler in ("", "gcc", "clang-19"):
    times = {bits: min(milliseconds(bits, compiler) for _ in range(2)) for bits in (32, 8, 4)}
    print(compiler or "x86", *(f"{bits} bits: {time:.1f} ms ({times[32] / time:.2f}x)" for bits, time in times.items()), sep="  ")
