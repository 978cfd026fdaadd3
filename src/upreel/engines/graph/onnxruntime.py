"""Runs any graph through ONNX Runtime: on a GPU with TensorRT if that is installed and otherwise CUDA, or on a CPU."""

import hashlib
import os
import shutil
from functools import cache
from importlib.util import find_spec
from typing import Any

import onnx

from upreel.cache import cache_folder
from upreel.engines.devices import usable_cores
from upreel.engines.graph.engine import GraphEngine, Network
from upreel.errors import Refused, import_extra
from upreel.models.program import Program

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


@cache
def runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read as the library loads
    module = import_extra("onnxruntime", "cuda", "The onnxruntime engine")
    module.set_default_logger_severity(4)
    return module


class OnnxRuntimeEngine(GraphEngine):
    def __init__(self, program: Program, precision: str, device: str) -> None:
        super().__init__(program)
        self.precision, self.device = precision, device

    def compiled(self, model: bytes) -> Network:
        if self.precision == "fp16":
            from onnxruntime.transformers.float16 import convert_float_to_float16

            model = convert_float_to_float16(onnx.load_model_from_string(model), keep_io_types=True).SerializeToString()
        providers = self._providers(model)
        try:
            session = _session(model, providers)
        except Refused:
            if providers[0][0] != TENSORRT:
                raise
            # TensorRT fails on a damaged entry in its cache, where it could have built the engine again.
            shutil.rmtree(providers[0][1]["trt_engine_cache_path"], ignore_errors=True)
            session = _session(model, self._providers(model))
        if providers[-1][0] not in session.get_providers():  # it would carry on, on the CPU
            raise Refused(f"ONNX Runtime cannot use {self.device}: install onnxruntime-gpu, and remove onnxruntime")
        names = [each.name for each in self.graph.model.graph.input]
        return lambda *inputs: session.run(None, dict(zip(names, inputs)))

    def _providers(self, model: bytes) -> list[tuple[str, dict]]:
        """With their options, the preferred one first."""
        if self.device == "cpu":
            return [(CPU, {})]
        import_extra("torch", "cuda", "A GPU")  # which loads the CUDA and cuDNN libraries that it brings
        place = {"device_id": int(self.device.partition(":")[2])}
        providers: list[tuple[str, dict]] = [(CUDA, place | {"use_tf32": 0})]
        if self.precision == "fp16" and TENSORRT in runtime().get_available_providers() and find_spec("tensorrt"):
            import_extra("tensorrt", "cuda", "TensorRT")
            # TensorRT's own key ignores sizes and weights, so each model at each size gets a folder.
            folder = cache_folder("tensorrt") / hashlib.sha256(model).hexdigest()[:32]
            engines = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
            providers.insert(0, (TENSORRT, place | engines | {"trt_fp16_enable": True}))
        return providers


def _session(model: bytes, providers: list[tuple[str, dict]]) -> Any:
    options = runtime().SessionOptions()
    options.intra_op_num_threads = usable_cores()  # its default is the host's cores, even in a container
    try:
        return runtime().InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise Refused(f"ONNX Runtime cannot run this model: {str(error).strip().splitlines()[0]}") from None
