"""The places that a stream comes from and goes to."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from upreel.errors import Refused
from upreel.files import is_url

PORTS = {"rtmp": 1935, "rtmps": 443, "rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "udp": None, "tcp": None}
SENT_TO = ("rtmp", "rtmps", "udp", "tcp")
SILENT_SECONDS = 5  # after which a connection counts as dropped


@dataclass(frozen=True)
class Address:
    kind: Literal["network", "pipe", "file"]
    url: str  # for FFmpeg
    name: str  # for messages, without the password or the stream key
    scheme: str = ""
    path: Path | None = None

    def knock(self) -> None:
        """FFmpeg stops every thread while it connects an output, so first see that someone is there."""
        if self.scheme.startswith("rtmp"):
            parts = urlsplit(self.url)
            socket.create_connection((parts.hostname, parts.port or PORTS[self.scheme]), SILENT_SECONDS).close()


def source_address(text: str) -> Address:
    address = _address(text, tuple(PORTS), "pipe:0", "standard input")
    if address.path and not address.path.exists():
        raise Refused(f"{text} does not exist")
    return address


def destination_address(text: str) -> Address:
    address = _address(text, SENT_TO, "pipe:1", "standard output")
    if address.kind == "file" and not text.lower().endswith(".m3u8"):
        raise Refused(f"cannot stream to {text}: name an .m3u8 playlist, an rtmp, udp or tcp address, or - for a pipe")
    return address


def _address(text: str, schemes: tuple[str, ...], pipe: str, pipe_name: str) -> Address:
    if text == "-":
        return Address("pipe", pipe, pipe_name)
    if not is_url(text):
        path = Path(text).absolute()
        return Address("pipe" if path.is_fifo() else "file", f"file:{path}", text, path=path)
    scheme, rest = text.split("://", 1)
    if (scheme := scheme.lower()) == "srt":
        raise Refused("SRT goes through a pipe, as in: ffmpeg -i srt://... -map 0 -c copy -f mpegts - | upreel live -")
    if scheme not in schemes:
        raise Refused(f"{scheme}:// cannot be used here: use {', '.join(schemes)}")
    try:
        parts = urlsplit(text)
        if not (parts.port or PORTS[scheme]) or not (parts.hostname or scheme == "udp"):
            raise ValueError
    except ValueError:
        raise Refused(f"the {scheme} address must have the form {scheme}://HOST:PORT") from None
    name = f"{scheme}://{parts.netloc.rpartition('@')[2]}" + "/..." * (len(parts.path) > 1)
    return Address("network", f"{scheme}://{rest}", name, scheme)
