"""Which line of source code an equation came from, and in which `jax.named_scope`.

JAX keeps the Python traceback of each equation. Its frames are sorted into the user's own, those of
an installed library such as Flax, and the system's: JAX, Python and this package.
"""

import functools
import itertools
import re
import sys
import sysconfig
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax
from jax.extend import core, source_info_util

from xla_ops import errors
from xla_ops.numbers import notation

_JAX = Path(jax.__file__).parent
# Beyond this frame lie the callers of a trace. Traces are cached, so those may be another call's.
_START_OF_TRACE = "trace_to_jaxpr"
# `einsum` opens a scope that is named after its subscripts.
_EINSUM = re.compile(r"[a-zA-Z., ]*(->[a-zA-Z. ]*|,[a-zA-Z.]+)")


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{notation.path(self.file)}:{self.number}"


class Origin(NamedTuple):
    user: Line | None
    """The innermost line outside installed packages."""
    library: Line | None
    """The innermost line of an installed package, if the equation was reached through one."""
    traceback: Any = None
    """The one that `user` was found in."""
    scopes: tuple[str | None, ...] = ()
    """The names of the scopes around it, the outermost first. None stands for a loop."""
    is_backward: bool = False
    """Whether it belongs to a backward pass. Its lines and scopes are then the forward pass's."""

    @property
    def line(self) -> Line | None:
        return self.user or self.library

    @property
    def scope(self) -> str:
        return "/".join(filter(None, self.scopes))

    def in_loop(self) -> "Origin":
        return self._replace(scopes=(*self.scopes, None))


NOWHERE = Origin(None, None)


class _Owner(Enum):
    USER = auto()
    LIBRARY = auto()
    SYSTEM = auto()


def here() -> Origin:
    """The origin of the running call, for equations that have no frame of the user's."""
    return _origin(source_info_util.current(), NOWHERE)


def origin(eqn: core.JaxprEqn, outer: Origin) -> Origin:
    """The origin of an equation, given that of the equation that holds it."""
    # The other entries are transformations, such as `vmap`.
    stack = [(type(entry).__name__, entry.name) for entry in eqn.source_info.name_stack.stack]
    return _origin(eqn.source_info, outer)._replace(
        scopes=(
            *outer.scopes,
            *(name for kind, name in stack if kind == "Scope" and not _EINSUM.fullmatch(name)),
        ),
        is_backward=outer.is_backward or ("Transform", "transpose") in stack,
    )


def callers(eqn: core.JaxprEqn) -> list[Line]:
    """The user's lines that led to an equation, the innermost first, as far as the nearest trace."""
    frames = itertools.takewhile(
        lambda frame: not frame.function_name.startswith(_START_OF_TRACE), _frames(eqn.source_info)
    )
    return [Line(f.file_name, f.line_num) for f in frames if _owner(f.file_name) is _Owner.USER]


def line_in_jax(eqn: core.JaxprEqn) -> Line | None:
    """The line in `jax.nn` or `jax.scipy` that made an equation, if one did."""
    folders = (str(_JAX / "_src" / "nn"), str(_JAX / "_src" / "scipy"))
    for frame in _frames(eqn.source_info):
        if frame.file_name.startswith(folders):
            return Line(frame.file_name, frame.line_num)
    return None


def running_jax_functions(eqn: core.JaxprEqn) -> set[str]:
    """The names of JAX's own functions that were running when an equation was made."""
    traceback, package = eqn.source_info.traceback, str(_JAX)
    codes: Sequence[CodeType] = traceback.raw_frames()[0] if traceback else ()
    return {code.co_name for code in codes if code.co_filename.startswith(package)}


def _frames(source_info: Any) -> Sequence[Any]:
    return source_info.traceback.frames if source_info.traceback else ()


def _origin(source_info: Any, outer: Origin) -> Origin:
    library = None
    for frame in _frames(source_info):
        owner = _owner(frame.file_name)
        if owner is _Owner.USER:
            return Origin(Line(frame.file_name, frame.line_num), library, source_info.traceback)
        if owner is _Owner.LIBRARY:
            library = library or Line(frame.file_name, frame.line_num)
        elif outer.user and frame.function_name.startswith(_START_OF_TRACE):
            break
    return Origin(outer.user, library or outer.library, outer.traceback)


@functools.cache
def _owner(file: str) -> _Owner:
    path = Path(file)
    if path.is_relative_to(_JAX) or path.is_relative_to(Path(errors.__file__).parent):
        return _Owner.SYSTEM
    if {"site-packages", "dist-packages"} & set(path.parts):
        return _Owner.LIBRARY
    pythons_own = (sysconfig.get_path(name) for name in ("stdlib", "scripts"))
    if file.startswith("<frozen") or any(map(path.is_relative_to, pythons_own)):
        return _Owner.SYSTEM
    # `pip install --target` puts packages in a folder of any name.
    roots = (Path(root) for root in sys.path if root and path.parent.is_relative_to(root))
    is_installed = any(root != path.parent and any(root.glob("*.dist-info")) for root in roots)
    return _Owner.LIBRARY if is_installed else _Owner.USER
