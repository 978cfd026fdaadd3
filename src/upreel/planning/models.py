"""Loads the models that a run names, and picks the weights that suit each source."""

import logging
from dataclasses import replace
from functools import cache

from upreel.errors import Refused
from upreel.media.formats import PictureFormat, is_hd, is_uhd
from upreel.models.catalogue import CATALOGUE, variant_for
from upreel.models.loading import load_model
from upreel.models.model import Model

log = logging.getLogger(__name__)


class Models:
    """Loaded once, for any number of sources."""

    def __init__(self, name: str, cleaner: str | None, passes: int) -> None:
        self.name, self.passes, self._load = name, passes, cache(load_model)
        self.model = self._load("standard" if name == "auto" else name)
        self.cleaner = self._load(cleaner) if cleaner else None
        if self.cleaner and (self.cleaner.facts.scale, self.cleaner.facts.window) != (1, 1):
            raise Refused(
                f"--clean {self.cleaner.name} must be an x1 model of single frames; name this one with --model"
            )
        if self.model.facts.window > 1 and passes > 1:
            raise Refused(f"{self.model.name} reads several frames, and can make only one pass")

    @property
    def all(self) -> list[Model]:
        return [model for model in (self.cleaner, self.model) if model]

    @property
    def credits(self) -> list[str]:
        entries = {model.name: CATALOGUE[model.name] for model in self.all if model.name in CATALOGUE}
        return [f"{name} is used under {entry.licence}, from {entry.address}" for name, entry in entries.items()]

    def upscaler_for(self, source: PictureFormat, target: PictureFormat, enlargement: float) -> Model:
        if self.passes > 1:
            return self.model
        is_sd = not is_hd(max(source.width, source.height), min(source.width, source.height))
        if self.name == "auto" and is_sd and is_uhd(target.width, target.height):
            log.info("model: restore, because SD is going to UHD")
            return self._load("restore")
        if variant := variant_for(self.model.name, enlargement):
            log.info("model: the %s weights, for a ratio of %.2f", variant, enlargement)
            return replace(self._load(variant), name=self.model.name)
        return self.model
