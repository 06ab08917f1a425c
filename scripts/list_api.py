#!/usr/bin/env python3
"""Prints each public item of the `upat` crate, from the pages that `cargo doc --no-deps --lib` made."""

import html
import re
from pathlib import Path

PAGES = Path(__file__).resolve().parent.parent / "target/doc/upat"
# Their methods are other crates'.
FOREIGN = ["Complex", "Result", "bf16", "f16"]
# What the compiler implements by itself is left out, but for these.
PROMISED = re.compile(r"impl(<.*>)? (Send|Sync) for")


def plain(markup: str) -> str:
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    return text.replace("( ", "(").replace(", )", ")").replace(" ⓘ", "").rstrip(",")


def items(page: str) -> set[str]:
    own, _, automatic = page.split('id="blanket-implementations"')[0].partition('id="synthetic-implementations"')
    inherent, _, traits = own.partition('id="trait-implementations"')
    found = re.findall(r'<h[34] class="code-header">(.*?)</h[34]>', inherent, re.DOTALL)
    found += re.findall(r'id="structfield\.\w+".*?<code>(.*?)</code>', inherent, re.DOTALL)
    found += re.findall(r'<h3 class="code-header">(.*?)</h3>', traits, re.DOTALL)
    lines = {plain(item) for item in found} | {
        line for item in re.findall(r'<h3 class="code-header">(.*?)</h3>', automatic) if PROMISED.match(line := plain(item))
    }
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    lines.add(re.sub(r"\s*(\{.*|\(/\*.*)", "", plain(declaration[1])) if declaration else "")
    return {line for line in lines if line and (" for " in line or not line.startswith("impl")) and "Structural" not in line}


for path in sorted(PAGES.rglob("*.*.html"), key=lambda path: (path.parent, path.name.split(".")[1])):
    name = "::".join([*path.parent.relative_to(PAGES).parts, path.name.split(".")[1]])
    if name in FOREIGN:
        print(name)
    elif "Redirecting to" not in (text := path.read_text()):
        print("\n".join(f"{name}: {line}" for line in sorted(items(text))))
