#!/usr/bin/env python3
"""Holds the GPT-2 example to PyTorch's `transformers`, and times both. The arguments are its binary and any flags."""

import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, TOKENS, ROUNDS = "openai-community/gpt2", 50, 3
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


@torch.inference_mode()
def theirs(prompt: str) -> tuple[str, np.ndarray, float, float]:
    """The text, the logits, the seconds for the prompt, and the tokens a second after it."""
    given, cache, logits, times = tokenizer(prompt, return_tensors="pt").input_ids, None, [], [time.perf_counter()]
    for _ in range(TOKENS):
        result = model(given, past_key_values=cache, use_cache=True, logits_to_keep=1)
        given, cache = result.logits.argmax(-1), result.past_key_values
        logits.append(result.logits[0, 0].numpy())
        times.append(time.perf_counter())
    text = prompt + str(tokenizer.decode(np.argmax(logits, 1).tolist(), clean_up_tokenization_spaces=False))
    return text, np.stack(logits), times[1] - times[0], (TOKENS - 1) / (times[-1] - times[1])


def ours(prompt: str) -> tuple[str, np.ndarray, float, float]:
    with tempfile.NamedTemporaryFile() as file:
        flags = [prompt, f"--tokens={TOKENS}", f"--logits={file.name}", "--repeat=2"]
        done = subprocess.run([*sys.argv[1:], *flags], capture_output=True, text=True, check=True)
        reading, rate = re.findall(r"in (\S+) s, then (\S+) tokens", done.stderr)[-1]
        text = done.stdout[: len(done.stdout) // 2 - 1]
        return text, np.fromfile(file.name, np.float32).reshape(TOKENS, -1), float(reading), float(rate)


story = "".join(f"On day {day} the ship sailed {day * 7 % 90} miles, and the cook made soup. " for day in range(99))
for prompt in ["Ünïcode aside, the first compiler was", str(tokenizer.decode(tokenizer(story[:3000]).input_ids[:512]))]:
    rounds = [(ours(prompt), theirs(prompt)) for _ in range(ROUNDS)]
    error, count = np.abs(rounds[0][0][1] - rounds[0][1][1]).max(), len(tokenizer(prompt).input_ids)
    reading = [min(pair[side][2] for pair in rounds) for side in (0, 1)]
    rate = [max(pair[side][3] for pair in rounds) for side in (0, 1)]
    print(f"{count} tokens: logits within {error:.1e}; read in {reading[0]:.3f} s against {reading[1]:.3f} s", end="")
    print(f" ({reading[1] / reading[0]:.2f}x); {rate[0]:.1f} tokens/s against {rate[1]:.1f} ({rate[0] / rate[1]:.2f}x)")
    if not error <= 1e-3 or rounds[0][0][0] != rounds[0][1][0]:
        sys.exit(f"they differ:\n{rounds[0][0][0]!r}\n{rounds[0][1][0]!r}")
