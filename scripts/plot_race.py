#!/usr/bin/env python3
"""Puts the figures of `benches/race/race.py --json` into docs/performance.md, as a table and a plot.

    plot_race.py NAME race.json

The table goes between the page's `<!-- NAME -->` marks, and the plot to docs/NAME.svg.
"""

import json
import math
import re
import statistics
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW, LEFT, OCTAVE = 22, 260, 110


def plot(ratios: dict[str, float]) -> str:
    """Bars on a logarithmic axis, from the line where upat and the fastest peer are level."""
    height = ROW * (len(ratios) + 2)
    parts = [f'<rect width="720" height="{height}" fill="white"/>']
    for tick in (0.5, 1, 2, 4, 8):
        x = LEFT + OCTAVE * math.log2(tick)
        colour = "#444" if tick == 1 else "#ddd"
        parts.append(f'<line x1="{x}" x2="{x}" y1="{ROW}" y2="{height - ROW}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{height - 6}" text-anchor="middle">{tick}x</text>')
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1]), start=1):
        length, y = OCTAVE * math.log2(min(ratio, 12)), row * ROW
        start, colour = LEFT + min(length, 0), "#3e63dd" if ratio >= 1 else "#e5484d"
        parts.append(f'<rect x="{start:.0f}" y="{y + 3}" width="{abs(length):.0f}" height="16" fill="{colour}"/>')
        parts.append(f'<text x="8" y="{y + 16}">{name}</text>')
        parts.append(f'<text x="{LEFT + max(length, 0) + 6:.0f}" y="{y + 16}">{ratio:.2f}</text>')
    parts.append('<text x="8" y="15" font-weight="bold">Speed of upat over the fastest peer</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    name, results = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    peers = sorted({who for figures in results.values() for who in figures} - {"upat", "limit"})
    columns = ["upat", *peers, "limit"]
    lines = [f"| Kernel, µs | {' | '.join(columns)} | Ratio | Lowering, ms | Loading, ms |"]
    lines.append("|---" + "|--:" * (len(columns) + 3) + "|")
    ratios = {}
    for kernel, figures in results.items():
        times, ours = {who: own["median_us"] for who, own in figures.items()}, figures["upat"]
        ratios[kernel] = min(times[who] for who in peers if who in times) / times["upat"]
        cells = [f"{times[who]:.0f}" if who in times else "" for who in columns]
        cells += [f"{ratios[kernel]:.2f}", f"{ours['lower_ms']:.0f}", f"{ours['toolchain_ms']:.0f}"]
        lines.append(f"| `{kernel}` | {' | '.join(cells)} |")
    mean = statistics.geometric_mean(min(ratio, 3) for ratio in ratios.values())
    lines += ["", f"The geometric mean of the ratios, each counted as 3 at most, is **{mean:.2f}**."]
    lines += ["", f"![The ratios of the table]({name}.svg)"]
    page, mark = DOCS / "performance.md", f"<!-- {name} -->"
    table = "\n".join([mark, *lines, mark])
    page.write_text(re.sub(f"{mark}.*{mark}", lambda _: table, page.read_text(), flags=re.DOTALL))
    (DOCS / f"{name}.svg").write_text(plot(ratios))


if __name__ == "__main__":
    main()
