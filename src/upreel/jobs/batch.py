"""Runs many inputs with one set of options. One bad file does not stop the rest."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from upreel.errors import Refused, UpreelError, as_upreel_error, without_secrets
from upreel.files import file_identity, is_url
from upreel.jobs.destination import OutputExists
from upreel.jobs.identity import provenance_for, source_identity
from upreel.jobs.job import Progress, open_job
from upreel.jobs.naming import Listing, make_folder, output_stem
from upreel.jobs.report import Report
from upreel.logs import print_traceback
from upreel.media.containers import SUFFIXES
from upreel.media.errors import translate_errors
from upreel.media.write.provenance import Provenance, provenance_of
from upreel.planning.planner import Planner

SHORT_AT_ONCE = 2
DIFFERENCES = Provenance("from another source", "by another model", "with other options")


@dataclass(frozen=True)
class Outcome:
    """What became of one input: a report, an error, or the finished output for which it was skipped."""

    input: str
    report: Report | None = None
    error: UpreelError | None = None
    existing_output: Path | None = None


class Batch:
    def __init__(self, listing: Listing, planner: Planner) -> None:
        self.listing, self.planner, self.settings = listing, planner, planner.settings
        self.finished = {text: path for text, stem in listing.stems.items() if (path := self._finished(text, stem))}
        texts = *listing.stems, *filter(os.path.exists, listing.refused)  # some of which cannot be looked at
        self._inputs = {file_identity(Path(text)) for text in texts if not is_url(text) and Path(text).exists()}

    @property
    def remaining(self) -> list[tuple[str, Path]]:
        return [(text, stem) for text, stem in self.listing.stems.items() if text not in self.finished]

    def _provenance(self, text: str) -> Provenance:
        return provenance_for(source_identity(text, self.settings), self.settings, self.planner.models)

    def _finished(self, text: str, stem: Path) -> Path | None:
        """Find an output that was made from this source with these options, under either name that it may have."""
        if self.settings.overwrite or Path(text).is_fifo():
            return None
        stems = (output_stem(text, stem.parent, self.settings.label, with_suffix=each) for each in (False, True))
        with suppress(UpreelError), translate_errors():  # a source that cannot be read fails when its turn comes
            for path in (each.with_name(each.name + suffix) for each in stems for suffix in SUFFIXES):
                if path.is_file() and (found := provenance_of(path)) and found == self._provenance(text):
                    lacks_record = self.settings.record and not path.with_name(f"{path.name}.json").exists()
                    return None if lacks_record else path
        return None

    def run(self, progress_of: Callable[[str], Progress] = lambda _: lambda *_: None) -> Iterator[Outcome]:
        """A short file's planning and join leave cores idle, so it runs beside the next. Outcomes keep their order."""
        for text, reason in self.listing.refused.items():
            yield Outcome(without_secrets(text), error=Refused(reason))
        waiting: deque[Future[Outcome]] = deque()
        with ThreadPoolExecutor(SHORT_AT_ONCE, "file") as pool:
            for text, stem in self.listing.stems.items():
                with ExitStack() as stack:
                    is_short, finish = self._plan(text, stem, progress_of(without_secrets(text)), stack)
                    while len(waiting) > (SHORT_AT_ONCE - 1 if is_short else 0):
                        yield waiting.popleft().result()
                    if is_short:
                        waiting.append(pool.submit(_then_close, finish, stack.pop_all()))
                    else:
                        yield finish()
            yield from (future.result() for future in waiting)

    def _plan(self, text: str, stem: Path, progress: Progress, stack: ExitStack) -> tuple[bool, Callable[[], Outcome]]:
        """Plan one file. Returns whether it is short enough to run beside the next, and a function that runs it."""
        outcome = partial(Outcome, without_secrets(text))

        def finish() -> Outcome:
            try:
                return outcome(report=job.run())
            except Exception as error:
                return outcome(error=_reported(error))

        if text in self.finished:
            return True, partial(outcome, existing_output=self.finished[text])
        try:
            make_folder(stem.parent)
            job = stack.enter_context(open_job(text, stem, self.planner, progress))
            if (path := job.destination.path) and path.exists() and file_identity(path) in self._inputs:
                raise Refused(f"the output {path} is another input of this run: move it, or name another folder")
        except OutputExists as error:
            return True, partial(outcome, error=self._conflict(text, error.path))
        except Exception as error:
            return True, partial(outcome, error=_reported(error))
        plan = job.plan
        runs_alone = plan.hardware.is_cluster or not plan.backend.descriptor.streams_rows or self.settings.max_memory
        return plan.is_short and not runs_alone, finish

    def _conflict(self, text: str, path: Path) -> Refused:
        reasons = ["it does not say what made it"]
        with suppress(UpreelError), translate_errors():
            if not Path(text).is_fifo() and (found := provenance_of(path)):
                pairs = zip(DIFFERENCES, found, self._provenance(text))
                reasons = [f"it was made {how}" for how, old, new in pairs if old != new] or ["it has no --record"]
        remedy = "move it, name another folder, or replace it with --overwrite"
        return Refused(f"{path} exists with other contents ({'; '.join(reasons)}): {remedy}")


def _reported(error: Exception) -> UpreelError:
    print_traceback(error)
    return as_upreel_error(error)


def _then_close(finish: Callable[[], Outcome], stack: ExitStack) -> Outcome:
    with stack:
        return finish()
