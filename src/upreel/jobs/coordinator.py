"""Hands chunks to workers that may be slow, broken or lost."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from upreel.errors import UpreelError, as_upreel_error
from upreel.jobs.counters import Counters
from upreel.jobs.tasks import Task

MOST_FAILURES, MOST_LOSSES = 3, 4  # of one chunk
DOUBTFUL = 2  # a worker with so many failures that nobody has yet explained takes no new chunk
TICK_SECONDS = 0.2
THREAD_SECONDS = 60  # for a thread to finish its frame once the job has ended; one may be stuck on a pipe
GRACE_SECONDS = 20  # for which a failed chunk waits for a worker that is still starting

log = logging.getLogger(__name__)


class Lost(UpreelError):
    """A worker's process or node is gone, or no longer answers. Another takes its place."""


class Worker(ABC):
    @property
    @abstractmethod
    def frames(self) -> int:
        """How many it has made of its current chunk."""

    def start(self) -> None:  # noqa: B027
        """Wait for room, and get ready."""

    @abstractmethod
    def run(self, task: Task) -> Counters:
        """Make a chunk and save it, unless it has been saved meanwhile."""

    def retire(self) -> None:
        """Give up its room between chunks."""
        self.close()

    @abstractmethod
    def close(self) -> None:
        """End it, from any thread. Whatever waits for it raises."""


@dataclass(eq=False)
class _Seat:
    """A worker, and any that replace it."""

    worker: Worker | None = None
    is_ready: bool = False
    is_doubted: bool = False
    finished: int = 0
    pace: float = 0  # seconds that its last chunk took
    born: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class _Attempts:
    task: Task
    running: dict[_Seat, float] = field(default_factory=dict)  # since when
    failures: dict[_Seat, Exception] = field(default_factory=dict)
    losses: int = 0


class Coordinator:
    """Each worker has a thread, which pulls chunks, so that faster workers take more.

    `wanted` says how many workers there should be now. `on_progress` is given the frames of unfinished chunks.
    `patience` is how long the job may go with no worker. Without it, the workers are threads of this process, which
    fail and slow down alike: the first error ends the job, and no chunk is raced.
    """

    def __init__(
        self,
        tasks: Iterator[Task],
        new_worker: Callable[[], Worker],
        wanted: Callable[[], int],
        counters: Counters,
        on_progress: Callable[[int], object],
        patience: float | None = None,
    ) -> None:
        self.tasks, self.new_worker, self.wanted, self.counters, self.patience = (
            tasks,
            new_worker,
            wanted,
            counters,
            patience,
        )
        self.on_progress, self.notes, self.chunks_by_worker = on_progress, list[str](), list[int]()
        self.seats: list[_Seat] = []
        self.open: dict[int, _Attempts] = {}
        self.waiting: list[_Attempts] = []  # to be tried again
        self.error: Exception | None = None
        self.is_dealt = self.is_over = False
        self.lost = self.set_aside = self.raced = self.retired = self.room = 0
        self._changed, self._dealing = threading.Condition(), threading.Lock()

    def run(self) -> None:
        hired, threads, attended = list[_Seat](), list[threading.Thread](), time.monotonic()
        try:
            while not self.is_over:
                self.room = self.wanted()
                for _ in range(0 if self.is_dealt else self.room - len(hired) + self.retired):
                    hired.append(_Seat())
                    self.seats.append(hired[-1])
                    threads.append(threading.Thread(target=self._serve, args=(hired[-1],), daemon=True))
                    threads[-1].start()
                with self._changed:
                    self._changed.wait_for(lambda: self.is_over, TICK_SECONDS)
                    attended = time.monotonic() if any(seat.is_ready for seat in self.seats) else attended
                    self._review(time.monotonic() - attended)
                    in_flight = sum(max(map(_frames, each.running), default=0) for each in self.open.values())
                self.on_progress(in_flight)
        finally:
            with self._changed:
                self._end(None)
            for worker in filter(None, (seat.worker for seat in hired)):
                worker.close()
            for thread in threads if self.patience is None else ():
                thread.join(THREAD_SECONDS)
        self.chunks_by_worker = [seat.finished for seat in hired if seat.finished]
        if self.lost:
            self.notes.append(f"{self.lost} workers were lost, and their chunks made again")
        if self.error:
            raise self.error

    def _end(self, error: Exception | None) -> None:
        self.error, self.is_over = self.error if self.is_over else error, True
        self._changed.notify_all()

    def _review(self, unattended: float) -> None:
        now = time.monotonic()
        hopes = [seat for seat in self.seats if seat.is_ready or now - seat.born < GRACE_SECONDS]
        for attempts in self.waiting:
            if attempts.failures and all(seat in attempts.failures for seat in hopes):
                self._end(next(iter(attempts.failures.values())))
        if self.patience is not None and unattended > self.patience:
            self._end(
                UpreelError(
                    f"the cluster has had no room for a worker in {self.patience:g} s; finished chunks are kept"
                )
            )
        if self.is_dealt:
            self._changed.notify_all()  # a chunk may have fallen behind

    def _serve(self, seat: _Seat) -> None:
        false_starts = 0
        while not self.is_over:
            try:
                with self._changed:
                    seat.worker = worker = self.new_worker()
                    if self.is_over:
                        worker.close()
                worker.start()
                seat.is_ready, false_starts = True, 0
                while attempts := self._take(seat):
                    self._attempt(seat, worker, attempts)
                return
            except Exception as error:
                with self._changed:
                    seat.is_ready, seat.born, false_starts = False, time.monotonic(), false_starts + 1
                    self.lost += isinstance(error, Lost) and not self.is_over
                    if not isinstance(error, Lost) or false_starts > MOST_LOSSES:
                        self._dismiss(seat, error)
                        return
                if seat.worker:
                    seat.worker.close()

    def _dismiss(self, seat: _Seat, error: Exception) -> None:
        """Its worker stays open, so that no other is put in the same place."""
        self.seats.remove(seat)
        self.set_aside += 1
        if not self.seats:
            self._end(error)

    def _take(self, seat: _Seat) -> _Attempts | None:
        while True:
            with self._changed:
                if self.is_over or seat not in self.seats:
                    return None
                if sum(each.is_ready for each in self.seats) > self.room and seat.worker:
                    self.seats.remove(seat)
                    self.retired += 1
                    seat.worker.retire()
                    return None
                retry = next((each for each in self.waiting if seat not in each.failures), None)
                if attempts := retry or (self._straggler(seat) if self.is_dealt else None):
                    self.waiting, self.raced = (
                        [each for each in self.waiting if each is not retry],
                        self.raced + (not retry),
                    )
                    attempts.running[seat] = time.monotonic()
                    return attempts
                if self.is_dealt or seat.is_doubted:
                    self._changed.wait()
                    continue
            if attempts := self._deal(seat):
                return attempts

    def _deal(self, seat: _Seat) -> _Attempts | None:
        """Outside the main lock, as a pipe may be slow to give the next run of frames."""
        with self._dealing:
            try:
                task, error = next(self.tasks, None), None
            except Exception as raised:
                task, error = None, raised
            with self._changed:
                if task:
                    self.open[task.chunk.number] = _Attempts(task, {seat: time.monotonic()})
                    return self.open[task.chunk.number]
                self.is_dealt = True
                if error or not self.open:
                    self._end(error)
        return None

    def _straggler(self, seat: _Seat) -> _Attempts | None:
        """A chunk that this worker would finish from the start before the one that has it does."""
        now = time.monotonic()
        for attempts in self.open.values() if self.patience is not None else ():
            if len(attempts.running) == 1 and seat not in attempts.failures:
                ((other, since),) = attempts.running.items()
                pace, done = seat.pace or other.pace or GRACE_SECONDS, _frames(other) / attempts.task.frames
                if now - since > 1.5 * pace or (done and (now - since) * (1 - done) / done > 1.5 * pace):
                    return attempts
        return None

    def _attempt(self, seat: _Seat, worker: Worker, attempts: _Attempts) -> None:
        number, error, done = attempts.task.chunk.number, None, None
        try:
            done = worker.run(attempts.task)
        except Exception as raised:
            error = raised
        with self._changed:
            seat.pace = time.monotonic() - attempts.running.pop(seat)
            if number in self.open and done:
                self._finish(seat, self.open.pop(number), done)
            elif number in self.open and error:
                self._fail(seat, attempts, error)
        if isinstance(error, Lost):
            raise error

    def _finish(self, seat: _Seat, attempts: _Attempts, done: Counters) -> None:
        self.counters.add(done)
        seat.finished += 1
        for other, error in attempts.failures.items():
            other.is_doubted = False
            if other in self.seats and len(self.seats) > 1:
                self._dismiss(other, error)
                self.notes.append(
                    f"a worker was set aside, having failed a chunk that another finished: {as_upreel_error(error)}"
                )
        if attempts.failures:
            self._changed.notify_all()
        if self.is_dealt and not self.open:
            self._end(None)

    def _fail(self, seat: _Seat, attempts: _Attempts, error: Exception) -> None:
        log.info("chunk %d failed on a worker: %s", attempts.task.chunk.number, error)
        if isinstance(error, Lost):
            attempts.losses += 1
        else:
            attempts.failures[seat] = error
            seat.is_doubted = sum(seat in each.failures for each in self.open.values()) >= DOUBTFUL
        if len(attempts.failures) >= MOST_FAILURES or self.patience is None:
            self._end(error)
        elif attempts.losses >= MOST_LOSSES:
            self._end(UpreelError(f"{MOST_LOSSES} workers were lost on chunk {attempts.task.chunk.number}: {error}"))
        elif not attempts.running:
            self.waiting.append(attempts)
            self._changed.notify_all()


def _frames(seat: _Seat) -> int:
    return seat.worker.frames if seat.worker else 0
