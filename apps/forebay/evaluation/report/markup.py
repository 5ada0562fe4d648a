"""The parts of a report's page: one file, with no script and nothing to fetch. Text enters only through `element`."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from forebay.evaluation.report.tables import Table

MOST_ROWS = 500
_MOST_CHARACTERS = 300


def document(title: str, parts: Iterable[str]) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"{element('title', title)}<style>{style}</style></head><body>{element('h1', title)}",
    ]
    return "\n".join([*head, *parts, "</body></html>"]) + "\n"


def figures(*drawn: str) -> str:
    return f'<div class="plots">{"".join(drawn)}</div>'


def details(title: str, data: Table) -> str:
    count = len(data.rows)
    note = f"{count:,}" if count <= MOST_ROWS else f"the first {MOST_ROWS} of {count:,}; report.json has all"
    return f"<details>{element('summary', f'{title} ({note})')}{table(data)}</details>" if count else ""


def table(data: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        short = [cell if len(cell) <= _MOST_CHARACTERS else cell[:_MOST_CHARACTERS] + "…" for cell in cells]
        elements = (element(tag, cell, "prose" if at in data.prose else "") for at, cell in enumerate(short))
        return f"<tr>{''.join(elements)}</tr>"

    body = "".join(row("td", cells) for cells in data.rows[:MOST_ROWS])
    return f'<div class="table"><table>{row("th", data.header)}{body}</table></div>' if body else ""


def bullets(items: Iterable[str], kind: str) -> str:
    body = "".join(element("li", item) for item in items)
    return f'<ul class="{kind}">{body}</ul>' if body else ""


def element(tag: str, text: str, kind: str = "") -> str:
    opening = f'{tag} class="{kind}"' if kind else tag
    return f"<{opening}>{escape(text)}</{tag}>"
