"""Results kept on disk because they are slow to make. A damaged or unwritable cache costs time, and nothing else."""

import atexit
import hashlib
import json
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from upreel.version import __version__

LARGEST_IN_MEMORY = 1 << 20  # bytes
_unsaved: dict[Path, bytes] = {}  # small entries that could not be written, so that a process makes each only once

log = logging.getLogger(__name__)


def cache_root() -> Path:
    """The user's cache folder, or `UPREEL_CACHE`. It may not exist, or be writable."""
    if root := os.environ.get("UPREEL_CACHE"):
        return Path(root)
    import platformdirs

    try:
        return platformdirs.user_cache_path("upreel")
    except RuntimeError:  # the user has no home folder
        return _temporary_root()


def cache_folder(kind: str) -> Path:
    """A writable folder for files that the caller checks itself. It is temporary if the cache cannot be written."""
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(b"?")  # a full disk may still take an empty file
    except OSError:
        folder = _temporary_root() / kind
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_bytes(kind: str, key: object, make: Callable[[], bytes], suffix: str = "") -> bytes:
    """What `make` returns, called only if no intact entry has this `repr(key)`.

    An entry is a line with the SHA-256 of its name and its data, and then the data.
    """
    path = cache_root() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()}{suffix}"
    with suppress(OSError):
        if path.is_file():
            checksum, _, data = path.read_bytes().partition(b"\n")
            if checksum == _checksum(path, data):
                return data
            log.info("the cached %s is damaged, and is made again", path)
    if path in _unsaved:
        return _unsaved[path]
    data = make()
    try:
        _write(path, data)
    except OSError as error:
        log.info("cannot write to the cache (%s), so %s are not kept", error, kind)
        if len(data) <= LARGEST_IN_MEMORY:
            _unsaved[path] = data
    return data


def disk_cached(kind: str, key: object, measure: Callable[[], Any]) -> Any:
    """A measurement that JSON can hold, made once for each key and each version of Upreel."""
    return json.loads(cached_bytes(kind, (__version__, key), lambda: json.dumps(measure()).encode(), ".json"))


def _checksum(path: Path, data: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.hexdigest().encode()


def _write(path: Path, data: bytes) -> None:
    """There is no sync before the rename, since the checksum catches whatever a power cut leaves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([_checksum(path, data), b"\n", data])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="upreel-cache")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)
