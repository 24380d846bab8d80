"""Describes the host's processor, as far as it decides what XLA's CPU backend computes.

Reports record it, and a config can limit a known deviation to some instruction sets (ISAs).
"""

import os
import platform
import re
from pathlib import Path

# By XLA's names, the narrowest first, each with the flag that Linux shows for it.
_X86 = {"SSE4_2": "sse4_2", "AVX": "avx", "AVX2": "avx2", "AVX512": "avx512f"}
_ARM = {"NEON": "asimd", "SVE": "sve", "SVE2": "sve2"}
ISAS = (*_X86, *_ARM)


def system() -> str:
    return f"{platform.system()} {platform.machine()}"


def model() -> str:
    return _info("model name") or platform.processor() or platform.machine()


def isa() -> str:
    """Returns the widest instruction set that the processor has and XLA_FLAGS allows, or ""."""
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    flags = (_info("flags") or _info("Features")).split()
    present = [name for name, flag in (_ARM if is_arm else _X86).items() if flag in flags]
    limits = re.findall(r"--xla_cpu_max_isa=[\"']?(\w+)", os.environ.get("XLA_FLAGS", ""))
    if limits and (limit := limits[-1].upper()) in (present or ISAS):
        return limit
    if present:
        return present[-1]
    return "NEON" if is_arm else ""


def _info(key: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")
