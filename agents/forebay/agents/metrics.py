"""Every metric that a worker serves."""

from prometheus_client import Counter, Gauge, Histogram

RECORDS = Counter("forebay_records_total", "Records that a role has finished with.", ["role"])
DEAD_LETTERS = Counter("forebay_dead_letters_total", "Records that were refused.", ["code"])
BUNDLES = Counter("forebay_bundles_total", "Answers: `ok`, `empty` or an error's code.", ["code"])
REQUEST_SECONDS = Histogram(
    "forebay_request_seconds",
    "From taking a request to having its bundle, the wait for `after` included.",
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30),
)
BUNDLE_TOKENS = Histogram(
    "forebay_bundle_tokens", "The size of a bundle.", buckets=(0, 128, 512, 1024, 2048, 4096, 8192, 32_768, 131_072)
)
VERDICTS = Counter("forebay_verdicts_total", "The write gate's decisions.", ["decision"])
REBUILDS = Counter("forebay_rebuilds_total", "Partitions whose tables were rebuilt from the ledger.")
TOMBSTONES = Counter("forebay_tombstones_total", "Ledger records that a sweep removed.")
RESTARTS = Counter("forebay_role_restarts_total", "Times that the roles were started again after a failure.")
LAG = Gauge("forebay_lag_records", "Records that wait in this worker's partitions.", ["role"])
READY = Gauge("forebay_ready", "1 while this worker serves.")
WAITING = Gauge("forebay_waiting_requests", "Requests taken and not yet answered.")
CACHE_BYTES = Gauge("forebay_cache_bytes", "The estimated size of the cached indexes.")
UNSWEPT = Gauge("forebay_unswept_spaces", "Spaces whose erased content is not tombstoned yet.")
STEPS = Counter("forebay_steps_total", "Bundles that continue a task, by the cause of their break.", ["cause"])
RECALLS = Counter("forebay_recalls_total", "Calls of the recall tool. Each shows that something needed was left out.")
