#!/usr/bin/env python3
"""Times `cargo check` and a release build of an outside crate with 1,000 and 2,000 generated rules."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OPS = ["{} + {}", "{} - {}", "{} * {}", "{} & {}", "{} ^ {}", "max({}, {})", "min({}, {})", "floordiv({}, {})"]


def rules(count: int) -> str:
    rng = random.Random(count)
    lines = []
    for number in range(count):
        inner = f"({rng.choice(OPS).format('(x: int)', number + 2)})"
        other = f"({rng.choice(OPS).format('y', 'C')})"
        guard = f" if C > {number}" if number % 2 else ""
        lines.append(f"r{number}: {rng.choice(OPS).format(inner, other)} => {rng.choice(OPS).format('x', 'y')} + C{guard};")
    return "upat::upat! { pub rules many {\n" + "\n".join(lines) + "\n} }\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "src/lib.rs")
        source.parent.mkdir()
        Path(folder, "Cargo.toml").write_text(
            f'[package]\nname = "many"\nedition = "2024"\n[workspace]\n'
            f'[dependencies]\nupat = {{ path = "{ROOT}", default-features = false }}\n'
        )
        for command in (["check"], ["build", "--release"]):
            for count in (1, 1000, 2000):
                source.write_text(rules(count))
                start = time.perf_counter()
                subprocess.run(["cargo", *command, "--quiet"], cwd=folder, check=True)
                if count > 1:
                    print(f"{count} rules: cargo {' '.join(command)} takes {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
