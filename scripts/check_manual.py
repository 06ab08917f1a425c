#!/usr/bin/env python3
"""Runs the manual's commands, and those of its programs that need a downloaded model. `cargo test` runs the others.

    cargo build --release && check_manual.py target/release

Each page starts in a new folder, and its blocks run in order.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(sys.argv[1]).resolve()
PAGES = ["README.md", "docs/tutorial.md", "docs/viewer.md", "docs/first-model.md"]
# These install or test upat, which other scripts check.
NOT_RUN = ("cargo ", "scripts/")


def commands(language: str, code: str, folder: Path) -> list[list[str | Path]]:
    """What runs one block."""
    if language == "sh":
        lines = [line for line in code.splitlines() if not line.startswith(NOT_RUN)]
        return [["bash", "-eo", "pipefail", "-c", "\n".join(lines)]]
    if language == "python":
        return [[sys.executable, "-c", code]]
    if language == "rust,no_run":
        (folder / "main.rs").write_text(code)
        library = [f"--extern=upat={BUILD}/libupat.rlib", f"-Ldependency={BUILD}/deps"]
        return [["rustc", "--edition=2024", *library, "main.rs"], [folder / "main"]]
    return []


def check(page: str, folder: Path) -> None:
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}", "UPAT_CACHE": f"{folder}/cache"}
    blocks = re.findall(r"^```(\S+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    steps = 0
    for language, code in blocks:
        for command in commands(language, code, folder):
            done = subprocess.run(command, check=False, cwd=folder, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{page}: this block failed:\n{code}\n{done.stderr}")
            steps += 1
    assert steps, f"{page} has nothing to run"
    print(f"{page}: {steps} steps ran")


for page in PAGES:
    with tempfile.TemporaryDirectory() as scratch:
        check(page, Path(scratch))
