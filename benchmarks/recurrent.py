"""Recurrent models, beside their own loops in ONNX Runtime."""

import time
from itertools import islice

import av
import numpy as np
from numpy.typing import NDArray

import upreel
from benchmarks.harness import figure, material
from upreel.engines.graph.onnxruntime import runtime
from upreel.models.loading import load_model

MODELS = {"mobile_rrn_16_step.onnx": 60, "AnimeSR_v2_step.onnx": 16}  # with the frames that each is timed on
SIZE = 480, 272


def _own_loop(path: str, frames: list[NDArray]) -> tuple[list[NDArray], float]:
    session, facts = runtime().InferenceSession(path), load_model(path).facts
    names, given = [each.name for each in session.get_outputs()], session.get_inputs()[0].name
    state = {each.name: np.zeros(each.shape(SIZE[::-1]), np.float32) for each in facts.states}
    planes, results, began = [frame.transpose(2, 0, 1) for frame in frames], [], time.perf_counter()
    for index in range(len(frames)):
        places = np.clip(np.arange(facts.window) + index - facts.window // 2, 0, len(frames) - 1)
        outputs = dict(zip(names, session.run(None, {given: np.vstack([planes[n] for n in places])[None], **state})))
        state = {each.name: outputs[each.fed_from] for each in facts.states}
        results.append(outputs[names[0]])
    seconds = time.perf_counter() - began
    return [each[0].transpose(1, 2, 0).clip(0, 1) for each in results], seconds


def recurrent(_: int) -> None:
    """Fidelity and speed at x4. Upreel's speed is from YUV to YUV, and ONNX Runtime's is of the network alone."""
    with av.open(str(material("data/clips/marathon_540p.mkv"))) as container:
        decoded = [frame.reformat(*SIZE) for frame in islice(container.decode(video=0), max(MODELS.values()))]
    for name, count in MODELS.items():
        path, frames = str(material("data/models", name)), decoded[:count]
        floats = [np.float32(frame.to_ndarray(format="rgb24") / 255) for frame in frames]
        wanted, their_seconds = _own_loop(path, floats)
        upscaler = upreel.Upscaler(path, no_color_lock=True)
        error = max(np.square(ours - theirs).mean() for ours, theirs in zip(upscaler.stream(floats), wanted))
        figure(f"{name}: the worst frame against its own loop", -10 * np.log10(error), "dB", least=55)
        list(upscaler.stream(frames[:3]))
        began = time.perf_counter()
        sum(1 for _ in upscaler.stream(frames))
        seconds = time.perf_counter() - began
        figure("  speed", count / seconds, "fps")
        figure("  against ONNX Runtime", their_seconds / seconds, "x", least=2)
