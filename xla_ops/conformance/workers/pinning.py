"""The environment variables that give each worker one accelerator, and hide the others from it.

JAX claims every device that it can see, so two workers would otherwise compete for the same GPU or
TPU. `pools` starts a first worker with `inherited_settings` to learn what devices there are, and
then starts the rest with `worker_settings`. The caller's own choice of visible devices is
respected.
"""

import os
import re
from pathlib import Path

import jax

from xla_ops.errors import UsageError
from xla_ops.records.reports import Machine

# These confine a process to one TPU chip, as in JAX's tests of several processes on one host.
_ONE_CHIP = {
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Google's vendor id, and the device ids by which JAX knows the TPUs from v2 to 8t.
_TPU_VENDOR = 0x1AE0
_TPU_DEVICES = (0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83)


def inherited_settings(platform: str | None) -> dict[str, str]:
    """The environment for any worker. It passes on what the caller set through `jax.config`."""
    # A GPU may be shared with the caller, and JAX would take most of its memory.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    settings |= {flag.upper(): value for flag, value in _device_flags().items()}
    # JAX starts every platform that JAX_PLATFORMS allows. There, "gpu" means every vendor, and
    # fails unless all of them are present.
    if platform and (name := platform.strip().lower()) != "gpu":
        settings["JAX_PLATFORMS"] = ",".join(dict.fromkeys([name, "cpu"]))
    elif platforms := jax.config.values["jax_platforms"]:
        settings["JAX_PLATFORMS"] = platforms
    return settings


def _device_flags() -> dict[str, str]:
    """Flags such as `jax_cuda_visible_devices`, from `jax.config` or else from the environment."""
    return {
        flag: value if value != "all" else os.environ.get(flag.upper()) or "all"
        for flag, value in jax.config.values.items()
        if re.fullmatch(r"jax_\w+_visible_devices", flag)
    }


def apply_device_flags() -> None:
    """A new worker calls this, since JAX does not read these flags from the environment."""
    for flag, value in _device_flags().items():
        jax.config.update(flag, value)


def _gpu_settings(vendor: str, devices: int) -> list[dict[str, str]]:
    """One environment for each GPU that the caller has left visible."""
    variables = ["CUDA_VISIBLE_DEVICES"]
    if vendor == "rocm":
        # HIP reads its own variable before CUDA's, and both count among ROCR_VISIBLE_DEVICES.
        variables.insert(0, "HIP_VISIBLE_DEVICES")
    # JAX's flag counts among the devices that those variables leave.
    flag = f"jax_{vendor}_visible_devices"
    chosen, visible = _device_flags()[flag], _visible_devices(*variables)
    indices = range(devices) if chosen == "all" else sorted({*map(int, chosen.split(","))})
    names = [
        visible[i] if visible else str(i) for i in indices if not visible or 0 <= i < len(visible)
    ]
    if not names:
        raise UsageError(f"{flag} is {chosen}, which is none of the visible GPUs {visible}")
    # A pinned worker's only GPU has the index 0, which the caller's flag may not list.
    common = inherited_settings(vendor) | {flag.upper(): "all"}
    return [common | dict.fromkeys(variables, name) for name in names[:devices]]


def worker_settings(machine: Machine, devices: int, workers: int) -> list[dict[str, str]]:
    """One environment for each worker. A TPU may get fewer workers than were asked for."""
    for vendor in ("cuda", "rocm"):
        if machine.platform == "gpu" and vendor in machine.runtime.lower():
            gpus = _gpu_settings(vendor, devices)
            return [gpus[index % len(gpus)] for index in range(workers)]
    common = inherited_settings(machine.platform)
    if machine.platform == "tpu" and devices > 1 and workers > 1:
        chips = _visible_devices("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
        chips = chips or [*map(str, range(_tpu_chip_count()))]
        return [
            common | _ONE_CHIP | {"TPU_VISIBLE_CHIPS": chip, "TPU_VISIBLE_DEVICES": chip}
            for chip in chips[: min(workers, devices)]
        ]
    # An unknown accelerator cannot be shared out, so one worker gets it.
    return [common] * (workers if machine.platform == "cpu" else 1)


def _visible_devices(*variables: str) -> list[str]:
    """The devices that are listed in the first of these environment variables that is set."""
    value = next(filter(None, map(os.environ.get, variables)), "")
    return [name.strip() for name in value.split(",") if name.strip()]


def _tpu_chip_count() -> int:
    """Counts PCI functions 0, as JAX does, since a chip may have two devices and device files."""

    def is_tpu(function: Path) -> bool:
        vendor, device = (int((function / name).read_text(), 16) for name in ("vendor", "device"))
        return vendor == _TPU_VENDOR and device in _TPU_DEVICES

    return sum(is_tpu(path.parent) for path in _PCI_DEVICES.glob("*.0/vendor")) or 1
