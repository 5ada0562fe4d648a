"""The tables hold each space's current state. They are built by replaying the ledger, so they can be rebuilt."""
