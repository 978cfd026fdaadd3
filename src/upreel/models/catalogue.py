"""The models that have names: those in the package, and well-known ones that are fetched from their publishers."""

import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from upreel.errors import Refused
from upreel.files import appearing, cache_folder

BUILT_IN = {
    "standard": "x2 luma, int8: a faithful enlargement of clean or compressed video",
    "fast": "x2 luma, int8: a fifth of the arithmetic, for most of the gain",
    "quality": "x2 luma, int8: the most faithful to single frames, at over six times the arithmetic",
    "temporal": "x2 luma, int8: reads the frame before and after as well",
    "restore": "x4 luma and chroma, int8: cleans and sharpens worn SD",
    "standard_x3": "x3 luma, int8: what standard stands for when enlarging about three times",
    "standard_x4": "x4 luma, int8: what standard stands for when enlarging four times or more",
}
VARIANTS = {"standard": {3.9: "standard_x4", 2.9: "standard_x3"}}  # by the least enlargement that each is used for
BUILT_IN_LICENCE = "CC-BY-SA-4.0"
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Entry:
    purpose: str
    licence: str
    address: str


_REAL_ESRGAN = "https://github.com/xinntao/Real-ESRGAN/releases/download"
CATALOGUE = {
    "realesr-general": Entry(
        "x4 RGB: cleans and sharpens worn live action; natural at --strength 0.65",
        "BSD-3-Clause",
        f"{_REAL_ESRGAN}/v0.2.5.0/realesr-general-x4v3.pth",
    ),
    "realesr-animevideo": Entry(
        "x4 RGB: animation", "BSD-3-Clause", f"{_REAL_ESRGAN}/v0.2.5.0/realesr-animevideov3.pth"
    ),
    "realesrgan-x2": Entry(
        "x2 RGB: photographs; very heavy", "BSD-3-Clause", f"{_REAL_ESRGAN}/v0.2.1/RealESRGAN_x2plus.pth"
    ),
    "realesrgan-x4": Entry(
        "x4 RGB: photographs; very heavy", "BSD-3-Clause", f"{_REAL_ESRGAN}/v0.1.0/RealESRGAN_x4plus.pth"
    ),
}


def variant_for(name: str, enlargement: float) -> str | None:
    return next((variant for least, variant in VARIANTS.get(name, {}).items() if enlargement >= least), None)


def built_in_path(name: str) -> Path:
    return Path(__file__).with_name("weights") / f"{name}.onnx"


def fetched(name: str) -> Path:
    """The file of a catalogue model, downloaded the first time it is asked for."""
    entry = CATALOGUE[name]
    path = cache_folder("downloads") / entry.address.rpartition("/")[2]
    if not path.exists():
        try:
            with appearing(path) as partial:
                with (
                    urllib.request.urlopen(entry.address, timeout=TIMEOUT_SECONDS) as reply,
                    partial.open("wb") as file,
                ):
                    shutil.copyfileobj(reply, file)
                if reply.length:
                    raise OSError("the download is incomplete")
        except OSError as error:
            raise Refused(f"cannot fetch {name} from {entry.address}: {error}") from None
    return path


def from_hub(reference: str) -> Path:
    """The file that `hf:OWNER/REPO/FILE` names."""
    parts = reference.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise Refused(f"--model {reference} must have the form hf:OWNER/REPO/FILE")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("/".join(parts[:2]), parts[2], library_name="upreel"))
    except Exception as error:  # its errors share no base class
        raise Refused(f"cannot fetch {reference}: {str(error).strip().splitlines()[0]}") from None
