"""The base class for writing messages and tools in one provider's format, whatever format they came in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

from forebay.core.messages.parts import Call, Json, Media, Part, Result, Role, Sealed, Text, as_text

EMPTY = "[empty]"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF = "application/pdf"
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Writer(ABC):
    """Writes the parts of messages as one provider's JSON. The class attributes state that provider's limits."""

    format: str
    is_tokenizer_public = True
    longest_name = 64
    longest_call_id = 64
    most_tools: int | None = None
    # What the provider adds to a request that has any tool.
    tools_preamble = 16
    text_block = "text"

    @abstractmethod
    def attachment(self, media: Media, role: Role) -> Json | None:
        """Return the block for an image or a file, or None if the provider does not accept it in this role."""

    @abstractmethod
    def function(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        """Return the definition of a function tool."""

    @abstractmethod
    def user(self, parts: Sequence[Part], speaker: str = "") -> Json:
        """Return a user message with these parts. Its content must never be blank."""

    @abstractmethod
    def assistant(self, parts: Sequence[Part], speaker: str = "") -> list[Json]:
        """Return the messages that make up one answer. The ids and names of its calls are already valid."""

    @abstractmethod
    def result(self, result: Result, call: Call) -> Json:
        """Return the message that gives a tool's result for this call."""

    def system(self, role: Role, text: str) -> Json:
        """Return the message for an instruction that appears among the turns."""
        return {"role": role, "content": text}

    def name(self, wanted: str) -> str:
        """Return the tool name unchanged if the provider accepts it, or else the nearest name that it accepts."""
        return valid_name(wanted, self.longest_name)

    def call_id(self, wanted: str) -> str:
        """Return the call id unchanged if the provider accepts it, or else the nearest id that it accepts."""
        return wanted[: self.longest_call_id] or "unnamed"

    def blocks(self, parts: Iterable[Part], role: Role, speaker: str = "") -> list[Json]:
        """A user's or a tool's content, with no blank text."""
        content: list[Json] = []
        for part in parts:
            if isinstance(part, Media) and (block := self.attachment(part, role)):
                content.append(block)
            elif (text := as_text([part])).strip():
                content.append({"type": self.text_block, "text": _signed(speaker, text)})
                speaker = ""
        return content

    def content(self, parts: Iterable[Part], role: Role, speaker: str = "") -> str | list[Json]:
        """Return a message's content. Plain text becomes one string, which every compatible server accepts."""
        blocks = self.blocks(parts, role, speaker)
        return "\n".join(b["text"] for b in blocks) if all(b["type"] == self.text_block for b in blocks) else blocks

    def spoken(self, parts: Sequence[Part], speaker: str) -> list[Text | Call | Sealed]:
        """An assistant's parts, never none. Another provider's reasoning is left out unless there is nothing else."""
        kept: list[Text | Call | Sealed] = []
        for part in parts:
            if isinstance(part, Call) or (isinstance(part, Sealed) and part.format == self.format):
                kept.append(part)
            elif isinstance(part, Text):
                kept += [part] if part.text.strip() or part.item_id else []
            elif not (isinstance(part, Sealed) and part.is_reasoning) and (text := as_text([part])).strip():
                kept.append(Text(text))
        kept = kept or [Text(as_text(parts).strip() or EMPTY)]
        first = next((at for at, part in enumerate(kept) if isinstance(part, Text)), None)
        if first is not None and isinstance(part := kept[first], Text):
            kept[first] = replace(part, text=_signed(speaker, part.text))
        return kept


class UniqueNames:
    """Gives a repeated name a number. What came earlier keeps its name as more is added."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._uses: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            suffix = f"_{self._uses[wanted]}"
            name = wanted[: self._longest - len(suffix)] + suffix
        self._uses[name] = 1
        return name


def valid_name(name: str, longest: int = 64) -> str:
    return _NOT_IN_A_NAME.sub("_", name[:longest]) or "unnamed"


def with_error(result: Result) -> tuple[Text | Media, ...]:
    """The result's parts, for a provider whose results have no field for a failure."""
    return (Text("[error]"), *result.parts) if result.is_error else result.parts


def _signed(speaker: str, text: str) -> str:
    return f"{valid_name(speaker)}: {text}" if speaker else text
