"""Decides how each of a source's other tracks is carried into a container, or that it cannot be."""

import io
from dataclasses import dataclass
from typing import Literal

import av
from av.stream import Stream

from upreel.media.tracks.streams import codec_name, describe, is_cover
from upreel.media.tracks.track_source import TrackSource

MUXERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".mxf": "mxf",
    ".ts": "mpegts",
}
PLAYS_IN_MP4 = ("aac", "mp3", "ac3", "eac3", "alac", "mov_text", "h264", "hevc", "av1", "mjpeg", "png")
# These two muxers accept any codec and write something that nothing reads, or cannot be tried without a picture.
HELD = {
    "mpegts": ("aac", "aac_latm", "ac3", "eac3", "mp2", "mp3", "opus", "dts", "truehd", "dvb_subtitle", "dvb_teletext"),
    "mxf": ("pcm_s16le", "pcm_s24le"),
}
HOLDS_CHAPTERS = ("mp4", "mov", "matroska", "webm")
HOLDS_COVERS = ("mp4", "matroska")
MOST_FLAC_CHANNELS = 8

Method = Literal["copy", "attach", "subrip", "flac", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le"]


@dataclass(frozen=True)
class TrackMapping:
    methods: dict[int, Method]  # by stream index
    unheld: list[str]  # what this container cannot hold, and another could
    notes: list[str]
    is_usual: bool  # nothing is converted, and ordinary players read all of it


def map_tracks(source: TrackSource, muxer: str | None) -> TrackMapping:
    """With no muxer, the output holds pictures alone."""
    methods: dict[int, Method] = {}
    unheld, notes, is_usual = [], [], True
    with source.location.open() as container:
        if container.chapters() and muxer not in HOLDS_CHAPTERS:
            unheld.append("the chapters")
        for stream in container.streams:
            is_empty = stream.type != "attachment" and not source.scan.tracks[stream.index].packets
            # Timecode and QuickTime's chapter text are tracks that the muxer makes again from tags and chapters.
            is_remade = stream.type == "data" and (
                "timecode" in stream.metadata or (codec_name(stream) == "bin_data" and container.chapters())
            )
            if stream.index == source.index or is_empty or is_remade:
                continue
            method = _method(stream, muxer) if muxer else None
            if method:
                methods[stream.index] = method
                is_usual &= method in ("copy", "attach") and (muxer != "mp4" or codec_name(stream) in PLAYS_IN_MP4)
                if method not in ("copy", "attach"):
                    notes.append(
                        f"{describe(stream)} is stored as {method}, as this container cannot hold it unchanged"
                    )
            elif any(_method(stream, other) for other in ("matroska", "mov", "mpegts")):
                unheld.append(describe(stream))
            else:
                notes.append(f"{describe(stream)} is left out: no output can carry it")
    return TrackMapping(methods, unheld, notes, is_usual)


def _method(stream: Stream, muxer: str) -> Method | None:
    if stream.type == "attachment":
        return "copy" if muxer == "matroska" else None
    if stream.codec_context is None or stream.type == "data":
        return None
    codec = codec_name(stream)
    if is_cover(stream):
        return None if muxer not in HOLDS_COVERS else "attach" if muxer == "matroska" else "copy"
    if _can_copy(stream, muxer):
        return "copy"
    if codec == "mov_text" and muxer == "matroska":
        return "subrip"
    if not isinstance(stream, av.AudioStream) or not stream.codec_context.format or muxer in ("webm", "mpegts"):
        return None
    sample = stream.codec_context.format
    is_wide = codec.startswith(("pcm_f", "pcm_s32", "pcm_s64"))
    if muxer in ("mp4", "matroska") and stream.codec_context.channels <= MOST_FLAC_CHANNELS and not is_wide:
        return "flac"
    if is_wide:
        return None if muxer in ("mp4", "mxf") else "pcm_f32le" if "f" in codec else "pcm_s32le"
    return None if muxer == "mp4" else "pcm_s16le" if sample.bits <= 16 else "pcm_s24le"


def _can_copy(stream: Stream, muxer: str) -> bool:
    """Ask the muxer, by writing a header."""
    codec = codec_name(stream)
    if muxer in HELD:
        return codec in HELD[muxer]
    if muxer == "mp4" and codec.startswith("pcm_"):  # allowed only lately, and few players know it
        return False
    try:
        with av.open(io.BytesIO(), "w", muxer) as trial:
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True
