"""Upscales a stream of pictures on a pool of threads, in order."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from upreel.engines.base import Engine
from upreel.errors import Refused
from upreel.media.colour import black
from upreel.media.formats import PictureFormat
from upreel.media.frames import new_frame, planes_of
from upreel.media.framing import Framing
from upreel.media.picture import Picture
from upreel.media.scenes import windows
from upreel.models.program import Tile
from upreel.pipeline.chain import FilterChain
from upreel.pipeline.executor import Executor

GREY_SPREAD = 6  # 8-bit levels between the extremes of a chroma plane


@dataclass(frozen=True, eq=False)
class Pending:
    """An output frame that is being computed. `picture` is its source, and has its time."""

    picture: Picture
    frame: av.VideoFrame
    work: Sequence[Future]
    original: "Pending | None" = None  # set if this repeats another; it keeps their shared frame from being recycled
    started: float = field(default_factory=time.monotonic)

    def collect(self) -> av.VideoFrame:
        for future in self.work:
            future.result()
        return self.frame


class _Runner(NamedTuple):
    front: Engine | None
    main: Engine
    tiles: list[Tile]


class FrameUpscaler:
    """Turns pictures of any format into frames of `target`. Use it as a context manager, which stops its threads.

    With `recycles`, a frame lasts only as long as its `Pending`, which keeps the heap from fragmenting.
    """

    def __init__(
        self, chain: FilterChain, executor: Executor, framing: Framing, target: PictureFormat, *, recycles: bool = False
    ) -> None:
        self.chain, self.executor, self.framing, self.target = chain, executor, framing, target
        self.recycles, self._spare = recycles, list[av.VideoFrame]()
        self.busy_seconds = 0.0
        self.frames_at_once = executor.calls
        self._pool = ThreadPoolExecutor(executor.calls, "upscale")
        self._lock, self._building = threading.Lock(), threading.Lock()
        self._runner = lru_cache(maxsize=3)(self._new_runner)

    def __enter__(self) -> "FrameUpscaler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, waits: bool = True) -> None:
        self._pool.shutdown(waits, cancel_futures=True)

    def _new_runner(self, source: PictureFormat, inner: PictureFormat, is_grey: bool) -> _Runner:
        is_shrunk = source.width >= inner.width and source.height > inner.height
        chain = self.chain.plain if is_shrunk and self.chain.window == 1 else self.chain
        programs = chain.programs(source, inner, fused=self.executor.backend.fuses, is_grey=is_grey)
        main, tiles, self.frames_at_once = self.executor.assemble(programs.main)
        return _Runner(self.executor.whole(programs.front) if programs.front else None, main, tiles)

    def _timed(self, engine: Engine, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Tile) -> None:
        started = time.perf_counter()
        engine.submit(inputs, outputs, tile).collect()
        with self._lock:
            self.busy_seconds += (time.perf_counter() - started) / self.executor.calls

    def stream(
        self, pictures: Iterable[Picture], span: tuple[float, float] = (-np.inf, np.inf), *, reuse: bool = True
    ) -> Iterator[Pending]:
        """Start on each picture whose time is in the half-open `span`, as it is asked for. The rest are context.

        With `reuse`, a picture whose input equals that of the one before shares its frame.
        """
        prepared: deque[tuple[Picture, list[NDArray]]] = deque(maxlen=self.chain.window + 1)
        last: tuple[Sequence[Picture], Pending] | None = None
        for window in windows(pictures, self.chain.window):
            middle = window[len(window) // 2]
            if middle.time >= span[1]:
                return
            if middle.time < span[0]:
                continue
            if reuse and last and all(map(_are_equal, window, last[0])):
                last = window, replace(last[1], picture=middle, original=last[1].original or last[1])
            else:
                last = window, self.start(window, prepared)
            yield last[1]

    def start(self, window: Sequence[Picture], prepared: deque[tuple[Picture, list[NDArray]]]) -> Pending:
        """Submit the middle picture of a window. `prepared` caches the front program's results for later windows."""
        picture = window[len(window) // 2]
        if not (self.target.has_alpha or self.framing.drops_alpha or picture.is_opaque):
            raise Refused("the source turns transparent part-way, which this output cannot hold: use --codec prores")
        source, planes = self.framing.cropped(picture)
        with self._lock:
            frame = self._spare.pop() if self._spare else new_frame(self.target)
        frame.make_writable()  # an encoder may still hold a spare frame's memory
        inner, outputs = _inside(self.target, planes_of(frame), self.framing.placement(picture))
        is_grey = self.chain.may_add_colour and _is_grey(source, planes)
        with self._building:
            runner = self._runner(source, inner, is_grey)
        inputs = []
        for neighbour in window if runner.front else ():
            assert runner.front
            if not any(known is neighbour for known, _ in prepared):
                prepared.append((neighbour, runner.front(*self.framing.cropped(neighbour)[1])))
            inputs += next(results for known, results in prepared if known is neighbour)
        work = [self._pool.submit(self._timed, runner.main, [*inputs, *planes], outputs, tile) for tile in runner.tiles]
        pending = Pending(picture, frame, work)
        if self.recycles:
            weakref.finalize(pending, self._recycle, frame, work)
        return pending

    def _recycle(self, frame: av.VideoFrame, work: Sequence[Future]) -> None:
        if all(future.done() for future in work):
            self._spare.append(frame)


def _inside(fmt: PictureFormat, planes: list[NDArray], box: tuple[range, range]) -> tuple[PictureFormat, list[NDArray]]:
    """The part of a frame that the picture goes in. Any bars around it are made black."""
    rows, columns = box
    if (len(rows), len(columns)) != (fmt.height, fmt.width):
        above, below = range(rows.start), range(rows.stop, fmt.height)
        left, right, across = range(columns.start), range(columns.stop, fmt.width), range(fmt.width)
        for bar in filter(all, [(above, across), (below, across), (rows, left), (rows, right)]):
            for plane, value in zip(fmt.cropped(planes, *bar)[1], [*black(fmt), 0]):
                plane[...] = value >> (16 - fmt.depth)
    return fmt.cropped(planes, rows, columns)


def _are_equal(one: Picture, other: Picture) -> bool:
    if one.frame is other.frame:
        return True
    if (one.format, one.pixel_aspect) != (other.format, other.pixel_aspect):
        return False
    pairs = list(zip(planes_of(one.frame), planes_of(other.frame)))
    return np.array_equal(pairs[0][0][::32], pairs[0][1][::32]) and all(np.array_equal(*pair) for pair in pairs)


def _is_grey(fmt: PictureFormat, planes: Sequence[NDArray]) -> bool:
    """Whether a picture has one hue or none, like black-and-white or tinted film."""
    if fmt.family == "rgb":
        chroma = [plane.astype(np.int32) - planes[1] for plane in planes[:3:2]]
    else:
        chroma = list(planes[1 : fmt.colours])
    return all(np.ptp(plane) <= GREY_SPREAD << (fmt.depth - 8) for plane in chroma)
