"""Reads the tensors in a `.pth` file, without running any code in it.

Many community models are in the format from before PyTorch 1.6, which PyTorch will no longer read safely. That format
is five pickles, and then the bytes of each storage. The fourth pickle is the saved object, and the fifth lists the
storages.
"""

import pickle
import struct
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

ZIP_SIGNATURE = b"PK\x03\x04"
DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_pth(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE:
            return torch.load(path, map_location="cpu", weights_only=True)
        file.seek(0)
        dtypes: dict[str, torch.dtype] = {}
        *_, saved, keys = (_Unpickler(file, dtypes).load() for _ in range(5))
        return _with_tensors(saved, {key: _read_storage(file, dtypes[key]) for key in keys})


class _View(NamedTuple):
    """A tensor whose storage has not been read yet."""

    key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Makes only plain containers and views. It notes each storage's type in `dtypes`."""

    def __init__(self, file: BinaryIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch", _ if name in DTYPES:
                return DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a tensor")

    def persistent_load(self, identity: Any) -> str:
        _, dtype, key, *_ = identity
        self._dtypes[key] = dtype
        return key


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> torch.Tensor:
    (count,) = struct.unpack("<Q", file.read(8))
    data = bytearray(file.read(count * dtype.itemsize))
    return torch.frombuffer(data, dtype=dtype, count=count) if count else torch.empty(0, dtype=dtype)


def _with_tensors(saved: Any, storages: dict[str, torch.Tensor]) -> Any:
    if isinstance(saved, _View):
        return storages[saved.key].as_strided(saved.size, saved.stride, saved.offset)
    if isinstance(saved, dict):
        return {name: _with_tensors(value, storages) for name, value in saved.items()}
    return saved
