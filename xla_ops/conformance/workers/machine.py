"""Describes the machine that a process runs on: its device, processor, versions and flags.

Every report records this, since any of it can change a numerical result. A check calls `describe`
in a worker, because only the workers may hold the device.
"""

import os
import re
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import jax
from msgspec import structs

from xla_ops.engine.recording import Recording
from xla_ops.engine.targets import processor
from xla_ops.engine.targets.devices import Device, backend_of, find_device
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.records.reports import Environment, Machine, Report

# The packages that hold an accelerator's compiler and its math libraries.
_LIBRARIES = re.compile(
    r"libtpu.*|jax-(cuda|rocm).*|nvidia-(cublas|cudnn|cuda-(nvcc|runtime)|nvvm).*"
)
_DRIVER_FILES = (Path("/proc/driver/nvidia/version"), Path("/sys/module/amdgpu/version"))


def describe(platform: Device | str | None, backend: object = None) -> tuple[Machine, int]:
    """This process's machine, and how many devices of the platform it sees."""
    device = find_device(platform, backend)
    machine = Machine(
        xla_ops=metadata.version("xla_ops"),
        jax=jax.__version__,
        jaxlib=metadata.version("jaxlib"),
        platform=device.platform,
        device_kind=device.device_kind,
        cpu_model=processor.model(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        backend=backend_of(device),
        system=processor.system(),
        isa=processor.isa(),
    )
    if isinstance(device, Foreign):
        identity = {"backend_version": device.version, "backend_digest": device.digest}
        return structs.replace(machine, **identity, max_inputs=device.max_inputs), 1
    if device.platform != "cpu":
        machine = structs.replace(
            machine,
            runtime=" ".join(device.client.platform_version.split()),
            libraries=_libraries(),
            driver=_driver() if device.platform == "gpu" else "",
            tf32_override=os.environ.get("NVIDIA_TF32_OVERRIDE", ""),
            libtpu_args=os.environ.get("LIBTPU_INIT_ARGS", ""),
        )
    return machine, len(jax.local_devices(backend=device.client))


def _libraries() -> str:
    versions = {
        (d.name or "").lower().replace("_", "-"): d.version for d in metadata.distributions()
    }
    return ", ".join(
        f"{name} {versions[name]}" for name in sorted(filter(_LIBRARIES.fullmatch, versions))
    )


def _driver() -> str:
    text = "".join(path.read_text() for path in _DRIVER_FILES if path.exists())
    return match[0] if (match := re.search(r"\b\d+(\.\d+)+\b", text)) else ""


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def report_of(recording: Recording) -> Report:
    """Moves the results that a user's run has recorded so far into a report."""
    machine = structs.asdict(describe(recording.device)[0])
    environment = Environment(**machine, config="", config_digest="", depth="", seed=0)
    return Report(date=now(), environment=environment, results=tuple(recording.take()))


def default_platform() -> str | None:
    """The platform of a default device that the caller has set, without starting a backend."""
    device = jax.config.values["jax_default_device"]
    return getattr(device, "platform", device)
