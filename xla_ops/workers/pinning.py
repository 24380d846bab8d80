"""The environment variables that give a worker one device, and keep it off all others."""

import os
from pathlib import Path

import jax

from xla_ops.records import Machine

# As in JAX's own tests of several processes on one host.
_ONE_CHIP = {
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def inherited_settings(platform: str | None) -> dict[str, str]:
    """Before it is known what devices there are. It has what the caller set through `jax.config`."""
    # A GPU may be shared with the caller, and JAX would take most of its memory.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # JAX starts every platform that it may. It takes "gpu" for all makes, and fails unless it has all.
    if platform and (name := platform.strip().lower()) != "gpu":
        settings["JAX_PLATFORMS"] = ",".join(dict.fromkeys([name, "cpu"]))
    elif platforms := jax.config.values["jax_platforms"]:
        settings["JAX_PLATFORMS"] = platforms
    return settings


def worker_settings(machine: Machine, devices: int, workers: int) -> list[dict[str, str]]:
    """For each worker, so that it sees one accelerator only."""
    if machine.platform == "gpu":
        make = next((name for name in ("cuda", "rocm") if name in machine.runtime.lower()), "gpu")
        # HIP reads its own variable before CUDA's, and both count among ROCR_VISIBLE_DEVICES.
        variables = ["HIP_VISIBLE_DEVICES"] * (make == "rocm") + ["CUDA_VISIBLE_DEVICES"]
        names = _listed(*variables)[:devices] or [*map(str, range(devices))]
        if make != "gpu":
            return [
                inherited_settings(make) | dict.fromkeys(variables, names[index % len(names)])
                for index in range(workers)
            ]
    common = inherited_settings(machine.platform)
    if machine.platform == "tpu" and devices > 1 and workers > 1:
        chips = _listed("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES") or [*map(str, range(_chips()))]
        return [
            common | _ONE_CHIP | {"TPU_VISIBLE_CHIPS": chip, "TPU_VISIBLE_DEVICES": chip}
            for chip in chips[:workers]
        ]
    # An unknown accelerator cannot be shared out, so one worker gets it.
    return [common] * (workers if machine.platform == "cpu" else 1)


def _listed(*variables: str) -> list[str]:
    """The devices in the first of these that is set."""
    value = next(filter(None, map(os.environ.get, variables)), "")
    return [name.strip() for name in value.split(",") if name.strip()]


def _chips() -> int:
    """Before v4 a chip shows as two devices, so the chips are counted by their device files."""
    return len([*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]) or 1
