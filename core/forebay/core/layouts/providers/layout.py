"""A request for a provider: its tools, its instructions, and the task's turns with the data recalled among them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import orjson

from forebay.core.formats import (
    ANTHROPIC,
    EMPTY,
    Call,
    Meter,
    Writer,
    add_breakpoints,
    as_text,
    attachments,
    limit_cache_marks,
    results_in,
)
from forebay.core.layouts.base import Placed, Rendered, Segment, segment_digest
from forebay.core.layouts.labels import label
from forebay.core.layouts.providers.assembly import assemble, blocks_of
from forebay.core.layouts.providers.conversation import MessageBuilder, WrittenMessages
from forebay.core.layouts.providers.roles import PreparedItem, as_data, prepare_item
from forebay.core.layouts.providers.toolbox import Toolbox, can_offer, definition, tool_in, toolbox
from forebay.core.layouts.text import apportion, arrange, in_order
from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Section
from forebay.schemas.continuity import Origins


@dataclass
class LayoutOptions:
    """The options that a task's request adds to its layout."""

    # The caller sends its own transcript, with these tools and its own cache marks.
    is_step: bool = False
    own_tools: Collection[str] = ()
    # Nothing of that transcript is missing from the store.
    is_whole: bool = False
    offers_recall: bool = False
    # The names of all the tools that the request sees.
    catalogue: Callable[[], Iterable[str]] = tuple


class ProviderLayout:
    """Lays out one request in a provider's format. It caches what it has parsed and counted for that request."""

    exact = False

    def __init__(self, writer: Writer, counter: Counter, policy: Policy, options: LayoutOptions) -> None:
        self._writer, self._policy, self._options = writer, policy, options
        self._meter = Meter(counter)
        self._prepared: dict[Hashable, PreparedItem] = {}
        self._costs: dict[Hashable, int] = {}

    def margin(self, budget: int) -> int:
        rules = self._policy.packing
        return ceil(
            round((rules.provider_margin if self._writer.is_tokenizer_public else rules.foreign_margin) * budget, 6)
        )

    def cost(self, item: Placed) -> int:
        if (cost := self._costs.get(key := _key(item))) is None:
            cost = self._costs[key] = self._cost(self._prepare(item))
        return cost

    def shared(self, item: Placed) -> tuple[Hashable, int]:
        """The block around recalled text is in no item's cost: packing learns of it from `render`."""
        placement = self._prepare(item).placement
        if placement == "tool":
            return placement, self._writer.tools_preamble
        if placement in ("data", "event"):
            return (item.section, label(item)), self._meter.text(label(item) + "\n")
        return None, 0

    def render(self, items: Sequence[Placed]) -> Rendered:
        def placed_as(*placements: str) -> list[Placed]:
            return [item for item in items if self._prepare(item).placement in placements]

        tools = sorted(placed_as("tool"), key=lambda item: (tool_in(item.candidate).name, item.candidate.id))
        data, turns = arrange(placed_as("data")), in_order(placed_as("turn", "result", "event"))
        pinned, recalled = ([item for item in data if (item.section == "pinned") == is_pin] for is_pin in (True, False))
        # A question stays last.
        at = len(turns) - bool(turns and self._prepare(turns[-1]).message.role == "user")
        return self.lay_out(
            [*tools, *in_order(placed_as("instruction")), *pinned, *turns[:at], *recalled, *turns[at:]], {}
        )

    def lay_out(self, items: Sequence[Placed], known: Mapping[str, int]) -> Rendered:
        options, writer = self._options, self._writer
        prepared = [self._prepare(item) for item in items]
        tools = [each.item for each in prepared if each.placement == "tool"]
        box = toolbox(tools, writer, options.own_tools, options.catalogue, options.offers_recall)
        self._meter.deferred = {
            each["name"]: each for each in box.definitions if each.get("defer_loading") and "name" in each
        }
        offered = {item.candidate.id for sharers in box.items for item in sharers}
        instructions = [self._instruction(each) for each in prepared if each.placement == "instruction"]
        timeline = [
            each for each in prepared if each.placement != "instruction" and each.item.candidate.id not in offered
        ]
        as_call = self._policy.window.recalled_as == "call"
        turns = MessageBuilder(writer, box.renamed, as_call, options.is_step, options.is_whole).write(timeline)

        segments = [self._tools_segment(box, known)] if box.definitions else []
        segments += [self._segment(each, known) for each in (*instructions, *turns)]
        tokens = Meter.PER_REQUEST + sum(segment.tokens for segment in segments) if segments else 0
        is_apart = writer.format == ANTHROPIC
        system = [
            (block, each.items[0].candidate.id)
            for each in instructions
            if is_apart
            for block in blocks_of(each.messages[0])
        ]
        messages = assemble(turns if is_apart else [*instructions, *turns], writer.format)
        origins = Origins(
            messages=tuple(tuple(each.ids) for each in messages),
            system=tuple((id,) for _, id in system),
            tools=tuple(tuple(item.candidate.id for item in sharers) for sharers in box.items),
            altered=tuple(at for at, each in enumerate(messages) if each.is_altered),
            as_data=tuple(item.candidate.id for each in turns if each.is_data for item in each.items),
            names=box.own_names,
        )
        # A copy, since the messages and definitions belong to rows that later requests read.
        body = orjson.loads(
            orjson.dumps([box.definitions, [block for block, _ in system], [m.message for m in messages]])
        )
        is_as_it_came = not origins.altered and not any(each.is_altered for each in instructions)
        is_as_it_came &= all(item.candidate.native and item.candidate.native.format == ANTHROPIC for item in tools)
        if is_apart and not limit_cache_marks(*body) and not options.is_step and not is_as_it_came:
            add_breakpoints(*body)
        order = [item for segment in segments for item in segment.items]
        shares = self._shares(segments)
        return Rendered(order, tokens, shares, "", body[1] if is_apart else None, body[2], body[0], origins, segments)

    def _prepare(self, item: Placed) -> PreparedItem:
        if (prepared := self._prepared.get(key := _key(item))) is None:
            prepared = self._prepared[key] = prepare_item(item, self._writer.format, self._options.is_step)
            self._meter.know(item.text, item.tokens)
        return (
            prepared
            if prepared.item is item
            else PreparedItem(item, prepared.placement, prepared.message, prepared.value, prepared.is_altered)
        )

    def _instruction(self, prepared: PreparedItem) -> WrittenMessages:
        if prepared.value is not None:
            return WrittenMessages([prepared.value], [prepared.item], prepared.is_altered)
        text = as_text(prepared.message.parts)
        return WrittenMessages(
            [{"role": prepared.message.role, "content": text if text.strip() else EMPTY}], [prepared.item]
        )

    def _tools_segment(self, box: Toolbox, known: Mapping[str, int]) -> Segment:
        digest = segment_digest(orjson.dumps(box.definitions))
        tokens = known.get(digest) or self._writer.tools_preamble + sum(map(self._meter.tool, box.definitions))
        return Segment(digest, tokens, [item for sharers in box.items for item in sharers])

    def _segment(self, written: WrittenMessages, known: Mapping[str, int]) -> Segment:
        digest = segment_digest(orjson.dumps([written.messages, written.addition]))
        tokens = known.get(digest) or self._count(written.messages or f"\n\n{written.addition}", written.items)
        return Segment(digest, tokens, written.items)

    def _count(self, value: object, items: Sequence[Placed]) -> int:
        self._meter.media_seen = 0
        tokens, sent = self._meter.value(value), self._meter.media_seen
        prices = [price for item in items for price in self._media_prices(item)] if sent else []
        return tokens + sum([*sorted(prices, reverse=True), *[self._policy.packing.block_tokens] * sent][:sent])

    def _media_prices(self, item: Placed) -> list[int]:
        native, count = item.candidate.native, len(attachments(item.candidate))
        if native is None or not count:
            return []
        if native.block_tokens is not None:
            return [native.block_tokens] * count
        total = (native.media_tokens or {}).get(self._writer.format)
        return [self._policy.packing.block_tokens if total is None else ceil(total / count)] * count

    def _shares(self, segments: Sequence[Segment]) -> dict[Section, int]:
        """Each segment is charged to the sources of its own items. The request's few tokens go with the last."""
        shares: dict[Section, int] = {}
        for segment in segments:
            weights: dict[Section, int] = {}
            for item in segment.items:
                weights[item.section] = weights.get(item.section, 0) + max(item.tokens, 1)
            unowned: Section = "tools" if segment is segments[0] and self._options.offers_recall else "state"
            own = segment.tokens + (Meter.PER_REQUEST if segment is segments[-1] else 0)
            for section, share in apportion(own, weights or {unowned: 1}).items():
                shares[section] = shares.get(section, 0) + share
        return shares

    def _cost(self, prepared: PreparedItem) -> int:
        item, writer, message = prepared.item, self._writer, prepared.message
        if prepared.placement == "tool" and can_offer(item.candidate, tool := tool_in(item.candidate), writer):
            return self._meter.tool(definition(item, tool, tool.name, writer))
        if prepared.placement == "instruction":
            return self._count(self._instruction(prepared).messages, [item])
        if prepared.value is not None:
            return self._count(prepared.value, [item])
        if prepared.placement == "result":
            return self._count([writer.result(r, Call(r.id, "", "")) for r in results_in(message.parts)], [item])
        if prepared.placement == "turn":
            is_answer = message.role == "assistant"
            write = writer.assistant if is_answer else writer.user
            return self._count(write(message.parts, message.speaker), [item])
        return item.tokens + 1 + sum(self._media_prices(item) if as_data(prepared)[1] else ())


def _key(item: Placed) -> Hashable:
    return item.candidate.id, item.form, item.text, item.place, item.spans, item.keeps_media, item.keeps_thinking
