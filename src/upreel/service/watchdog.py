"""Finds runners that have stalled. The service watches from outside, and the runner adds what only it can see."""

import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from upreel.activity import RAY_IDLE_BYTES_PER_SECOND, CpuMeter, RateMeter, file_bytes, network_bytes

SAMPLE_SECONDS = 1


class Heartbeat:
    """A counter in shared memory, which a runner raises at each sign of life that cannot be seen from outside."""

    def __init__(self, counter: Any, *, uses_ray: bool) -> None:
        self.counter = counter
        self.idle_bytes_per_second = RAY_IDLE_BYTES_PER_SECOND if uses_ray else 0

    def beat(self) -> None:
        self.counter.value += 1

    def follow_network(self) -> None:
        """Beat whenever a download or an upload advances. It never returns."""
        traffic = RateMeter(self.idle_bytes_per_second)
        while True:
            time.sleep(SAMPLE_SECONDS)
            if traffic.is_active(network_bytes()):
                self.beat()


class StopEvent(threading.Event):
    """Ends a stream. A stream keeps checking it while it waits for its source or destination, so each check beats."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        super().__init__()
        self._heartbeat = heartbeat

    def is_set(self) -> bool:
        self._heartbeat.beat()
        return super().is_set()


class Watchdog:
    """Measures how long a runner has shown no sign of life: no heartbeat, no use of the CPU, and no I/O."""

    def __init__(self, pid: int | None, heartbeat: Heartbeat) -> None:
        self._process, self._heartbeat = psutil.Process(pid), heartbeat
        self._beats, self._cpu = RateMeter(0), CpuMeter(self._process)
        self._files = RateMeter(heartbeat.idle_bytes_per_second)
        self._quiet_seconds, self._sampled = 0.0, time.monotonic()

    def quiet_seconds(self) -> float:
        """Take a sample. Call this about once a second."""
        now = time.monotonic()
        # A longer gap means that the service was held up too, as on a machine that was suspended.
        self._quiet_seconds += min(now - self._sampled, 2 * SAMPLE_SECONDS)
        self._sampled = now
        with suppress(psutil.Error):  # a runner's death is found on its pipe
            beats, files = self._heartbeat.counter.value, file_bytes(self._process)
            if any([self._beats.is_active(beats), self._files.is_active(files), self._cpu.is_active()]):
                self._quiet_seconds = 0
        return self._quiet_seconds
