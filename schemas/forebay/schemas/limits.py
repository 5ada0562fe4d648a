"""Every limit on a record. Whatever is under them passes every topic."""

MIB = 1024 * 1024

MAX_TEXT_BYTES = 2 * MIB
# The margin is room for the event id and time that the client stamps on a record of 4 MiB.
MAX_RECORD_BYTES = 4 * MIB + 4096
MAX_DEPTH = 64
MAX_NAME_CHARS = 512
MAX_LABELS = 32
MAX_LINKS = 10_000
MAX_SHARED_SPACES = 16
MAX_VECTOR_SIZE = 8192
MAX_MESSAGES = 50_000
MAX_BUDGET = 100_000_000
MAX_BUNDLE_BYTES = 24 * MIB

DEFAULT_DEADLINE_MS = 30_000
MAX_DEADLINE_MS = 600_000
MAX_LEASE_SECONDS = 86_400
# Tuning needs this many requests whose evidence names a needed item, with this many among those that it tests on.
LEAST_NAMED_REQUESTS, LEAST_NAMED_TESTS = 20, 5
