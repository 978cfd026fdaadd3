from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.networks import scenery
from upreel.training import fit
from upreel.training.patches import Pair
from upreel.training.recipe import Recipe

pytestmark = pytest.mark.gpu
RECIPE = Recipe(width=8, depth=1, steps=400, batch=4, rate=1e-2)


def pair(seed):
    large = scenery(1, 160, 160, seed)[0] * 255
    return Pair(np.uint8(large.reshape(1, 80, 2, 80, 2).mean((2, 4)).round()), [np.uint8(large.round())])


def scores(recipe, device, checkpoint=None):
    return fit.fit(fit.new_network(recipe, device), list(map(pair, range(8))), [pair(8)], checkpoint, lambda *_: None)


@pytest.mark.parametrize("bf16", [False, True])
def test_training_learns_as_much_as_on_a_cpu(bf16):
    first, *_, last = scores(replace(RECIPE, bf16=bf16), "cuda:0")
    *_, on_cpu = scores(RECIPE, "cpu")
    assert last > first + 1
    assert last == pytest.approx(on_cpu, abs=0.3)


def test_a_run_on_a_gpu_resumes_on_a_cpu():
    stopped = scores(RECIPE, "cuda:0", Path("checkpoint"))
    _, _, halfway = next(stopped), next(stopped), next(stopped)
    assert next(scores(RECIPE, "cpu", Path("checkpoint"))) == pytest.approx(halfway, abs=0.02)
