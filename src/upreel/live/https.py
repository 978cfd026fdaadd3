"""Fetches the playlists, segments and keys of HLS over TLS. FFmpeg itself checks only the first one's certificate."""

import base64
import io
import re
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

import av

from upreel.live.addresses import OPEN_SECONDS, tls_context, without_login
from upreel.media.read.network import tls_options

MAX_BYTES = 512 << 20  # of one segment
ADDRESSES = re.compile(r'(?m)^[^#\s][^\r\n]*|(?<=URI=")[^"]+')


class Fetcher:
    """`open` is PyAV's `io_open`. What cannot be fetched reads as empty, which FFmpeg skips, and sets `error`."""

    def __init__(self, url: str) -> None:
        self.error: Exception | None = None
        self._first = urlsplit(url)
        self._client = urllib.request.OpenerDirector()  # the usual one would open files and FTP as well
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.DataHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=tls_context()),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
        ):
            self._client.add_handler(handler)

    def open(self, url: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO:
        try:
            is_encrypted = url.startswith(("crypto+http://", "crypto+https://"))
            return io.BytesIO(_decrypted(url, options) if is_encrypted else self._fetch(url, options))
        except HTTPError as error:
            self.error = OSError(f"the server answered {error.code}")
        except (OSError, av.FFmpegError) as error:
            reason = getattr(error, "reason", None)
            self.error = reason if isinstance(reason, OSError) else error
        except (HTTPException, ValueError) as error:  # whose text may hold the address
            self.error = OSError(f"the request failed with {type(error).__name__}")
        return io.BytesIO()

    def _fetch(self, url: str, options: Mapping[str, str]) -> bytes:
        request, first = urllib.request.Request(without_login(url), headers={"User-Agent": "upreel"}), self._first
        if first.username and (request.type, request.host) == (first.scheme, first.netloc.rpartition("@")[2]):
            login = base64.b64encode(unquote(f"{first.username}:{first.password or ''}").encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        if end := int(options.get("end_offset", 0)):
            request.add_header("Range", f"bytes={options.get('offset', 0)}-{end - 1}")
        with self._client.open(request, timeout=OPEN_SECONDS) as response:
            data: bytes = response.read(MAX_BYTES)
        if not data.startswith(b"#EXTM3U"):
            return data
        # FFmpeg does not learn of a redirect, so it is given absolute addresses.
        return ADDRESSES.sub(lambda match: urljoin(response.url, match[0]), data.decode("latin-1")).encode("latin-1")


def _decrypted(url: str, options: Mapping[str, str]) -> bytes:
    settings = {**options, **tls_options(), "raw_packet_size": str(1 << 16)}
    with av.open(url, "r", "data", settings, timeout=OPEN_SECONDS) as container:
        return b"".join(bytes(packet) for packet in container.demux() if packet.size)
