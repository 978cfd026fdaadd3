"""What a worker is handed: a chunk to decode for itself, or a run of frames from a source that cannot seek."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from upreel.media.picture import Picture
from upreel.media.read.source import FileSource, Source
from upreel.planning.chunks import Chunk
from upreel.planning.plan import Plan


class Task(NamedTuple):
    chunk: Chunk
    frames: float  # about how many it makes
    pictures: Sequence[Picture] | None = None  # progressive, with their context

    def read(self, plan: Plan, source: Source | None) -> Iterator[Picture]:
        if self.pictures is not None:
            return iter(self.pictures)
        assert source
        return plan.chain.read(source, self.chunk.start)


def tasks_of(plan: Plan, source: Source, chunks: Sequence[Chunk]) -> Iterator[Task]:
    if isinstance(source, FileSource):
        return (Task(chunk, (plan.frames or 0) / len(plan.chunks)) for chunk in chunks)
    return _runs(plan, source)


def _runs(plan: Plan, source: Source) -> Iterator[Task]:
    context, length = plan.chain.context, plan.run_frames
    number, start, stop = plan.chunks[0]
    held: list[Picture] = []
    first = 0  # of the held pictures that are not only context
    for picture in plan.chain.read(source, start):
        held.append(picture)
        first += picture.time < start
        if len(held) - first > length + plan.chain.reach:
            end = min(held[first + length].time, stop)
            yield Task(Chunk(number, start, end), length, list(held))
            if end == stop:
                return
            number, start, first = number + 1, end, first + length
        del held[: max(first - context, 0)]
        first = min(first, context)
    if len(held) > first:
        yield Task(Chunk(number, start, stop), len(held) - first, held)
