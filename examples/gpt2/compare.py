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

NAME, TOKENS, ROUNDS, TOLERANCE = "openai-community/gpt2", 50, 3, 1e-3
tokenizer = AutoTokenizer.from_pretrained(NAME)
model, doubles = (AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype) for dtype in (torch.float32, torch.float64))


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
    errors, count = np.abs(rounds[0][0][1] - rounds[0][1][1]).max(1), len(tokenizer(prompt).input_ids)
    # At a few steps PyTorch's own f32 is further than the tolerance from its f64, so that is allowed on top.
    tokens = torch.tensor([tokenizer(prompt).input_ids + rounds[0][1][1].argmax(1)[:-1].tolist()])
    with torch.inference_mode():
        exact = doubles(tokens, logits_to_keep=TOKENS).logits[0].numpy()
    ours_off, theirs_off = (np.abs(side[1] - exact).max() for side in rounds[0])
    reading = [min(pair[side][2] for pair in rounds) for side in (0, 1)]
    rate = [max(pair[side][3] for pair in rounds) for side in (0, 1)]
    print(f"{count} tokens: logits within {errors[0]:.1e} after the prompt, and {errors.max():.1e} at the worst step")
    print(f"  from f64: {ours_off:.1e}, and PyTorch {theirs_off:.1e}")
    print(f"  read in {reading[0]:.3f} s against {reading[1]:.3f} s ({reading[1] / reading[0]:.2f}x)")
    print(f"  {rate[0]:.1f} tokens a second against {rate[1]:.1f} ({rate[0] / rate[1]:.2f}x)")
    if not (errors[0] <= TOLERANCE and ours_off <= TOLERANCE + theirs_off) or rounds[0][0][0] != rounds[0][1][0]:
        sys.exit(f"they differ:\n{rounds[0][0][0][len(prompt) :]!r}\n{rounds[0][1][0][len(prompt) :]!r}")
