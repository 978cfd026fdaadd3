"""SMPTE timecode, carried across a trim or a change of frame rate."""

import re
from fractions import Fraction

_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d+)")


def moved(timecode: str, rate: Fraction, seconds: Fraction, new_rate: Fraction) -> str:
    """The label, at `new_rate`, of the moment `seconds` after the frame that `timecode` labels at `rate`."""
    match = _TIMECODE.fullmatch(timecode)
    if not match or min(rate, new_rate) < 1 or (not seconds and rate == new_rate):
        return timecode
    hours, minutes, whole, frame = (int(match[group]) for group in (1, 2, 3, 5))
    is_drop = match[4] != ":"
    minutes += 60 * hours
    count = (60 * minutes + whole) * round(rate) + frame - _dropped(rate, is_drop) * (minutes - minutes // 10)
    count = round((count / rate + seconds) * new_rate)
    per_second, dropped = round(new_rate), _dropped(new_rate, is_drop)
    tens, rest = divmod(count, 600 * per_second - 9 * dropped)
    count += dropped * (9 * tens + max(rest - dropped, 0) // (60 * per_second - dropped))
    whole, frame = divmod(count, per_second)
    return f"{whole // 3600 % 24:02}:{whole // 60 % 60:02}:{whole % 60:02}{';' if dropped else ':'}{frame:02}"


def _dropped(rate: Fraction, is_drop: bool) -> int:
    """Labels skipped at the start of nine minutes in ten."""
    return round(rate) // 15 if is_drop and round(rate) % 30 == 0 else 0
