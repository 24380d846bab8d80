"""List the ops with their meanings, dtypes, aliases and standard bounds.

This is `xla-ops list`. It reads the catalogue and the standard config, and runs nothing. With
`--markdown` it prints docs/ops.md.
"""

import argparse
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance import config
from xla_ops.conformance.cases import ops_named
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.records import coverage
from xla_ops.reporting.text import WIDTH

_GROUPS = {
    "small floats": formats.FLOAT8S,
    "floats": formats.FLOATS,
    "complex": formats.COMPLEXES,
    "integers": formats.INTEGERS,
    "4-bit integers": formats.INT4S,
}
_ROW = "{:<20} {:<8} {:>6}  "
_PREFACE = """\
# Ops

`make docs` writes this page from the catalogue, and `xla-ops list NAME` prints a row. Bounds are the
standard's, in ULPs; matmul's is a multiple of its [forward bound](precision.md). `floats` are
float16, bfloat16, float32 and float64; `small floats` are those of 4, 6 and 8 bits; `integers` are
signed and unsigned, of 8 to 64 bits. Names may be in any letter case, with or without underscores.

The ops from `sum` to `conv` combine many elements, and their bounds are multiples of the rounding noise
that `compare` works out. They are checked in float16, bfloat16, float32 and int32, at several
[layouts](configs.md#array-ops), and the sign of a zero is not judged. The names `max` and
`min` mean `maximum` and `minimum`; `check` adds `reduce_max` and `reduce_min` to them.

The ops from `transpose` to `partition_id` are [structural](configs.md#structural-ops). They are not in
`xla_ops.ops`, and only `check` takes them. Their bounds are multiples of the noise too. Those from
`all_reduce` on are collectives, which need several devices.

The rows from `jnp.power` on are not in `xla_ops.ops`. Each is JAX's own function, tested as you
call it, with its default parameters. An order `n` or an exponent is an int32.

| Op | Meaning | Dtypes | Bound | Also named |
|---|---|---|---|---|"""
_OF_STABLEHLO = f"""
## StableHLO

Checks reach {len(coverage.CHECKED_BY)} of the {len(coverage.OPS)} ops of the StableHLO dialect.
JAX writes `exp2`, `fma` and `log2` only from version 0.12.2 on. For XLA, it calls a library in place of
`cholesky` on a CPU or a GPU, and of `triangular_solve` on a CPU. A report then lists those as unreachable.

Each is checked by the op of the same name, except for these:

| StableHLO | Checked by |
|---|---|"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="ops to show in full")
    parser.add_argument("--markdown", action="store_true", help="print a Markdown table")


def run(args: argparse.Namespace) -> int:
    standard = config.load("standard")
    named = [op for name in args.names for op in _members(name)]
    if args.markdown:
        print(_PREFACE)
        for op in named or catalog.ALL.values():
            meaning = _meaning(op).replace("|", r"\|").replace("*", r"\*")
            print(f"| {' | '.join([f'`{op.name}`', meaning, *_facts(op, standard).values()])} |")
        if not named:
            _print_stablehlo()
        return 0
    for op in named:
        print(op.name)
        facts = (f"{label}: {fact}" for label, fact in _facts(op, standard).items() if fact)
        for line in [_meaning(op), *facts]:
            print(textwrap.fill(line, WIDTH, initial_indent="    ", subsequent_indent="    "))
    if not named:
        _print_table(standard)
    return 0


def _members(name: str) -> list[Op]:
    """An op of ours by its name, or else those that check an op of StableHLO."""
    try:
        return catalog.members(name) or [catalog.find(name)]
    except UsageError:
        return ops_named(name)


def _print_stablehlo() -> None:
    print(_OF_STABLEHLO)
    for name, ops in sorted(coverage.CHECKED_BY.items()):
        if ops != [name]:
            print(f"| `{name}` | {_in_code(ops)} |")
    print("\nNo check reaches these:\n\n| StableHLO | Why not |\n|---|---|")
    for reason in dict.fromkeys(coverage.UNREACHED.values()):
        print(f"| {_in_code(n for n, r in coverage.UNREACHED.items() if r == reason)} | {reason} |")


def _in_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _print_table(standard: config.Config) -> None:
    print(_ROW.format("op", "takes", "bound") + "meaning")
    rows = {
        op.name if op.target is None else op.name.partition("_to_")[0]: op
        for op in catalog.ALL.values()
    }
    for name, op in rows.items():
        kinds = {_kind_letter(dtype) for dtype in op.dtypes}
        usual = [formats.FLOAT32] if formats.FLOAT32 in op.dtypes else op.dtypes[:1]
        bound = _bounds(op, standard, usual)
        if op.unit != "ulp" and bound != "exact":
            bound += "x"
        start = _ROW.format(
            name, " ".join(sorted(kinds, key="fcib".index)), bound if op.target is None else ""
        )
        print(start + textwrap.shorten(_meaning(op), WIDTH - len(start), placeholder=" ..."))
    print(
        "\nIt takes floats (f), complex numbers (c), integers (i) or bools (b). Bounds are for float32, in"
    )
    print(
        "ULPs; x marks a multiple of a bound on the rounding. `xla-ops list NAME` shows an op in full."
    )


def _kind_letter(dtype: DType) -> str:
    if dtype in formats.ALL_INTEGERS:
        return "i"
    return dtype.kind if dtype.kind in "cb" else "f"


def _meaning(op: Op) -> str:
    return op.meaning or " ".join((inspect.getdoc(op.function) or "").split())


def _facts(op: Op, standard: config.Config) -> dict[str, str]:
    return {
        "dtypes": _dtypes(op.dtypes) if op.target is None else "any other float or integer",
        "bound": _bounds(op, standard, op.dtypes),
        "also named": ", ".join(filter(None, (op.path, *op.aliases))),
    }


def _dtypes(dtypes: Sequence[DType]) -> str:
    names = {dtype: dtype.name for dtype in dtypes}
    for name, group in _GROUPS.items():
        if all(dtype in names for dtype in group):
            names |= dict.fromkeys(group, name)
    return ", ".join(dict.fromkeys(names.values()))


def _bounds(op: Op, standard: config.Config, among: Sequence[DType]) -> str:
    dtypes = defaultdict(list)
    for dtype in among:
        try:
            bound = f"{standard.bound(op, dtype) or 0:g}"
        except UsageError:
            bound = "none"
        dtypes["exact" if bound == "0" else bound].append(dtype)
    if len(dtypes) == 1:
        return next(iter(dtypes))
    return "; ".join(f"{bound} ({_dtypes(group)})" for bound, group in dtypes.items())
