"""The instruction sets that kernels are generated for, and compiling for them."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import cache

import llvmlite.binding as llvm

from tosakit.errors import InputError, Unsupported
from tosakit.kernels import code_cache

_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class Target:
    def __init__(self, cpu: str, features: str) -> None:
        self.cpu, self.features = cpu, features
        enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
        self.is_x86 = llvm.get_process_triple().startswith("x86_64")
        self.vector_bits = 512 if "avx512bw" in enabled else 256 if "avx2" in enabled else 128
        self.lanes = self.vector_bits // 32
        self.registers = 16 if self.is_x86 and self.vector_bits < 512 else 32
        self.has_fp16 = "f16c" in enabled or llvm.get_process_triple().startswith(("aarch64", "arm64"))
        self.has_byte_dot = "avx512vnni" in enabled or "avxvnni" in enabled
        self.has_byte_permute = "avx512vbmi" in enabled
        self.has_byte_shuffle = "avx2" in enabled
        self._addresses: dict[Hashable, int] = {}
        self._machine = self.machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine())

    def machine(self) -> "llvm.TargetMachine":
        # No fast-math flag is ever set, so LLVM neither fuses nor reorders float operations.
        host = llvm.Target.from_triple(llvm.get_process_triple())
        return host.create_target_machine(self.cpu, self.features, opt=2, jit=True)

    def function(self, key: Hashable, source: Callable[[], str]) -> int:
        """The address of the function `@kernel` in the IR that `source` writes. It is compiled once for each key."""
        if not (address := self._addresses.get(key)):
            with _LOCK:
                address = self._addresses[key] = self._load(source())
        return address

    def _load(self, text: str) -> int:
        name = code_cache.name_of(text, self.cpu, self.features, llvm.get_process_triple(), str(llvm.llvm_version_info))

        def compile() -> bytes:
            module = llvm.parse_assembly(text.replace("@kernel(", f"@{name}("))
            module.triple, module.data_layout = llvm.get_process_triple(), str(self._machine.target_data)
            module.verify()
            return self._machine.emit_object(module)

        if name not in self._addresses:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code_cache.cached(name, compile)))
            self._engine.finalize_object()
            self._addresses[name] = self._engine.get_function_address(name)
        return self._addresses[name]


@cache
def target_named(name: str) -> Target:
    """ "native", or a weaker target for testing: "avx2" or "generic"."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.get_host_cpu_features()
    if name == "native":
        return Target(llvm.get_host_cpu_name(), host.flatten())
    if name == "generic":
        return Target("generic", "")
    if name != "avx2":
        raise InputError(f"unknown target {name!r}; expected 'native', 'avx2' or 'generic'")
    if not (host.get("avx2") and host.get("f16c")):
        raise Unsupported("this CPU lacks AVX2")
    return Target("haswell", "+avx2,+f16c")
