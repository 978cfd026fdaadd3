"""From settings to the models that treat a picture, and the backend that runs them."""

import os
from collections.abc import Callable, Iterable
from functools import cache

from upreel.engines import gate
from upreel.engines.backend import Backend, candidates
from upreel.engines.compose import Treatment
from upreel.errors import Refused
from upreel.media.formats import PictureFormat
from upreel.media.framing import LARGEST_OUTPUT
from upreel.media.picture import Picture
from upreel.models.loading import load_model
from upreel.settings import Settings


class Models:
    """The models that settings name, loaded once for any number of sources."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        load = cache(load_model)
        name = os.fspath(settings.model)
        self.model = load("standard" if name == "auto" else name)
        self.cleaner = load(os.fspath(settings.clean)) if settings.clean else None
        if self.cleaner and (self.cleaner.facts.scale, self.cleaner.facts.window) != (1, 1):
            raise Refused(
                f"--clean {self.cleaner.name} must be an x1 model of single frames; name this one with --model"
            )
        if self.model.facts.window > 1 and settings.passes > 1:
            raise Refused(f"{self.model.name} reads several frames, and can make only one pass")
        self.backends = candidates(Treatment(self.model, self.cleaner), settings.engine, settings.precision)

    def treatment(self, source: PictureFormat) -> Treatment:
        settings, scale, passes = self.settings, self.model.facts.scale, self.settings.passes
        if (largest := max(source.width, source.height) * scale**passes) > 2 * LARGEST_OUTPUT:
            raise Refused(f"{passes} passes of {self.model.name} would reach {largest} px a side: use fewer --passes")
        return Treatment(self.model, self.cleaner, passes, settings.strength, not settings.no_color_lock)

    def backend(self, treatment: Treatment, samples: Callable[[], Iterable[Picture]]) -> tuple[Backend, float | None]:
        """The backend, and its measured distance from float32 in dB where that applies."""
        needs_gate = treatment.float_models and self.backends[0].precision != "fp32"
        return gate.choose(self.backends, treatment, gate.crops_of(samples()) if needs_gate else [])
