"""What a stream takes besides the settings of a file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from upreel.errors import Refused
from upreel.settings import Settings, check_types, quantity

OF_FILES = ("audio_from", "start", "salvage", "frame_rate", "chunk_seconds", "work_dir", "record", "max_memory")


@dataclass(frozen=True, kw_only=True)
class LiveOptions:
    """The options of `upreel live` alone, under the same names."""

    wait: float = 10
    give_up: float | None = None
    hls_window: int = 0
    append: bool = False
    mux_rate: str | int | None = None
    leave_out_unheld: bool = False

    def __post_init__(self) -> None:
        check_types(self)
        if not all(0 <= value < 1e9 for value in (self.wait, self.give_up or 0, self.hls_window)):
            raise Refused("--wait, --give-up and --hls-window cannot be below zero")
        if self.mux_rate is not None and quantity(self.mux_rate) < 100_000:
            raise Refused(f"--mux-rate {self.mux_rate} must be bits a second, such as 12M")


def live_settings(options: Mapping[str, Any]) -> tuple[Settings, LiveOptions]:
    names = {field.name for field in fields(LiveOptions)}
    given = {name.replace("-", "_"): value for name, value in options.items() if value is not None}
    settings = Settings.of({name: value for name, value in given.items() if name not in names})
    for name in OF_FILES:
        if getattr(settings, name) != getattr(Settings, name):
            raise Refused(f"--{name.replace('_', '-')} is for files, and not for a stream")
    if settings.codec not in (None, "h264", "hevc"):
        raise Refused(f"a stream cannot be {settings.codec}: use --codec h264 or hevc")
    if settings.deinterlace == "film":
        raise Refused("--deinterlace film needs most of a second of later frames, which a stream cannot wait for")
    own = LiveOptions(**{name: value for name, value in given.items() if name in names})
    if own.mux_rate and not 0 < (settings.bits_a_second or 0) < quantity(own.mux_rate):
        raise Refused("--mux-rate pads a stream that has a lower --bitrate, with room for its sound")
    return settings, own
