"""Runs the stages of a job at the same time, through bounded queues."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Self

POLL_SECONDS = 0.1
JOIN_TIMEOUT_SECONDS = 2  # a stage that is stuck reading a pipe cannot be interrupted, and is left behind


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started

    def timing[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        while True:
            with self.running():
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item


class Prefetcher[Item]:
    """Takes items from an iterator in a thread, at most `depth()` ahead of its own reader.

    An error reaches the reader after the items before it. Leaving the `with` block stops the thread.
    """

    def __init__(
        self, items: Iterator[Item], depth: Callable[[], int], is_stopped: Callable[[], bool] | None = None
    ) -> None:
        """With `is_stopped`, the reader stops waiting for an item that may never come."""
        self._items, self._depth, self._is_stopped = items, depth, is_stopped
        self._ready: deque[Item] = deque()
        self._changed = threading.Condition()
        self._error: BaseException | None = None
        self._is_over = False
        self._thread = threading.Thread(target=self._fill, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._thread.join(JOIN_TIMEOUT_SECONDS)

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def _end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _fill(self) -> None:
        try:
            for item in self._items:
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._is_over or len(self._ready) < self._depth())
                    if self._is_over:
                        return
        except BaseException as error:
            self._error = error
        finally:
            del self._items  # its containers close in this thread, which is the one that used them
            self._end()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._is_over, self._is_stopped and POLL_SECONDS)
                if (self._is_over and not self._ready) or (self._is_stopped and self._is_stopped()):
                    break
                if not self._ready:
                    continue
                item = self._ready.popleft()
                self._changed.notify_all()
            yield item
        if self._error:
            raise self._error


def in_background[Item](function: Callable[..., Item], *arguments: object) -> Future[Item]:
    """Unlike a pool's threads, this one does not keep a process that has failed from ending."""
    future = Future[Item]()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
