from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import upreel
from tests.networks import decibels, scenery
from upreel.models.loading import load_model
from upreel.models.quantised import to_onnx
from upreel.training import fit
from upreel.training.degrade import degraded_pair
from upreel.training.network import Network
from upreel.training.recipe import Recipe

RECIPE = Recipe(width=8, depth=1, steps=150, pairs=16, batch=2, rate=1e-2)


@pytest.fixture
def pictures():
    torch.set_num_threads(1)
    Path("pictures").mkdir()
    Path("pictures/notes.md").write_text("not a picture")
    for seed in range(4):
        Image.fromarray(np.uint8(scenery(1, 200, 220, seed)[0] * 255)).save(f"pictures/{seed}.png")
    return Path("pictures")


def test_every_degraded_picture_lines_up_with_its_truth():
    picture, rng = np.uint8(scenery(1, 150, 150)[0] * 255), np.random.default_rng(0)
    for _ in range(80):
        small, large = degraded_pair(picture, 2, rng, clean=False)
        shifts = [(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)]
        scores = [
            decibels(np.roll(large, shift, (0, 1)).reshape(len(small), 2, -1, 2).mean((1, 3)), small)
            for shift in shifts
        ]
        assert np.argmax(scores) == 0


@pytest.mark.parametrize("scale", [2, 3])
def test_the_engine_computes_what_training_simulates(scale):
    torch.manual_seed(0)
    network, planes = Network(scale, 8, 2), np.rint(scenery(1, 40, 50) * 255).astype(np.uint8)
    source = torch.from_numpy(np.pad(planes[0], network.halo, "edge"))[None, None] / 255
    network.quantise(source)
    Path("m.onnx").write_bytes(to_onnx(network.integer_weights()).SerializeToString())
    ours = upreel.Upscaler("m.onnx")(planes[0].astype(np.uint16) << 8) / 65280
    simulated, base = network(source)[0, 0].detach().numpy(), planes[0].repeat(scale, 0).repeat(scale, 1) / 255
    assert decibels(ours, np.where(abs(simulated - base) < 0.5 / 255, base, simulated)) > 70


def test_training_learns_and_a_stopped_run_resumes_to_the_same_model(pictures, monkeypatch):
    monkeypatch.setattr(fit, "CHECKPOINT_STEPS", 70)
    labels = []
    score = fit.train(pictures, Path("whole.onnx"), RECIPE, "cpu", lambda label, *_: labels.append(label))
    assert score > float(next(label for label in labels if "dB" in label).split()[-2]) + 1
    assert load_model("whole.onnx").integer

    def stop(label, done, _):
        if "dB" in label and done == 145:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit.train(pictures, Path("resumed.onnx"), RECIPE, "cpu", stop)
    with pytest.raises(upreel.Refused, match="other options"):
        fit.train(pictures, Path("resumed.onnx"), replace(RECIPE, rate=1), "cpu", stop)
    steps = []
    fit.train(
        pictures, Path("resumed.onnx"), RECIPE, "cpu", lambda label, done, _: "dB" in label and steps.append(done)
    )
    assert steps[0] == 141
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()
