"""A topic that exists only during a restore. It keeps workers from serving half a ledger, and holds the journal."""

from forebay.streams.broker import Admin, reaching
from forebay.streams.topics import named

MARKER = "restoring"


def is_being_restored(admin: Admin) -> bool:
    with reaching(admin.settings):
        return any(topic["partitions"] for topic in admin.client.describe_topics([named(admin.settings, MARKER)]))
