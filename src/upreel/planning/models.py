"""Loads the models that a run names, and picks the weights that suit each source."""

import logging
from dataclasses import replace
from functools import cache

from upreel.errors import Refused
from upreel.media.formats import PictureFormat
from upreel.models.catalogue import CATALOGUE, variant_for
from upreel.models.loading import load_model
from upreel.models.model import Model
from upreel.planning.analysis import Analysis
from upreel.planning.automatic import model_for

log = logging.getLogger(__name__)


class Models:
    """Loaded once, for any number of sources."""

    def __init__(self, name: str, cleaner: str | None, passes: int) -> None:
        self.name, self.passes, self._load = name, passes, cache(load_model)
        self.model = self._load("standard" if name == "auto" else name)
        self.cleaner = self._load(cleaner) if cleaner else None
        if self.cleaner and self.cleaner.facts.scale != 1:
            raise Refused(f"--clean {self.cleaner.name} must be an x1 model; name this one with --model")
        if self.cleaner and self.cleaner.facts.states:
            raise Refused(f"--clean {self.cleaner.name} is recurrent, which only --model can be")
        if self.model.facts.states and passes > 1:
            raise Refused(f"{self.model.name} is recurrent, and can make only one pass")
        if self.model.aligned and self.model.facts.scale == 1:
            raise Refused(f"{self.model.name} only cleans: give it to --clean, or use --denoise")
        if self.model.facts.window > 1 and not self.model.aligned and passes > 1:
            raise Refused(f"{self.model.name} reads several frames, and can make only one pass")

    @property
    def all(self) -> list[Model]:
        return [model for model in (self.cleaner, self.model) if model]

    @property
    def credits(self) -> list[str]:
        entries = {model.name: CATALOGUE[model.name] for model in self.all if model.name in CATALOGUE}
        return [f"{name} is used under {entry.licence}, from {entry.address}" for name, entry in entries.items()]

    @property
    def has_own_motion_cleaner(self) -> bool:
        """An aligned model that --clean names takes the built-in cleaner's place."""
        return bool(self.cleaner and self.cleaner.aligned)

    @property
    def motion_cleaner(self) -> Model:
        return self.cleaner if self.cleaner and self.has_own_motion_cleaner else self._load("cleaner")

    def upscaler_for(
        self,
        source: PictureFormat,
        target: PictureFormat,
        enlargement: float,
        found: Analysis | None,
        *,
        is_interlaced: bool,
    ) -> Model:
        model = self.model
        if self.passes > 1:
            return model
        if self.name == "auto":
            name, reason = model_for(found, source, target, is_interlaced=is_interlaced)
            log.info("model: %s, because %s", name, reason)
            model = self._load(name)
        if variant := variant_for(model.name, enlargement):
            log.info("model: the %s weights, for a ratio of %.2f", variant, enlargement)
            return replace(self._load(variant), name=model.name)
        return model
