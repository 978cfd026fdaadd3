"""What the service and a runner send each other."""

from typing import Any, Literal, NamedTuple

from upreel.service.store import Job


class RunnerCommand(NamedTuple):
    job: Job
    action: Literal["run", "run if small", "compare"]


class RunnerEvent(NamedTuple):
    """`content` is columns of the job for "planned", a report for "progress" and "done", and a message for "failed"."""

    kind: Literal["planned", "progress", "done", "failed", "too large"]
    content: Any = None
