"""Who may call the service, and how much they may send."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upreel.files import atomic_write

MAX_BYTES = 1 << 16
PUBLIC_PATHS = ("/healthz", "/", "/docs", "/openapi.json")  # with /static, these hold nothing about any job
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def token_digest(state: Path, *, renews: bool) -> tuple[str, str | None]:
    """Returns the token's hash, and the token itself if it has just been generated. Only the hash is stored."""
    if token := os.environ.get("UPREEL_TOKEN", "").strip():
        return _digest(os.fsencode(token)), None
    if (path := state / "token.sha256").exists() and not renews:
        return path.read_text(), None
    token = secrets.token_hex(24)
    with atomic_write(path) as partial:
        partial.write_text(_digest(token.encode()))
    return path.read_text(), token


class AccessMiddleware:
    """Runs before any route, so that nothing is read from a caller who has no token."""

    def __init__(self, app: ASGIApp, digest: str) -> None:
        self.app, self.digest = app, digest

    def _rejection(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_known = scheme.lower() == "bearer" and hmac.compare_digest(_digest(token.encode("latin-1")), self.digest)
        if not (is_known or scope["path"] in PUBLIC_PATHS or scope["path"].startswith("/static/")):
            detail = "give the service's token, as Authorization: Bearer TOKEN"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if "transfer-encoding" in headers:
            return JSONResponse({"detail": "a request must state its Content-Length"}, 411)
        if int(headers.get("content-length", 0)) > MAX_BYTES:
            return JSONResponse({"detail": f"a request may have {MAX_BYTES} bytes at most"}, 413)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._rejection(scope) or self.app)(scope, receive, send_with_headers)
