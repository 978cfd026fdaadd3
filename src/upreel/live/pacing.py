"""Picks the model for a stream's next frame from how late the stream is. Rung 0 is the chosen model."""

import logging
import time
from collections.abc import Callable

from upreel.live.counters import LiveCounters

LATE, ON_TIME = 0.1, 0.03  # seconds
DROPPING, SKIPPING = 1.0, 4.0  # the lateness at which the last rung drops frames, and at which they are not decoded
CATCH_UP = 0.95  # a backlog is due a little faster than it plays, so that it shrinks
FIRST_WAIT, LONGEST_WAIT = 2.0, 60.0  # on time, before the rung above is tried

log = logging.getLogger(__name__)


class Pacer:
    """Frames that come in a burst are due at their own pace, so only the machine's slowness counts as lateness."""

    def __init__(self, counters: LiveCounters, now: Callable[[], float] = time.monotonic) -> None:
        self.counters, self.now = counters, now
        self.rung, self.lag, self.is_dropping = 0, 0.0, False
        self._due: tuple[float, float] | None = None  # when the last packet was due, and its time
        self._tolerated, self._settling = LATE, 0
        self._wait, self._calm_since, self._raised = FIRST_WAIT, now(), -LONGEST_WAIT * 2

    def restart(self) -> None:
        """What was held up by starting is not late."""
        self._due, self.lag = None, 0

    def take(self, seconds: float, arrival: float, *, has_waited: bool) -> None:
        """Note that a packet, at a time on the stream's clock, is being taken up."""
        due = self.now() if self._due is None else arrival
        if self._due and not has_waited:
            due = max(due, self._due[0] + CATCH_UP * min(seconds - self._due[1], DROPPING))
        self._due, self.lag = (due, seconds), max(self.now() - due, 0)

    @property
    def skips_decoding(self) -> bool:
        return self.is_dropping and self.lag > SKIPPING

    def choose(self, rungs: int, in_flight: int) -> int | None:
        """A rung, or None to drop the frame. A step shows its effect only after the frames in flight."""
        now, self._settling = self.now(), max(self._settling - 1, 0)
        self._tolerated = self.lag + LATE if self._settling else min(self._tolerated, self.lag + LATE)
        if self.lag > self._tolerated and self.rung < rungs - 1:
            self._wait = min(2 * self._wait, LONGEST_WAIT) if now - self._raised < 2 * self._wait else FIRST_WAIT
            self.rung, self._settling, self._tolerated = self.rung + 1, in_flight + 1, self.lag + LATE
            self.counters.steps_down += 1
            log.info("stepping down to a faster model: the stream is %.2f s late", self.lag)
        self.is_dropping = self.lag > DROPPING and (self.is_dropping or self.lag > self._tolerated)
        if self.lag > ON_TIME:
            self._calm_since = now
        elif self.rung and now - self._calm_since > self._wait:
            self.rung, self._calm_since, self._raised = self.rung - 1, now, now
            self.counters.steps_up += 1
            log.info("stepping up to a better model: the stream has been on time for %g s", self._wait)
        return None if self.is_dropping else self.rung
