"""Turns transcripts, tool lists, tool results and documents into puts."""

from collections.abc import Mapping
from typing import Any

from forebay.core.formats import FORMATS
from forebay.ingest.documents import document_drafts
from forebay.ingest.drafts import ContentOwner, as_new_event
from forebay.ingest.shapes import checked_format, take_apart, with_joined_results
from forebay.ingest.tools import result_drafts, tool_drafts
from forebay.ingest.transcripts import MessageList
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Part, Put


def to_events(
    data: Any,
    space: str,
    task: str | None = None,
    *,
    scope: Mapping[str, Any] | None = None,
    producer: str | None = None,
    format: str | None = None,
    name: str | None = None,
    skip: int = 0,
    block_tokens: int | None = None,
    force: bool = False,
) -> list[Put]:
    """The puts for `data`, oldest first. Publishing them again changes nothing. Raises InvalidRecord.

    `task`, `scope`, `producer` and `name` together name the conversation, catalogue or document. A turn is known by
    its place in it, so pass the whole transcript each time; `skip` leaves out the puts of its first messages.
    `block_tokens` is the cost of each image or file. `force` makes the puts count even if they were published before.
    """
    puts = convert(data, ContentOwner(space, task, scope, producer, name, block_tokens), format, skip)[0]
    return list(map(as_new_event, puts)) if force else puts


def _as_part(put: Put) -> Put:
    """Let a turn that was changed back count again, since this caller cannot know what was published in between."""
    return put.model_copy(update={"part": Part()}) if put.native and put.native.position is not None else put


def convert(data: Any, origin: ContentOwner, format: str | None, skip: int) -> tuple[list[Put], MessageList]:
    """The puts that some data becomes, and the transcript's messages."""
    if type(skip) is not int or skip < 0:
        raise InvalidRecord("`skip`: must be a whole number, 0 or more")
    content = take_apart(data, format)
    provider = known if format and (known := checked_format(format)) in FORMATS else None
    tools = {draft.fields["id"]: draft for draft in reversed(tool_drafts(content.tools, origin, provider))}
    messages = MessageList(content.instructions, with_joined_results(content.messages), origin, provider)
    wanted = [*range(messages.apart), *range(messages.apart + skip, len(messages))]
    listed = list(reversed(tools.values()))
    if origin.name and not len(messages):  # Only a name says that this list replaces an earlier one.
        for draft in listed:
            draft.fields["part"] = {"tools": sorted(tools)} if draft is listed[-1] else {}
    puts = list(map(_as_part, origin.puts([*listed, *messages.drafts(wanted)])))
    if content.result is not None:
        puts += origin.puts(result_drafts(content.result, origin))
    if content.document is not None:
        puts += origin.puts(document_drafts(content.document, origin))
    return puts, messages
