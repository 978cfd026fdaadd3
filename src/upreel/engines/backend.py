"""The engine, precision and devices that a job is pinned to, and the engine that runs a program with them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby

from upreel.engines.base import Banded, Engine, Spread, Staged
from upreel.engines.calibration import Steps, quantised
from upreel.pipeline.chain import FilterChain
from upreel.engines.devices import CPU, gpus_named
from upreel.engines.finite import check_weights
from upreel.engines.cuda.tunings import tunings_for
from upreel.errors import Refused, import_extra
from upreel.models.layers import Channel, Conv, UpscalingLayer, Graph, Layer
from upreel.models.program import Program

WINOGRAD_SIDE = 4
FRAMES_A_GPU = 4  # one on each of its three streams, and one being copied by the host


@dataclass(frozen=True)
class Backend:
    engine: str
    precision: str
    devices: tuple[str, ...] = CPU
    tuning: int = 0  # of the triton engine
    steps: Steps = field(default_factory=dict)  # of int8 for a float model

    @property
    def fuses(self) -> bool:
        """Whether float models are lowered to layers. If not, a graph runtime runs them whole."""
        return self.engine in ("native", "torch", "triton")

    @property
    def is_on_gpu(self) -> bool:
        return self.devices != CPU

    def block_of(self, layer: Layer) -> int:
        """The side of the squares that a layer is computed in, or a multiple of it."""
        if isinstance(layer, UpscalingLayer):
            return layer.scale
        return WINOGRAD_SIDE if isinstance(layer, Conv) and self.engine == "native" else 1

    def build(self, program: Program, threads: int = 1, frames_at_once: int = 1) -> Engine:
        engines = [self._on(device, program, threads, frames_at_once) for device in self.devices]
        return engines[0] if len(engines) == 1 else Spread(engines, FRAMES_A_GPU)

    def _on(self, device: str, program: Program, threads: int, frames_at_once: int) -> Engine:
        """Each engine's libraries are loaded only if it is used."""
        if self.engine == "triton":
            from upreel.engines.cuda.triton_engine import TritonEngine

            return TritonEngine(quantised(program, self.steps), self.precision, device, self.tuning)
        if self.engine == "torch":
            from upreel.engines.cuda.torch_engine import TorchEngine

            return TorchEngine(program, self.precision, device)
        from upreel.engines.native.engine import NativeEngine
        from upreel.engines.graph.onnxruntime import OnnxRuntimeEngine
        from upreel.engines.graph.openvino import OpenVinoEngine

        if len(phases := program.phases) > 1:  # which hold whole frames of features, so they take one at a time
            pool = ThreadPoolExecutor(threads, "band")
            engines = [Banded(NativeEngine(phase, self.precision), threads, pool) for phase in phases]
            return Spread([Staged(program, engines, self.block_of, keeps_links=True)], 1)
        stages: list[Engine] = []
        done = 0
        for is_graph, run in groupby(program.layers, key=lambda layer: isinstance(layer, Graph | Channel)):
            stage = program.stage(done, done := done + len(list(run)))
            if len(stage.layers) == len(program.layers) and not is_graph:
                return NativeEngine(program, self.precision)
            if not is_graph:
                stages.append(NativeEngine(stage))
            elif self.engine == "openvino":
                stages.append(OpenVinoEngine(stage, self.precision, threads, frames_at_once))
            else:
                stages.append(OnnxRuntimeEngine(stage, self.precision, device))
        return Staged(program, stages, self.block_of, keeps_links=False)


def candidates(chain: FilterChain, engine: str, precision: str, device: str) -> tuple[list[Backend], list[str]]:
    """What may run the models, and why a GPU is passed over if one is. A named choice is used or refused.

    For a CPU they are of one engine, fastest first. For a GPU they are of every engine, and have to be raced.
    """
    for model in filter(None, (chain.cleaner, chain.model)):
        check_weights(model)
    gpus = () if device == "cpu" else gpus_named(device)
    places = [*([gpus] if gpus else []), *([CPU] if device in ("auto", "cpu") else [])]
    reasons: dict[str, None] = {}
    for devices in places:
        found, earlier = [], list(reasons)
        for name in [engine] if engine != "auto" else CPU_ENGINES if devices == CPU else GPU_ENGINES:
            try:
                offered = PRECISIONS[name](chain, devices != CPU)
            except Refused as error:
                reasons[str(error)] = None
                continue
            if precision not in ("auto", *offered):
                reasons[f"the {name} engine runs this model here in {' or '.join(offered)}, not {precision}"] = None
            tunings = (
                tunings_for(has_integer_network=not chain.float_models)
                if name == "triton" and devices != CPU
                else [0]
            )
            found += [
                Backend(name, each, devices, n) for each in offered if precision in ("auto", each) for n in tunings
            ]
            if found and devices == CPU:
                return found, [f"the GPU is not used: {reason}" for reason in earlier[:1] if engine == "auto"]
        if found:
            return found, []
    raise Refused("; ".join(reasons))


def _check_fuses(name: str, chain: FilterChain) -> None:
    for model in chain.float_models:
        if lowering_obstacle := model.lowering_obstacle or (name != "native" and model.needs_whole_frame and "a mean of the whole frame"):
            raise Refused(f"the {name} engine cannot run {model.name}, which has {lowering_obstacle}")


def _check_floats(name: str, chain: FilterChain) -> None:
    if not chain.float_models:
        raise Refused(f"the {name} engine runs float models only, which `upreel models export` can write")


def _native(chain: FilterChain, is_on_gpu: bool) -> list[str]:
    from upreel.engines.native.isa import host_isa

    _check_fuses("native", chain)
    if is_on_gpu or (chain.float_models and not host_isa().runs_floats):
        raise Refused("the native engine runs on a CPU, and needs AVX2 for a float model")
    return ["int16", "fp32"] if chain.float_models else ["int8"]


def _openvino(chain: FilterChain, is_on_gpu: bool) -> list[str]:
    from upreel.engines.graph.openvino import precisions

    _check_floats("openvino", chain)
    if is_on_gpu:
        raise Refused("the openvino engine runs on a CPU")
    return precisions()


def _torch(chain: FilterChain, is_on_gpu: bool) -> list[str]:
    _check_fuses("torch", chain)
    torch = import_extra("torch", "cuda", "The torch engine" if not is_on_gpu else "A GPU")
    if is_on_gpu and not torch.cuda.is_available():
        raise Refused(f"PyTorch {torch.__version__} cannot use this GPU: install a build for its driver's CUDA")
    return ["fp16", "fp32"][not is_on_gpu :] if chain.float_models else ["int8"]


def _triton(chain: FilterChain, is_on_gpu: bool) -> list[str]:
    _check_fuses("triton", chain)
    _torch(chain, is_on_gpu)
    if import_extra("triton", "cuda", "The triton engine").knobs.runtime.interpret == is_on_gpu:
        raise Refused("the triton engine runs on a GPU, or with TRITON_INTERPRET=1, on a CPU")
    return ["int8", "fp16", "fp32"] if chain.float_models else ["int8"]


def _onnxruntime(chain: FilterChain, is_on_gpu: bool) -> list[str]:
    from upreel.engines.graph.onnxruntime import CUDA, runtime

    _check_floats("onnxruntime", chain)
    if CUDA not in runtime().get_available_providers() and is_on_gpu:
        raise Refused("ONNX Runtime cannot use a GPU: install onnxruntime-gpu, and remove onnxruntime")
    return ["fp16", "fp32"][not is_on_gpu :]


PRECISIONS: dict[str, Callable[[FilterChain, bool], list[str]]] = {  # fastest first
    "native": _native,
    "openvino": _openvino,
    "triton": _triton,
    "torch": _torch,
    "onnxruntime": _onnxruntime,
}
CPU_ENGINES, GPU_ENGINES = ("native", "openvino"), ("triton", "torch", "onnxruntime")
