"""PyAV's values in the types that the rest of the code uses."""

from fractions import Fraction

import av


def as_fraction(value: av.AVRational) -> Fraction | None:
    """None if it is not set. Arithmetic between two AVRationals rounds to 32 bits, so none is stored."""
    return Fraction(value.num, value.den) if value else None


def stream_of(packet: av.Packet) -> av.stream.Stream:
    """The stream of a packet that was demuxed, or is about to be muxed."""
    stream = packet.stream
    assert stream is not None
    return stream


def extradata_of(stream: av.stream.Stream) -> bytes:
    """The codec's header, which is empty if the stream has none."""
    context = stream.codec_context
    return context.extradata or b"" if context else b""
