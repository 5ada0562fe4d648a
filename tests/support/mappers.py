"""A mapper plug-in for the tests, and a way to install it."""

import json
import os

from forebay.schemas.errors import InvalidRecord


class Tickets:
    def map(self, record):
        if record.value is None:
            yield {"type": "revoke", "id": f"ticket/{record.key.decode()}"}
            return
        ticket = json.loads(record.value)
        for number, note in enumerate(ticket.get("notes", ())):
            yield {"type": "put", "id": f"ticket/{ticket['id']}/{number}", "source": "retrieval", "text": note}
        if ticket.get("spam"):
            raise InvalidRecord("it is spam")
        title = ticket["subject" if os.environ.get("TICKETS_FIXED") and "subject" in ticket else "title"]
        yield {"type": "put", "id": f"ticket/{ticket['id']}", "source": "retrieval", "text": title}


def install_mappers(folder):
    """Writes a package's metadata as pip would. The folder must then be on Python's path."""
    (package := folder / "tickets-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: tickets\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[forebay.mappers]\ntickets = support.mappers:Tickets\n")
    return folder
