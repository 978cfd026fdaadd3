"""Names and describes a container's streams."""

from av.stream import Disposition, Stream


def codec_name(stream: Stream) -> str:
    return (
        stream.codec_context.codec.canonical_name
        if stream.codec_context
        else getattr(stream, "name", None) or "unknown"
    )


def is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def describe(stream: Stream) -> str:
    if stream.type == "attachment":
        return f"the attachment {stream.name}"
    kind = "cover art" if is_cover(stream) else "subtitles" if stream.type == "subtitle" else stream.type
    return f"track {stream.index} ({kind}, {codec_name(stream)})"
