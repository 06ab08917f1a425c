#!/usr/bin/env python3
"""Prints the polynomial coefficients that `rules/src/lower` uses, lowest power first.

Each is a weighted minimax fit, found by Lawson's iteration on Chebyshev points. Needs NumPy and mpmath.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

Function = Callable[[Any], Any]
mp.mp.dps = 60


def fit(name: str, function: Function, weight: Function, low: Any, high: Any, degrees: tuple[int, int]) -> None:
    """Minimises the greatest `weight(x) * (polynomial(x) - function(x))` over `low..high`, for f32 and for f64."""
    x = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (k + 0.5) / 100) for k in range(100)]
    wanted = np.array([weight(point) * function(point) for point in x])
    for dtype, degree in zip((np.float32, np.float64), degrees, strict=True):
        basis = np.array([[weight(point) * point**power for power in range(degree + 1)] for point in x])
        emphasis = np.ones(len(x))
        for _ in range(12):
            weighted = basis.T * emphasis
            solved = mp.lu_solve(mp.matrix((weighted @ basis).tolist()), mp.matrix((weighted @ wanted).tolist()))
            error = np.abs(basis @ np.array(list(solved)) - wanted)
            emphasis = emphasis * error / (emphasis @ error)
        print(f"{name}: error {float(error.max()):.1e}:", ", ".join(str(dtype(float(value))) for value in solved))


def main() -> None:
    half = mp.log(2) / 2 * 1.001
    fit("(e^r - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -half, half, (4, 10))
    fit("(2^r - 1) / r", lambda r: mp.expm1(r * mp.log(2)) / r, lambda r: r / 2**r, -0.5, 0.5, (5, 10))
    low, high = mp.sqrt(0.5) - 1, mp.sqrt(2) - 1
    fit("(log(1 + f) - f) / f^2", lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / mp.log1p(f), low, high, (7, 7))
    fit("(2 atanh(q) / q - 2 - 2 q^2 / 3) / q^4, in q^2", lambda s: (2 * mp.atanh(s**0.5) / s**0.5 - 2 - 2 * s / 3) / s**2,
        lambda s: s**2, 0, (high / (high + 2)) ** 2 * 1.001, (2, 7))
    quarter = (mp.pi / 2 * 1.001) ** 2
    fit("(sin(r) - r) / r^3, in r^2", lambda s: (mp.sin(s**0.5) - s**0.5) / s**1.5,
        lambda s: s**1.5 / mp.sin(s**0.5), 0, quarter, (4, 7))
    fit("erf(x) / x - 1, in x^2", lambda s: mp.erf(s**0.5) / s**0.5 - 1, lambda _: 1, 0, 1, (6, 11))
    fit("log(erfc(x)), in x - 1", lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1), 0, 5, (6, 17))
    fit("(atan(t) - t) / t^3, in t^2", lambda s: (mp.atan(s**0.5) - s**0.5) / s**1.5,
        lambda s: s**1.5 / mp.atan(s**0.5), 0, 1, (7, 19))
    fit("(asin(t) - t) / t^3, in t^2", lambda s: (mp.asin(s**0.5) - s**0.5) / s**1.5,
        lambda s: s**1.5 / mp.asin(s**0.5), 0, 0.25, (4, 11))


if __name__ == "__main__":
    main()
