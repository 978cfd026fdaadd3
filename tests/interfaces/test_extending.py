"""A new filter, engine or container rule needs a change in one place, as docs/architecture.md says."""

import dataclasses
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import upreel
from tests import clips
from upreel.engines.descriptor import EngineDescriptor
from upreel.engines.reference import ReferenceEngine
from upreel.engines.registry import ENGINES
from upreel.media.containers import CONTAINERS
from upreel.pipeline.chain import FilterChain, build_chain
from upreel.pipeline.filters.base import FrameFilter, Neighbours
from upreel.planning import planner
from upreel.settings import Settings

LOSSLESS = {"scale": 2, "codec": "ffv1", "model": "fast"}


@dataclass(frozen=True)
class Delay(FrameFilter):
    """Shows each picture one frame late."""

    name = "delay"
    neighbours = Neighbours(before=1)

    def apply(self, pictures, source, start):
        pictures = list(pictures)
        yield pictures[0]
        yield from (replace(now, frame=before.frame) for before, now in pairwise(pictures))


def test_chunk_margins_and_the_report_follow_from_a_new_filter(monkeypatch):
    upreel.upscale(clips.simple(extra="-g 6 -bf 0"), "plain.mkv", **LOSSLESS)
    monkeypatch.setattr(planner, "build_chain", lambda *a, **k: FilterChain((Delay(), *build_chain(*a, **k).filters)))
    report = upreel.upscale("in.mp4", "late.mkv", workers=2, chunk_seconds=0.25, **LOSSLESS)
    assert (report.filters, report.chunks) == (["delay", "model", "resample"], 4)
    np.testing.assert_array_equal(clips.lumas("late.mkv")[1:], clips.lumas("plain.mkv")[:-1])


class Numpy(EngineDescriptor):
    def precisions(self, float_models, *, on_gpu):
        return ["int8"]

    def build(self, program, options):
        return ReferenceEngine(program)


def test_auto_takes_a_new_engine_from_its_line_in_the_registry(monkeypatch):
    upreel.upscale(clips.simple(seconds=0.1), "native.mkv", **LOSSLESS)
    monkeypatch.setattr("upreel.engines.backend.ENGINES", ["numpy"])
    monkeypatch.setitem(ENGINES, "numpy", f"{__name__}:Numpy")
    assert upreel.upscale("in.mp4", "numpy.mkv", device="cpu", **LOSSLESS).engine == "numpy"
    assert clips.frames("numpy.mkv") == clips.frames("native.mkv")


def test_a_container_follows_its_entry_in_the_table(monkeypatch):
    monkeypatch.setitem(CONTAINERS, ".mkv", replace(CONTAINERS[".mkv"], refused_codecs=("aac",)))
    upreel.upscale(clips.simple(seconds=0.25), "out.mkv", **LOSSLESS)
    assert [stream["codec_name"] for stream in clips.streams("out.mkv", "audio")] == ["flac"]


def test_a_container_without_padding_gets_nothing_appended(monkeypatch):
    monkeypatch.setitem(CONTAINERS, ".mkv", replace(CONTAINERS[".mkv"], padding=None))
    report = upreel.upscale(clips.simple(seconds=0.25), "out.mkv", **LOSSLESS)
    assert b"upreel-output" not in Path(report.output).read_bytes()


def test_a_plan_is_frozen_data_that_outlasts_its_source():
    maker = planner.Planner(Settings(scale=2))
    with maker.open(str(path := clips.simple())) as source:
        plan = maker.plan(source)
    path.unlink()
    copy = pickle.loads(pickle.dumps(plan))
    assert (copy.key, copy.formats, copy.frames) == (plan.key, plan.formats, 24)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.frames = 1


def test_engines_and_filters_load_without_pyav():
    """A GPU host may lack it."""
    code = "import sys; sys.modules['av'] = None; import upreel.pipeline.backend_choice, upreel.pipeline.executor"
    subprocess.run([sys.executable, "-c", code], check=True)
