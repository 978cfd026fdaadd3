"""One source to one output."""

import errno
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av

from upreel.errors import Refused, UpreelError
from upreel.files import is_local, partial_name, path_of
from upreel.jobs.destination import Destination
from upreel.jobs.joining import Arrivals, join_stills, join_video, publish
from upreel.jobs.journal import Journal
from upreel.jobs.laying_out import make_plan
from upreel.jobs.machines import Machines
from upreel.jobs.overlap import in_background
from upreel.jobs.plan import Plan
from upreel.jobs.record import checksums, record_path, source_files, write_record
from upreel.jobs.report import Report
from upreel.jobs.running import run_all, write_y4m
from upreel.jobs.sources import opened
from upreel.jobs.tally import Tally
from upreel.jobs.treatment import Models
from upreel.jobs.workspace import Workspace, workspace
from upreel.settings import Settings

MOST_DAMAGE = 0.05  # of the frames, beyond the first few
FEW_PACKETS = 10

Progress = Callable[[int, int | None, int], object]  # frames done, of how many if known, and how many were saved ones


class Milestones:
    """For a caller that keeps a record of its jobs."""

    def planned(self, plan: Plan, destination: Destination, report: Callable[[], Report]) -> None:
        """No work has been done yet. `report` gives what has, at any later time."""

    def publishing(self, made: Path | None) -> None:
        """The finished file is about to get its name. A sequence gives None, once all its files have theirs."""


def run_job(
    text: str,
    output: Destination | Path,
    settings: Settings,
    models: Models,
    progress: Progress,
    milestones: Milestones | None = None,
) -> Report:
    """A `Path` as the output lacks its suffix, which is then chosen to hold everything."""
    with planned_job(text, output, settings, models, progress, milestones) as (_, run):
        return run()


@contextmanager
def planned_job(
    text: str,
    output: Destination | Path,
    settings: Settings,
    models: Models,
    progress: Progress,
    milestones: Milestones | None = None,
) -> Iterator[tuple[Plan, Callable[[], Report]]]:
    """The plan, and the function that carries it out."""
    started, named = time.perf_counter(), output if isinstance(output, Destination) else None
    if named:
        _check(named, text, settings)

    def report() -> Report:
        return job.report(text, time.perf_counter() - started)

    def run() -> Report:
        with explained():
            job.run()
        return report()

    with explained(), opened(text, settings) as source:
        plan = make_plan(source, named, settings, models)
        destination = named or Destination(output.with_name(output.name + plan.delivery.suffix))  # type: ignore[union-attr]
        if not named:
            _check(destination, text, settings)
        job = _Job(plan, destination, settings, models.machines, progress, milestones or Milestones())
        job.milestones.planned(plan, destination, report)
        yield plan, run


def _check(destination: Destination, source: str, settings: Settings) -> None:
    destination.check_writable(source)
    if not destination.is_sequence:  # whose first files may be this job's own, from an interrupted join
        destination.check_free(overwrite=settings.overwrite)


@contextmanager
def explained() -> Iterator[None]:
    """The one place where the system's and FFmpeg's errors become Upreel's."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        if error.errno == errno.EPIPE:
            raise UpreelError("the program reading the output closed it") from error
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UpreelError("the disk is full: make room, and run the same command again to resume") from error
        raise UpreelError(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")) from error
    except MemoryError as error:
        raise UpreelError("there is not enough memory; finished chunks are kept") from error


class _Job:
    def __init__(
        self,
        plan: Plan,
        destination: Destination,
        settings: Settings,
        machines: Machines,
        progress: Progress,
        milestones: Milestones,
    ) -> None:
        self.plan, self.destination, self.settings, self.machines = plan, destination, settings, machines
        self.notes, self.progress, self.milestones = list(plan.notes), progress, milestones
        self.tally = Tally(self._advance, notes=self.notes)
        self.saved_frames = self.reused = self.damaged = 0
        self.chunks = len(plan.chunks)
        self.record: tuple[Path, Future] | None = None

    def _advance(self) -> None:
        self.progress(self.saved_frames + self.tally.frames + self.tally.in_flight, self.plan.frames, self.saved_frames)

    def run(self) -> None:
        path, settings = self.destination.path, self.settings
        if path is None and settings.record:
            raise Refused("--record is kept beside an output, which standard output is not")
        if path is None:
            self._write_y4m(sys.stdout.buffer)
            return
        with workspace(path, path_of(settings.work_dir) if settings.work_dir else None) as space:
            journal = Journal(space.chunks, self.plan.key)
            if not (self.destination.is_sequence and journal.has(self.plan.chunks[-1].number)):
                self.destination.check_free(overwrite=settings.overwrite)
            if settings.record:
                self.record = (
                    record_path(path, overwrite=settings.overwrite),
                    in_background(checksums, source_files(self.plan.source)),
                )
            self._make(space, journal, partial_name(space.beside))
            space.clear()

    def _make(self, space: Workspace, journal: Journal, made: Path) -> None:
        plan, overwrite = self.plan, self.settings.overwrite
        assert self.destination.path
        if plan.delivery.encoding.codec == "y4m":
            self._check_space([(space.beside, 1)])
            with made.open("wb") as file:
                self._write_y4m(file)
        else:
            arrivals = self._begin(space, journal)
            if not plan.delivery.mux:
                self._run_missing(journal, arrivals)
                join_stills(plan, journal, arrivals, self.destination, made, overwrite=overwrite)
                self._write_record([(each.name, each) for each in self.destination.existing()])
                self.milestones.publishing(None)
                return
            with ThreadPoolExecutor(1, "join") as pool:
                joined = pool.submit(join_video, plan, journal, arrivals, made)
                try:
                    self._run_missing(journal, arrivals)
                    joined.result()
                finally:
                    arrivals.end(is_complete=False)
        self._write_record([(self.destination.path.name, made)])  # first, as an output that exists counts as finished
        self.milestones.publishing(made)
        publish(made, self.destination.path, overwrite=overwrite)

    def _write_record(self, outputs: list[tuple[str, Path]]) -> None:
        if self.record:
            files = {"output": checksums(outputs), "source": self.record[1].result()}
            write_record(
                self.record[0], self.plan, self.settings, files, self.saved_frames + self.tally.frames, self.notes
            )

    def _write_y4m(self, file: BinaryIO) -> None:
        if again := write_y4m(self.plan, file, self.tally, self.machines):
            self.notes.append(f"Y4M has one frame rate, so {again} frames were written again to keep the timing")
        self.damaged = self.tally.damaged
        self._check_frames()

    def _begin(self, space: Workspace, journal: Journal) -> Arrivals:
        chunks = self.plan.chunks
        saved = {chunk.number for chunk in chunks if journal.has(chunk.number)}
        self.reused, self.saved_frames = len(saved), sum(len(journal.record(number).times) for number in saved)
        saved_bytes = sum(journal.path(number).stat().st_size for number in saved)
        self._check_space([(space.beside, 1), (space.chunks, 1 - len(saved) / len(chunks))], saved_bytes)
        journal.begin(self.plan.describe())
        arrivals = Arrivals(saved)
        journal.on_saved = arrivals.add
        return arrivals

    def _run_missing(self, journal: Journal, arrivals: Arrivals) -> None:
        missing = [chunk for chunk in self.plan.chunks if chunk.number not in arrivals.saved]
        run_all(self.plan, missing, journal, self.tally, self.machines, self.settings)
        self.chunks, lost_captions = len(arrivals.saved), 0
        if self.plan.frames and self.chunks != len(self.plan.chunks):
            raise UpreelError(f"only {self.chunks} of {len(self.plan.chunks)} chunks were saved: run again to resume")
        for record in map(journal.record, range(self.chunks)):
            self.damaged, lost_captions = self.damaged + record.damaged, lost_captions + record.lost_captions
        if lost_captions and self.plan.delivery.mux:
            self.notes.append("closed captions that start part-way are left out: --codec h264 or hevc keeps them")
        self._check_frames()
        arrivals.end(is_complete=True)

    def _check_frames(self) -> None:
        frames, name = self.saved_frames + self.tally.frames, self.plan.source.name
        if not frames:
            raise Refused(f"no frame of {name} could be read in the chosen range")
        if self.damaged > FEW_PACKETS + MOST_DAMAGE * frames and not self.settings.salvage:
            raise UpreelError(
                f"{self.damaged} packets of {name} are damaged: --salvage accepts the result, from the saved work"
            )
        if self.damaged:
            self.notes.append(f"{self.damaged} damaged packets were concealed")

    def _check_space(self, shares: list[tuple[Path, float]], saved_bytes: int = 0) -> None:
        """Each folder needs a share of the output's size, which saved chunks tell better than a guess does."""
        size = self.plan.estimated_bytes
        if self.saved_frames and self.plan.frames:
            size = saved_bytes * self.plan.frames / self.saved_frames
        shares = [(folder, share) for folder, share in shares if is_local(folder)]
        for folder, _ in shares:
            needed = size * sum(share for other, share in shares if other.stat().st_dev == folder.stat().st_dev)
            if needed > (free := shutil.disk_usage(folder).free):
                raise Refused(
                    f"not enough disk space in {folder.parent}: about {needed / 1e6:,.0f} MB is needed"
                    f" and {free / 1e6:,.0f} MB is free; make room, or move the chunks with --work-dir"
                )

    def report(self, source: str, seconds: float) -> Report:
        plan, tally, encoding = self.plan, self.tally, self.plan.delivery.encoding
        assert plan.treatment.model
        layout, is_cluster = plan.layout, plan.hardware.is_cluster
        workers, is_dealt = max(layout.workers, len(tally.chunks_by_worker)), plan.has_one_encoder
        times = {
            "decode": tally.decode.seconds / (1 if is_dealt else workers),
            "upscale": (tally.upscale.seconds + tally.upscaling()) / (workers if is_cluster and not is_dealt else 1),
            "encode": tally.encode.seconds / (1 if is_dealt else workers),
        }
        return Report(
            input=source,
            output=str(self.destination),
            width=encoding.format.width,
            height=encoding.format.height,
            codec=encoding.codec,
            model=plan.treatment.model.name,
            passes=plan.treatment.passes,
            engine=plan.backend.engine,
            precision=plan.backend.precision,
            devices=list(plan.backend.devices),
            decoder="nvdec" if plan.source.accelerator else "software",
            encoder=encoding.encoder,
            workers=workers,
            tiles=layout.tiles_text,
            stages=layout.stages,
            tile_difference_db=plan.tile_difference,
            chunks_by_worker=tally.chunks_by_worker,
            device_seconds=round(seconds * plan.devices(len(tally.chunks_by_worker) or workers), 3),
            fidelity_db=plan.fidelity,
            frames=self.saved_frames + tally.frames,
            frames_repeated=tally.repeats,
            damaged_packets=self.damaged,
            seconds=round(seconds, 3),
            fps=round(tally.frames / seconds, 3),
            chunks=self.chunks,
            chunks_reused=self.reused,
            busy={stage: round(busy / seconds, 3) for stage, busy in times.items()},
            notes=self.notes,
        )
