"""A backend that compiles for IREE's CPU target, through IREE's compiler and runtime packages.

Those packages are an optional extra, so they are imported only when the backend is made.
"""

import re
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    # By default IREE computes float64 in float32.
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--mlir-disable-threading",
)
# IREE's compiler packs these sub-byte types, and its runtime cannot give them to NumPy.
_PACKED = re.compile(r"[<x](u?i[24]|f[46]E\w+)>")


class Iree:
    def __init__(self) -> None:
        try:
            from iree import compiler, runtime
        except ImportError:
            raise UsageError(
                'the iree backend needs the extra `iree`: pip install ".[iree]"'
            ) from None
        self._compiler: Any = compiler
        self._runtime: Any = runtime
        self.version = metadata.version("iree-base-compiler")

    def compile(self, module: str) -> Callable[..., Sequence[Array]]:
        signature = next(line for line in module.splitlines() if "@main(" in line)
        if packed := _PACKED.search(signature):
            raise NotImplementedError(f"its runtime takes and gives no arrays of {packed[1]}")
        try:
            binary = self._compiler.compile_str(module, input_type="stablehlo", extra_args=_FLAGS)
        except self._compiler.CompilerToolError as error:
            message = re.search(r"error: (.*)", str(error), re.IGNORECASE)
            raise NotImplementedError(message[1] if message else "its compiler crashed") from None
        loaded = self._runtime.load_vm_flatbuffer(binary, driver="local-sync")

        def run(*arrays: Array) -> list[Array]:
            results = loaded.main(*(np.array(array, order="C") for array in arrays))
            outputs = results if isinstance(results, tuple) else [results]
            return [np.array(result.to_host()) for result in outputs]

        return run
