"""The filter that deinterlaces and denoises from aligned frames."""

from dataclasses import dataclass

from upreel.models.resampling import from_field
from upreel.pipeline.filters.network import Cleaner, apply_aligned
from upreel.pipeline.program_builder import Image, Levels, ProgramBuilder, mix


@dataclass(frozen=True)
class MotionCleaner(Cleaner):
    """Runs an aligned x1 model, and then puts back a share of what that took from the source's own rows.

    So at a `denoise` of 0 it only deinterlaces: a field's rows keep their values, and the rows between get their noise.
    """

    name = "motion cleaner"
    denoise: float = 1

    @property
    def key(self) -> dict[str, str]:
        return super().key | {"denoise": str(self.denoise)}

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        if not self.denoise and builder.field is None:
            return image
        given = builder.without_rgb(image)
        cleaned = apply_aligned(self.model, given, builder)
        if self.denoise < 1:
            cleaned = cleaned._replace(
                planes=[self._kept(*each, builder) for each in zip(given.planes, cleaned.planes)]
            )
        return builder.as_original(cleaned)

    def _kept(self, given: Levels, cleaned: Levels, builder: ProgramBuilder) -> Levels:
        if cleaned.layer is given.layer:
            return given
        removed = mix([(1, given), (-1, cleaned)])
        if builder.field is not None:
            removed = removed._replace(layer=from_field(removed.layer, builder.field))
        return mix([(1, cleaned), (1 - self.denoise, removed)])
