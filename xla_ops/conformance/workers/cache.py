"""Keeps compiled programs and tallies from one check to the next.

Every case still runs on the device. What is spared is compiling the same program with the same
compiler, and judging the same bits with the same code. A check unpacks one archive into a scratch
folder, which its workers read and add to, and packs it again at the end. The archive is named after
all that its contents depend on, and each member has a checksum. So a stale archive is never opened,
and a damaged one is dropped.
"""

import hashlib
import os
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import jaxlib
import loky
import platformdirs

from xla_ops.conformance import tallies
from xla_ops.records.reports import Machine

VARIABLE = "XLA_OPS_CACHE"
_MAX_ARCHIVES, _MAX_BYTES = 4, 1 << 27
_NAME, _KEY_LENGTH = "check-{}.zip", 32
_PACKAGES = (Path(__file__).parents[2], Path(jaxlib.__path__[0]))
# The packages that references are computed with.
_LIBRARIES = ("ml_dtypes", "msgspec", "numpy", "python-flint", "scipy")


def _folder() -> Path | None:
    """Where the archives are kept, or None if the user has turned that off."""
    chosen = os.environ.get(VARIABLE, "").strip()
    if chosen.lower() in ("off", "0", "false", "no", "none"):
        return None
    return Path(os.path.expanduser(chosen)) if chosen else platformdirs.user_cache_path("xla_ops")


def _key(machine: Machine) -> str:
    """Hashes the files themselves, since a jaxlib or a checkout can change and keep its version."""
    versions = [*map(metadata.version, _LIBRARIES)]
    digest = hashlib.sha256(repr((machine, loky.cpu_count(), sys.version, versions)).encode())
    for package in _PACKAGES:
        for path in sorted(package.rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:_KEY_LENGTH]


class Cache:
    def __init__(self) -> None:
        self._folder = _folder()
        self._scratch = tempfile.TemporaryDirectory(prefix="xla_ops-")
        self._archive: Path | None = None
        self._unpacked: set[str] = set()

    def worker_settings(self, platform: str) -> dict[str, str]:
        """The environment of a worker that uses the cache."""
        if not self._folder:
            return {}
        settings = {tallies.VARIABLE: self._scratch.name}
        # An accelerator's compiler lies outside jaxlib, so a change to it would go unseen. And XLA
        # dumps only what it compiles.
        if platform == "cpu" and "xla_dump" not in os.environ.get("XLA_FLAGS", ""):
            settings |= {
                "JAX_COMPILATION_CACHE_DIR": self._scratch.name,
                "JAX_COMPILATION_CACHE_MAX_SIZE": "-1",
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
                "JAX_RAISE_PERSISTENT_CACHE_ERRORS": "false",
            }
        return settings

    def unpack(self, machine: Machine) -> None:
        if not self._folder:
            return
        self._archive = self._folder / _NAME.format(_key(machine))
        # Damage can show as nearly any error. Reading a member whole tests its checksum.
        with suppress(Exception), zipfile.ZipFile(self._archive) as archive:
            for name in archive.namelist():
                contents = archive.read(name)
                Path(self._scratch.name, Path(name).name).write_bytes(contents)
                self._unpacked.add(name)
            self._archive.touch()

    def close(self) -> None:
        """Call this once the workers have ended. A full or read-only disk only costs the next run time."""
        with self._scratch, suppress(OSError):
            files = [path for path in Path(self._scratch.name).iterdir() if path.is_file()]
            if self._archive and {path.name for path in files} - self._unpacked:
                _pack(sorted(files, key=lambda path: path.name in self._unpacked), self._archive)


def _pack(files: list[Path], target: Path) -> None:
    """Packs as many of the files as there is room for, and deletes the archives longest unused."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as beside:
        packed, room = Path(beside, target.name), _MAX_BYTES
        with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
            for path in files:
                if (room := room - path.stat().st_size) >= 0:
                    archive.write(path, path.name)
        packed.replace(target)
    ours = target.parent.glob(_NAME.format("[0-9a-f]" * _KEY_LENGTH))
    archives = sorted(ours, key=lambda path: path.stat().st_mtime)
    for path in archives[:-_MAX_ARCHIVES]:
        path.unlink()
