"""The environment variables that give a worker one device, and keep it off all others."""

import os
import re
from pathlib import Path

import jax

from xla_ops.errors import UsageError
from xla_ops.records.measurements import Machine

# As in JAX's own tests of several processes on one host.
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
    """Before it is known what devices there are. It has what the caller set through `jax.config`."""
    # A GPU may be shared with the caller, and JAX would take most of its memory.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    settings |= {flag.upper(): value for flag, value in _device_flags().items()}
    # JAX starts every platform that it may. It takes "gpu" for all makes, and fails unless it has all.
    if platform and (name := platform.strip().lower()) != "gpu":
        settings["JAX_PLATFORMS"] = ",".join(dict.fromkeys([name, "cpu"]))
    elif platforms := jax.config.values["jax_platforms"]:
        settings["JAX_PLATFORMS"] = platforms
    return settings


def _device_flags() -> dict[str, str]:
    """`jax_cuda_visible_devices` and its twins, from `jax.config` or else from the environment."""
    return {
        flag: value if value != "all" else os.environ.get(flag.upper()) or "all"
        for flag, value in jax.config.values.items()
        if re.fullmatch(r"jax_\w+_visible_devices", flag)
    }


def apply_device_flags() -> None:
    """A new worker calls this, since JAX does not read these flags from the environment."""
    for flag, value in _device_flags().items():
        jax.config.update(flag, value)


def _gpu_settings(make: str, devices: int) -> list[dict[str, str]]:
    """For each GPU that the caller has left visible."""
    variables = ["CUDA_VISIBLE_DEVICES"]
    if make == "rocm":
        # HIP reads its own variable before CUDA's, and both count among ROCR_VISIBLE_DEVICES.
        variables.insert(0, "HIP_VISIBLE_DEVICES")
    # JAX's flag counts among the devices that those variables leave.
    flag = f"jax_{make}_visible_devices"
    chosen, listed = _device_flags()[flag], _listed(*variables)
    indices = range(devices) if chosen == "all" else sorted({*map(int, chosen.split(","))})
    names = [listed[i] if listed else str(i) for i in indices if not listed or 0 <= i < len(listed)]
    if not names:
        raise UsageError(f"{flag} is {chosen}, which is none of the visible GPUs {listed}")
    # A pinned worker's only GPU has the index 0, which the caller's flag may not list.
    common = inherited_settings(make) | {flag.upper(): "all"}
    return [common | dict.fromkeys(variables, name) for name in names[:devices]]


def worker_settings(machine: Machine, devices: int, workers: int) -> list[dict[str, str]]:
    """For each worker, so that it sees one accelerator only."""
    for make in ("cuda", "rocm"):
        if machine.platform == "gpu" and make in machine.runtime.lower():
            gpus = _gpu_settings(make, devices)
            return [gpus[index % len(gpus)] for index in range(workers)]
    common = inherited_settings(machine.platform)
    if machine.platform == "tpu" and devices > 1 and workers > 1:
        chips = _listed("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES") or [*map(str, range(_chips()))]
        return [
            common | _ONE_CHIP | {"TPU_VISIBLE_CHIPS": chip, "TPU_VISIBLE_DEVICES": chip}
            for chip in chips[: min(workers, devices)]
        ]
    # An unknown accelerator cannot be shared out, so one worker gets it.
    return [common] * (workers if machine.platform == "cpu" else 1)


def _listed(*variables: str) -> list[str]:
    """The devices in the first of these that is set."""
    value = next(filter(None, map(os.environ.get, variables)), "")
    return [name.strip() for name in value.split(",") if name.strip()]


def _chips() -> int:
    """As JAX counts them, by PCI function 0. A chip may have two devices, and two device files."""

    def is_tpu(function: Path) -> bool:
        vendor, device = (int((function / name).read_text(), 16) for name in ("vendor", "device"))
        return vendor == _TPU_VENDOR and device in _TPU_DEVICES

    return sum(is_tpu(path.parent) for path in _PCI_DEVICES.glob("*.0/vendor")) or 1
