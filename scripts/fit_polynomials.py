#!/usr/bin/env python3
"""Prints the polynomial coefficients that `rules/src/lower/math.rs` uses, lowest power first.

Each is a weighted minimax fit, found by Lawson's iteration on Chebyshev points. Needs NumPy.
"""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]


def fit(name: str, function: Function, weight: Function, low: float, high: float, degree: int) -> None:
    """Minimises the greatest `weight(x) * (polynomial(x) - function(x))` over `low..high`."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    scale = np.array([weight(point) for point in x])
    basis = np.vander(x, degree + 1, increasing=True) * scale[:, None]
    wanted = np.array([function(point) for point in x]) * scale
    emphasis = np.ones_like(x)
    for _ in range(300):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(basis * root[:, None], wanted * root, rcond=None)[0]
        error = np.abs(basis @ coefficients - wanted)
        emphasis *= error / (emphasis @ error)
    print(f"{name}: error {error.max():.1e}:", ", ".join(str(np.float32(value)) for value in coefficients))


def main() -> None:
    half = math.log(2) / 2 * 1.001
    fit("(e^r - 1 - r) / r^2", lambda r: (math.expm1(r) - r) / r**2, lambda r: r**2 / math.expm1(r), -half, half, 4)
    fit("(2^r - 1) / r", lambda r: math.expm1(r * math.log(2)) / r, lambda r: r / 2**r, -0.5, 0.5, 5)
    low, high = math.sqrt(0.5) - 1, math.sqrt(2) - 1
    fit("(log(1 + f) - f) / f^2", lambda f: (math.log1p(f) - f) / f**2, lambda f: f**2 / math.log1p(f), low, high, 7)
    quarter = (math.pi / 2 * 1.001) ** 2
    fit("(sin(r) - r) / r^3, in r^2", lambda s: (math.sin(s**0.5) - s**0.5) / s**1.5,
        lambda s: s**1.5 / math.sin(s**0.5), 0, quarter, 4)
    fit("erf(x) / x - 1, in x^2", lambda s: math.erf(s**0.5) / s**0.5 - 1, lambda _: 1, 0, 1, 6)
    fit("log(erfc(x)), in x - 1", lambda t: math.log(math.erfc(t + 1)), lambda t: math.erfc(t + 1), 0, 3, 6)


if __name__ == "__main__":
    main()
