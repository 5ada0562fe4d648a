"""Relative links reach a file and a heading, and every page is listed in the README or the reference's index."""

import re

from support.pages import MANUAL, PAGES, REFERENCE, ROOT, for_each_page, prose


def links(page):
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_page()
def test_links_resolve(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_every_page_is_listed():
    index = ROOT / "docs" / "reference" / "README.md"
    assert {*MANUAL[1:], index} - {to for to, _ in links(MANUAL[0])} == set()
    assert set(REFERENCE) - {index} - {to for to, _ in links(index)} == set()


def test_the_readme_names_every_example():
    assert set(re.findall(r"examples/(\w+\.py)", prose(PAGES[0]))) == {p.name for p in ROOT.glob("examples/*.py")}
