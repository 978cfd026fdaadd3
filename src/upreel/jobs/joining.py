"""Joins saved chunks into the output by copying their packets, and puts it in place."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from upreel.errors import Refused, UpreelError
from upreel.files import sync
from upreel.jobs.destination import Destination
from upreel.jobs.journal import Journal
from upreel.jobs.plan import Plan
from upreel.media.location import numbered
from upreel.media.muxing import Timed
from upreel.media.source import FileSource


def publish(made: Path, path: Path, *, overwrite: bool) -> None:
    """Rename a finished file. One that has appeared under the name meanwhile is not replaced unasked."""
    sync(made)
    if not overwrite and os.path.lexists(path):
        raise Refused(f"{path} appeared while this job ran: move it and run again, or use --overwrite")
    made.replace(path)


def join_video(plan: Plan, journal: Journal, path: Path) -> None:
    mux = plan.delivery.mux
    assert mux
    parts, delay, parameter_sets, last_duration = [], 0, set(), 0
    for chunk in plan.chunks:
        record = journal.record(chunk.number)
        parts.append(np.array(record.times, np.int64))
        delay = max([delay, *(place - frame for place, frame in enumerate(record.frames))])
        parameter_sets.add(record.parameter_sets)
        last_duration = record.last_duration or last_duration
    times = np.concatenate(parts) - round(mux.cut.start * mux.clock)
    times -= min(times[0], 0)
    durations = np.diff(times, append=times[-1] + last_duration)
    if len(parameter_sets) > 1 or (durations <= 0).any():
        raise UpreelError("the saved chunks do not fit together")
    # A packet is decoded when the picture `delay` places before it is shown. That holds across chunks and at any rate.
    decode_times = np.concatenate([times[0] - durations[0] * np.arange(delay, 0, -1), times])

    def packets() -> Iterator[Timed]:
        first = 0
        for chunk, part in zip(plan.chunks, parts):
            for place, (data, frame, is_keyframe) in enumerate(journal.packets(journal.record(chunk.number)), first):
                yield Timed(
                    data,
                    is_keyframe,
                    int(times[first + frame]),
                    int(decode_times[place]),
                    int(durations[first + frame]),
                )
            first += len(part)

    mux.write(path, packets(), times, bytes.fromhex(parameter_sets.pop()))


def join_stills(plan: Plan, journal: Journal, destination: Destination, scratch: Path, *, overwrite: bool) -> None:
    """Each packet is a whole file. A sequence keeps its source's numbers, and otherwise counts from 1."""
    assert destination.path
    source, number = plan.source, 1
    if isinstance(source, FileSource) and source.location.first_number is not None:
        number = source.location.first_number + source.rank(journal.record(0).times[0])
    stale = set(destination.existing())
    for chunk in plan.chunks:
        for packet in journal.packets(journal.record(chunk.number)):
            path = numbered(destination.path, number) if destination.is_sequence else destination.path
            number += 1
            if not (path in stale and path.read_bytes() == packet.data):  # else an interrupted join put it there
                scratch.write_bytes(packet.data)
                publish(scratch, path, overwrite=overwrite)
            stale.discard(path)
    for path in stale if overwrite else ():  # the tail of a longer sequence would play on after this one
        path.unlink()
