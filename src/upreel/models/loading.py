"""Resolves the value of `--model` to a loaded `Model`."""

from pathlib import Path

from upreel.errors import Refused
from upreel.models import catalogue
from upreel.models.checkpoints import converted
from upreel.models.model import Model

MAX_FILE_BYTES = 2 * 1000**3
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".safetensors")


def is_model_reference(text: str) -> bool:
    """Whether `text` has a form that `load_model` accepts. The file need not exist."""
    is_named = text in catalogue.BUILT_IN or text in catalogue.CATALOGUE or text.startswith("hf:")
    return is_named or text.lower().endswith((".onnx", *CHECKPOINT_SUFFIXES))


def load_model(reference: str) -> Model:
    """Load a built-in or catalogue name, `hf:OWNER/REPO/FILE`, or a path. Raises `Refused` if it is unusable."""
    if reference in catalogue.BUILT_IN:
        return _read(catalogue.built_in_path(reference), reference)
    if reference in catalogue.CATALOGUE:
        with catalogue.catalogue_file(reference) as path:
            return _read(path, reference)
    if not is_model_reference(reference):
        names = ", ".join([*catalogue.BUILT_IN, *catalogue.CATALOGUE])
        raise Refused(f"unknown model {reference!r}: use {names}, or an .onnx, .pth or .safetensors file")
    path = catalogue.hub_file(reference) if reference.startswith("hf:") else Path(reference)
    return _read(path, path.name)


def _read(path: Path, name: str) -> Model:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise Refused(f"{name} is {size / 1e9:.1f} GB; the limit for a model file is 2 GB")
        data = converted(path) if path.suffix.lower() in CHECKPOINT_SUFFIXES else path.read_bytes()
    except OSError as error:
        raise Refused(f"cannot read the model {path}: {error.strerror}") from None
    return Model.from_bytes(data, name)
