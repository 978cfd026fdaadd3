"""Writes encoded pictures and a source's other tracks into one file, and reads it back to check it."""

import heapq
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from upreel.errors import Refused, UpreelError
from upreel.media.carrying import Carrier, Cut, copy_tags, cut_chapters
from upreel.media.companion import Companion
from upreel.media.encoding import Encoding
from upreel.media.location import TAG_ERRORS, packets_of
from upreel.media.overlays import Canvas
from upreel.media.tracks import Method, is_cover

QUICKTIME = ("mp4", "mov")


class Timed(NamedTuple):
    """An encoded picture with its times, in ticks from the output's start."""

    data: bytes
    is_keyframe: bool
    pts: int
    dts: int
    duration: int


@dataclass(frozen=True)
class Mux:
    """Everything about an output file but its pictures."""

    muxer: str
    encoding: Encoding
    clock: int
    start: Fraction  # the picture's time that becomes zero
    cut: Cut  # of the other tracks
    source: Companion | None
    methods: Mapping[int, Method]
    timecode: str | None
    canvas: Canvas

    def rehearse(self) -> None:
        """Write the header to memory, so that the muxer objects before any work is done."""
        is_written = False
        try:
            with self._opened(io.BytesIO(), {}):
                is_written = True
        except (av.FFmpegError, ValueError) as error:
            if is_written:  # MXF objects to ending with no packets
                return
            reason = error.strerror if isinstance(error, av.FFmpegError) else error
            what = f"{self.encoding.codec} at {float(self.encoding.rate):.5g} fps with these tracks"
            raise Refused(f"the {self.muxer} container cannot hold {what} ({reason}): use .mkv or .mov") from None

    @contextmanager
    def _opened(self, file: object, options: dict[str, str]) -> Iterator[tuple[OutputContainer, Iterator[av.Packet]]]:
        """The output with its header written and its picture as stream 0, and the other tracks' packets."""
        with ExitStack() as stack:
            original = stack.enter_context(self.source.location.open()) if self.source else None
            output = stack.enter_context(
                av.open(file, "w", self.muxer, container_options=options, metadata_errors=TAG_ERRORS)
            )
            picture = output.add_stream(self.encoding.encoder, self.encoding.rate)
            assert isinstance(picture, av.VideoStream)
            self.encoding.configure(picture.codec_context)
            picture.time_base = 1 / self.encoding.rate if self.muxer == "mxf" else Fraction(1, self.clock)
            if self.encoding.codec == "hevc" and self.muxer in QUICKTIME:
                picture.codec_tag = "hvc1"  # the only one that Apple's players open
            if self.timecode:
                output.metadata["timecode"] = self.timecode
            others: Iterator[av.Packet] = iter(())
            if original and self.source:
                copy_tags(original, output)
                if self.source.index is not None:
                    copy_tags(original.streams[self.source.index], picture)
                    picture.disposition = original.streams[self.source.index].disposition
                output.set_chapters(cut_chapters(original, self.cut))
                others = Carrier(self.source.location, original, output, self.methods, self.canvas).packets(
                    self.source.scan.shifts, self.cut
                )
            output.start_encoding()
            yield output, others

    def write(self, path: Path, pictures: Iterable[Timed], times: Callable[[], NDArray], parameter_sets: bytes) -> None:
        """Write and verify a file. Afterwards, `times` gives the pictures' pts in showing order."""
        options = {"movflags": "+faststart", "movie_timescale": "48000"} if self.muxer in QUICKTIME else {}
        written: Counter[int] = Counter()
        with self._opened(f"file:{path}", options) as (output, others):
            if (output.streams[0].codec_context.extradata or b"") != parameter_sets:
                raise UpreelError("the encoder's parameter sets differ from those of the saved chunks")
            chapters, last = len(output.chapters()), dict[int, int]()
            packets = (self._packet(timed, output.streams[0]) for timed in pictures)
            try:
                for packet in heapq.merge(
                    packets, others, key=lambda packet: (packet.dts or 0) * float(packet.time_base)
                ):
                    make_rising(packet, last, is_strict=self.muxer not in ("matroska", "webm"))
                    written[packet.stream_index] += bool(packet.size) and (packet.pts or 0) >= 0
                    output.mux_one(packet)
            except BaseException:
                with suppress(OSError, av.FFmpegError):  # with the file gone, closing does not rewrite all of it
                    path.unlink()
                    output.close()
                raise
            kinds = {stream.index: _kind(stream) for stream in output.streams}
        expected = Counter(kinds.values()), _by_kind(written, kinds)
        _verify(
            path, times() / self.clock, *expected, chapters, float(1 / self.encoding.rate) if self.muxer == "mxf" else 0
        )

    def _packet(self, timed: Timed, stream: av.stream.Stream) -> av.Packet:
        packet = av.Packet(len(timed.data))  # FFmpeg's own buffer, which has the padding that its parsers read into
        packet.update(timed.data)
        packet.pts, packet.dts, packet.duration = timed.pts, timed.dts, timed.duration
        packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, self.clock), timed.is_keyframe
        return packet


def make_rising(packet: av.Packet, last: dict[int, int], *, is_strict: bool) -> None:
    """Muxers refuse a time that steps back, which recordings and coarse clocks both give now and then."""
    if packet.dts is None or packet.pts is None:
        return
    base = packet.stream.time_base
    assert base
    ratio = packet.time_base / base
    pts, dts, duration = (round(value * ratio) for value in (packet.pts, packet.dts, packet.duration or 0))
    dts = max(dts, last.get(packet.stream_index, dts - 1) + is_strict)
    packet.pts, packet.dts, packet.duration, packet.time_base = max(pts, dts), dts, duration, base
    last[packet.stream_index] = dts


def _kind(stream: av.stream.Stream) -> str:
    return "attachment" if is_cover(stream) else stream.type


def _by_kind(counts: Mapping[int, int], kinds: Mapping[int, str]) -> Counter[str]:
    return sum((Counter({kinds[index]: count}) for index, count in counts.items()), Counter())


def _verify(
    path: Path, seconds: NDArray, streams: Counter[str], packets: Counter[str], chapters: int, slack: float
) -> None:
    with av.open(f"file:{path}", metadata_errors=TAG_ERRORS) as container:
        kinds = {stream.index: _kind(stream) for stream in container.streams}
        picture = next(index for index, kind in kinds.items() if kind == "video")
        counts: Counter[int] = Counter()
        stamps = []
        for packet in packets_of(container):
            counts[packet.stream_index] += 1
            if packet.stream_index == picture and not packet.is_discard:
                stamps.append(packet.pts or 0)
        found = np.sort(stamps) * float(container.streams[picture].time_base or 0)
        lacking = [f"{kind} tracks" for kind in streams - Counter(kinds.values())]
        # A container may cut PCM into packets of its own size.
        repacks = any(each.codec_context.name.startswith("pcm_") for each in container.streams.audio)
        lacking += [
            f"{kind} packets" for kind in packets - _by_kind(counts, kinds) if not (kind == "audio" and repacks)
        ]
        lacking += ["chapters"] * (len(container.chapters()) < chapters)
    if len(found) != len(seconds):
        raise UpreelError(f"the joined file has {len(found)} frames, not {len(seconds)}; the chunks are kept")
    if np.ptp(found - seconds) > 0.0015 + slack:
        raise UpreelError("the joined file's frames are not at their times; the chunks are kept")
    if lacking:
        raise UpreelError(f"the joined file lacks {' and '.join(lacking)}; the chunks are kept")
