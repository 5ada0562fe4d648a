"""How the demo looks. Text is never read as markup, and nothing depends on colour."""

import re
from collections.abc import Mapping
from math import ceil

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from forebay.schemas.bundle import Bundle
from forebay.terminal.output import one_line, printable
from forebay.terminal.records import drop_reasons

_WIDTH = 88
_BAR = 20
# By section: its colour, and its mark in the bar with and without Unicode.
_LOOKS = {
    "pinned": ("magenta", "█#"),
    "memory": ("cyan", "▒="),
    "state": ("green", "▚+"),
    "observation": ("yellow", "▓%"),
}
_OTHER_LOOK = ("blue", "░~")
_FREE_LOOK = ("dim", "·.")
_CACHED_LOOK, _NEW_LOOK = ("green", "▒="), ("yellow", "█#")
_LABEL = re.compile(r"\[(memory|tool|retrieval|file|state) .*\]")


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._console.width = min(self._console.width, _WIDTH)

    def title(self, text: str) -> None:
        self._console.print()
        self._console.rule(Text(text, "bold"), align="left", style="dim")

    def tell(self, text: str, style: str = "") -> None:
        self._wrapped(Text(), Text(printable(text), style))

    def act(self, agent: str, verb: str, what: str) -> None:
        self._wrapped(Text.assemble((agent, "bold"), f" {verb}: "), Text(one_line(what), "italic"))

    def facts(self, rows: Mapping[str, str | Text]) -> None:
        width = max(map(len, rows), default=0)
        for name, fact in rows.items():
            lead = Text.assemble((f"  {one_line(name):<{width}}  ", "dim"))
            self._wrapped(lead, Text(one_line(fact)) if isinstance(fact, str) else fact)

    def bundle(self, bundle: Bundle) -> None:
        size = Text(f"{bundle.tokens} of {bundle.budget} tokens")
        self._console.print(Panel(_content(bundle), subtitle=size, subtitle_align="right", border_style="dim"))
        dropped = ", ".join(f"{count} {reason}" for reason, count in drop_reasons(bundle).most_common())
        self.facts({"shares": self._shares(bundle), "dropped": dropped or "nothing"})

    def steps_heading(self, budget: int) -> None:
        is_ascii = self._console.options.ascii_only
        cached, new = ((marks[is_ascii], colour) for colour, marks in (_CACHED_LOOK, _NEW_LOOK))
        window = f"window of {budget:,}"
        self._console.print(Text.assemble(f"  {'step':<15}{window:<{_BAR}} ", cached, " cached  ", new, " new"))

    def step(self, label: str, bundle: Bundle) -> None:
        """One line: the tokens that a prompt cache can serve, the new ones, and the cause of a break."""
        assert bundle.continuity
        report, is_ascii, bar = bundle.continuity, self._console.options.ascii_only, Text()
        ends = (_BAR * report.reused // (bundle.budget or 1), ceil(_BAR * bundle.tokens / (bundle.budget or 1)), _BAR)
        for (colour, marks), end in zip((_CACHED_LOOK, _NEW_LOOK, _FREE_LOOK), ends, strict=True):
            bar.append(marks[is_ascii] * (end - len(bar)), colour)
        counts = f" {report.reused:>8,} {bundle.tokens - report.reused:>6,}"
        cause = f"  {report.cause}: {len(report.cleared)} cleared" if report.cause else ""
        self._console.print(Text.assemble(f"  {report.step:>2} {one_line(label):<12}", bar, counts, (cause, "bold")))

    def _wrapped(self, lead: Text, text: Text) -> None:
        for line in text.wrap(self._console, max(self._console.width - len(lead), _BAR)):
            line.rstrip()
            self._console.print(lead + line)
            lead = Text(" " * len(lead))

    def _shares(self, bundle: Bundle) -> Text:
        budget, is_ascii = bundle.budget or 1, self._console.options.ascii_only
        bar, legend, spent = Text(), [], 0
        for section, tokens in bundle.shares.items():
            colour, marks = _LOOKS.get(section, _OTHER_LOOK)
            spent += tokens
            bar.append(marks[is_ascii] * max(round(_BAR * spent / budget) - len(bar), 1), colour)
            legend.append(Text(f"{section} {tokens}", colour))
        bar.append(_FREE_LOOK[1][is_ascii] * (_BAR - len(bar)), _FREE_LOOK[0])
        return Text.assemble(bar, " ", Text(", ").join(legend))


def _content(bundle: Bundle) -> RenderableType:
    """What the model sees, without the blank lines."""
    lines = [Text(line) for line in printable(bundle.text).splitlines() if line]
    for line in lines:
        if label := _LABEL.fullmatch(line.plain):
            line.stylize(_LOOKS.get(_section_of(label[0]), _OTHER_LOOK)[0])
            line.highlight_regex(r"historical|conflict", "bold yellow")
    return Group(*lines)


def _section_of(label: str) -> str:
    """Only for its colour."""
    words = label.strip("[]").split()
    return "pinned" if "constraint" in words else "observation" if "observation" in words else words[0]
