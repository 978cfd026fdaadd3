"""Searches for the best network that this machine runs at a given speed."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from upreel.engines.backend import candidates
from upreel.engines.devices import usable_cores
from upreel.errors import Refused
from upreel.jobs.destination import Destination
from upreel.media.formats import Colour, PictureFormat
from upreel.models.model import Model
from upreel.models.quantised import to_onnx
from upreel.pipeline.chain import build_chain
from upreel.pipeline.throughput import frames_per_second
from upreel.training.fit import fit, new_network
from upreel.training.front import Point, draw
from upreel.training.pairs import make_pairs
from upreel.training.patches import Pair
from upreel.training.recipe import Observer, Recipe

MAX_WIDTH, MAX_DEPTH = 48, 12
TIMING_SECONDS = 1.0
MIN_SPEED_SHARE = 0.5  # of --fps; slower shapes are not trained, and those below --fps only fill in the plot
SLOWNESS_PENALTY_DB = 4  # times the fraction by which a shape misses --fps, to steer the sampler to faster ones
PAIRS_PER_STEP = 0.5
FIRST_WIDTHS = (16, 8, 32, 12, 24)  # tried first, on single frames, as a baseline for the sampler and the pruner
MAX_DRAWS_PER_TRIAL = 10  # the sampler can repeat a shape, and may run out of new ones


@dataclass(frozen=True)
class Budget:
    fps: float
    size: tuple[int, int]  # the source's width and height
    trials: int
    trial_steps: int


def shape_label(shape: dict[str, int]) -> str:
    """A short name for a shape, such as "5x16 unshuffled 3 frames" (depth x width)."""
    unshuffled = " unshuffled" if shape["unshuffle"] > 1 else ""
    frames = f" {shape['window']} frames" if shape["window"] > 1 else ""
    return f"{shape['depth']}x{shape['width']}{unshuffled}{frames}"


class Search:
    """An architecture search. Trials are kept in an SQLite file beside the output, so it can resume or be extended."""

    def __init__(
        self, material: Sequence[Path], output: Path, recipe: Recipe, budget: Budget, device: str, *, overwrite: bool
    ) -> None:
        self.material, self.device = material, device
        self.recipe, self.budget = recipe, budget
        self.windows = [1] if recipe.chroma else [1, 3]
        self.largest = replace(recipe, depth=MAX_DEPTH, unshuffle=2, window=self.windows[-1])
        self.plot, database = output.with_suffix(".png"), output.with_name(f"{output.name}.search")
        Destination(self.plot).check_free(overwrite=overwrite or database.exists())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: sqlite3.connect(database)})
        pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        self.study = optuna.create_study(
            storage=storage, pruner=pruner, study_name="upreel", direction="maximize", load_if_exists=True
        )
        asked = repr((replace(recipe, steps=1), replace(budget, trials=0), device))
        if self.study.user_attrs.get("asked", asked) != asked:
            raise Refused(f"{database} was made with other options: use the same ones to resume, or delete it")
        self.study.set_user_attr("asked", asked)
        self.observe: Observer = lambda *_: None

    @cached_property
    def _pairs(self) -> tuple[list[Pair], list[Pair]]:
        count = min(self.recipe.pairs, round(PAIRS_PER_STEP * self.budget.trial_steps) + 1)
        return make_pairs(self.material, replace(self.largest, pairs=count), self.observe)

    def _pairs_for(self, recipe: Recipe) -> tuple[list[Pair], list[Pair]]:
        """The shared pairs, cut to this shape's window and halo, so that every shape is scored on the same pixels."""
        first = (self.largest.window - recipe.window) // 2
        planes = slice(first, first + recipe.window * recipe.colours)
        training, held_out = ([replace(pair, small=pair.small[planes]) for pair in each] for each in self._pairs)
        return training, [pair.without_border(self.largest.halo - recipe.halo) for pair in held_out]

    def _speed(self, recipe: Recipe) -> float:
        """Frames a second of an untrained network of this shape, without decoding or encoding."""
        model = Model.from_bytes(to_onnx(new_network(recipe, "cpu").integer_network()).SerializeToString(), "trial")
        width, height = self.budget.size
        source, target = (
            PictureFormat(width * by, height * by, "yuv", 8, Colour(), (2, 2)).sited("left") for by in (1, recipe.scale)
        )
        backend = candidates([model], "auto", "auto", self.device)[0][0]
        return frames_per_second(build_chain(model), backend, (source, target), usable_cores(), TIMING_SECONDS)

    def _deepest(self, recipe: Recipe) -> tuple[Recipe, float]:
        """The recipe at the greatest depth that reaches the target speed, or else at depth 0, and its fps."""
        speed = cache(lambda depth: self._speed(replace(recipe, depth=depth)))
        depth = bisect_left(range(1, MAX_DEPTH + 1), True, key=lambda depth: speed(depth) < self.budget.fps)
        return replace(recipe, depth=depth), speed(depth)

    def _score(self, trial: optuna.Trial) -> float:
        """Optuna's objective: held-out PSNR in dB after a short training run, less a penalty for being too slow."""
        recipe = replace(
            self.recipe,
            width=4 * trial.suggest_int("width / 4", 1, MAX_WIDTH // 4, log=True),
            unshuffle=trial.suggest_categorical("unshuffle", [1, 2]),
            window=trial.suggest_categorical("window", self.windows),
            steps=self.budget.trial_steps,
        )
        if any(each.params == trial.params for each in self._finished()):
            raise optuna.TrialPruned
        recipe, fps = self._deepest(recipe)
        shape = {name: getattr(recipe, name) for name in ("width", "depth", "unshuffle", "window")}
        trial.set_user_attr("shape", shape)
        trial.set_user_attr("fps", fps)
        if fps < MIN_SPEED_SHARE * self.budget.fps:
            raise optuna.TrialPruned
        penalty = SLOWNESS_PENALTY_DB * max(1 - fps / self.budget.fps, 0)
        scores = fit(new_network(recipe, self.device), *self._pairs_for(recipe), None, self.observe)
        for stage, score in enumerate(scores):
            trial.report(score - penalty, stage)
            if stage == 2 and trial.should_prune():  # halfway
                raise optuna.TrialPruned
        trial.set_user_attr("decibels", score)
        return score - penalty

    def _finished(self) -> list[FrozenTrial]:
        return self.study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))

    def _timed(self) -> list[dict[str, Any]]:
        """The `shape` and `fps` of each distinct trial, and its `decibels` if it was trained to the end."""
        return [each.user_attrs for each in self._finished() if each.user_attrs]

    def run(self, observe: Observer, print_line: Callable[[str], object]) -> Recipe:
        """Run the remaining trials, plot them, and return the recipe of the best shape that is fast enough."""
        self.observe = observe
        if not self.study.trials:
            for width in FIRST_WIDTHS:
                self.study.enqueue_trial({"width / 4": width // 4, "unshuffle": 1, "window": 1})
        max_draws = MAX_DRAWS_PER_TRIAL * self.budget.trials
        while len(self._timed()) < self.budget.trials and len(self._finished()) < max_draws:
            self.study.sampler = optuna.samplers.TPESampler(seed=self.recipe.seed + len(self._finished()))
            self.study.optimize(self._score, 1)
            if found := self._finished()[-1].user_attrs:
                outcome = f"{found['decibels']:.2f} dB" if "decibels" in found else "pruned"
                print_line(f"{shape_label(found['shape'])}: {found['fps']:.3g} fps, {outcome}")
        timed = self._timed()
        scored = [each for each in timed if "decibels" in each]
        if scored:
            points = [Point(shape_label(each["shape"]), each["fps"], each["decibels"]) for each in scored]
            measure = f"held-out PSNR after {self.budget.trial_steps} steps, dB"
            draw({measure: points}, "fps in memory, {}x{} source".format(*self.budget.size), self.plot, self.budget.fps)
        fast_enough = [each for each in scored if each["fps"] >= self.budget.fps]
        if not fast_enough:
            best, wanted = max(each["fps"] for each in timed), self.budget.fps
            raise Refused(f"no shape reached --fps {wanted:g}; the fastest gave {best:.3g}: lower it, or add --trials")
        return replace(self.recipe, **max(fast_enough, key=lambda each: each["decibels"])["shape"])
