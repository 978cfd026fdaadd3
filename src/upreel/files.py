"""Files that appear whole or not at all, and the cache folder."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIALS = ".*.partial"


def sync(path: Path) -> None:
    """Put a file's bytes on the disk, so that a rename after this cannot outlive them."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def partial_name(folder: Path) -> Path:
    """A name that no other writer has, for a file that is not yet whole."""
    return folder / PARTIALS.replace("*", secrets.token_hex(8))


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Give a name to write to, which becomes `path` if the block succeeds. Safe under concurrent writers."""
    partial = partial_name(path.parent)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(kind: str) -> Path:
    """A folder of things that can be made again. `UPREEL_CACHE` moves it."""
    if not (root := os.environ.get("UPREEL_CACHE")):
        import platformdirs

        root = platformdirs.user_cache_dir("upreel")
    folder = Path(root) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
