"""From LLVM IR to code in memory, through a cache on disk.

numba's variables choose the CPU and the cache, so that one set of them serves both compilers.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from numba import config
from numba.core.codegen import get_host_cpu_features
from numba.misc.appdirs import AppDirs

from tidyrl.support.files import sha256

# What each text calls the function that it defines.
NAME = "@kernel"
_lock = threading.Lock()


class Machine:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.triple = llvm.get_process_triple()
        self.cpu = config.CPU_NAME or llvm.get_host_cpu_name()
        self.features = (
            get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
        )
        self.target, self.addresses = self._target(), dict[str, int]()
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target())
        self.is_arm = self.triple.startswith(("aarch64", "arm64"))
        # The size of a vector register, and how many there are.
        self.registers = (
            (16, 32) if self.is_arm else (64, 32) if "+avx512f" in self.features else (32, 16)
        )
        home = config.CACHE_DIR or AppDirs("numba", appauthor=False).user_cache_dir
        self.folder = Path(home, "tidyrl-kernels")

    def _target(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)

    def load(self, texts: Sequence[str]) -> list[int]:
        """The address of the function that each text defines."""
        with _lock:
            about = f"{llvmlite.__version__} {self.triple} {self.cpu} {self.features}"
            new = {
                text: "kernel_" + sha256(f"{about}\n{text}".encode())[:32]
                for text in texts
                if text not in self.addresses
            }
            for text, name in new.items():
                self.engine.add_object_file(llvm.ObjectFileRef.from_data(self._code(text, name)))
            self.engine.finalize_object()
            self.addresses |= {text: self.engine.get_function_address(new[text]) for text in new}
            return [self.addresses[text] for text in texts]

    def _code(self, text: str, name: str) -> bytes:
        """A text's machine code, from the cache if it is there.

        A file ends with its own hash, so one that is damaged or half written is not run.
        """
        path = self.folder / f"{name}.o"
        with suppress(OSError):
            code, check = (stored := path.read_bytes())[:-64], stored[-64:]
            if sha256(code).encode() == check:
                return code
        module = llvm.parse_assembly(text.replace(NAME, f"@{name}"))
        module.triple, module.data_layout = self.triple, str(self.target.target_data)
        module.verify()
        code = self.target.emit_object(module)
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(code + sha256(code).encode())
        return code


@cache
def machine() -> Machine:
    return Machine()
