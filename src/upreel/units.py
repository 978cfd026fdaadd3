"""Sizes and quantities as users write them."""

import re

BOXES = {"720p": (1280, 720), "1080p": (1920, 1080), "1440p": (2560, 1440), "4k": (3840, 2160), "8k": (7680, 4320)}
DECIMAL = r"(?:[0-9]{1,18}\.?[0-9]{0,30}|\.[0-9]{1,30})"  # bounded, as Python cannot convert thousands of digits


def quantity(value: object) -> int:
    """A number with an optional k, M, G or T, in thousands, or as in KiB, in 1024s. It is 0 if it is anything else."""
    match = re.fullmatch(f"({DECIMAL}) ?([kmgt]?)(i?)b?", str(value).lower())
    return round(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")) if match else 0
