"""Runs any graph through ONNX Runtime: on a GPU with TensorRT if that is installed and otherwise CUDA, or on a CPU."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import onnx

from upreel.engines.graph import GraphEngine, Network
from upreel.errors import Refused, import_extra
from upreel.files import cache_folder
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
        precision, device, available = self.precision, self.device, runtime().get_available_providers()
        providers: list[tuple[str, dict]] = [(CPU, {})]
        if precision == "fp16":
            from onnxruntime.transformers.float16 import convert_float_to_float16

            model = convert_float_to_float16(onnx.load_model_from_string(model), keep_io_types=True).SerializeToString()
        if device != "cpu":
            import_extra("torch", "cuda", "A GPU")  # which loads the CUDA and cuDNN libraries that it brings
            place = {"device_id": int(device.partition(":")[2])}
            engines = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache_folder("tensorrt"))}
            providers = [(CUDA, place | {"use_tf32": 0})]
            if precision == "fp16" and TENSORRT in available and find_spec("tensorrt"):
                import_extra("tensorrt", "cuda", "TensorRT")
                providers.insert(0, (TENSORRT, place | engines | {"trt_fp16_enable": True}))
        try:
            session = runtime().InferenceSession(model, providers=providers, enable_fallback=False)
        except Exception as error:  # its errors share no base class
            raise Refused(f"ONNX Runtime cannot run this model: {str(error).strip().splitlines()[0]}") from None
        if providers[-1][0] not in session.get_providers():  # it would carry on, on the CPU
            raise Refused(f"ONNX Runtime cannot use {device}: install onnxruntime-gpu, and remove onnxruntime")
        return lambda batch: session.run(None, {self.graph.model.graph.input[0].name: batch})[0]
