"""One source to one output."""

import errno
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import av

from upreel.errors import Refused, UpreelError, without_secrets
from upreel.files import is_local, partial_name, path_of
from upreel.jobs.audit import FrameAudit, SourceWatch
from upreel.jobs.destination import Destination
from upreel.jobs.identity import provenance_for
from upreel.jobs.join import Arrivals, join_stills, join_video, publish
from upreel.jobs.journal import Journal
from upreel.planning.layouts import make_plan
from upreel.planning.machines import Machines
from upreel.pipeline.prefetch import in_background
from upreel.planning.plan import Plan
from upreel.jobs.record import checksums, record_path, source_files, write_record
from upreel.jobs.report import Report
from upreel.jobs.chunk_runner import run_all, write_y4m
from upreel.media.read.inputs import input_identities, open_source
from upreel.jobs.counters import Counters
from upreel.planning.planner import Models
from upreel.jobs.unused_options import unused_options
from upreel.jobs.workspace import Workspace, workspace
from upreel.media.write.provenance import Provenance, add_provenance
from upreel.media.read.source import FileSource
from upreel.settings import Settings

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
        with translate_errors():
            _check(named, text, settings)

    def report() -> Report:
        return job.report(without_secrets(text), time.perf_counter() - started)

    def run() -> Report:
        with translate_errors():
            job.run()
        return report()

    with translate_errors(), open_source(text, settings) as source:
        plan = make_plan(source, named, settings, models)
        destination = named or Destination(output.with_name(output.name + plan.delivery.suffix))  # type: ignore[union-attr]
        if not named:
            _check(destination, text, settings)
        tracks = plan.delivery.mux.source if plan.delivery.mux and settings.audio_from else None
        provenance = provenance_for(source.identity + (tracks.scan.identity if tracks else ""), settings, models)
        job = _Job(plan, destination, provenance, settings, models.machines, progress, milestones or Milestones())
        job.milestones.planned(plan, destination, report)
        yield plan, run


def _check(destination: Destination, source: str, settings: Settings) -> None:
    destination.check_writable()
    if destination.existing():
        destination.check_apart_from(input_identities(source, settings))
    if not destination.is_sequence:  # whose first files may be this job's own, from an interrupted join
        destination.check_free(overwrite=settings.overwrite)


@contextmanager
def translate_errors() -> Iterator[None]:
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
        provenance: Provenance,
        settings: Settings,
        machines: Machines,
        progress: Progress,
        milestones: Milestones,
    ) -> None:
        self.plan, self.destination, self.settings, self.machines = plan, destination, settings, machines
        self.provenance, self.progress, self.milestones = provenance, progress, milestones
        self.notes = [*plan.notes, *unused_options(plan, settings)]
        self.counters = Counters(self._advance, notes=self.notes)
        self.audit = FrameAudit(plan, salvage=settings.salvage)
        files = [plan.source] if isinstance(plan.source, FileSource) else []
        tracks = [plan.delivery.mux.source] if plan.delivery.mux and settings.audio_from else []
        self.watches = [SourceWatch(each.location, each.scan) for each in (*files, *tracks) if each]
        self.saved_frames = self.reused = 0
        self.chunks = len(plan.chunks)
        self.record: tuple[Path, Future] | None = None
        self._check_chunks: Callable[[], object] = lambda: None

    def _advance(self) -> None:
        """Called as frames are made. Whatever is wrong ends the job now, and not after all its work."""
        for watch in self.watches:
            watch.check_now_and_then()
        self._check_chunks()
        self.progress(self.saved_frames + self.counters.frames + self.counters.in_flight, self.plan.frames, self.saved_frames)

    def _check_sources(self) -> None:
        for watch in self.watches:
            watch.check()

    def run(self) -> None:
        try:
            self._run()
        except Exception:
            with suppress(OSError, av.FFmpegError):
                self._check_sources()  # a source that changed is the cause of whatever else went wrong
            raise

    def _run(self) -> None:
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
                self._run_missing(journal, arrivals, None)
                self._publish_stills(journal, arrivals, made)
                return
            with ThreadPoolExecutor(1, "join") as pool:
                joined = pool.submit(join_video, plan, journal, arrivals, made)
                try:
                    self._run_missing(journal, arrivals, joined)
                    self.notes += joined.result()
                finally:
                    arrivals.end(is_complete=False)
            self._check_sources()
            with made.open("rb+") as output:
                add_provenance(output, self.destination.suffix, self.provenance)
        self._write_record([(self.destination.path.name, made)])  # first, as an output that exists counts as finished
        self.milestones.publishing(made)
        publish(made, self.destination.path, overwrite=overwrite)

    def _publish_stills(self, journal: Journal, arrivals: Arrivals, scratch: Path) -> None:
        self._check_sources()
        paths = join_stills(
            self.plan, journal, arrivals, self.destination, scratch, self.provenance, overwrite=self.settings.overwrite
        )
        if older := sorted(set(self.destination.existing()) - set(paths)):
            names = older[0].name if len(older) == 1 else f"{older[0].name} to {older[-1].name}"
            self.notes.append(f"{len(older)} older frames are left beside the {len(paths)} new ones: {names}")
        self._write_record([(path.name, path) for path in paths])
        self.milestones.publishing(None)

    def _write_record(self, outputs: list[tuple[str, Path]]) -> None:
        if self.record:
            files = {"output": checksums(outputs), "source": self.record[1].result()}
            write_record(
                self.record[0], self.plan, self.settings, files, self.saved_frames + self.counters.frames, self.notes
            )

    def _write_y4m(self, file: BinaryIO) -> None:
        write_y4m(self.plan, file, self.counters, self.machines, self.audit.add)
        self._check_sources()
        self.notes += self.audit.finish()

    def _begin(self, space: Workspace, journal: Journal) -> Arrivals:
        chunks = self.plan.chunks
        whole = [chunk for chunk in chunks if journal.has(chunk.number)]
        saved = {chunk.number for chunk in whole if self.plan.has_planned_times(chunk, journal.record(chunk.number))}
        if len(saved) < len(whole):
            self.notes.append(f"{len(whole) - len(saved)} saved chunks are made again: their frame rate differs")
        self.reused, self.saved_frames = len(saved), sum(len(journal.record(number).times) for number in saved)
        saved_bytes = sum(journal.path(number).stat().st_size for number in saved)
        self._check_space([(space.beside, 1), (space.chunks, 1 - len(saved) / len(chunks))], saved_bytes)
        count, differences = journal.abandoned(self.plan.describe())
        if count and not saved:
            parts = ", ".join(differences) or "plan"
            self.notes.append(f"{count} chunks of an earlier run cannot be used: this run differs in its {parts}")
        journal.begin(self.plan.describe())
        arrivals = Arrivals(saved)
        journal.on_saved = arrivals.add
        return arrivals

    def _run_missing(self, journal: Journal, arrivals: Arrivals, joined: Future | None) -> None:
        audited = 0

        def check_chunks() -> None:
            nonlocal audited
            if joined and joined.done():
                joined.result()
            while audited in arrivals.saved:
                self.audit.add(journal.record(audited))
                audited += 1

        self._check_chunks = check_chunks
        check_chunks()
        missing = [chunk for chunk in self.plan.chunks if chunk.number not in arrivals.saved]
        run_all(self.plan, missing, journal, self.counters, self.machines, self.settings)
        check_chunks()
        self.chunks = audited
        if self.plan.frames and self.chunks != len(self.plan.chunks):
            raise UpreelError(f"only {self.chunks} of {len(self.plan.chunks)} chunks were saved: run again to resume")
        self.notes += self.audit.finish()
        arrivals.end(is_complete=True)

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
        plan, counters, encoding = self.plan, self.counters, self.plan.delivery.encoding
        assert plan.chain.model
        layout, is_cluster = plan.layout, plan.hardware.is_cluster
        workers, is_dealt = max(layout.workers, len(counters.chunks_by_worker)), plan.has_one_encoder
        times = {
            "decode": counters.decode.seconds / (1 if is_dealt else workers),
            "upscale": (counters.upscale.seconds + counters.upscaling()) / (workers if is_cluster and not is_dealt else 1),
            "encode": counters.encode.seconds / (1 if is_dealt else workers),
        }
        return Report(
            input=source,
            output=str(self.destination),
            width=encoding.format.width,
            height=encoding.format.height,
            codec=encoding.codec,
            model=plan.chain.model.name,
            passes=plan.chain.passes,
            engine=plan.backend.engine,
            precision=plan.backend.precision,
            devices=list(plan.backend.devices),
            decoder="nvdec" if plan.source.accelerator else "software",
            encoder=encoding.encoder,
            workers=workers,
            tiles=layout.tiles_text,
            stages=layout.stages,
            tile_difference_db=plan.tile_difference,
            chunks_by_worker=counters.chunks_by_worker,
            device_seconds=round(seconds * plan.devices(len(counters.chunks_by_worker) or workers), 3),
            fidelity_db=plan.fidelity,
            frames=self.saved_frames + counters.frames,
            frames_repeated=counters.repeats,
            frames_lost=self.audit.lost,
            damaged_packets=self.audit.damaged,
            seconds=round(seconds, 3),
            fps=round(counters.frames / seconds, 3),
            chunks=self.chunks,
            chunks_reused=self.reused,
            busy={stage: round(busy / seconds, 3) for stage, busy in times.items()},
            notes=self.notes,
        )
