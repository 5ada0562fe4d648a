"""Works from one space's ledger records to replay and explain requests, count usage, and plan sweeps."""
