"""Named models: the built-in ones, and well-known ones that are downloaded from their publishers."""

import logging
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from upreel.cache import cache_root
from upreel.errors import Refused

log = logging.getLogger(__name__)

BUILT_IN = {
    "standard": "x2 luma, int8: faithful upscaling of clean or compressed video",
    "fast": "x2 luma, int8: most of standard's gain for a quarter of the computation",
    "quality": "x2 luma, int8: the most faithful on single frames, at over seven times standard's computation",
    "temporal": "x2 luma and chroma, int8: the most faithful on video; it reads seven frames after motion compensation",
    "restore": "x4 luma and chroma, int8: cleans and sharpens worn or compressed video, from seven frames",
    "animation": "x4 luma and chroma, int8: cleans and sharpens drawn material",
    "standard_x3": "x3 luma, int8: standard uses these weights at ratios of 2.9 and above",
    "standard_x4": "x4 luma, int8: standard uses these weights at ratios of 3.9 and above",
    "temporal_x3": "x3 luma and chroma, int8: temporal uses these weights at ratios of 2.9 and above",
    "temporal_x4": "x4 luma and chroma, int8: temporal uses these weights at ratios of 3.9 and above",
    "restore_x2": "x2 luma and chroma, int8: restore uses these weights at ratios below 2.5",
    "cleaner": "x1 luma and chroma, int8: deinterlaces and denoises from seven frames; --denoise uses it",
}
VARIANTS = {  # by minimum ratio, largest first
    "standard": {3.9: "standard_x4", 2.9: "standard_x3"},
    "temporal": {3.9: "temporal_x4", 2.9: "temporal_x3"},
    "restore": {2.5: "restore", 0: "restore_x2"},
}
BUILT_IN_LICENCE = "CC-BY-SA-4.0"
TIMEOUT_SECONDS = 30


class Entry(NamedTuple):
    """A model that can be downloaded. The file at `address` must have the checksum `sha256`."""

    purpose: str
    address: str
    sha256: str
    licence: str = "BSD-3-Clause"


_REAL_ESRGAN = "https://github.com/xinntao/Real-ESRGAN/releases/download"
CATALOGUE = {
    "realesr-general": Entry(
        "x4 RGB: cleans and sharpens degraded live action; looks natural at --strength 0.65",
        f"{_REAL_ESRGAN}/v0.2.5.0/realesr-general-x4v3.pth",
        "8dc7edb9ac80ccdc30c3a5dca6616509367f05fbc184ad95b731f05bece96292",
    ),
    "realesr-animevideo": Entry(
        "x4 RGB: animation",
        f"{_REAL_ESRGAN}/v0.2.5.0/realesr-animevideov3.pth",
        "b8a8376811077954d82ca3fcf476f1ac3da3e8a68a4f4d71363008000a18b75d",
    ),
    "realesrgan-x2": Entry(
        "x2 RGB: photographs; very slow",
        f"{_REAL_ESRGAN}/v0.2.1/RealESRGAN_x2plus.pth",
        "49fafd45f8fd7aa8d31ab2a22d14d91b536c34494a5cfe31eb5d89c2fa266abb",
    ),
    "realesrgan-x4": Entry(
        "x4 RGB: photographs; very slow",
        f"{_REAL_ESRGAN}/v0.1.0/RealESRGAN_x4plus.pth",
        "4fa0d38905f75ac06eb49a7951b426670021be3018265fd191d2125df9d682f1",
    ),
}


def variant_for(name: str, ratio: float) -> str | None:
    """The built-in weights that replace model `name` at this upscaling ratio, if there are any."""
    return next((variant for minimum, variant in VARIANTS.get(name, {}).items() if ratio >= minimum), None)


def built_in_path(name: str) -> Path:
    return Path(__file__).with_name("weights") / f"{name}.onnx"


@contextmanager
def catalogue_file(name: str) -> Iterator[Path]:
    """Yield a catalogue model's file, downloading it unless the cache has a copy with the right checksum.

    If the cache cannot be written, the file is temporary, and is deleted when the block ends.
    """
    with ExitStack() as cleanup:
        try:
            path = _download(name, cache_root() / "downloads")
        except OSError as error:
            log.info("downloading %s to a temporary folder, because the cache cannot be written: %s", name, error)
            path = _download(name, Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        yield path


def _download(name: str, folder: Path) -> Path:
    """Raises `Refused` for a network error or a wrong checksum, and `OSError` only for a problem with `folder`."""
    import pooch  # type: ignore[import-untyped]
    from requests import RequestException

    entry = CATALOGUE[name]
    pooch.get_logger().setLevel(logging.WARNING)
    certificates = ssl.get_default_verify_paths().cafile  # the system's or SSL_CERT_FILE, which requests ignores
    downloader = pooch.HTTPDownloader(chunk_size=1 << 20, timeout=TIMEOUT_SECONDS, verify=certificates or True)
    try:
        return Path(pooch.retrieve(entry.address, entry.sha256, Path(entry.address).name, folder, None, downloader))
    except (RequestException, ValueError) as error:
        raise Refused(f"cannot download {name} from {entry.address}: {error}") from None


def hub_file(reference: str) -> Path:
    """Download `hf:OWNER/REPO/FILE` into Hugging Face's own cache, and return its path."""
    parts = reference.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise Refused(f"--model {reference} must have the form hf:OWNER/REPO/FILE")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("/".join(parts[:2]), parts[2], library_name="upreel"))
    except Exception as error:  # its errors share no base class
        raise Refused(f"cannot download {reference}: {str(error).strip().splitlines()[0]}") from None
