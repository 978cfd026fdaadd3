"""FFmpeg filter chains. Filters are made one by one, so no text is ever parsed as a graph."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import av
from av.filter import Graph

Filter = tuple[str, str]  # name, arguments


def add_source(graph: Graph, frame: av.VideoFrame) -> "av.filter.context.FilterContext":
    """A buffer source that takes frames like this one."""
    return graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 25)),
        pixel_aspect="1/1",
        colorspace=str(int(frame.colorspace)),
        range=str(int(frame.color_range)),
    )


def drain(graph: Graph) -> Iterator[av.VideoFrame]:
    """The frames that a graph has ready."""
    while True:
        try:
            yield graph.vpull()
        except (av.BlockingIOError, av.EOFError):
            return


def filtered(frames: Iterable[av.VideoFrame], filters: Sequence[Filter], threads: int = 0) -> Iterator[av.VideoFrame]:
    """Run frames of one size and format through a chain, and flush it."""
    graph = None
    for frame in frames:
        if graph is None:
            graph = Graph()
            graph.threads = threads
            chain = [add_source(graph, frame), *(graph.add(name, arguments or None) for name, arguments in filters)]
            graph.link_nodes(*chain, graph.add("buffersink")).configure()
        graph.vpush(frame)
        yield from drain(graph)
    if graph is not None:
        graph.vpush(None)
        yield from drain(graph)
