"""Runs any graph on a CPU through OpenVINO."""

import sys
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.engines.graph import GraphEngine
from upreel.errors import Refused
from upreel.models.program import Program

HINTS = {"bf16": "bf16", "fp16": "f16", "fp32": "f32"}  # fastest first


@cache
def _core() -> Any:
    # OpenVINO's model converter reports home as it is imported. It is optional, and this makes its import fail.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def precisions() -> list[str]:
    """What this CPU has instructions for, fastest first."""
    present = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in HINTS if name.upper() in present]


class OpenVinoEngine(GraphEngine):
    """`streams` frames are run at once, and share `threads` between them."""

    def __init__(self, program: Program, precision: str, threads: int, streams: int) -> None:
        super().__init__(program)
        settings = {
            "INFERENCE_PRECISION_HINT": HINTS[precision],
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        try:
            self._compiled = _core().compile_model(_core().read_model(self.sized_model()), "CPU", settings)
        except RuntimeError as error:
            raise Refused(f"OpenVINO cannot run this model: {str(error).strip().splitlines()[-1]}") from None
        self._local = threading.local()

    def infer(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        request = self._local.request
        request.start_async([batch], share_inputs=True)  # only asynchronous requests are spread over the streams
        request.wait()
        return request.get_output_tensor().data
