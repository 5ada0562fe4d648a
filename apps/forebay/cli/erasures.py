"""`forebay erasures`."""

from forebay.cli.options import Url, live_address
from forebay.terminal.output import show


def command(url: Url = None) -> None:
    """Print every space's erasures, which hold no content. Keep the output, and a restore will repeat them."""
    from forebay.core.audit.journal import in_order
    from forebay.operator.journal import in_ledger
    from forebay.operator.servers import kafka_settings
    from forebay.schemas.codec import encode
    from forebay.streams.broker import Admin
    from forebay.streams.ledger import Ledger

    with Admin(kafka_settings(live_address(url))) as admin:
        for event in in_order(in_ledger(Ledger(admin))):
            show(encode(event).decode())
