"""`forebay reconsume`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, progress, show


def command(
    topic: Annotated[str, Argument(metavar="TOPIC", help="memory, tool, retrieval, state, or one in FOREBAY_TOPICS.")],
    from_offset: Annotated[int | None, Option(min=0, help="Start here, in each partition.")] = None,
    from_time: Annotated[str | None, Option(metavar="TIME", help="Start at this record timestamp.")] = None,
    partition: Annotated[int | None, Option(min=0, help="Only this partition.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Consume a source topic again; what was applied changes nothing. Give it the workers' encoder and tokenizer."""
    from forebay.operator.reconsume import reconsume
    from forebay.operator.servers import reach
    from forebay.schemas.fields import micros, parse_time

    if (from_offset is None) == (from_time is None):
        raise BadParameter("give one of --from-offset and --from-time")
    try:
        milliseconds = None if from_time is None else max(micros(parse_time(from_time)) // 1000, 0)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--from-time") from None
    with reach(live_address(url)) as servers, progress("records") as report:
        done = reconsume(servers, topic, partition, from_offset, milliseconds, report)
    if as_json:
        emit(done)
    else:
        kinds = f"{done.known:,} known, {done.appended:,} new, {done.malformed:,} malformed"
        show(f"Read {counted(done.read, 'record')}: {kinds}.")
