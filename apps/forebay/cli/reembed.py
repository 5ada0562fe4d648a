"""`forebay reembed`."""

from typing import Annotated

from typer import BadParameter, Option

from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, one_line, progress, show, working


def command(
    space: Annotated[str | None, Option(metavar="NAME", help="Only this space; by default every space.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="By default FOREBAY_ENCODER, as for a worker.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Embed stored candidates with the workers' new encoder. Requests go on meanwhile, and a second run resumes."""
    from forebay.operator.reembed import reembed
    from forebay.operator.servers import reach
    from forebay.streams.encoder import load_encoder
    from forebay.streams.settings import load_settings

    with reach(live_address(url)) as servers:
        with working("loading the encoder"):
            loaded = load_encoder(load_settings(encoder=encoder).encoder)
        if loaded is None:
            raise BadParameter("`none` makes no vectors; name a model", param_hint="--encoder")
        with progress("candidates") as report:
            spaces = list(reembed(servers, space, loaded, report))
    for done in spaces:
        if as_json:
            emit(done)
        else:
            show(f"{one_line(done.space)}: embedded {counted(done.embedded, 'candidate')} with {done.encoder}.")
