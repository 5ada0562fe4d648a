"""The headline figures, and what each must reach."""

from typing import NamedTuple


class Target(NamedTuple):
    must: float
    goal: float
    meaning: str

    def headroom(self, figure: float) -> float:
        """1 at the limit, and more on its good side."""
        return figure / self.must if self.goal > self.must else self.must / max(figure, self.goal / 100)


TARGETS = {
    "proxy_long_vs_bare": Target(4, 2, "The proxy's first byte at 100,000 tokens, over a bare proxy's"),
    "proxy_many_vs_bare": Target(6, 3, "The same for 50 conversations at once"),
    "window_growth": Target(1.5, 1.1, "An appending step with 100,000 tokens in the window, over one with 10,000"),
    "step_growth": Target(2, 1.2, "An appending step at turn 1,000, over one at turn 100"),
    "step_memory": Target(40, 10, "The process's growth over 250 steps from 85,000 tokens, in MiB"),
    "bytes_per_new_byte": Target(30, 8, "What such steps write to Kafka and Redis, over their new messages"),
    "admit_vs_hybrid": Target(1.5, 1.1, "An admission from 10,000 candidates, over a bare BM25 and vector search"),
    "fast_admit_vs_hybrid": Target(1.5, 1.1, "The same with the policy `fast`"),
    "admit_growth": Target(6, 2, "An admission from 100,000 candidates, over one from 10,000"),
    "round_trip_vs_echo": Target(3, 2, "A live request, over a bare Faust echo"),
    "fast_round_trip_vs_echo": Target(3, 2, "The same with the policy `fast`"),
    "tail_under_ingest": Target(6, 3, "A live request's 99th percentile over its median, at half of ingest's capacity"),
    "fresh_vs_echo": Target(8, 4, "Publishing a text and getting a bundle that holds it, over the echo"),
    "ingest_vs_passthrough": Target(0.25, 0.5, "Events a second with no encoder, over a bare Faust pass-through's"),
    "ingest_vs_encoder": Target(0.6, 0.9, "Events a second with vectors, over the bare encoder's"),
    "bytes_per_candidate": Target(4096, 1500, "Memory in Redis and the worker, beyond the text"),
    "neighbour_slowdown": Target(5, 2, "A put and a request during a neighbour's import, over the same when idle"),
    "audit_growth": Target(1.5, 1.1, "`why` among 100,000 foreign records, over the same among 10,000"),
    "why_vs_round_trip": Target(5, 2, "`why` in a client that has read the space, over a live request"),
    "listing_growth": Target(1.5, 1.1, "A page of such a client's listing, in a space ten times as large"),
    "cold_vs_read": Target(4, 1.5, "The first answer from a snapshot of 100,000 candidates, over reading their rows"),
    "unindexed_vs_cold": Target(10, 5, "The first answer with no snapshot, over that with one"),
}
IN_PROCESS = {
    "query_encoder": "The query encoder alone",
    "redis_vector_set_10k": "Redis vector set, 10,000",
    "bm25s_and_scan_10k": "bm25s and exact scan, 10,000",
    "admit_fast_10k": "Forebay, 10,000, policy fast",
    "admit_10k": "Forebay, 10,000",
    "admit_100k": "Forebay, 100,000",
}
LIVE = {
    "echo": "Bare Faust echo",
    "fast_round_trip": "Forebay, 1,000, policy fast",
    "round_trip": "Forebay, 1,000",
    "under_ingest": "Forebay, 1,000, under ingest",
    "fresh": "Forebay, publish then ask",
    "fresh_lengthened": "Forebay, the same with a longer text",
    "small_spaces": "Forebay, 10,000 small spaces",
    "live_100k": "Forebay, 100,000",
    "live_100k_after_write": "Forebay, 100,000, after a write",
}
