"""What a worker runs on, and how it gets a device of its own."""

import os
import platform as host
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from msgspec import structs

from xla_ops.execution.devices import find_device
from xla_ops.recording import Recording
from xla_ops.records import Environment, Machine, Report


def describe(platform: Any) -> tuple[Machine, int]:
    """This process's machine, and how many devices of the platform it sees."""
    device = find_device(platform)
    found = Machine(
        xla_ops=metadata.version("xla_ops"),
        jax=jax.__version__,
        jaxlib=metadata.version("jaxlib"),
        platform=device.platform,
        device_kind=device.device_kind,
        cpu_model=_cpu_model(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
    )
    return found, len(jax.local_devices(backend=device.client))


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def report_of(kept: Recording) -> Report:
    """Takes the cases that it has so far."""
    found = structs.asdict(describe(kept.device)[0])
    environment = Environment(**found, config="", config_digest="", depth="", seed=0)
    return Report(date=now(), environment=environment, results=tuple(kept.take()))


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, host.processor() or host.machine())


def default_platform() -> str | None:
    """The platform of a default device that the caller has set, without starting a backend."""
    device = jax.config.values["jax_default_device"]
    return getattr(device, "platform", device)


def inherited_settings() -> dict[str, str]:
    """Environment variables for a worker, including what the caller set through `jax.config`."""
    # A GPU may be shared with the caller, and JAX would take most of its memory.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if platforms := jax.config.values["jax_platforms"]:
        settings["JAX_PLATFORMS"] = platforms
    return settings


def worker_settings(platform: str, devices: int, workers: int) -> list[dict[str, str]]:
    """Environment variables for each worker, so that it sees one accelerator only."""
    common = inherited_settings()
    if platform == "gpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        names = (
            visible
            if len(visible) == devices and visible[0]
            else [str(index) for index in range(devices)]
        )
        return [
            common | {"CUDA_VISIBLE_DEVICES": names[index % devices]} for index in range(workers)
        ]
    if platform == "tpu" and devices > 1 and workers > 1:
        # Before v4 a chip shows as two devices, so the chips are counted by their device files.
        chips = len([*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]) or 1
        alone = {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
        return [
            common | alone | {"TPU_VISIBLE_CHIPS": str(index)}
            for index in range(min(workers, chips))
        ]
    # An unknown accelerator cannot be shared out, so one worker gets it.
    return [common] * (workers if platform == "cpu" else 1)
