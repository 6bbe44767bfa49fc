"""The manual's links lead somewhere, and the README leads to all of it."""

import os
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from program import ROOT

FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
INDENTED = re.compile(r"\n(?:\n {4}.*)+")
INLINE_CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"""\]\(([^)\s]+)|<(?:a|img)\b[^>]*?\b(?:href|src)="([^"]+)""")
HEADING = re.compile(r"^#{1,6} +(.+)", re.MULTILINE)


def read_prose(page):
    return INDENTED.sub("", FENCED.sub("", page.read_text(encoding="utf-8")))


def find_anchors(page):
    """As GitHub makes them from headings."""
    titles = (re.sub(r"\]\([^)]*\)", "", title) for title in HEADING.findall(read_prose(page)))
    counts = Counter(re.sub(r"[^\w -]", "", t.strip().lower()).replace(" ", "-") for t in titles)
    return {f"{name}-{i}" if i else name for name, n in counts.items() for i in range(n)}


def find_links(page):
    """The file and the anchor of each relative link."""
    for groups in LINK.findall(INLINE_CODE.sub("", read_prose(page))):
        url = urlsplit("".join(groups))
        if not url.scheme:
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield target, unquote(url.fragment)


def find_faults(root):
    def name(path):
        return os.path.relpath(path, root)

    readme, files = root / "README.md", sorted(p for p in root.glob("docs/**/*") if p.is_file())
    for page in [readme, *(file for file in files if file.suffix == ".md")]:
        for target, anchor in find_links(page):
            if not target.exists():
                yield f"{name(page)}: there is no {name(target)}"
            elif anchor and target.suffix == ".md" and anchor not in find_anchors(target):
                yield f"{name(page)}: {name(target)} has no #{anchor}"
    reached = [readme]
    for page in reached:
        if page.suffix == ".md" and page.exists():
            reached += {target for target, _ in find_links(page)} - set(reached)
    yield from (f"no link leads to {name(file)}" for file in files if file not in reached)


def test_every_link_resolves_and_every_page_is_reached():
    faults = list(find_faults(ROOT))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("[b](b.md#the-sft-command) [a](#a) [far](https://example.org/none)", []),
        ("[b](b.md) `[code](none.md)`\n\n    [code](none.md)\n", []),
        ("[b](b.md) ![picture](none.png)", ["docs/a.md: there is no docs/none.png"]),
        ('[b](b.md) <img src="none.png">', ["docs/a.md: there is no docs/none.png"]),
        ("[b](b.md#comment)", ["docs/a.md: docs/b.md has no #comment"]),
        ("b.md", ["no link leads to docs/b.md"]),
    ],
)
def test_planted_faults_are_found(tmp_path, text, faults):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("[a](docs/a.md)")
    (tmp_path / "docs/a.md").write_text(f"# A\n\n{text}")
    (tmp_path / "docs/b.md").write_text("## The `sft` command\n\n```\n# comment\n```\n[b](b.md)")
    assert list(find_faults(tmp_path.resolve())) == faults
