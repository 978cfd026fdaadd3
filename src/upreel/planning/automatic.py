"""What `auto` chooses for a title: how much to denoise it, and which model enlarges it."""

from upreel.media.formats import PictureFormat, is_hd, is_uhd
from upreel.planning.analysis import Analysis

NOISY = 1.5  # 8-bit steps; less is hard to see, and is about what a codec's rounding leaves
TAPE_NOISE = 3  # in luma and in chroma; a field's aliasing can look like noise in luma alone
BLOCKY, DRAWN = 0.15, 0.45
SOFT = 0.75  # below this sharpness there is no aliasing, from which `temporal` gets its detail


def is_sd(picture: PictureFormat) -> bool:
    return not is_hd(max(picture.width, picture.height), min(picture.width, picture.height))


def damage_in(found: Analysis | None, source: PictureFormat) -> str | None:
    """What denoising would help, in words. Blocks are seen only when they are enlarged as much as SD's are."""
    if found and max(found.noise, found.chroma_noise) >= NOISY:
        return f"noise of {found.noise:g} levels in luma and {found.chroma_noise:g} in chroma"
    if found and is_sd(source) and found.blocking >= BLOCKY:
        return f"blocking of {found.blocking:g}"
    return None


def model_for(
    found: Analysis | None, source: PictureFormat, target: PictureFormat, *, is_interlaced: bool
) -> tuple[str, str]:
    """A built-in model's name, and the reason for it."""
    if found and found.outlines >= DRAWN and (is_sd(source) or found.sharpness < SOFT):
        return "animation", "the picture is drawn"
    if not is_sd(source):
        return "standard", "the source is HD"
    if is_uhd(target.width, target.height):
        return "restore", "SD is going to UHD"
    if not found:
        return "standard", "the picture is still, flat or tiny"
    if found.sharpness < SOFT:
        return "standard", "the picture is too soft for its neighbours to add detail"
    if is_interlaced and min(found.noise, found.chroma_noise) >= TAPE_NOISE:
        return "standard", "the cleaner leaves a noisy tape's neighbours little to add"
    return "temporal", "the picture is sharp SD"
