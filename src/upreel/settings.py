"""Every option of a job, checked in one place for the command line and for Python."""

import difflib
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from numbers import Real
from typing import Any, get_args, get_origin

from upreel.errors import Refused
from upreel.profiles import read_profile

MOST_WORKERS = 4096
BOXES = {"1080p": (1920, 1080), "4k": (3840, 2160), "8k": (7680, 4320)}
CHOICES = {
    "precision": ("auto", "fp32", "fp16", "bf16", "int16", "int8"),
    "engine": ("auto", "native", "openvino", "triton", "torch", "onnxruntime"),
    "codec": (None, "h264", "hevc", "av1", "prores", "dnxhr", "ffv1"),
    "fit": ("inside", "pad", "crop"),
    "colorspace": (None, "bt709", "bt2020"),
    "deinterlace": ("auto", "off", "video", "film"),
    "field_order": ("auto", "top", "bottom"),
}
RIVALS = (("to", "scale"), ("crf", "bitrate"))
RANGES = {
    "scale": (1, 64),
    "strength": (0, 1),
    "passes": (1, 4),
    "crf": (0, 63),
    "workers": (1, MOST_WORKERS),
    "stages": (1, 64),
    "cluster_wait": (0, math.inf),
    "chunk_seconds": (0.001, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `upreel upscale`, under the same names. `docs/cli.md` describes each."""

    profile: str | os.PathLike[str] | None = None  # `of` applies it
    to: str | None = None
    scale: float | None = None
    fit: str = "inside"
    crop: str | None = None
    aspect: str | float | None = None
    colorspace: str | None = None
    legalize: bool = False
    audio_from: str | os.PathLike[str] | None = None
    model: str | os.PathLike[str] = "auto"
    clean: str | os.PathLike[str] | None = None
    strength: float = 1.0
    passes: int = 1
    no_color_lock: bool = False
    no_reuse: bool = False
    precision: str = "auto"
    device: str = "auto"
    engine: str = "auto"
    codec: str | None = None
    crf: float | None = None
    bitrate: str | int | None = None
    preset: str | int | None = None
    pix_fmt: str | None = None
    encoder_option: Sequence[str] | Mapping[str, str] = ()
    deinterlace: str = "auto"
    field_order: str = "auto"
    frame_rate: str | float | None = None
    start: str | float | None = None
    duration: str | float | None = None
    salvage: bool = False
    workers: int | None = None
    tiles: str | None = None
    stages: int | None = None
    max_memory: str | int | None = None
    cluster: str | None = None
    cluster_wait: float | None = None
    no_shared_storage: bool = False
    chunk_seconds: float | None = None
    work_dir: str | os.PathLike[str] | None = None
    record: bool = False
    overwrite: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """A profile gives what the options leave out, and an option displaces its rival there."""
        given = cls._checked(options, "")
        if not given.get("profile"):
            return cls(**given)
        reference = os.fspath(cls(profile=given["profile"]).profile or "")
        usual = cls._checked(read_profile(reference), f" in {reference}")
        for pair in RIVALS:
            usual = {name: value for name, value in usual.items() if name not in pair or not given.keys() & set(pair)}
        return cls(**usual | given)

    @classmethod
    def _checked(cls, options: Mapping[str, Any], where: str) -> dict[str, Any]:
        names = [field.name for field in fields(cls) if not (where and field.name == "profile")]
        given = {name.replace("-", "_"): value for name, value in options.items() if value is not None}
        for name in sorted({name.replace("-", "_") for name in options} - set(names)):
            hint = "".join(f": did you mean {match}?" for match in difflib.get_close_matches(name.lower(), names, 1))
            raise Refused(f"there is no option {name!r}{where}{hint}")
        return given

    def __post_init__(self) -> None:
        check_types(self)
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                raise Refused(f"{_flag(name)} {value} is unknown: use {', '.join(filter(None, allowed))}")
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, int if name in ("passes", "workers", "stages") else int | float)
                and low <= value <= high
            ):
                span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise Refused(f"{_flag(name)} {value} must be a number {span}")
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+(,[0-9]+)*)?", str(self.device)):
            raise Refused(f"--device {self.device} is unknown: use auto, cpu, cuda, or a list such as cuda:0,1")
        for one, other in RIVALS:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise Refused(f"{_flag(one)} and {_flag(other)} cannot be used together")
        _ = self.box, self.bits_a_second, self.encoder_options, self.sequence_rate, self.start_seconds
        _ = self.tile_grid, self.memory_bytes, self.margins, self.display_aspect
        if self.fit != "inside" and self.scale is not None:
            raise Refused(f"--fit {self.fit} fills a box: use --to, not --scale")
        if self.duration_seconds == 0:
            raise Refused("--duration must be more than zero")

    @property
    def box(self) -> tuple[int, int] | None:
        if self.scale is not None:
            return None
        text = str(self.to or "4k").lower()
        match = re.fullmatch(r"([1-9][0-9]*)x([1-9][0-9]*)", text)
        if text not in BOXES and not match:
            raise Refused(f"--to {self.to} is unknown: use {', '.join(BOXES)} or WIDTHxHEIGHT")
        return (int(match[1]), int(match[2])) if match else BOXES[text]

    @property
    def label(self) -> str:
        """What is added to the name of an output."""
        return f"x{self.scale:g}" if self.scale else str(self.to or "4k").lower()

    @property
    def bits_a_second(self) -> int | None:
        if self.bitrate is None:
            return None
        if (rate := quantity(self.bitrate)) < 1000:
            raise Refused(f"--bitrate {self.bitrate} must be bits a second, such as 40M or 8000k")
        return rate

    @property
    def memory_bytes(self) -> int | None:
        if self.max_memory is not None and quantity(self.max_memory) < 10**6:
            raise Refused(f"--max-memory {self.max_memory} must be a size such as 800M or 4G")
        return None if self.max_memory is None else quantity(self.max_memory)

    @property
    def margins(self) -> tuple[int, int, int, int]:
        """Of a crop that is given by hand."""
        match = re.fullmatch(
            ":".join(["([0-9]{1,5})"] * 4), "0:0:0:0" if self.crop in (None, "auto") else str(self.crop)
        )
        if not match:
            raise Refused(f"--crop {self.crop} must be auto, or the pixels to cut as LEFT:TOP:RIGHT:BOTTOM")
        return int(match[1]), int(match[2]), int(match[3]), int(match[4])

    @property
    def display_aspect(self) -> Fraction | None:
        if self.aspect is None:
            return None
        match = re.fullmatch(r"([0-9]*\.?[0-9]+)(?:[:/]([0-9]*\.?[0-9]+))?", str(self.aspect))
        width, height = (Fraction(part or 1) for part in match.groups()) if match else (0, 0)
        if not (height and 0.1 <= width / height <= 10):
            raise Refused(f"--aspect {self.aspect} must be the whole picture's shape, such as 16:9 or 2.39")
        return Fraction(width, height)

    @property
    def tile_grid(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"([1-9][0-9]?)x([1-9][0-9]?)", str(self.tiles).lower())
        if self.tiles is not None and not match:
            raise Refused(f"--tiles {self.tiles} must be rows by columns, such as 2x2, with at most 99 of each")
        return match and (int(match[1]), int(match[2]))

    @property
    def encoder_options(self) -> dict[str, str]:
        given = self.encoder_option
        if isinstance(given, Mapping):
            return {name: str(value) for name, value in given.items()}
        pairs = [text.partition("=") for text in ([given] if isinstance(given, str) else given)]
        for name, sign, _ in pairs:
            if not (name and sign):
                raise Refused(f"--encoder-option {name} must have the form NAME=VALUE")
        return {name: value for name, _, value in pairs}

    @property
    def sequence_rate(self) -> Fraction:
        return self.output_rate or Fraction(24)

    @property
    def output_rate(self) -> Fraction | None:
        if self.frame_rate is None:
            return None
        try:
            rate = Fraction(str(self.frame_rate))
        except (ValueError, ZeroDivisionError):
            rate = Fraction(0)
        if not 0 < rate <= 1000:
            raise Refused(f"--frame-rate {self.frame_rate} must be a rate such as 25, 23.976 or 30000/1001")
        ntsc = Fraction(round(rate) * 1000, 1001)
        return ntsc if abs(rate - ntsc) < 0.005 and rate.denominator > 1 else rate.limit_denominator(1001)

    @property
    def start_seconds(self) -> Fraction:
        return _seconds("start", self.start or 0)

    @property
    def duration_seconds(self) -> Fraction | None:
        return None if self.duration is None else _seconds("duration", self.duration)


def check_types(options: Any) -> None:
    """Of a dataclass's fields, which may have come from TOML or JSON."""
    for field in fields(options):
        kinds: tuple[Any, ...] = tuple(get_origin(kind) or kind for kind in get_args(field.type) or [field.type])
        value, is_number = getattr(options, field.name), float in kinds or int in kinds
        if not isinstance(value, (*kinds, Real) if is_number else kinds) or (is_number and isinstance(value, bool)):
            wanted = "true or false" if bool in kinds else "text" if str in kinds else "a number"
            raise Refused(f"{_flag(field.name)} {value!r} must be {wanted}")


def quantity(value: object) -> int:
    """A number with an optional k, M, G or T, in thousands, or as in KiB, in 1024s. It is 0 if it is anything else."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmgt]?)(i?)b?", str(value).lower())
    return round(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")) if match else 0


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _seconds(name: str, value: str | float) -> Fraction:
    if not re.fullmatch(r"([0-9]+:){0,2}([0-9]+\.?[0-9]*|\.[0-9]+)", str(value)):
        raise Refused(f"{_flag(name)} {value} must be seconds, or a time such as 1:02:03.5")
    return sum((Fraction(part) * 60**place for place, part in enumerate(reversed(str(value).split(":")))), Fraction(0))
