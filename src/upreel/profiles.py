"""Named sets of options: a few built in, and the user's own in TOML."""

import os
import tomllib
from pathlib import Path
from typing import Any

from upreel.errors import Refused
from upreel.options import shown

_BROADCAST = {"to": "4k", "fit": "pad", "legalize": True, "denoise": "off"}
BUILT_IN: dict[str, dict[str, Any]] = {
    "broadcast": _BROADCAST | {"codec": "prores", "colorspace": "bt709"},
    "broadcast-2020": _BROADCAST | {"codec": "dnxhr", "colorspace": "bt2020"},
    "archive": {"to": "4k", "codec": "ffv1", "model": "quality", "denoise": "off", "record": True},
    "web": {
        "to": "4k",
        "codec": "h264",
        "pix_fmt": "yuv420p",
        "preset": "veryfast",
        "crf": 20,
        "audio_codec": "aac",
        "crop": "auto",
    },
}
NAMING_FILES = ("model", "clean")


def profile_file(reference: str) -> tuple[Path, str] | None:
    """For `FILE.toml` or `FILE.toml:NAME`, the file and the name."""
    file, _, name = reference.rpartition(":")
    if reference.lower().endswith(".toml"):
        return Path(reference), ""
    return (Path(file), name) if file.lower().endswith(".toml") else None


def read_profile(reference: str) -> dict[str, Any]:
    """A file's top-level keys hold for all of its profiles, and each table is one profile."""
    if not (place := profile_file(reference)):
        if reference not in BUILT_IN:
            raise Refused(
                f"--profile {shown(reference)} is unknown: use {', '.join(BUILT_IN)}, FILE.toml or FILE.toml:NAME"
            )
        return dict(BUILT_IN[reference])
    path, name = place
    document = _read(path)
    tables = {key: value for key, value in document.items() if isinstance(value, dict) and key != "encoder_option"}
    if name not in tables and (name or len(tables) > 1):
        raise Refused(f"{path} has the profiles {', '.join(tables) or '(none)'}: name one, as in {path}:NAME")
    options = {key: value for key, value in document.items() if key not in tables}
    options |= _named_as_options(tables[name] if name else next(iter(tables.values()), {}))
    if not options:
        raise Refused(f"the profile {reference} is empty")
    for key in NAMING_FILES:  # a file beside the profile is found from any folder
        if isinstance(options.get(key), str) and os.path.isfile(path.parent / options[key]):  # noqa: PTH113, which raises on a name that is too long
            options[key] = str(path.parent / options[key])
    return options


def _named_as_options(table: dict[str, Any]) -> dict[str, Any]:
    return {"encoder_option" if key == "encoder-option" else key: value for key, value in table.items()}


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return _named_as_options(tomllib.loads("\n".join(text.splitlines())))
    except OSError as error:
        raise Refused(f"cannot read the profile {path}: {error.strerror}") from None
    except UnicodeError:
        raise Refused(f"the profile {path} is not in UTF-8: save it as that") from None
    except (ValueError, RecursionError) as error:  # which also covers a number or a nesting too large to read
        raise Refused(f"the profile {path} is not valid TOML: {error}") from None
