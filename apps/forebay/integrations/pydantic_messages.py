"""Pydantic AI's messages in Chat's shape, and a step's messages as Pydantic AI's again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai import messages as ai

from forebay.client import Step
from forebay.core.formats import Json, chat_call

# A part of a request, or a whole response, with the number of the message that it is from.
_Piece = tuple[int | None, Any]


class MessageHistory:
    """A response is one turn, and so is each part of a request. A block's `part` is its place in what it stands for."""

    def __init__(self, instructions: str | None, messages: Sequence[ai.ModelMessage]) -> None:
        self.turns: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
        self.pinned: list[int] = []
        self._messages = messages
        self._pieces: dict[int, _Piece] = {}
        # The framework's bookkeeping, such as which tools were revealed, by the number of the turn that follows it.
        self._records: dict[int, list[_Piece]] = {}
        asked: list[int] = []
        for number, message in enumerate(messages):
            if isinstance(message, ai.ModelResponse):
                if any(isinstance(part, ai.CompactionPart) for part in message.parts):
                    self.pinned = [len(self.turns)]
                self._add(reply_as_turn(message), (number, message))
                continue
            first = len(self.turns)
            for part in message.parts:
                self._add(_request_turn(part), (number, part))
            kinds = {part.part_kind for part in message.parts}
            if "user-prompt" in kinds and "tool-return" not in kinds:
                asked = [turn for turn in range(first, len(self.turns)) if self.turns[turn]["role"] == "user"]
        # Retry feedback and a tool's attachments come in the user's voice too, and must not displace the question.
        latest = max((at for at, turn in enumerate(self.turns) if turn["role"] == "user"), default=None)
        self.pinned += [turn for turn in asked if turn != latest]
        self.feedback = [at for at, (_, piece) in self._pieces.items() if isinstance(piece, ai.RetryFeedbackPart)]

    def rebuilt(self, step: Step) -> list[ai.ModelMessage]:
        rebuilt: list[ai.ModelMessage] = []
        for (number, is_response), run in groupby(self._in_order(step), _message_of):
            pieces = [piece for _, piece in run]
            if is_response:
                rebuilt += pieces
            else:
                original: Any = ai.ModelRequest([]) if number is None else self._messages[number]
                rebuilt.append(replace(original, parts=pieces))
        return rebuilt

    def _add(self, turn: Json | None, piece: _Piece) -> None:
        if turn is None:
            self._records.setdefault(len(self.turns), []).append(piece)
        else:
            self._pieces[len(self.turns)] = piece
            self.turns.append(turn)

    def _in_order(self, step: Step) -> Iterator[_Piece]:
        records, names = dict(self._records), dict[str, str]()
        for at, (turn, source) in enumerate(zip(step.request["messages"], step.sources, strict=True)):
            names |= {call["id"]: call["function"]["name"] for call in turn.get("tool_calls", ())}
            if source is None:
                yield None, _forebays_piece(turn, names)
            elif source in self._pieces:  # The instructions are sent apart.
                for place in [place for place in records if place <= source]:
                    yield from records.pop(place)
                number, piece = self._pieces[source]
                yield number, _altered(piece, turn) if at in step.altered else piece
        for pieces in records.values():
            yield from pieces


def reply_as_turn(response: ai.ModelResponse) -> Json:
    blocks = [{**block, "part": at} for at, part in enumerate(response.parts) if (block := _reply_block(part))]
    calls = [chat_call(call.tool_call_id, call.tool_name, _given(call)) for call in response.tool_calls]
    return {"role": "assistant", "content": blocks, **({"tool_calls": calls} if calls else {})}


def _reply_block(part: ai.ModelResponsePart) -> Json | None:
    if isinstance(part, ai.TextPart):
        return {"type": "text", "text": part.content}
    if isinstance(part, ai.FilePart):
        return _file_block(part.content)
    if isinstance(part, ai.ThinkingPart) and (part.provider_name or "anthropic").startswith(("anthropic", "bedrock")):
        return {"type": "thinking", "thinking": part.content, "signature": part.signature}
    if isinstance(part, ai.ToolCallPart):
        return None
    # All else is the provider's own work. Like reasoning, it is counted and never changed.
    if isinstance(part, ai.NativeToolReturnPart):
        return {"type": "reasoning", "text": part.model_response_str()}
    text = part.args_as_json_str() if isinstance(part, ai.NativeToolCallPart) else getattr(part, "content", None)
    return {
        "type": "reasoning",
        "text": text if isinstance(text, str) else "",
        "signature": getattr(part, "signature", None),
    }


def _given(call: ai.ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else call.args_as_json_str()


def _request_turn(part: ai.ModelRequestPart) -> Json | None:
    if isinstance(part, ai.SystemPromptPart):
        return {"role": "system", "content": part.content}
    if isinstance(part, ai.UserPromptPart):
        return {"role": "user", "content": _content(_items(part))}
    if isinstance(part, ai.ToolReturnPart):
        return {"role": "tool", "tool_call_id": part.tool_call_id, "content": _content(_items(part))}
    if isinstance(part, ai.RetryFeedbackPart):
        return {"role": "user", "content": part.model_response()}
    return None


def _items(part: ai.UserPromptPart | ai.ToolReturnPart) -> Sequence[Any]:
    if isinstance(part, ai.ToolReturnPart):
        # The framework wraps an error when it sends it, and would wrap a shortened copy twice.
        return [part.model_response_str(wrap_if_error=False), *part.files]
    return [part.content] if isinstance(part.content, str) else part.content


def _content(items: Sequence[Any]) -> str | list[Json]:
    plain = [item.content if isinstance(item, ai.TextContent) else item for item in items]
    if len(plain) == 1 and isinstance(plain[0], str):
        return plain[0]
    return [
        {"type": "text", "text": item} if isinstance(item, str) else {**_file_block(item), "part": at}
        for at, item in enumerate(plain)
        if item and not isinstance(item, ai.CachePoint)
    ]


def _file_block(file: Any) -> Json:
    if isinstance(file, ai.BinaryContent):
        kind = "image" if file.is_image else "audio" if file.is_audio else "file"
        return {"type": kind, "base64": file.base64, "mime_type": file.media_type}
    return {"type": "image" if isinstance(file, ai.ImageUrl) else "file", "url": getattr(file, "url", "")}


def _altered(piece: Any, turn: Json) -> Any:
    """A copy keeps all else that the piece has, such as a result's outcome."""
    content = turn["content"] or []
    if isinstance(piece, ai.ModelResponse):
        blocks = {block["part"]: block for block in content if "part" in block}
        arguments = iter(call["function"]["arguments"] for call in turn.get("tool_calls", ()))
        parts = [
            replace(part, args=next(arguments)) if isinstance(part, ai.ToolCallPart)
            else replace(part, content=blocks[at]["text"]) if isinstance(part, ai.TextPart)
            else part
            for at, part in enumerate(piece.parts)
            if at in blocks or isinstance(part, ai.ToolCallPart)
        ]  # fmt: skip
        return replace(piece, parts=parts or [ai.TextPart("[empty]")])
    if isinstance(content, list):
        content = [_items(piece)[block["part"]] if "part" in block else block["text"] for block in content]
    return ai.UserPromptPart(content) if isinstance(piece, ai.RetryFeedbackPart) else replace(piece, content=content)


def _forebays_piece(turn: Json, names: dict[str, str]) -> Any:
    content = turn["content"] or ""
    text = (
        content
        if isinstance(content, str)
        else "\n".join(block.get("text", "[attachment not shown]") for block in content)
    )
    if turn["role"] == "assistant":
        calls = [
            ai.ToolCallPart(c["function"]["name"], c["function"]["arguments"], c["id"])
            for c in turn.get("tool_calls", ())
        ]
        return ai.ModelResponse([*([ai.TextPart(text)] if text else []), *calls])
    if turn["role"] == "tool":
        return ai.ToolReturnPart(names.get(turn["tool_call_id"], ""), text, turn["tool_call_id"])
    return ai.UserPromptPart(text) if turn["role"] == "user" else ai.SystemPromptPart(text)


def _message_of(piece: _Piece) -> tuple[int | None, bool]:
    return piece[0], isinstance(piece[1], ai.ModelResponse)
