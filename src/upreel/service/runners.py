"""The processes that do the work, as the service sees them. Whatever crashes one takes only its job with it."""

import multiprocessing
import signal
import time
from contextlib import suppress
from typing import Any

import psutil

from upreel.service.config import Config
from upreel.service.watchdog import Heartbeat, Watchdog
from upreel.service.work import Order, Word, serve_orders

MOST_ORDERS = 500  # after which a runner is replaced, in case a library leaks
IDLE_NICENESS = 19
EXIT_SECONDS = 5


class Runner:
    def __init__(self, config: Config) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.allowance, (self._stop, self._stopping) = context.RawValue("i", 0), context.Pipe(duplex=False)
        self._heartbeat = Heartbeat(context.RawValue("I", 0), uses_ray=bool(config.cluster))
        arguments = theirs, config, self.allowance, self._stop, self._heartbeat
        self.process = context.Process(target=serve_orders, args=arguments)
        self.process.start()
        theirs.close()
        self.orders, self.is_reusable, self.is_yielding = 0, True, False

    def begin(self, order: Order) -> None:
        self.order, self.job, self.is_large = order, order.job, bool(order.job.is_large)
        self.progress: dict[str, Any] = {}
        self.device_seconds, self.joules = order.job.device_seconds, order.job.joules
        self.deadline: float | None = None  # of a stream that has been asked to end
        self.watchdog, self.began = Watchdog(self.process.pid, self._heartbeat), time.monotonic()
        self.orders += 1
        self.is_reusable &= self.orders < MOST_ORDERS and order.job.kind == "job"
        with suppress(OSError):  # its death is found when it is next listened to
            self.pipe.send(order)

    def hear(self) -> Word:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.is_reusable = False
            self.process.join(EXIT_SECONDS)
        code = self.process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"status {code}"
        return Word("failed", f"its process ended abruptly ({cause}): the file may be damaged, or memory short")

    def ask_to_end(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self._stopping.send(True)

    def yield_processor(self) -> None:
        """For good, as priority cannot be raised again. Linux keeps one for each thread."""
        self.is_reusable, self.is_yielding = False, True
        with suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            for each in [thread.id for thread in process.threads()] if psutil.LINUX else [process.pid]:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(each).nice(getattr(psutil, "IDLE_PRIORITY_CLASS", IDLE_NICENESS))

    def kill(self) -> None:
        """Chunks are saved as they are made, so there is nothing to wait for."""
        self.process.kill()
        self.process.join(EXIT_SECONDS)  # one that is stuck in the kernel dies only when its I/O returns
        for end in (self.pipe, self._stop, self._stopping):
            end.close()
