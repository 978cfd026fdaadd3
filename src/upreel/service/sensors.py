"""Reads this machine's GPUs through NVML, and the energy that they and its processors have used."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

POWER_ZONES = Path("/sys/class/powercap")


def _reading(read: Callable[..., Any], *arguments: object) -> Any:
    """None where a GPU does not have that sensor."""
    with suppress(pynvml.NVMLError):
        return read(*arguments)


class Sensors:
    def __init__(self) -> None:
        self._handles = []
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handles = [pynvml.nvmlDeviceGetHandleByIndex(each) for each in range(pynvml.nvmlDeviceGetCount())]
        self._zones = [each for each in POWER_ZONES.glob("intel-rapl:*/energy_uj") if each.parent.name.count(":") == 1]
        self._counters = self._read_counters()

    def gpus(self) -> list[dict[str, Any]]:
        readings = []
        for index, handle in enumerate(self._handles):
            use = _reading(pynvml.nvmlDeviceGetUtilizationRates, handle)
            memory = _reading(pynvml.nvmlDeviceGetMemoryInfo, handle)
            milliwatts = _reading(pynvml.nvmlDeviceGetPowerUsage, handle)
            readings.append(
                {
                    "index": index,
                    "name": _reading(pynvml.nvmlDeviceGetName, handle),
                    "use_ratio": use and use.gpu / 100,
                    "memory_used_bytes": memory and memory.used,
                    "memory_total_bytes": memory and memory.total,
                    "temperature_celsius": _reading(
                        pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU
                    ),
                    "power_watts": milliwatts and milliwatts / 1000,
                }
            )
        return readings

    def _read_counters(self) -> dict[object, float]:
        counters: dict[object, float] = {}
        for index, handle in enumerate(self._handles):
            if (millijoules := _reading(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)) is not None:
                counters[index] = millijoules / 1e3
        for zone in self._zones:
            with suppress(OSError):  # most systems let only root read it
                counters[zone] = int(zone.read_text()) / 1e6
        return counters

    def joules(self) -> float | None:
        """The energy used since the last call. A counter that has wrapped round is left out this time."""
        before, self._counters = self._counters, self._read_counters()
        used = [max(now - before[name], 0) for name, now in self._counters.items() if name in before]
        return sum(used) if used else None
