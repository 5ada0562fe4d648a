"""The index by which an audit finds a space's ledger records."""

from contextlib import closing

from forebay.core.answers import entry_of
from forebay.schemas.events import Put
from forebay.streams import table_writer
from forebay.streams.broker import Admin, KafkaSender
from forebay.streams.ledger import Ledger, tag_of
from forebay.streams.ledger_index import indexed_records, indexed_upto
from forebay.streams.redis_tables import Tables
from forebay.streams.table_writer import TableWriter
from forebay.streams.topics import Outgoing


def test_it_gives_what_a_full_read_gives_and_passes_over_other_spaces(settings, monkeypatch):
    with Admin(settings) as admin, KafkaSender(settings) as sender, closing(Tables(settings)) as tables:
        admin.create_missing()
        ledger, partition, tags = Ledger(admin), tables.partition(0), {tag_of("own")}
        writer = TableWriter(ledger, partition, sender.send)

        def append(numbers):
            puts = [Put(space="other" if n % 50 > 2 else "own", id=n, source="memory", text="Tea.") for n in numbers]
            records = [ledger.append(entry_of(put.space, put.id, 1, put), partition=0) for put in puts]
            sender.send(records)
            return records

        def fold():
            writer.advance(list(ledger.raw(0, writer.state.cursor, ledger.span(0)[1])))

        def check(count):
            whole = [record.offset for record in ledger.surviving(0, ledger.span(0)[1], lambda: None, tags)]
            assert [record.offset for record in indexed_records(ledger, partition, tags)] == whole
            assert len(whole) == count

        first = append(range(200))
        assert indexed_records(ledger, partition, tags) is None
        writer.rebuild()
        append(range(200, 400))
        sender.send([Outgoing("ledger", first[50].key, None, 0)])
        check(23)  # The later records and the tombstone are not indexed yet.
        fold()
        check(23)

        # Tables that an earlier release built have no index, and get one while new records come.
        tables.redis.delete(*tables.redis.keys(f"{partition.stem}*ledger-index"))
        monkeypatch.setattr(table_writer, "_INDEXED_A_CHECK", 250)
        writer.advance([])
        append(range(400, 450))
        fold()
        assert indexed_upto(partition)[1] == 250
        check(26)
        writer.advance([])
        assert indexed_upto(partition)[1] == 451
        scanned, raw = [], ledger.raw
        monkeypatch.setattr(ledger, "raw", lambda number, start, end: scanned.append(end - start) or raw(0, start, end))
        assert len(indexed_records(ledger, partition, tags)) == 26 and scanned == [0]
