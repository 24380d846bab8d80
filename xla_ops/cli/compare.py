"""Hold a function of whole arrays against its formula, with no tolerance to guess.

This is `xla-ops compare`. It turns its options into a call of `xla_ops.compare`, prints the
comparison, and writes it to the outputs as a report of one case.
"""

import argparse
import re
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from xla_ops import catalog
from xla_ops.cli import options, outputs
from xla_ops.cli.options import BACKEND, EXPLAIN, PLATFORM, PLOT, option
from xla_ops.engine.compare import compare
from xla_ops.engine.loading import load_function
from xla_ops.engine.recording import PendingCase
from xla_ops.errors import UsageError
from xla_ops.explaining.api import of_comparison
from xla_ops.numbers import formats, notation

_ARRAY = re.compile(r"\s*(\w+)\s*[\[(]([\d\s,x]*)[\])]\s*", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(option, parser)
    parser.add_argument("function", metavar="module:function|file.py:function")
    add("--like L", "the formula, named in the same way (default: the function's own steps)")
    add(
        "--arg DTYPE[SHAPE]",
        "such as 'bf16[8,256]'; one for each argument",
        action="append",
        required=True,
    )
    add("--grad", "judge the backward pass too")
    add("--fixed N", "an argument, from 0, that keeps one normal sample", action="append", type=int)
    add("--domain N LOW HIGH", "the range of an argument's values", action="append")
    add(
        "--probabilities N",
        "an argument that sums to 1 along its last axis",
        action="append",
        type=int,
    )
    add(
        "--matrix N KIND",
        "such as 0 symmetric, 0 positive-definite or 0 triangular",
        action="append",
    )
    add(
        "--lengths N",
        "a length to vary, and then those to try (default: short and odd ones)",
        nargs="+",
        type=int,
    )
    add(
        "--inside D", "the dtype that it must compute in (default: the narrowest it takes or gives)"
    )
    add("--accumulator D", "the dtype that sums may be kept in (default: float32)")
    add("--seed N", "of the inputs (default: 0)", type=int, default=0)
    add(*PLATFORM)
    add(*BACKEND)
    add(*PLOT)
    add(*EXPLAIN)
    add("--json", "print the comparison as JSON")
    outputs.add_arguments(parser, runs=True)


def run(args: argparse.Namespace) -> int:
    with outputs.recorded(args) as entry:
        return _run(args, entry)


def _run(args: argparse.Namespace, entry: PendingCase) -> int:
    plot = options.plot_path(args.plot)
    domain: dict[int, Any] = dict.fromkeys(args.probabilities or (), "probabilities")
    for position, *ends in args.domain or ():
        domain[_position("--domain", position)] = tuple(
            float(notation.parse(end, formats.FLOAT64)) for end in ends
        )
    domain |= {_position("--matrix", position): kind for position, kind in args.matrix or ()}
    first, *others = args.lengths or [None]
    function = _function(args.function)
    shared = {
        "like": args.like and _function(args.like),
        "device": args.platform,
        **{
            name: getattr(args, name)
            for name in ("grad", "inside", "accumulator", "seed", "backend")
        },
    }
    comparison = compare(
        function,
        *map(_array, args.arg),
        fixed=args.fixed or (),
        domain=domain,
        lengths={first: others} if others else first,
        **shared,
    )
    comparison = replace(comparison, again=comparison.again and outputs.command(args))
    entry.add(summary=str(comparison))
    print(comparison.to_json() if args.json else comparison)
    if args.explain and comparison.count and not comparison and (worst := comparison.worst):
        why = options.print_explanation(args, lambda: of_comparison(function, worst.args, shared))
        entry.add(explanation=why)
    if plot and comparison.count:
        comparison.plot(plot)
    elif plot:
        print("there is nothing to plot, since no element was judged", file=sys.stderr)
    return int(comparison.verdict != "pass")


def _position(option: str, text: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"{option} starts with an argument's position, from 0; got {text!r}")
    return int(text)


def _function(spec: str) -> Any:
    function = load_function(spec)
    return catalog.members(function)[0].function if isinstance(function, str) else function


def _array(text: str) -> jax.ShapeDtypeStruct:
    if not (match := _ARRAY.fullmatch(text)):
        raise UsageError(f"an argument is a dtype and a shape, such as 'bf16[8,256]'; got {text!r}")
    shape = tuple(map(int, re.findall(r"\d+", match[2])))
    return jax.ShapeDtypeStruct(shape, formats.dtype_named(match[1]))
