"""Scores one video against another."""

from upreel.engines.devices import usable_cores
from upreel.errors import Refused
from upreel.media.errors import translate_errors
from upreel.media.metrics import Scores, score
from upreel.media.read.inputs import STANDARD_STREAM, open_source


def compare_videos(truth: str, candidate: str) -> Scores:
    if truth == candidate == STANDARD_STREAM:
        raise Refused("only one of the two can be standard input")
    with translate_errors(), open_source(truth) as original, open_source(candidate) as other:
        return score(original.pictures(), other.pictures(), usable_cores())
