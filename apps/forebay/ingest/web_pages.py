"""Turns an HTML page into Markdown: its content without its navigation, and its tables with every cell in place."""

import re
from itertools import accumulate
from typing import Any

from bs4 import BeautifulSoup, Tag, UnicodeDammit
from bs4.builder._html5lib import HTML5TreeBuilder
from markdownify import MarkdownConverter

from forebay.schemas.errors import InvalidRecord

_UNSEEN = "title, script, style, template, noscript, svg, [hidden]"
_NAVIGATION = "nav, [role=navigation i], [role=search i], [role=menu i], [role=menubar i], [role=contentinfo i]"
# The converter would run the words of these blocks together.
_OTHER_BLOCKS = "main, header, footer, aside, address, details, summary, figure, form, fieldset, legend, center, option"
_CONTENT = "main, article, section, blockquote, figure, [role=main i]"
# Pages without landmarks still name their navigation, in a tag, a class or an id.
_NAVIGATION_NAME = re.compile(r"nav|menu|side|crumb|\btoc\b|pagina|pager|skip|header|footer|banner|topbar", re.I)
_CONTENTS = re.compile(r"\s*((table of )?contents|on this page)\s*", re.I)
_CONTAINER = re.compile(r"<(/?)(?:div|section|article|blockquote|ul|ol|span|table)\b", re.I)
_MOST_DEPTH, _TOO_DEEP = 1000, "its elements are nested too deeply"
_MOST_REPEATED_CHARS = 16_000_000


def page_as_markdown(raw: bytes) -> str:
    """Raises InvalidRecord."""
    markup = UnicodeDammit(raw, is_html=True, user_encodings=["utf-8"]).unicode_markup or ""
    # The parser's time grows with the square of the depth, and the converter would fail on such a page anyway.
    if max(accumulate(-1 if is_end else 1 for is_end in _CONTAINER.findall(markup)), default=0) > _MOST_DEPTH:
        raise InvalidRecord(_TOO_DEEP)
    try:
        # Only a browser's rules give the right tree for cells and rows whose end tags are left out.
        page = BeautifulSoup(markup, builder=HTML5TreeBuilder)
        title = page.title.get_text(" ", strip=True) if page.title else ""
        for element in page.select(f"{_UNSEEN}, {_NAVIGATION}"):
            element.extract()
        for image in page.select("img"):
            image.replace_with(str(image.get("alt") or ""))
        _drop_navigation(page)
        _drop_links_within(page)
        _unwrap_layout_tables(page)
        for block in page.select(_OTHER_BLOCKS):
            block.name = "div"
        text: str = _Converter(heading_style="ATX", escape_underscores=False, escape_asterisks=False).convert_soup(page)
    except RecursionError:
        raise InvalidRecord(_TOO_DEEP) from None
    return f"# {' '.join(title.split())}\n\n{text}" if title and text.strip() and not page.h1 else text


def _drop_navigation(page: BeautifulSoup) -> None:
    """Drop the site's footer, and blocks of links that are named as navigation or stand outside the content."""
    for footer in page.select(f"footer:not(:is({_CONTENT}) *)"):
        footer.extract()
    main, title = page.select_one("main, [role=main i]"), page.h1
    inside = {id(element) for element in (main, *main.find_all())} if main else set()
    before = {id(element) for element in title.find_all_previous()} if title else set()
    holders = {id(element) for kept in (main, title) if kept for element in (kept, *kept.parents)}
    for block in page.select("header, aside, div, ul, ol, p, table, body > a"):
        name = " ".join([block.name, *block.get_attribute_list("class"), *block.get_attribute_list("id")])
        is_outside = id(block) in before or (main and id(block) not in inside)
        if id(block) not in holders and (is_outside or _NAVIGATION_NAME.search(name)) and _is_mostly_links(block):
            block.extract()


def _drop_links_within(page: BeautifulSoup) -> None:
    """Drop a table of contents and the marks beside headings. Other links within the page leave their words."""
    for block in page.select("ul, ol"):
        links = block.select("a[href^='#']")
        if len(links) > 1 and sum(map(_letters, links)) == _letters(block):
            block.extract()
    for heading in page.select("h2, h3, h4"):
        if _CONTENTS.fullmatch(heading.get_text()):
            heading.extract()
    for link in page.select("a[href^='#']"):
        link.unwrap() if _letters(link) else link.extract()


def _letters(element: Tag) -> int:
    return sum(map(str.isalnum, element.get_text()))


def _is_mostly_links(block: Tag) -> bool:
    links = [block] if block.name == "a" else block.find_all("a", href=True)
    # A sentence with one long link is content. A breadcrumb's last step and a menu's title are not links.
    return bool(links) and sum(map(_letters, links)) >= _letters(block) * (0.5 if len(links) > 1 else 1)


def _unwrap_layout_tables(page: BeautifulSoup) -> None:
    """A table that lays out a page holds headings or other tables. Its cells are read as blocks."""
    for table in page.select("table"):
        has_header = table.select_one(":scope > * > tr > th")
        if table.get("role") != "presentation" and not table.select_one("td h1" if has_header else "h1, h2, h3, table"):
            continue
        for part in [table, *table.select(":scope > *, :scope > * > tr, :scope > * > tr > *")]:
            part.name = "div"


class _Converter(MarkdownConverter):
    """Writes a cell that spans rows or columns in each of them, so that any row can be read alone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._cells: dict[int, str] = {}
        self._room = _MOST_REPEATED_CHARS

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self._cells[id(el)] = " ".join(text.split()).replace("|", "\\|")
        return ""

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return ""

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """`text` holds only the caption."""
        groups = sorted(el.find_all(("thead", "tbody", "tfoot"), recursive=False), key=lambda g: g.name == "tfoot")
        rows = [row for group in groups for row in self._grid(group.find_all("tr", recursive=False)) if row]
        width = max((max(row) + 1 for row in rows), default=0)
        self._spend(width * len(rows))
        texts = [[self._cells[id(row[at])] if at in row else "" for at in range(width)] for row in rows]
        heads = next((at for at, row in enumerate(rows) if not all(map(self._is_header, row.values()))), 1)
        # Without a marked header the first row serves as one, unless the rows have headers of their own.
        heads = heads or int(all(cell.name == "td" for cell in rows[0].values()))
        header = [" / ".join(dict.fromkeys(filter(None, (row[at] for row in texts[:heads])))) for at in range(width)]
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * width, *texts[heads:])] if rows else []
        return "\n\n".join(["", *filter(None, (text.strip(), "\n".join(lines))), ""])

    def _is_header(self, cell: Tag) -> bool:
        return cell.name == "th" or not self._cells[id(cell)] or cell.find_parent(("thead", "table")).name == "thead"  # type: ignore[union-attr]

    def _grid(self, rows: list[Tag]) -> list[dict[int, Tag]]:
        """Return each row's cells by their column."""
        grid: list[dict[int, Tag]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in row.find_all(("td", "th"), recursive=False):
                while column in grid[number]:
                    column += 1
                width, height = min(_span(cell, "colspan") or 1, 1000), _span(cell, "rowspan") or len(rows)
                covered = grid[number : number + height]
                self._spend((width * len(covered) - 1) * (len(self._cells[id(cell)]) + 16))
                for cells in covered:
                    cells.update(dict.fromkeys(range(column, column + width), cell))
        return grid

    def _spend(self, chars: int) -> None:
        self._room -= chars
        if self._room < 0:
            raise InvalidRecord("its tables are too large once their spanning cells are written out; split it")


def _span(cell: Tag, name: str) -> int:
    """A `rowspan` of 0 reaches to the end of its group of rows."""
    return int(found[1]) if (found := re.match(r"\s*(\d{1,6})", str(cell.get(name, "")))) else 1
