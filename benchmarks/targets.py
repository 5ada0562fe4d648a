"""The headline figures, and what each must reach."""

from typing import NamedTuple


class Target(NamedTuple):
    must: float
    goal: float

    def headroom(self, figure: float) -> float:
        """1 at the limit, and more on its good side."""
        return figure / self.must if self.goal > self.must else self.must / figure


TARGETS = {
    "admit_vs_hybrid": Target(1.5, 1.1),
    "admit_growth": Target(6, 2),
    "step_growth": Target(2, 1.2),
    "window_growth": Target(1.5, 1.1),
    "step_memory": Target(40, 10),
    "bytes_per_new_byte": Target(30, 8),
    "proxy_long_vs_bare": Target(4, 2),
    "proxy_many_vs_bare": Target(6, 3),
    "round_trip_vs_echo": Target(3, 2),
    "tail_under_ingest": Target(6, 3),
    "fresh_vs_echo": Target(8, 4),
    "ingest_vs_passthrough": Target(0.25, 0.5),
    "ingest_vs_encoder": Target(0.6, 0.9),
    "bytes_per_candidate": Target(4096, 1500),
    "neighbour_slowdown": Target(5, 2),
    "audit_growth": Target(1.5, 1.1),
    "why_vs_round_trip": Target(5, 2),
    "listing_growth": Target(1.5, 1.1),
    "cold_vs_read": Target(4, 1.5),
    "unindexed_vs_cold": Target(10, 5),
}
