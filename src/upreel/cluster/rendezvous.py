"""The key-value store in which a group's members find each other. It lives in the leader."""

import threading
from collections import defaultdict
from concurrent.futures import Future


class Rendezvous:
    def __init__(self) -> None:
        self.posts: dict[str, Future[bytes]] = defaultdict(Future)
        self.counts: dict[str, int] = defaultdict(int)
        self.lock = threading.Lock()

    def _entry(self, key: str) -> Future[bytes]:
        with self.lock:
            return self.posts[key]

    def set_value(self, key: str, value: bytes) -> None:
        self._entry(key).set_result(value)

    def get_value(self, key: str) -> bytes:
        return self._entry(key).result()

    def add_to_counter(self, key: str, amount: int) -> int:
        with self.lock:
            self.counts[key] += amount
            return self.counts[key]
