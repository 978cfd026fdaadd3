"""Compiles modules, and caches their machine code in memory and on disk."""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from upreel import models
from upreel.cache import cached_bytes
from upreel.engines.native.isa import Isa

_LOCK = threading.RLock()
_KEPT: dict[object, "Compiled"] = {}

# This pass turns each chain of sums into a tree, which needs more registers than the kernels leave free.
llvm.set_option("upreel", "-x86-machine-combiner=false")


def target_machine(isa: Isa, *, jit: bool = True) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(isa.triple or llvm.get_process_triple())
    features = ",".join(f"+{feature}" for feature in isa.features)
    return target.create_target_machine(features=features, opt=2, jit=jit, codemodel="jitdefault" if jit else "small")


class Compiled:
    """Machine code in this process, from a module or from the `code` of an earlier one. A call releases the GIL."""

    def __init__(self, isa: Isa, module: ir.Module | bytes) -> None:
        code = module if isinstance(module, bytes) else None
        made: list[bytes] = []
        with _LOCK:
            parsed = llvm.parse_assembly("" if code else str(module))
            parsed.verify()
            self._owner = llvm.create_mcjit_compiler(parsed, target_machine(isa))
            self._owner.set_object_cache(lambda _, result: made.append(result), lambda _: code)
            self._owner.finalize_object()
            self.address: int = self._owner.get_function_address("entry")
        self.code = code or made[0]
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)


def cached_code(key: object, isa: Isa, module: Callable[[], ir.Module]) -> Compiled:
    """Compile once for each key. Callers hold only addresses, and `functools.cache` may free code after a race."""
    with _LOCK:
        if (isa, key) not in _KEPT:
            _KEPT[isa, key] = _from_disk_or_new(key, isa, module)
        return _KEPT[isa, key]


def _from_disk_or_new(key: object, isa: Isa, module: Callable[[], ir.Module]) -> Compiled:
    new: list[Compiled] = []

    def compile_now() -> bytes:
        new.append(Compiled(isa, module()))
        return new[0].code

    code = cached_bytes("kernels", (_compiler_digest(), isa, key), compile_now)
    return new[0] if new else Compiled(isa, code)


@cache
def _compiler_digest() -> str:
    """A hash of everything that decides a kernel's code, apart from its own fields."""
    sources = sorted(path for file in (__file__, models.__file__) for path in Path(file).parent.glob("*.py"))
    compiler = f"{llvmlite.__version__} {llvm.get_process_triple()}".encode()
    return hashlib.sha256(compiler + b"".join(map(Path.read_bytes, sources))).hexdigest()
