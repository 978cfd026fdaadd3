"""HDR10's static data, from FFmpeg's side data to the encoders' own parameters."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class StaticHdr:
    display: tuple[Fraction, ...] | None  # x and y of red, green, blue and white; then least and most cd/m2
    light: tuple[int, int] | None  # MaxCLL and MaxFALL

    @classmethod
    def of(cls, side_data: Mapping[str, bytes]) -> "StaticHdr":
        display = light = None
        if data := side_data.get("MASTERING_DISPLAY_METADATA"):
            *terms, has_primaries, has_luminance = struct.unpack_from("22i", data)
            if has_primaries or has_luminance:
                display = tuple(Fraction(top, bottom or 1) for top, bottom in zip(terms[::2], terms[1::2]))
        if data := side_data.get("CONTENT_LIGHT_LEVEL"):
            light = struct.unpack_from("2I", data)
        return cls(display, light)

    def __bool__(self) -> bool:
        return bool(self.display or self.light)

    def parameters(self, display_name: str, light_name: str, *, in_units: bool) -> list[str]:
        """x264 and x265 count in the bitstream's units, and SVT-AV1 in plain numbers."""
        result = []
        if self.display:
            units = [50000] * 8 + [10000] * 2
            texts = [
                str(round(value * unit)) if in_units else f"{float(value):.5f}"
                for value, unit in zip(self.display, units)
            ]
            result.append(
                "{name}=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*texts, name=display_name)
            )
        if self.light:
            result.append(f"{light_name}={self.light[0]},{self.light[1]}")
        return result
