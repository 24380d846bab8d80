"""Works out how much memory judging a function of arrays will take, before anything runs.

A job that will not fit is refused at once. One that barely fits runs on one thread.
"""

import math
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from xla_ops.domains.mirror import MAX_MIRRORED
from xla_ops.engine.inputs.families import Slot
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.pieces import Pieces, ways_to_cut
from xla_ops.errors import UsageError
from xla_ops.program.program import Constant, Program, Variable

# These are calibrated by `python -m benchmarks.ports costs`. Scoring an output holds so many float64 arrays of its
# size, and so many of those stay until the call's other outputs are done.
_SCORING_ARRAYS, _LASTING_ARRAYS = 18, 10
# The samples of all kinds of noise together, for each of which a trunk's results are kept.
_SAMPLES = 32
# Less than this is not worth asking the system about.
_NEGLIGIBLE = 1 << 27
# The compiler, and the stacks and heaps of new threads.
_OVERHEAD = 1 << 28
# For each version of control groups: its folder, and its names for the limit, the use and the cache.
_CONTROL_GROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
)


def available() -> int:
    """The bytes that this process may still take."""
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - process.memory_info().vms)
        rooms += _room_in_control_groups()
    return max(min(rooms), 0)


def _room_in_control_groups() -> Iterator[int]:
    """Under the limit of each group that the process is in, such as a container's or a batch job's."""
    paths = {Path("/")}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            path = Path(line.split(":", 2)[2])
            paths.update([path, *path.parents])
    for root, limit, use, cache in _CONTROL_GROUPS:
        for folder in (Path(f"{root}{path}") for path in paths):
            # A group without a limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                words = (folder / "memory.stat").read_text().split()
                yield room + int(words[words.index(cache) + 1])


def fits(needed: int) -> bool:
    return needed < _NEGLIGIBLE or needed + _OVERHEAD <= available()


def require(needed: int, what: str) -> None:
    """Refuses a job that needs more bytes than there are. `what` starts the sentence."""
    if not fits(needed):
        raise UsageError(
            f"{what} would need about {(needed + _OVERHEAD) / 1e9:,.1f} GB of memory, and "
            f"{available() / 1e9:,.1f} GB is available. Test it at a smaller size"
        )


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """A scope in which a `MemoryError` becomes a usage error, since the estimate may be too low."""
    try:
        yield
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise UsageError(f"{what} ran out of memory{detail}. Test it at a smaller size") from None


def peak(program: Program, stored: Container[Variable] = ()) -> int:
    """The most bytes that one run of a program in float64 holds, if `stored` variables stay narrow."""
    sizes = {x: _wide(x) for x in program.parameters if x not in stored}
    live = most = sum(sizes.values())
    for equation, freed in program.freed_after:
        is_view = equation.name in ("broadcast_in_dim", "iota")
        sizes |= {x: 0 if is_view or x in stored else _wide(x) for x in equation.results}
        live += sum(sizes[x] for x in equation.results)
        # Noise copies an equation's operands. Only a dot widens weights in blocks.
        widens = equation.name not in ("dot_general", "gather") and not equation.bodies
        widens = widens and not any(x in stored for x in equation.results)
        copies = sum(_wide(x) for x in equation.operands if widens or x not in stored)
        inside = max((peak(body, stored) for body in equation.bodies), default=0)
        most = max(most, live + copies + inside)
        live -= sum(sizes.pop(x, 0) for x in freed)
    return most


def _of_split(formula: ArrayFormula, pieces: Pieces) -> tuple[int, int]:
    """The peak of one run, and what is kept of each run of the trunk."""
    split = pieces.splits[formula]
    trunk, tail = split.trunk, split.tail(pieces.step)
    passed = zip(trunk.results, tail.parameters, strict=True)
    weights = {part for whole, part in passed if whole in formula.stored}
    views = {equation.result for equation in trunk.equations if equation.name == "iota"}
    kept = sum(map(_wide, {*trunk.results} - formula.stored - views))
    return max(peak(trunk, formula.stored), peak(tail, weights)), kept


def _wide(x: Variable) -> int:
    return 8 * x.size if x.is_float else _narrow(x)


def _narrow(x: Variable | Slot) -> int:
    return math.prod(x.shape) * getattr(x.dtype, "itemsize", 8)


def _is_shared(slot: Slot) -> bool:
    """Whether XLA's CPU backend can use the given array without a copy, as it can one of JAX's."""
    given = slot.given
    return isinstance(given, np.ndarray) and given.flags.c_contiguous and not given.ctypes.data % 64


@dataclass(frozen=True)
class Plan:
    """How a function is to be judged, and the bytes that this takes."""

    pieces: Mapping[int, Pieces]
    """By their numbers, the outputs that are judged in pieces."""
    threads: int
    needed: int


def plan(
    formula: ArrayFormula,
    gradient: ArrayFormula | None,
    own: ArrayFormula | None,
    slots: Sequence[Slot],
    *,
    hard: bool,
) -> Plan:
    """The fastest way that fits, or else the smallest. `hard` says that families are drawn."""
    formulas = [each for each in (formula, gradient, own) if each]
    outputs = [*formula.program.results, *(gradient.program.results if gradient else ())]
    drawn = [x for x in slots if x.given is None or (hard and not x.fixed)]
    # The device's copy of the arguments, and a family in float64 while it is made.
    inputs = sum(_narrow(x) for x in slots if not _is_shared(x)) + 2 * sum(map(_narrow, drawn))
    inputs += 3 * 8 * max((math.prod(x.shape) for x in drawn), default=0)
    # The compiler makes two copies of the weights that a function closes over.
    inputs += 2 * sum(_narrow(x) for x in (own or formula).stored if isinstance(x, Constant))
    # Each result with its true value, its score and a mask. The worst so far is kept as well.
    results = sum(_narrow(x) + 17 * x.size for x in outputs) * (2 if hard else 1)
    # A literal that may have been rounded is moved as a whole.
    literals = max(sum(map(_wide, each.uncertain_literals)) for each in formulas)

    def needed(pieces: Mapping[int, Pieces], threads: int) -> int:
        sizes = [8 * x.size for number, x in enumerate(outputs) if number not in pieces]
        run = max(peak(each.without(pieces).program, each.stored) for each in formulas)
        scoring = _SCORING_ARRAYS * max(sizes, default=0) + _LASTING_ARRAYS * sum(sizes)
        for number, way in pieces.items():
            runs, kept = zip(*(_of_split(each, way) for each in formulas), strict=True)
            run = max(run, *runs)
            piece = 8 * outputs[number].size * way.step // way.length
            scoring += _SAMPLES * max(kept) + (_SCORING_ARRAYS + _LASTING_ARRAYS) * piece
        mirrors = sum(min(8 * each.work, MAX_MIRRORED) for each in formulas)
        values = results + scoring + threads * (run + literals)
        return inputs + mirrors + values * formula.dtype.itemsize // 8

    pieces: dict[int, Pieces] = {}
    # The slopes at a kink are found from a whole gradient.
    for number in range(0 if gradient else len(outputs)):
        ways = [pieces, *({**pieces, number: way} for way in ways_to_cut(formulas, number))]
        pieces = min(ways, key=lambda way: needed(way, 1)) if len(ways) > 1 else pieces
    if formula.is_worth_threads and fits(with_two := needed(pieces, 2)):
        return Plan(pieces, 2, with_two)
    return Plan(pieces, 1, needed(pieces, 1))
