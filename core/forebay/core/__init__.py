"""The pure core makes every decision. It does no I/O and reads no clock.

`tables` applies ledger records to the stored state. `index` holds one space's candidates in memory, and defines the
"slot" by which the rest of the core refers to a candidate. `admission.admit` turns an index and a request into a
bundle, and is the best place to start reading.
"""
