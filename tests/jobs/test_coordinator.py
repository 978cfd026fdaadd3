"""The coordinator's decisions, with workers that only pretend. tests/cluster has real ones."""

import threading
import time
from collections import Counter

import pytest

from upreel import UpreelError
from upreel.jobs.coordinator import Coordinator, Lost
from upreel.jobs.counters import Counters
from upreel.jobs.tasks import Task
from upreel.planning.chunks import Chunk


class Pretender:
    frames = 0

    def __init__(self, work, saved):
        self.work, self.saved, self.closed = work, saved, threading.Event()

    def start(self):
        pass

    def run(self, task):
        if self.closed.wait(self.work(task.chunk.number)):
            raise Lost("closed")
        self.saved[task.chunk.number] += 1
        return Counters(frames=1)

    def close(self):
        self.closed.set()


def run(works, seats, chunks=30):
    """Each work is one worker's, and gives the seconds that a chunk takes."""
    saved, counters, works = Counter(), Counters(), iter(works)
    tasks = (Task(Chunk(number, 0, 0), 1) for number in range(chunks))
    coordinator = Coordinator(tasks, lambda: Pretender(next(works), saved), lambda: seats, counters, lambda _: None, 60)
    coordinator.run()
    assert (sorted(saved), counters.frames) == (list(range(chunks)), chunks)
    return coordinator


def quick(_):
    return 0.005


def raising(error, on=None):
    def work(number):
        if on in (None, number):
            raise error
        return 0.005

    return work


def test_a_faster_worker_takes_more():
    slow, fast = sorted(run([quick, lambda _: 0.05], 2, 60).chunks_by_worker)
    assert fast > 2 * slow


def test_a_straggler_is_raced_and_not_waited_for():
    began = time.monotonic()
    assert run([quick, lambda _: 600], 2).raced == 1
    assert time.monotonic() - began < 300


def test_a_worker_that_fails_what_others_finish_is_set_aside():
    coordinator = run([quick, raising(OSError("bad disk")), quick], 3)
    assert coordinator.set_aside == 1 and "bad disk" in coordinator.notes[0]


@pytest.mark.parametrize("seats", [1, 2, 5])
def test_a_chunk_that_fails_everywhere_ends_the_job_with_its_own_error(seats):
    with pytest.raises(ZeroDivisionError, match="the real one"):
        run([raising(ZeroDivisionError("the real one"), on=7)] * seats, seats)


def test_a_lost_worker_is_replaced():
    assert run([raising(Lost("gone"), on=3), raising(Lost("gone"), on=9), quick], 1).lost == 2


def test_a_chunk_that_kills_every_worker_ends_the_job():
    with pytest.raises(UpreelError, match="4 workers were lost on chunk 5"):
        run([raising(Lost("gone"), on=5)] * 20, 2)


def test_a_cluster_that_never_has_room_ends_the_job():
    worker = Pretender(quick, Counter())
    worker.start = worker.closed.wait
    with pytest.raises(UpreelError, match="no room"):
        Coordinator(iter([Task(Chunk(0, 0, 0), 1)]), lambda: worker, lambda: 1, Counters(), lambda _: None, 0.1).run()
