"""The service's handle on a runner: a process that does one job at a time, so that a crash fails only that job."""

import multiprocessing
import signal
import time
from contextlib import suppress
from typing import Any

import psutil

from upreel.logs import is_log_shown
from upreel.service.config import Config
from upreel.service.messages import RunnerCommand, RunnerEvent
from upreel.service.runner_process import run_commands
from upreel.service.watchdog import Heartbeat, Watchdog

MAX_COMMANDS = 500  # after which a runner is replaced, in case a library leaks
IDLE_NICENESS = 19
EXIT_SECONDS = 5


class Runner:
    def __init__(self, config: Config) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.allowance = context.RawValue("i", 0)  # the devices that its job may take on a cluster
        self._stop_reader, self._stop_writer = context.Pipe(duplex=False)
        self._heartbeat = Heartbeat(context.RawValue("I", 0), uses_ray=bool(config.cluster))
        arguments = child_pipe, config, self.allowance, self._stop_reader, self._heartbeat, is_log_shown()
        self.process = context.Process(target=run_commands, args=arguments)
        self.process.start()
        child_pipe.close()
        self.commands_run, self.is_reusable, self.has_low_priority = 0, True, False

    def begin(self, command: RunnerCommand) -> None:
        self.command, self.job, self.is_large = command, command.job, bool(command.job.is_large)
        self.progress: dict[str, Any] = {}
        self.device_seconds, self.joules = command.job.device_seconds, command.job.joules
        self.deadline: float | None = None  # of a stream that has been asked to end
        self.watchdog, self.began = Watchdog(self.process.pid, self._heartbeat), time.monotonic()
        self.commands_run += 1
        self.is_reusable &= self.commands_run < MAX_COMMANDS and command.job.kind == "job"
        with suppress(OSError):  # if it has died, `receive` reports that
            self.pipe.send(command)

    def receive(self) -> RunnerEvent:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.is_reusable = False
            self.process.join(EXIT_SECONDS)
        code = self.process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"status {code}"
        return RunnerEvent("failed", f"its process ended abruptly ({cause}): the file may be damaged, or memory short")

    def request_stop(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self._stop_writer.send(True)

    def lower_priority(self) -> None:
        """The runner is not reused, as its priority cannot be raised again. Linux has a priority for each thread."""
        self.is_reusable, self.has_low_priority = False, True
        with suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            for each in [thread.id for thread in process.threads()] if psutil.LINUX else [process.pid]:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(each).nice(getattr(psutil, "IDLE_PRIORITY_CLASS", IDLE_NICENESS))

    def kill(self) -> None:
        """Chunks are saved as they are made, so there is nothing to wait for."""
        self.process.kill()
        self.process.join(EXIT_SECONDS)  # one that is stuck in the kernel dies only when its I/O returns
        for end in (self.pipe, self._stop_reader, self._stop_writer):
            end.close()
