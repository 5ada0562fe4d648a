"""A request for a provider: its tools, its instructions, and the task's turns with the data recalled among them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

from forebay.core.edits import common_prefix
from forebay.core.formats import (
    EMPTY,
    Call,
    Format,
    Json,
    Meter,
    add_breakpoints,
    as_text,
    limit_cache_marks,
    media_in,
    results_in,
)
from forebay.core.layouts.base import Placed, Rendered, Segment, segment_after, segment_digest
from forebay.core.layouts.labels import label
from forebay.core.layouts.providers.assembly import Assembled, assemble, blocks_of, bridge, turn_of
from forebay.core.layouts.providers.conversation import MessageBuilder, WrittenMessages, pair
from forebay.core.layouts.providers.roles import PreparedItem, as_data, prepare_item
from forebay.core.layouts.providers.toolbox import Toolbox, can_offer, definition, tool_in, toolbox
from forebay.core.layouts.text import apportion, arrange, in_order
from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.schemas import exact_json
from forebay.schemas.bundle import Section
from forebay.schemas.candidate import Candidate


@dataclass
class LayoutOptions:
    """The options that a task's request adds to its layout."""

    # The caller sends its own transcript, with these tools and its own cache marks.
    is_step: bool = False
    own_tools: Collection[str] = ()
    # Nothing of that transcript is missing from the store.
    is_whole: bool = False
    offers_recall: bool = False
    # All the tools that the request sees.
    catalogue: Sequence[Candidate] = ()
    check: Callable[[], None] = field(default=lambda: None, compare=False)


class _Head(NamedTuple):
    """The tools and instructions. `system` has those that the provider wants apart, each with its item's id."""

    box: Toolbox
    system: list[tuple[Json, str]] | None
    is_as_it_came: bool


class _Stop(NamedTuple):
    """A turn from which laying out can be taken up again, with the lengths and totals of all that came before it."""

    item: int
    segments: int
    order: int
    messages: int
    call_ids: int
    as_data: int
    tokens: int
    shares: dict[Section, int]
    before: WrittenMessages | None
    last_message: list[Assembled]


@dataclass
class _Progress:
    """A request in the making. `groups` has where each group's first member stands among the items."""

    head: _Head
    segments: list[Segment] = field(default_factory=list)
    order: list[Placed] = field(default_factory=list)
    messages: list[Assembled] = field(default_factory=list)
    call_ids: list[str] = field(default_factory=list)
    as_data: list[str] = field(default_factory=list)
    tokens: int = 0
    shares: dict[Section, int] = field(default_factory=dict)
    before: WrittenMessages | None = None
    stops: list[_Stop] = field(default_factory=list)
    groups: dict[str | None, int] = field(default_factory=dict)

    def stop_at(self, item: int, call_ids: int) -> None:
        lengths = len(self.segments), len(self.order), len(self.messages), call_ids, len(self.as_data)
        self.stops.append(_Stop(item, *lengths, self.tokens, self.shares.copy(), self.before, self.messages[-1:]))

    def back_to(self, number: int) -> "_Progress":
        stop = self.stops[number]
        messages = self.messages[: max(stop.messages - 1, 0)] + stop.last_message
        return _Progress(
            self.head,
            self.segments[: stop.segments],
            self.order[: stop.order],
            messages,
            self.call_ids[: stop.call_ids],
            self.as_data[: stop.as_data],
            stop.tokens,
            stop.shares.copy(),
            stop.before,
            self.stops[:number],
            self.groups.copy(),
        )


@dataclass(frozen=True, kw_only=True)
class RenderedRequest(Rendered):
    """Its messages belong to rows that later requests read, so whoever changes one must copy it."""

    items: list[Placed]
    options: LayoutOptions
    progress: _Progress

    def shares_with(self, last: Rendered) -> tuple[int, int]:
        items, own = super().shares_with(last)[0], self.progress
        # Where Forebay sets the cache marks, they move among the messages.
        if not (isinstance(last, RenderedRequest) and self.options.is_step and last.options.is_step):
            return items, 0
        return items, common_prefix(last.progress.messages, own.messages) if last.progress.head == own.head else 0

    def fields(self, items: int, messages: int, digests: dict[str, str]) -> dict[str, Any]:
        (box, system, is_as_it_came), own = self.progress.head, self.progress
        tail, new = own.messages[messages:], {item.candidate.id for item in self.order[items:]}
        origins: dict[str, Any] = {
            "messages": [each.ids for each in tail],
            "altered": [at for at, each in enumerate(tail, messages) if each.is_altered],
            "as_data": [id for id in own.as_data[-len(new) :] if id in new],
            "digests": digests,
        }
        if messages:
            return {"messages": [each.message for each in tail], "origins": origins}
        origins["system"], origins["names"] = [(id,) for _, id in system or ()], box.own_names
        origins["tools"] = [[item.candidate.id for item in sharers] for sharers in box.items]
        body = [box.definitions, [block for block, _ in system or ()], [each.message for each in tail]]
        if not self.options.is_step:  # A step's caller sets its own marks.
            body = exact_json.loads(exact_json.dumps(body))
            if system is not None and not limit_cache_marks(*body) and (origins["altered"] or not is_as_it_came):
                add_breakpoints(*body)
        return {
            "tools": body[0],
            "system": None if system is None else body[1],
            "messages": body[2],
            "origins": origins,
        }


class ProviderLayout:
    """Lays out one request in a provider's format. It caches what it has parsed and counted for that request."""

    exact = False

    def __init__(self, writer: Format, counter: Counter, policy: Policy, options: LayoutOptions) -> None:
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
        pinned, recalled = ([item for item in data if _is_stable(item) == is_stable] for is_stable in (True, False))
        # A question stays last.
        at = len(turns) - bool(turns and self._prepare(turns[-1]).message.role == "user")
        return self.lay_out(
            [*tools, *in_order(placed_as("instruction")), *pinned, *turns[:at], *recalled, *turns[at:]], {}
        )

    def lay_out(self, items: list[Placed], known: Mapping[str, int], last: Rendered | None = None) -> Rendered:
        options, writer = self._options, self._writer
        progress, places = self._resume(items, last) or self._begin(items, known)
        box = progress.head.box
        self._meter.deferred = box.deferred
        timeline = [self._prepare(items[at]) for at in places]
        as_call = self._policy.window.recalled_as == "call"
        builder = MessageBuilder(writer, box.renamed, as_call, options.is_step, options.is_whole, progress.call_ids)
        call_ids = len(progress.call_ids)
        for start, run in builder.write(timeline, pair(timeline), progress.before):
            # Only turns may follow a stop, because a later tool or instruction belongs to the head.
            if start is not None and len(items) - places[start] == len(places) - start:
                progress.stop_at(places[start], call_ids)
            for written in run:
                if fillers := bridge(progress.messages, progress.before, written, writer):
                    self._add(progress, WrittenMessages(fillers, []), known)
                written.latest = turn_of(written) or (progress.before.latest if progress.before else None)
                self._add(progress, written, known)
            call_ids = len(progress.call_ids)
        for at in reversed(places):
            if progress.groups.get(group := items[at].candidate.group, at) >= places[0]:
                progress.groups[group] = at

        shares, segments = progress.shares.copy(), progress.segments
        if segments:  # The request's own few tokens go with its last segment.
            self._charge(shares, segments[-1].items, Meter.PER_REQUEST, is_first=len(segments) == 1)
        kept = common_prefix(last.segments, segments) if last else 0
        return RenderedRequest(
            order=progress.order,
            tokens=progress.tokens + Meter.PER_REQUEST if segments else 0,
            shares=shares,
            segments=segments,
            counts=(last.counts[:kept] if last else ()) + tuple(each[1:3] for each in segments[kept:]),
            items=items,
            options=replace(options, check=LayoutOptions.check),
            progress=progress,
        )

    def _resume(self, items: list[Placed], last: Rendered | None) -> tuple[_Progress, Sequence[int]] | None:
        """Go back to the last stop before the first change. None if what follows it has ties to what precedes it."""
        if not isinstance(last, RenderedRequest) or last.options != self._options:
            return None
        same = common_prefix(last.items, items)
        # The last step's newest exchange changes only in its section, so it still begins where it did.
        same += same < min(len(items), len(last.items)) and _key(items[same]) == _key(last.items[same])
        number = bisect_left(last.progress.stops, same, key=attrgetter("item")) - 1
        if number < 0:
            return None
        start = last.progress.stops[number].item
        tail = [self._prepare(item) for item in items[start:]]
        groups = {each.item.candidate.group for each in tail} - {None}
        if any(each.placement in ("tool", "instruction") for each in tail) or pair(tail)[1]:
            return None
        if any(last.progress.groups.get(group, start) < start for group in groups):
            return None
        return last.progress.back_to(number), range(start, len(items))

    def _begin(self, items: list[Placed], known: Mapping[str, int]) -> tuple[_Progress, Sequence[int]]:
        """Write the tools and the instructions. Also gives the places of the other items."""
        options, writer = self._options, self._writer
        prepared = [self._prepare(item) for item in items]
        tools = [each.item for each in prepared if each.placement == "tool"]
        box = toolbox(tools, writer, options.own_tools, options.catalogue, options.offers_recall)
        self._meter.deferred = box.deferred
        offered = [item for sharers in box.items for item in sharers]
        instructions = [self._instruction(each) for each in prepared if each.placement == "instruction"]
        system = [(block, each.items[0].candidate.id) for each in instructions for block in blocks_of(each.messages[0])]
        is_as_it_came = not any(each.is_altered for each in instructions)
        is_as_it_came &= all(item.candidate.native and item.candidate.native.format == writer.name for item in tools)
        progress = _Progress(_Head(box, system if writer.has_system_blocks else None, is_as_it_came))
        if box.definitions:
            digest = segment_digest(exact_json.dumps(box.definitions))
            tokens = known.get(digest) or writer.tools_preamble + sum(map(self._meter.tool, box.definitions))
            self._add_segment(progress, digest, tokens, offered)
        for written in instructions:
            self._add(progress, written, known, is_apart=progress.head.system is not None)
        progress.before, ids = None, {item.candidate.id for item in offered}
        others = (at for at, each in enumerate(prepared) if each.placement != "instruction")
        return progress, [at for at in others if items[at].candidate.id not in ids]

    def _add(
        self, progress: _Progress, written: WrittenMessages, known: Mapping[str, int], is_apart: bool = False
    ) -> None:
        self._options.check()
        # Two images may leave the same bytes here, and still differ in price.
        prices = [price for item in written.items for price in self._media_prices(item)]
        digest = segment_digest(exact_json.dumps([written.messages, written.addition, *prices]))
        tokens = known.get(digest) or self._count(written.messages or f"\n\n{written.addition}", written.items)
        self._add_segment(progress, digest, tokens, written.items)
        if not is_apart:
            assemble(progress.messages, progress.before, written, self._writer)
        progress.as_data += [item.candidate.id for item in written.items] if written.is_data else []
        progress.before = written

    def _add_segment(self, progress: _Progress, digest: str, tokens: int, items: list[Placed]) -> None:
        self._charge(progress.shares, items, tokens, is_first=not progress.segments)
        progress.segments.append(segment_after(progress.segments, digest, tokens, items))
        progress.order += items
        progress.tokens += tokens

    def _prepare(self, item: Placed) -> PreparedItem:
        if (prepared := self._prepared.get(key := _key(item))) is None:
            prepared = self._prepared[key] = prepare_item(item, self._writer.name, self._options.is_step)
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

    def _count(self, value: object, items: Sequence[Placed]) -> int:
        self._meter.media_seen = 0
        tokens, sent = self._meter.value(value), self._meter.media_seen
        prices = [price for item in items for price in self._media_prices(item)] if sent else []
        return tokens + sum([*sorted(prices, reverse=True), *[self._policy.packing.block_tokens] * sent][:sent])

    def _media_prices(self, item: Placed) -> list[int]:
        native = item.candidate.native
        if native is None or not (count := len(list(media_in(self._prepare(item).message.parts)))):
            return []
        if native.block_tokens is not None:
            return [native.block_tokens] * count
        total = (native.media_tokens or {}).get(self._writer.name)
        return [self._policy.packing.block_tokens if total is None else ceil(total / count)] * count

    def _charge(self, shares: dict[Section, int], items: Sequence[Placed], tokens: int, is_first: bool) -> None:
        """Charge a segment's tokens to the sections of its own items."""
        weights: dict[Section, int] = {}
        for item in items:
            weights[item.section] = weights.get(item.section, 0) + max(item.tokens, 1)
        unowned: Section = "tools" if is_first and self._options.offers_recall else "state"
        for section, share in apportion(tokens, weights or {unowned: 1}).items():
            shares[section] = shares.get(section, 0) + share

    def _cost(self, prepared: PreparedItem) -> int:
        item, writer, message = prepared.item, self._writer, prepared.message
        if prepared.placement == "tool" and can_offer(item.candidate, tool := tool_in(item.candidate), writer):
            return self._meter.tool(definition(item, tool, tool.name, writer))
        if prepared.placement == "instruction":
            return self._count(self._instruction(prepared).messages, [item])
        if prepared.value is not None:
            return self._count(prepared.value, [item])
        if prepared.placement == "result":
            return self._count(
                [writer.result_message(r, Call(r.id, "", "")) for r in results_in(message.parts)], [item]
            )
        if prepared.placement == "turn":
            is_answer = message.role == "assistant"
            write = writer.assistant if is_answer else writer.user
            return self._count(write(message.parts, message.speaker), [item])
        return item.tokens + 1 + sum(self._media_prices(item) if as_data(prepared)[1] else ())


def _is_stable(item: Placed) -> bool:
    return item.section == "pinned" or item.is_standing


def _key(item: Placed) -> Hashable:
    return item.candidate.id, item.form, item.text, item.place, item.spans, item.keeps_media, item.keeps_thinking
