"""Plants a fault or a rewrite in a port by replacing lines of its source, so its line is known."""

import re
import runpy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

# How the faulty line chooses its layer. In a scan the index is traced, so the choice is an equation.
CHOICES = {
    "loop": "({wrong}) if layer == {layer} else ({right})",
    "scan": "jax.lax.cond(layer == {layer}, lambda: {wrong}, lambda: {right})",
}
LAYOUTS = tuple(CHOICES)

# For each name that a port assigns to, an expression that leaves the model's result as it was.
Rewrite = dict[str, str]

# The edited sources stay until the process ends, since an explanation quotes their lines.
_FOLDER = tempfile.TemporaryDirectory(prefix="ports-")


class Fault(NamedTuple):
    """In one layer, the name `target` gets the value of the expression `wrong`."""

    target: str
    wrong: str
    layer: int
    rewrites: tuple[str, ...] = ()
    """The names of harmless rewrites that are made too, in every layer."""


class Planted(NamedTuple):
    function: Callable[..., jax.Array]
    layout: str
    file: str
    line: int | None
    layer: int | None

    def is_faulty_line(self, file: str, line: int) -> bool:
        return Path(file).name == Path(self.file).name and line == self.line

    def is_faulty_layer(self, scope: str, iteration: tuple[int, ...]) -> bool:
        if self.layout == "scan":
            return tuple(iteration[:1]) == (self.layer,)
        return f"layer_{self.layer}" in scope.split("/")


def plant(
    source: str, layout: str, fault: Fault | None = None, rewrites: Sequence[Rewrite] = ()
) -> Planted:
    """Returns the function called `layout` in the source, after the rewrites and then the fault."""
    lines = source.splitlines()
    for rewrite in rewrites:
        for target, expression in rewrite.items():
            lines[_assignment(lines, target)] = f"    {target} = {expression}"
    line = layer = None
    if fault:
        index = _assignment(lines, fault.target)
        right = lines[index].partition(" = ")[2]
        chosen = CHOICES[layout].format(wrong=fault.wrong, right=right, layer=fault.layer)
        lines[index] = f"    {fault.target} = {chosen}"
        line, layer = index + 1, fault.layer
    file = _written("\n".join(lines))
    return Planted(runpy.run_path(file)[layout], layout, file, line, layer)


def in_float64(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Returns a copy of a model that has float64 wherever its source says float32."""
    source = Path(function.__code__.co_filename).read_text().replace("jnp.float32", "jnp.float64")
    return runpy.run_path(_written(source))[function.__name__]


def _assignment(lines: list[str], target: str) -> int:
    found = [index for index, line in enumerate(lines) if re.match(rf"    {target} = ", line)]
    if len(found) != 1:
        raise ValueError(f"the port assigns to {target!r} on {len(found)} lines, and not on one")
    return found[0]


def _written(source: str) -> str:
    with tempfile.NamedTemporaryFile(
        "w", prefix="port_", suffix=".py", dir=_FOLDER.name, delete=False
    ) as file:
        file.write(source + "\n")
    return file.name
