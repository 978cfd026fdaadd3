"""Tensors between the members of a group, through `torch.distributed`: NCCL between GPUs, and gloo between CPUs."""

import os
import socket
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import psutil
import ray
import torch
from torch import distributed

from upreel.jobs.coordinator import WorkerLost

FOREVER = timedelta(days=3650)  # a member may be idle for long, and the driver notices one that is stuck
TRIAL_BYTES = 1 << 24
_STORES: list[Any] = []  # PyTorch keeps only the C++ half of a store alive


class _Store(distributed.Store):
    """Where members find each other. It lies in the leader and is reached through Ray, which checks the token."""

    def __init__(self, leader: Any) -> None:
        super().__init__()
        self.leader = leader

    def set(self, key: str, value: Any) -> None:
        ray.get(self.leader.set_value.remote(key, value.encode() if isinstance(value, str) else bytes(value)))

    def get(self, key: str) -> bytes:
        return ray.get(self.leader.get_value.remote(key))

    def add(self, key: str, value: int) -> int:
        return ray.get(self.leader.add_to_counter.remote(key, value))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


class Link:
    """One direction between two members. Each has a group to itself, so that no link waits for another."""

    def __init__(self, group: Any, ranks: tuple[int, int], device: str) -> None:
        self.group, (self.source, self.target), self.device = group, ranks, torch.device(device)

    def send(self, parts: Iterable[Any]) -> None:
        for part in parts:
            self._move(distributed.send, _bytes_of(part).to(self.device).contiguous(), self.target)

    def receive(self, parts: Iterable[Any]) -> None:
        for part in map(_bytes_of, parts):
            is_direct = part.is_contiguous() and part.device == self.device
            landing = part if is_direct else torch.empty(part.shape, dtype=part.dtype, device=self.device)
            self._move(distributed.recv, landing, self.source)
            if not is_direct:
                part.copy_(landing)

    def _move(self, function: Any, tensor: torch.Tensor, peer: int) -> None:
        try:
            function(tensor, peer, self.group)
            if tensor.is_cuda:
                torch.cuda.current_stream(self.device).synchronize()
        except RuntimeError as error:
            raise WorkerLost(f"a link within a worker broke: {str(error).strip().splitlines()[0][:200]}") from None

    def speed(self, rank: int) -> float:
        """Bytes a second. Both ends call this together."""
        trial, times = torch.ones(TRIAL_BYTES, dtype=torch.uint8, device=self.device), []
        for _ in range(3):
            began = time.perf_counter()
            (self.send if rank == self.source else self.receive)([trial])
            times.append(time.perf_counter() - began)
        return TRIAL_BYTES / min(times)


def _bytes_of(part: Any) -> torch.Tensor:
    """The same memory. NCCL has no 16-bit integers."""
    if isinstance(part, np.ndarray):
        return torch.from_numpy(part.view(np.uint8))
    return part.view(torch.uint8)


def connect(
    leader: Any, rank: int, size: int, pairs: Sequence[tuple[int, int]], device: str
) -> dict[tuple[int, int], Link]:
    """Every member calls this with the same pairs, and gets the links that it is an end of."""
    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():  # gloo would take whatever the host's name resolves to
        if any(each.family == socket.AF_INET and each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    torch.set_num_threads(1)
    _STORES.append(store := _Store(leader))
    distributed.init_process_group(
        "gloo" if device == "cpu" else "nccl", store=store, rank=rank, world_size=size, timeout=FOREVER
    )
    groups = {pair: distributed.new_group(list(pair), FOREVER) for pair in pairs}
    return {pair: Link(group, pair, device) for pair, group in groups.items() if rank in pair}
