"""The audio, subtitles and data of one connection, as a destination takes them."""

import io
from collections.abc import Iterator, Sequence

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from upreel.errors import Refused
from upreel.media.containers import LIVE_CONTAINERS
from upreel.media.pyav import extradata_of
from upreel.media.tracks.copier import Converter, copy_tags
from upreel.media.tracks.mapping import method_for
from upreel.media.tracks.streams import codec_name, describe, is_cover

ENCODERS = {"aac": "aac", "ac3": "ac3", "eac3": "eac3", "mp2": "mp2", "mp3": "libmp3lame", "opus": "libopus"}


class Tracks:
    """It keeps its own copy of their parameters, for a destination that reconnects after the source has closed."""

    def __init__(
        self, source: InputContainer, picture: int, muxer: str, audio_codecs: Sequence[str], *, leaves_out: bool
    ) -> None:
        """`audio_codecs` are those that the destination has had so far. Few players follow a change of codec."""
        self._earlier = dict(enumerate(audio_codecs))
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

    @property
    def audio_codecs(self) -> list[str]:
        return [codec_name(stream) for stream in self.streams.values() if stream.type == "audio"]

    def _add(self, stream: Stream, muxer: str, leaves_out: bool) -> Stream | None:
        codec, is_audio = codec_name(stream), isinstance(stream, av.AudioStream)
        earlier = self._earlier.get(len(self.audio_codecs), codec)
        if isinstance(stream, av.AudioStream) and not _is_described(stream):
            self.notes.append(f"{describe(stream)} is left out: it was silent while the stream was opened")
        elif is_audio and earlier != codec and _can_convert(stream, earlier):
            return self._convert(stream, earlier, "the stream began with that")
        elif (method := method_for(stream, LIVE_CONTAINERS[muxer])) == "copy":
            return self._holder.add_stream_from_template(stream, opaque=True)
        elif method:
            return self._convert(stream, method, "this destination cannot hold it unchanged")
        elif method_for(stream, LIVE_CONTAINERS["mpegts"]) and not leaves_out:
            raise Refused(
                f"this destination cannot hold {describe(stream)}: send to UDP or a pipe, or add --leave-out-unheld"
            )
        else:
            self.notes.append(f"{describe(stream)} is left out: this destination cannot hold it")
        return None

    def _convert(self, stream: Stream, codec: str, reason: str) -> Stream:
        self._converters[stream.index] = converter = _converter(stream, self._holder, codec)
        self.notes.append(f"{describe(stream)} is sent as {codec}, as {reason}")
        return converter.target

    def carried(self, packet: av.Packet) -> Iterator[tuple[int, av.Packet]]:
        """Each with its track's place among these."""
        if (index := packet.stream_index) in self.streams:
            packets = self._converters[index].converted(packet) if index in self._converters else [packet]
            yield from ((self.streams[index].index, each) for each in packets)


def _converter(stream: Stream, output: OutputContainer, codec: str) -> Converter:
    converter = Converter(stream, output, ENCODERS[codec])
    converter.target.codec_context.flags |= av.codec.context.Flags.global_header
    return converter


def _can_convert(stream: Stream, codec: str) -> bool:
    """Ask the encoder, since each takes only some sample rates and layouts."""
    try:
        with av.open(io.BytesIO(), "w", "null") as trial:
            _converter(stream, trial, codec).target.codec_context.open()
    except (KeyError, ValueError, av.FFmpegError):
        return False
    return True


def _is_described(stream: av.AudioStream) -> bool:
    context = stream.codec_context
    return bool(context and context.sample_rate and context.channels)


def _signature(stream: Stream) -> tuple:
    context = stream.codec_context
    audio = (context.sample_rate, context.channels) if isinstance(context, av.AudioCodecContext) else ()
    return codec_name(stream), *audio, extradata_of(stream)
