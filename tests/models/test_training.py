from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import upreel
from recipes import __main__ as recipes
from recipes.pair_files import load_pairs, save_pairs
from tests import clips
from tests.networks import decibels, loaded, scenery
from upreel.engines.native.engine import NativeEngine
from upreel.models import layers
from upreel.models.loading import load_model
from upreel.models.lowering import lower_integer
from upreel.models.program import Program
from upreel.models.quantised import to_onnx
from upreel.training import fit, search
from upreel.training.network import Network
from upreel.training.pairs import make_pairs
from upreel.training.patches import Pair, Patches, draw
from upreel.training.perceptual import STAGES, PerceptualLoss
from upreel.training.recipe import Recipe
from upreel.training.train import pairs_for, train

pytestmark = pytest.mark.slow

RECIPE = Recipe(width=8, depth=1, steps=150, pairs=16, batch=2, rate=1e-2)


@pytest.fixture
def pictures():
    torch.set_num_threads(1)
    Path("pictures").mkdir()
    Path("pictures/notes.md").write_text("not a picture")
    for seed in range(4):
        Image.fromarray(np.uint8(scenery(1, 200, 220, seed)[0] * 255)).save(f"pictures/{seed}.png")
    return Path("pictures")


@pytest.mark.parametrize("shape", [{}, {"window": 3}, {"chroma": True, "worn": True}])
def test_every_degraded_picture_lines_up_with_its_truth(pictures, shape):
    recipe = replace(RECIPE, pairs=60, **shape)
    for pair in make_pairs([pictures], recipe, lambda *_: None)[0]:
        small, shifts = pair.small[recipe.window // 2], [(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)]
        scores = [
            decibels(np.roll(pair.large[0], shift, (0, 1)).reshape(len(small), 2, -1, 2).mean((1, 3)), small)
            for shift in shifts
        ]
        assert np.argmax(scores) == 0


@pytest.mark.parametrize("shape", [{}, {"window": 3}, {"chroma": True, "scale": 4}])
def test_patches_are_whole_squares_of_one_pair_that_line_up_with_their_targets(shape):
    recipe, pairs = replace(RECIPE, **shape), []
    for number, size in enumerate([(54, 54), (60, 90), (120, 70), (40, 200)]):  # the last is smaller than a patch
        y, x = np.indices(size)
        small = np.uint8([y + x + 10 * number + plane for plane in range(recipe.window * recipe.colours)])
        large = [np.kron(small[recipe.window // 2 + n], np.ones((k, k), np.uint8)) for n, k in enumerate(recipe.scales)]
        pairs.append(Pair(small, large))
    small, *large = Patches(pairs, recipe, torch.device("cpu")).cut(draw(np.random.default_rng(0), 200))
    assert small.shape == (200, recipe.window * recipe.colours, recipe.patch, recipe.patch)
    for axis in (2, 3, *[1] * (recipe.window > 1)):  # each is flipped in some patches
        steps = small.int().diff(dim=axis).flatten(1)
        assert (steps == steps[:, :1]).all() and set(steps[:, 0].tolist()) == {-1, 1}
    for index, (target, scale) in enumerate(zip(large, recipe.scales)):
        assert torch.equal(target[:, ::scale, ::scale], small[:, recipe.window // 2 + index])


def test_flat_patches_are_chosen_less_often():
    noise = np.random.default_rng(0).integers(0, 256, (1, 60, 60), np.uint8)
    pairs = [Pair(small, [np.zeros((120, 120), np.uint8)]) for small in (noise, np.zeros_like(noise))]
    small, _ = Patches(pairs, RECIPE, torch.device("cpu")).cut(draw(np.random.default_rng(0), 500))
    assert 0.08 < (small.flatten(1).amax(1) == 0).float().mean() < 0.25


def test_a_perceptual_loss_trains_a_network_towards_its_own_measure(pictures):
    """A narrow VGG with random weights stands in for the real one."""
    torch.manual_seed(0)
    weights = {f"features.{n}.weight": torch.randn(8, 8 if n else 3, 3, 3) / 6 for stage in STAGES for n in stage}
    save_file(weights | {name.replace("weight", "bias"): torch.full([8], 0.1) for name in weights}, "vgg.safetensors")
    distance = PerceptualLoss(Path("vgg.safetensors"), torch.device("cpu"), torch.float32)
    training, held_out = make_pairs([pictures], RECIPE, lambda *_: None)
    batch = Patches(training, RECIPE, torch.device("cpu")).cut(draw(np.random.default_rng(0), 16))

    def trained_distance(weight):
        network = fit.new_network(replace(RECIPE, steps=60, perceptual=weight), "cpu")
        list(fit.fit(network, training, held_out, None, lambda *_: None, Path("vgg.safetensors")))
        results, targets = fit._results_and_targets(network, batch)
        assert distance(targets, targets) == 0
        return distance(results, targets)

    assert trained_distance(1000) < trained_distance(0)


SHAPES = [
    {},
    {"scale": 3},
    {"expand": True},
    {"window": 3},
    {"unshuffle": 2},
    {"window": 3, "unshuffle": 2, "scale": 3},
    {"chroma": True, "scale": 4},
    {"chroma": True, "unshuffle": 2},
]


def quantised(shape, source):
    torch.manual_seed(0)
    network = Network(replace(RECIPE, depth=2, **shape))
    for branch in network.narrowing:
        torch.nn.init.normal_(branch, std=0.03)
    network.quantise(source)
    return network, loaded(to_onnx(network.integer_network()))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_engine_computes_what_training_simulates(shape):
    recipe = replace(RECIPE, depth=2, **shape)
    planes = np.rint(scenery(recipe.window * recipe.colours, 40, 50) * 255).astype(np.uint8)
    network, model = quantised(shape, source := torch.from_numpy(planes)[None] / 255)
    assert (model.facts.window, model.facts.multiple) == (recipe.window, recipe.unshuffle)
    assert recipe.halo <= model.facts.halo <= recipe.halo + 2
    stored = [layers.Source((), plane.shape, np.uint8) for plane in planes]
    results = model.apply([layers.Unpack((each,), each.size, 8) for each in stored], fused=True)
    engine = NativeEngine(Program.between(stored, [layers.Pack((each,), each.size, 16) for each in results]))
    for ours, simulated, plane, scale in zip(
        engine(*planes), network(source), planes[recipe.window // 2 :], recipe.scales
    ):
        inner = (slice(recipe.halo * scale, -recipe.halo * scale),) * 2
        simulated, base = simulated[0, 0].detach().numpy(), plane.repeat(scale, 0).repeat(scale, 1)[inner] / 255
        assert decibels(ours[inner] / 65280, np.where(abs(simulated - base) < 0.5 / 255, base, simulated)) > 70


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("larger", [{}, {"width": 12, "depth": 4}], ids=str)
def test_a_trained_network_can_be_trained_further(shape, larger):
    recipe = replace(RECIPE, depth=2, **shape)
    source = torch.from_numpy(scenery(recipe.window * recipe.colours, 40, 50))[None]
    (before, model), after = quantised(shape, source), Network(replace(recipe, **larger))
    after.load_weights(model.integer)
    result, wanted = (network(source)[0][0, 0].detach().numpy() for network in (after, before))
    margin = (len(wanted) - len(result)) // 2
    assert decibels(result, wanted[margin : len(wanted) - margin, margin : wanted.shape[1] - margin]) > 60


@pytest.mark.parametrize("scale", [1, 3])
def test_an_aligned_model_is_trained_stored_and_run_as_training_simulates_it(scale):
    torch.set_num_threads(1)
    for seed in range(3):
        Image.fromarray(np.uint8(scenery(3, 300, 320, seed).transpose(1, 2, 0) * 255)).save(f"{seed}.png")
    recipe = replace(RECIPE, aligned=True, scale=scale, steps=90, pairs=12)
    material, networks = sorted(Path().glob("*.png")), []
    for own, (training, held_out) in zip(recipe.networks, pairs_for(material, recipe, lambda *_: None)):
        networks.append(fit.new_network(own, "cpu"))
        first, *_, last = fit.fit(networks[-1], training, training, None, lambda *_: None)
        assert last > first
        stored = [layers.Source((), plane.shape, np.uint8) for plane in held_out[0].small]
        results = lower_integer(networks[-1].integer_network(), [layers.Unpack((s,), s.size, 8) for s in stored])
        engine = NativeEngine(Program.between(stored, [layers.Pack((each,), each.size, 16) for each in results]))
        simulated = networks[-1](torch.from_numpy(held_out[0].small)[None] / 255)[0][0, 0].detach().numpy()
        inner = (slice(own.halo * scale, -own.halo * scale),) * 2
        assert abs(engine(*held_out[0].small)[0][inner] / 256 - (simulated * 255).clip(0, 256)).max() < 0.6
    fit.save_model(networks, Path("m.onnx"))
    assert fit.shape_of("m.onnx").items() >= {"aligned": True, "scale": scale, "width": 8}.items()
    source = clips.simple(seconds=0.3)
    report = upreel.upscale(source, scale=3, **{"clean" if scale == 1 else "model": "m.onnx"})
    assert ("motion cleaner" in report.filters) == (scale == 1)
    clips.assert_same_pictures(source, report.output)


def test_a_teacher_gives_the_targets(pictures):
    (pair, *_), _ = make_pairs([pictures], replace(RECIPE, teacher="fast", pairs=2), lambda *_: None)
    np.testing.assert_array_equal(pair.large[0], upreel.Upscaler("fast")(pair.small[0]))


def test_training_learns_and_a_stopped_run_resumes_to_the_same_model(pictures, monkeypatch):
    monkeypatch.setitem(fit.CHECKPOINT_STEPS, "cpu", 35)
    labels = []
    (scores,) = train([pictures], Path("whole.onnx"), RECIPE, "cpu", lambda label, *_: labels.append(label))
    assert scores.initial is None
    assert scores.trained > float(next(label for label in labels if "dB" in label).split()[-2]) + 1
    assert load_model("whole.onnx").integer

    def stop(label, done, _):
        if "dB" in label and done == 145:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train([pictures], Path("resumed.onnx"), RECIPE, "cpu", stop)
    with pytest.raises(upreel.Refused, match="other options"):
        train([pictures], Path("resumed.onnx"), replace(RECIPE, rate=1), "cpu", stop)
    steps = []
    train([pictures], Path("resumed.onnx"), RECIPE, "cpu", lambda label, done, _: "dB" in label and steps.append(done))
    assert steps[0] == 141
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_the_scores_of_lanczos_and_of_the_starting_model_are_given_too(pictures):
    recipe = replace(RECIPE, init="fast", width=12, depth=2, steps=1, rate=1e-9, clean=True)
    (scores,) = train([pictures], Path("m.onnx"), recipe, "cpu", lambda *_: None)
    assert scores.initial == pytest.approx(scores.trained, abs=0.3)
    by_hand = []
    for pair in make_pairs([pictures], recipe, lambda *_: None)[1]:
        enlarged = np.array(Image.fromarray(pair.small[0]).resize(pair.large[0].shape[::-1], Image.LANCZOS))
        by_hand.append(decibels(enlarged[8:-8, 8:-8], pair.large[0][8:-8, 8:-8], 255))
    assert scores.lanczos == pytest.approx(np.mean(by_hand), abs=0.05)


def test_a_search_prunes_slow_shapes_resumes_and_picks_the_best_that_is_fast_enough(pictures, monkeypatch):
    for seed in range(4):
        Image.fromarray(np.uint8(scenery(1, 280, 280, seed)[0] * 255)).save(f"pictures/{seed}.png")
    monkeypatch.setattr(search.Search, "_speed", lambda _, recipe: 30000 / recipe.width**2 / (1 + recipe.depth))

    def run(trials, fps=100):
        lines, budget = [], search.Budget(fps, (64, 48), trials, 8)
        found = search.Search([pictures], Path("m.onnx"), RECIPE, budget, "cpu", overwrite=False)
        return found.run(lambda *_: None, lines.append), lines, found._timed()

    run(4)
    winner, lines, trials = run(8)
    assert len(trials) == 8 and len(lines) == 4
    assert [(each["shape"]["width"], each["shape"]["depth"]) for each in trials[:4]] == [
        (16, 0),
        (8, 3),
        (32, 0),
        (12, 1),
    ]
    slow = [each for each in trials if each and each["fps"] < 50]
    assert slow and not any("decibels" in each for each in slow)
    best = max(
        (each for each in trials if "decibels" in each and each["fps"] >= 100), key=lambda each: each["decibels"]
    )
    assert winner == replace(RECIPE, **best["shape"])
    assert Image.open("m.png").width > 500
    with pytest.raises(upreel.Refused, match="other options"):
        run(8, fps=5)


def test_a_checkpoint_of_version_0_2_0_resumes(pictures):
    """That release stored a PyTorch optimiser's state, and a recipe without `perceptual`."""
    network = fit.new_network(RECIPE, "cpu")
    states = {}
    for index, parameter in enumerate(network.parameters()):
        mean = torch.rand(len(parameter), parameter[0].numel())
        squares = [torch.eye(side) for side in mean.shape]
        states[index] = {"count": 149, "mean": mean, "power": mean + 1, "covariances": squares, "bases": squares}
    options = {name: value for name, value in vars(RECIPE).items() if name != "perceptual"}
    optimiser = {"state": states, "param_groups": [{"lr": 0.1, "params": list(states)}]}
    torch.save({"network": network.state_dict(), "optimiser": optimiser, "recipe": options, "step": 149}, "saved")
    assert len(list(fit.fit(network, *make_pairs([pictures], RECIPE, lambda *_: None), Path("saved"), print))) == 2
    after = torch.load("saved")["optimiser"]["state"][0]
    assert after["count"] == 150
    assert (after["power"] >= 0.99 * states[0]["power"] - 1e-6).all()


@pytest.mark.parametrize("shape", [{"window": 3}, {"chroma": True, "worn": True}], ids=str)
def test_saved_pairs_load_unchanged_and_train_a_model(pictures, shape, monkeypatch):
    recipe, folder = replace(RECIPE, steps=4, **shape), Path("work/set/0").absolute()
    folder.mkdir(parents=True)
    monkeypatch.setattr("recipes.pair_files.PAIRS_PER_FILE", 5)
    for name, pairs in zip(("training", "held-out"), make_pairs([pictures], recipe, lambda *_: None)):
        save_pairs(pairs, folder, name)
        np.testing.assert_equal(list(map(vars, load_pairs(folder.glob(f"{name}-*")))), list(map(vars, pairs)))
    monkeypatch.setitem(recipes.MODELS, "small", ("set", recipe))
    recipes.train(folder.parents[1], "small", "cpu")
    assert load_model("work/small.onnx").integer.window == recipe.window
