"""Runs a training step as a CUDA graph. A step is hundreds of tiny kernels, which Python cannot launch fast enough."""

import threading
from collections.abc import Callable

import torch

EAGER_CALLS = 2  # cuDNN and cuBLAS choose kernels and allocate on first use, which cannot be recorded

# Several networks may train at once, each on a thread and stream of its own. cuDNN's trials wait for the whole device,
# which would break another thread's recording, so any convolution outside a graph holds this.
EAGER_LOCK = threading.Lock()


def replayed(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """A function that does what `step` does. `step` must read and write the same tensors every time."""
    return _Replayed(step, device) if device.type == "cuda" else step


class _Replayed:
    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._warm_up()
        else:
            self._graph.replay()

    def _warm_up(self) -> None:
        with EAGER_LOCK, torch.cuda.device(self._device), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step()
            self._stream.synchronize()
            if self._calls == EAGER_CALLS:
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._step()
