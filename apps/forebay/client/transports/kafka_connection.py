"""A client's connection to Kafka. It sends records, and passes each reply to the caller that waits for it."""

import random
import threading
from collections.abc import Callable
from contextlib import ExitStack
from time import sleep

from forebay.schemas.errors import Unavailable
from forebay.streams.broker import LATEST, Admin, KafkaReader, KafkaSender
from forebay.streams.settings import Settings
from forebay.streams.topics import CORRELATION

_ANSWERS = ("bundles", "receipts")


class KafkaConnection:
    def __init__(self, settings: Settings) -> None:
        self._listeners: dict[bytes, Callable[[bytes], None]] = {}
        self._is_open = True
        with ExitStack() as opened:
            self.admin = opened.enter_context(Admin(settings))
            places = self.admin.places(*_ANSWERS)
            self.partition = random.choice(
                [n for topic, n in places if topic == "bundles" and ("receipts", n) in places]
            )
            # The offsets are fixed before anything is sent, so that no answer can come too early.
            starts = self.admin.offsets([(topic, self.partition) for topic in _ANSWERS], LATEST)
            self.sender = opened.enter_context(KafkaSender(settings, self.admin.largest_input()))
            self._reader = opened.enter_context(KafkaReader(settings, starts))
            opened.pop_all()
        threading.Thread(target=self._listen, name="forebay-replies", daemon=True).start()

    def listen(self, correlation: bytes, listener: Callable[[bytes], None]) -> Callable[[], None]:
        """Call `listener` with each reply that has this correlation id. Returns a function that stops listening."""
        self._listeners[correlation] = listener

        def stop() -> None:
            if self._listeners.get(correlation) is listener:
                self._listeners.pop(correlation, None)

        return stop

    def close(self) -> None:
        self._is_open = False
        self.sender.close()
        self.admin.close()

    def _listen(self) -> None:
        with self._reader:
            while self._is_open:
                try:
                    records = self._reader.poll(0.5)
                except Unavailable:  # Each waiting caller has its own deadline.
                    sleep(0.2)
                    continue
                for record in records:
                    if listener := self._listeners.get(dict(record.headers).get(CORRELATION, b"")):
                        listener(record.value)
