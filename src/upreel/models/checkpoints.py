"""Converts PyTorch checkpoints to ONNX through spandrel, and caches the result by the checkpoint's content."""

import io
import warnings
from pathlib import Path
from typing import Any

import onnx

from upreel.cache import cached_bytes
from upreel.errors import Refused, import_extra
from upreel.files import checksum
from upreel.models.onnx_file import declare_shape

CONVERSION = 1  # part of the cache key; raise it when the export changes
EXAMPLE_SIZE = (48, 80)  # neither square nor a usual training size, so no special case for either is traced


def converted(path: Path) -> bytes:
    """The checkpoint at `path` as an ONNX file."""
    return cached_bytes("converted", (checksum(path), CONVERSION), lambda: _export(_describe(path), path.name), ".onnx")


def _describe(path: Path) -> Any:
    """Load a checkpoint's weights without running any code in it, and return spandrel's model descriptor."""
    spandrel = import_extra("spandrel", "torch", f"Reading {path.name}")
    import safetensors.torch

    from upreel.models.pth_file import read_pth

    try:
        with warnings.catch_warnings(action="ignore"):
            # spandrel's own loader would run TorchScript, so it gets only the tensors.
            state = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else read_pth(path)
    except Exception:
        raise Refused(f"{path.name} is damaged, or holds code as well as weights, which is never run") from None
    try:
        descriptor = spandrel.ModelLoader().load_from_state_dict(state)
    except Exception:
        raise Refused(f"{path.name} is not a network that spandrel knows: export it to ONNX") from None
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise Refused(f"{path.name} is not an upscaling model: it is for {descriptor.purpose.lower()}")
    return descriptor.eval()


def _export(descriptor: Any, name: str) -> bytes:
    """Trace a spandrel model to an ONNX file that declares the example's size.

    Upreel ignores a declared size when the graph works at others, so it matters only to a graph that does not.
    """
    import torch

    class WithDescriptor(torch.nn.Module):
        """Calls the network through its descriptor, which applies any input and output scaling that it needs."""

        def __init__(self) -> None:
            super().__init__()
            self.network = descriptor.model

        def forward(self, picture: torch.Tensor) -> torch.Tensor:
            with KeepSizesTraced():
                return descriptor(picture)

    class KeepSizesTraced(torch.overrides.TorchFunctionMode):
        """Makes `x.data` return `x`. Some networks read `x.data.shape`, which would be traced as a constant."""

        def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
            is_data = function == torch.Tensor.data.__get__  # type: ignore[attr-defined]
            return arguments[0] if is_data else function(*arguments, **(keywords or {}))

    height, width = EXAMPLE_SIZE
    more_width, more_height = descriptor.size_requirements.get_padding(width, height)
    example = torch.zeros(1, descriptor.input_channels, height + more_height, width + more_width)
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                WithDescriptor().eval(),
                (example,),
                file,  # type: ignore[arg-type]
                input_names=["input"],
                dynamic_axes={"input": {2: "height", 3: "width"}},
                opset_version=17,
                dynamo=False,
            )
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise Refused(f"{name} ({descriptor.architecture.name}) cannot be converted to ONNX: {reason}") from None
    model = onnx.load_model_from_string(file.getvalue())
    declare_shape(model.graph.input[0], example.shape)
    return model.SerializeToString()
