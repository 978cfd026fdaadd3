"""The sound, subtitles and data of one connection, as a destination takes them."""

import io
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Stream

from upreel.errors import Refused
from upreel.media.containers import LIVE_CONTAINERS
from upreel.media.tracks.copier import Converter, copy_tags
from upreel.media.tracks.mapping import method_for
from upreel.media.tracks.streams import codec_name, describe, is_cover

AAC_BITS_A_CHANNEL = 96_000


class Tracks:
    """It keeps its own copy of their parameters, for a destination that reconnects after the source has closed."""

    def __init__(self, source: InputContainer, picture: int, muxer: str, *, leaves_out: bool) -> None:
        self._holder = av.open(io.BytesIO(), "w", "null")
        self.streams: dict[int, Stream] = {}
        self._converters: dict[int, Converter] = {}
        self.notes: list[str] = []
        for stream in source.streams:
            if stream.index != picture and not is_cover(stream) and (target := self._add(stream, muxer, leaves_out)):
                copy_tags(stream, target)
                target.disposition = stream.disposition
                self.streams[stream.index] = target
        if self.streams:
            self._holder.start_encoding()
        self.signature = [_signature(stream) for stream in self.streams.values()]

    def _add(self, stream: Stream, muxer: str, leaves_out: bool) -> Stream | None:
        if isinstance(stream, av.AudioStream) and not _is_described(stream):
            self.notes.append(f"{describe(stream)} is left out: it was silent while the stream was opened")
        elif (method := method_for(stream, LIVE_CONTAINERS[muxer])) == "copy":
            return self._holder.add_stream_from_template(stream, opaque=True)
        elif method:
            self._converters[stream.index] = converter = Converter(stream, self._holder, method)
            context = converter.target.codec_context
            context.bit_rate = AAC_BITS_A_CHANNEL * context.channels
            context.flags |= av.codec.context.Flags.global_header
            self.notes.append(f"{describe(stream)} is sent as aac, as this destination cannot hold it unchanged")
            return converter.target
        elif method_for(stream, LIVE_CONTAINERS["mpegts"]) and not leaves_out:
            raise Refused(
                f"this destination cannot hold {describe(stream)}: send to UDP or a pipe, or add --leave-out-unheld"
            )
        else:
            self.notes.append(f"{describe(stream)} is left out: this destination cannot hold it")
        return None

    def carried(self, packet: av.Packet) -> Iterator[tuple[int, av.Packet]]:
        """Each with its track's place among these."""
        if (index := packet.stream_index) in self.streams:
            packets = self._converters[index].converted(packet) if index in self._converters else [packet]
            yield from ((self.streams[index].index, each) for each in packets)


def _is_described(stream: av.AudioStream) -> bool:
    context = stream.codec_context
    return bool(context and context.sample_rate and context.channels)


def _signature(stream: Stream) -> tuple:
    sound = (
        (stream.codec_context.sample_rate, stream.codec_context.channels) if isinstance(stream, av.AudioStream) else ()
    )
    return codec_name(stream), *sound, stream.codec_context and stream.codec_context.extradata
