"""The instruction sets that the kernels are emitted for."""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import llvmlite.binding as llvm

from upreel.errors import Refused


@dataclass(frozen=True)
class Isa:
    name: str
    features: tuple[str, ...]  # what the CPU must have, in LLVM's names; nothing else is used
    lanes: int  # 32-bit lanes in a vector
    registers: int
    dot: Literal["vnni", "pairs", "sdot", "plain"]  # how integers are multiplied and summed
    triple: str = ""  # of this process, if empty

    @property
    def runs_floats(self) -> bool:
        """Whether float networks are run natively; a graph runtime takes them elsewhere."""
        return "f16c" in self.features

    def emulated(self, host: "Isa") -> "Isa":
        """This set's vector width and blocking in the host's instructions, for testing without the hardware."""
        return replace(self, name=f"{self.name}-emulated", features=host.features, dot="plain")


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
ISAS = {  # fastest first
    isa.name: isa
    for isa in (
        Isa("avx512-vnni", (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"), 16, 32, "vnni"),
        Isa("avx2-vnni", (*_AVX2, "avxvnni"), 8, 16, "vnni"),
        Isa("avx2", _AVX2, 8, 16, "pairs"),
        Isa("neon", ("dotprod",), 4, 32, "sdot"),
        Isa("portable", (), 4, 16, "plain"),
    )
}


@cache
def supported() -> tuple[Isa, ...]:
    """What this CPU can run, fastest first."""
    present = dict(llvm.get_host_cpu_features())
    # LLVM lists no features on Apple silicon, all of which has the dot product.
    present.setdefault("dotprod", llvm.get_host_cpu_name().startswith("apple"))
    return tuple(isa for isa in ISAS.values() if all(present.get(feature) for feature in isa.features))


def host_isa() -> Isa:
    """The fastest set, or the one that `UPREEL_ISA` names."""
    names = [isa.name for isa in supported()]
    name = os.environ.get("UPREEL_ISA", names[0])
    if name not in names:
        raise Refused(f"UPREEL_ISA={name} cannot run on this CPU: use one of {', '.join(names)}")
    return ISAS[name]
