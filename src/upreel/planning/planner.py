"""From settings to the models that treat a picture, and the backend that runs them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property

from upreel.engines.backend import candidates
from upreel.pipeline.backend_choice import Choice, choose
from upreel.pipeline.chain import FilterChain
from upreel.pipeline.crops import crops_of
from upreel.pipeline.gate import Gate
from upreel.errors import Refused
from upreel.planning.machines import Machines
from upreel.media.colour import COLORSPACES, primaries_of
from upreel.media.formats import PictureFormat, is_hd, is_uhd
from upreel.media.framing import LARGEST_OUTPUT
from upreel.media.picture import Picture
from upreel.models.catalogue import CATALOGUE, variant_for
from upreel.models.loading import load_model
from upreel.planning.memory import Formats
from upreel.settings import Settings


class Models:
    """The models that settings name, loaded once for any number of sources."""

    def __init__(self, settings: Settings, machines: Machines | None = None) -> None:
        self.settings, self.machines = settings, machines or Machines()
        self._load = load = cache(load_model)
        name = os.fspath(settings.model)
        self.model = load("standard" if name == "auto" else name)
        self.cleaner = load(os.fspath(settings.clean)) if settings.clean else None
        if self.cleaner and (self.cleaner.facts.scale, self.cleaner.facts.window) != (1, 1):
            raise Refused(
                f"--clean {self.cleaner.name} must be an x1 model of single frames; name this one with --model"
            )
        if self.model.facts.window > 1 and settings.passes > 1:
            raise Refused(f"{self.model.name} reads several frames, and can make only one pass")
        choices = settings.engine, settings.precision, settings.device
        self.backends, self._reasons = self.machines.call(candidates, FilterChain(self.model, self.cleaner), *choices)

    @cached_property
    def as_graphs(self) -> "Models":
        """For a frame that is too large for the native engine."""
        if self.settings.engine != "auto" or self.settings.precision == "int16":
            raise Refused(
                f"{self.model.name} sees the whole frame, which does not fit in memory on the native engine:"
                " raise --max-memory, or leave out --engine and --precision"
            )
        return Models(replace(self.settings, engine="openvino"), self.machines)

    @property
    def notes(self) -> list[str]:
        names = [model.name for model in (self.cleaner, self.model) if model and model.name in CATALOGUE]
        credits = [f"{name} is used under {CATALOGUE[name].licence}, from {CATALOGUE[name].address}" for name in names]
        return [*credits, *self._reasons]

    def chain(self, source: PictureFormat, target: PictureFormat, enlargement: float) -> FilterChain:
        settings, model, passes = self.settings, self.model, self.settings.passes
        is_sd_to_uhd = not is_hd(*sorted((source.width, source.height), reverse=True)) and is_uhd(
            target.width, target.height
        )
        if settings.model == "auto" and is_sd_to_uhd and passes == 1:
            model = self._load("restore")
        elif passes == 1 and (variant := variant_for(model.name, enlargement)):
            model = replace(self._load(variant), name=model.name)
        own = primaries_of(source)
        wanted = COLORSPACES[settings.colorspace].primaries if settings.colorspace else own
        scale = model.facts.scale
        if (largest := max(source.width, source.height) * scale**passes) > 2 * LARGEST_OUTPUT:
            raise Refused(f"{passes} passes of {self.model.name} would reach {largest} px a side: use fewer --passes")
        return FilterChain(
            model,
            self.cleaner,
            passes,
            settings.strength,
            not settings.no_color_lock,
            None,
            None if own == wanted else (own, wanted),
            settings.legalize,
        )

    def choice(self, chain: FilterChain, formats: Formats, samples: Callable[[], Iterable[Picture]]) -> Choice:
        """`formats` are the source's and the target's. `samples` is called only if there is something to measure."""
        only, *others = self.backends
        is_exact = only.precision == "fp32" or not chain.float_models
        if is_exact and not others and only.engine != "triton":
            return Choice(only, None, [])
        return self.machines.call(choose, self.backends, Gate(chain, crops_of(samples())), *formats)
