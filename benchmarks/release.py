"""Runs Python in a new process, with this checkout's xla_ops or with that of the last release."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

RELEASE = "ef4629c"
CHECKOUT = Path(__file__).parent.parent


@contextmanager
def released() -> Iterator[Path]:
    """A folder with the release's package, which is taken from the repository."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", RELEASE, "xla_ops", "configs"]
        archive = subprocess.check_output(command, cwd=CHECKOUT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        yield Path(folder)


@contextmanager
def _confined(cores: int) -> Iterator[None]:
    """A scope in which new processes get only so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def output_of(package: Path, *words: str | Path, cores: int = 0, **environment: str) -> str:
    """What `python WORDS` prints with the xla_ops in that folder, on so many cores or on all."""
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (package, CHECKOUT)))
    with _confined(cores) if cores else nullcontext():
        command = [sys.executable, *words]
        return subprocess.check_output(
            command, cwd=package, env=os.environ | environment, text=True
        )


def result_of(package: Path, script: str, *arguments: str | Path, **options: Any) -> Any:
    """The JSON that one of the scripts in `jobs/` prints."""
    path = CHECKOUT / "benchmarks" / "jobs" / f"{script}.py"
    return json.loads(output_of(package, path, *arguments, **options))
