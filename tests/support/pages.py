"""The README and the pages under docs/, taken apart."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = sorted((ROOT / "docs" / "reference").glob("*.md"))
MANUAL = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - set(REFERENCE))]
PAGES = [*MANUAL, *REFERENCE]
_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    title: str
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return _FENCE.sub("", read(page))


def blocks(*languages, pages=PAGES):
    found = []
    for page in pages:
        text = read(page)
        for fence in _FENCE.finditer(text):
            if fence[2] in languages:
                title = fence[3].strip().removeprefix("title=").strip('"')
                found.append(Block(page, text.count("\n", 0, fence.start()) + 1, title, dedent(fence[4])))
    return found


def for_each_page(pages=PAGES):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def for_each_block(found):
    assert found, "no block matched, so the check would pass unseen"
    return pytest.mark.parametrize("block", found, ids=lambda block: f"{block.page.name}:{block.line}")
