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
from upreel.engines.compose import Treatment
from upreel.engines.devices import usable_cores
from upreel.engines.throughput import frames_a_second
from upreel.errors import Refused
from upreel.jobs.destination import Destination
from upreel.media.formats import Colour, PictureFormat
from upreel.models.model import Model
from upreel.models.quantised import to_onnx
from upreel.training.fit import fit, new_network
from upreel.training.front import Point, draw
from upreel.training.pairs import Observer, Pair, make_pairs
from upreel.training.recipe import Recipe

WIDEST, DEEPEST = 48, 12
TIMING_SECONDS = 1.0
LEAST_SHARE = 0.5  # of the wanted speed; slower shapes are not trained, and those in between only fill in the plot
SHORTFALL_DECIBELS = 4  # taken off for missing the wanted speed altogether, which steers the sampler back
PAIRS_A_STEP = 0.5
FIRST_WIDTHS = (16, 8, 32, 12, 24)  # tried on single frames, to give the sampler and the pruner a standard
DRAWS_A_TRIAL = 10  # as the sampler repeats itself, and the shapes can run out


@dataclass(frozen=True)
class Budget:
    fps: float
    size: tuple[int, int]  # the source's width and height
    trials: int
    trial_steps: int


def label_of(shape: dict[str, int]) -> str:
    extras = " unshuffled" * (shape["unshuffle"] > 1) + f" {shape['window']} frames" * (shape["window"] > 1)
    return f"{shape['depth']}x{shape['width']}{extras}"


class Search:
    """Its trials are kept in an SQLite file beside the output, so a search can be resumed or given more."""

    def __init__(
        self, material: Sequence[Path], output: Path, recipe: Recipe, budget: Budget, device: str, *, overwrite: bool
    ) -> None:
        self.material, self.recipe, self.budget, self.device = material, recipe, budget, device
        self.windows = [1] if recipe.chroma else [1, 3]
        self.largest = replace(recipe, depth=DEEPEST, unshuffle=2, window=self.windows[-1])
        self.plot, journal = output.with_suffix(".png"), output.with_name(f"{output.name}.search")
        Destination(self.plot).check_free(overwrite=overwrite or journal.exists())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: sqlite3.connect(journal)})
        self.study = optuna.create_study(
            storage=storage,
            pruner=optuna.pruners.MedianPruner(4, 1),
            study_name="upreel",
            direction="maximize",
            load_if_exists=True,
        )
        asked = repr((replace(recipe, steps=1), replace(budget, trials=0), device))
        if self.study.user_attrs.get("asked", asked) != asked:
            raise Refused(f"{journal} was made with other options: repeat them to resume, or delete it")
        self.study.set_user_attr("asked", asked)
        self.observe: Observer = lambda *_: None

    @cached_property
    def _pairs(self) -> tuple[list[Pair], list[Pair]]:
        count = min(self.recipe.pairs, round(PAIRS_A_STEP * self.budget.trial_steps) + 1)
        return make_pairs(self.material, replace(self.largest, pairs=count), self.observe)

    def _pairs_for(self, recipe: Recipe) -> tuple[list[Pair], list[Pair]]:
        """Every shape is scored on the same pixels."""
        spare = (self.largest.window - recipe.window) // 2
        training, held_out = (
            [replace(pair, small=pair.small[spare : -spare or None]) for pair in each] for each in self._pairs
        )
        return training, [pair.inside(self.largest.halo - recipe.halo) for pair in held_out]

    def _speed(self, recipe: Recipe) -> float:
        model = Model.from_bytes(to_onnx(new_network(recipe, "cpu").integer_network()).SerializeToString(), "trial")
        width, height = self.budget.size
        source, target = (
            PictureFormat(width * by, height * by, "yuv", 8, Colour(), (2, 2)).sited("left") for by in (1, recipe.scale)
        )
        backend = candidates(Treatment(model), "auto", "auto", self.device)[0][0]
        return frames_a_second(Treatment(model), backend, (source, target), usable_cores(), TIMING_SECONDS)

    def _deepest(self, recipe: Recipe) -> tuple[Recipe, float]:
        """With as many layers as the wanted speed allows, or with none. Spare speed would only be wasted quality."""
        speed = cache(lambda depth: self._speed(replace(recipe, depth=depth)))
        depth = bisect_left(range(1, DEEPEST + 1), True, key=lambda depth: speed(depth) < self.budget.fps)
        return replace(recipe, depth=depth), speed(depth)

    def _score(self, trial: optuna.Trial) -> float:
        recipe = replace(
            self.recipe,
            width=4 * trial.suggest_int("width / 4", 1, WIDEST // 4, log=True),
            unshuffle=trial.suggest_categorical("unshuffle", [1, 2]),
            window=trial.suggest_categorical("window", self.windows),
            steps=self.budget.trial_steps,
        )
        if any(each.params == trial.params for each in self._finished()):
            raise optuna.TrialPruned
        recipe, fps = self._deepest(recipe)
        trial.set_user_attr(
            "shape", {name: getattr(recipe, name) for name in ("width", "depth", "unshuffle", "window")}
        )
        trial.set_user_attr("fps", fps)
        if fps < LEAST_SHARE * self.budget.fps:
            raise optuna.TrialPruned
        penalty = SHORTFALL_DECIBELS * max(1 - fps / self.budget.fps, 0)
        for stage, score in enumerate(
            fit(new_network(recipe, self.device), self._pairs_for(recipe), None, self.observe)
        ):
            trial.report(score - penalty, stage)
            if stage == 2 and trial.should_prune():  # halfway
                raise optuna.TrialPruned
        trial.set_user_attr("decibels", score)
        return score - penalty

    def _finished(self) -> list[FrozenTrial]:
        return self.study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))

    def _timed(self) -> list[dict[str, Any]]:
        return [each.user_attrs for each in self._finished() if each.user_attrs]

    def run(self, observe: Observer, tell: Callable[[str], object]) -> Recipe:
        """Finish the trials, draw the front, and return the recipe of the best shape that is fast enough."""
        self.observe = observe
        if not self.study.trials:
            for width in FIRST_WIDTHS:
                self.study.enqueue_trial({"width / 4": width // 4, "unshuffle": 1, "window": 1})
        while len(self._timed()) < self.budget.trials and len(self._finished()) < DRAWS_A_TRIAL * self.budget.trials:
            self.study.sampler = optuna.samplers.TPESampler(seed=self.recipe.seed + len(self._finished()))
            self.study.optimize(self._score, 1)
            if found := self._finished()[-1].user_attrs:
                outcome = f"{found['decibels']:.2f} dB" if "decibels" in found else "pruned"
                tell(f"{label_of(found['shape'])}: {found['fps']:.3g} fps, {outcome}")
        timed = self._timed()
        scored = [each for each in timed if "decibels" in each]
        if scored:
            points = [Point(label_of(each["shape"]), each["fps"], each["decibels"]) for each in scored]
            measure = f"held-out PSNR after {self.budget.trial_steps} steps, dB"
            draw({measure: points}, "fps in memory, {}x{} source".format(*self.budget.size), self.plot, self.budget.fps)
        fast_enough = [each for each in scored if each["fps"] >= self.budget.fps]
        if not fast_enough:
            best = max(each["fps"] for each in timed)
            raise Refused(
                f"no shape reached --fps {self.budget.fps:g}; the fastest gave {best:.3g}: lower it, or add --trials"
            )
        return replace(self.recipe, **max(fast_enough, key=lambda each: each["decibels"])["shape"])
