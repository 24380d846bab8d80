"""Measure the error of an op, or of your own function.

This is `xla-ops measure`. It prints the measurement, and writes it to the outputs as a report of
one case. Given a bound, a tolerance or a property, it judges the measurement as `assert_accurate`
does, and exits 1 on a failure.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from xla_ops.cli import options, outputs
from xla_ops.cli.options import BACKEND, EXPLAIN, PLATFORM, PLOT, option
from xla_ops.conformance import flushing, reproducers
from xla_ops.conformance.budget import Budget, plain_budget
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import CHUNK, Given
from xla_ops.engine.loading import load_function
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.mixing import checked_elementwise
from xla_ops.engine.properties import properties_named, with_properties
from xla_ops.engine.recording import PendingCase
from xla_ops.engine.references.derivative import derivative
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.errors import UsageError
from xla_ops.explaining.api import of_faults
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import DType
from xla_ops.numbers.notation import printable
from xla_ops.records import serialization
from xla_ops.records.measurements import Finding, Measurement, PropertyName
from xla_ops.reporting import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(option, parser)
    parser.add_argument("function", metavar="OP|module:function|file.py:function")
    add("--dtype D", "of the operands; repeat it for one each (default: float32)", action="append")
    add("--like L", "the right answer: an op, or a formula as module:function or file.py:function")
    add("--derivative N", "measure the derivative in operand N, from 0", type=int)
    exclusive = parser.add_mutually_exclusive_group()
    option(exclusive, "--inputs auto|all|N", "which inputs to try (default: auto)", default="auto")
    option(exclusive, "--at X", "try one input, in decimal or hex: a value per operand", nargs="+")
    add("--domain LOW HIGH", "inclusive; repeat it for one per operand", action="append")
    add(
        "--context C",
        f"how the function is compiled: {', '.join(CONTEXTS)} (default: jit)",
        default="jit",
        type=str.lower,
    )
    add(
        "--shape N",
        "of the arrays that the function gets (default: long and flat)",
        nargs="+",
        type=int,
    )
    add("--seed N", "of the sample (default: 0)", type=int, default=0)
    add(*PLATFORM)
    add(*BACKEND)
    add("--max-ulp N", "exit 1 on a larger error, or on a fault that is not allowed", type=float)
    add(
        "--allow KIND",
        "a kind of fault that passes, or none (default: flushed, where the device flushes)",
        action="append",
    )
    add("--atol A", "an error up to A + R * |exact| passes", type=float, default=0.0)
    add("--rtol R", "see --atol; either can stand in for --max-ulp", type=float, default=0.0)
    add(
        "--property P",
        f"exit 1 unless the function has it: {', '.join(get_args(PropertyName))}",
        action="append",
    )
    add(*PLOT)
    add(*EXPLAIN)
    add("--json", "print the measurement as JSON")
    outputs.add_arguments(parser, runs=True)


def run(args: argparse.Namespace) -> int:
    with outputs.recorded(args) as entry:
        return _run(args, entry)


def _run(args: argparse.Namespace, entry: PendingCase) -> int:
    allowance = Allowance.checked(args.max_ulp, args.atol, args.rtol)
    bounded = allowance != Allowance()
    if args.allow and not bounded:
        raise UsageError("--allow goes with --max-ulp, --atol or --rtol")
    plot = options.plot_path(args.plot)
    function, like = load_function(args.function), args.like and load_function(args.like)
    if args.derivative is not None:
        function = derivative(function, args.derivative)
        like = like and derivative(like, args.derivative)
    allow = [kind for kind in args.allow or ["flushed"] if kind.lower() != "none"]
    budget = plain_budget(allowance, allow) if bounded else None
    dtypes = [formats.dtype_named(name) for name in args.dtype or ["float32"]]
    experiment = prepare(
        function,
        like=like,
        shape=args.shape,
        dtype=_one_or_all(dtypes),
        inputs=_one_input(args.at, dtypes) if args.at else _inputs(args.inputs),
        domain=args.domain and _one_or_all([tuple(map(_number, pair)) for pair in args.domain]),
        context=args.context,
        seed=args.seed,
        device=args.platform,
        backend=args.backend,
    )
    experiment = replace(experiment, digests=entry.wanted)
    properties = properties_named(args.property or (), experiment)
    measurement, findings = (
        _measure_against(args, experiment, budget) if budget else (experiment.measure(), [])
    )
    checked_elementwise(measurement, experiment.target)
    any_flushing = bool(args.allow and budget and "flushed" in budget.faults)
    measurement = with_properties(measurement, experiment, properties, any_flushing=any_flushing)
    problems = printable(
        text.problems(measurement, findings)
        if budget
        else "\n".join(text.broken_properties(measurement))
    )
    entry.measured(measurement, experiment.target.device)
    if budget or properties:
        entry.judged(findings, problems)
    print(
        serialization.to_json(measurement).decode().rstrip()
        if args.json
        else printable(str(measurement))
    )
    if problems:
        print(f"\nFAILED\n{problems}", file=sys.stderr if args.json else sys.stdout)
    non_finite = [f.witness for kind, f in measurement.faults.items() if kind in ("nan", "inf")]
    witnesses = [*non_finite, *filter(None, [measurement.worst_margin or measurement.worst])]
    if args.explain and witnesses:
        why = options.print_explanation(args, lambda: of_faults(experiment, witnesses))
        entry.add(explanation=why)
    if plot:
        measurement.plot(plot)
    return 1 if problems else 0


def _measure_against(
    args: argparse.Namespace, experiment: Experiment, budget: Budget
) -> tuple[Measurement, list[Finding]]:
    if not args.allow:
        budget = flushing.as_measured(budget, experiment.target, experiment.metric)
    measurement, findings = budget.hold(experiment)
    target = [args.function, *(word for dtype in args.dtype or () for word in ("--dtype", dtype))]
    for name in ("like", "derivative", "platform", "backend"):
        if (value := getattr(args, name)) is not None:
            target += [f"--{name}", str(value)]
    inputs = ["--inputs", args.inputs, "--seed", str(args.seed)]
    inputs += [word.strip() for pair in args.domain or () for word in ("--domain", *pair)]
    if not args.at:
        write = reproducers.as_command(experiment, target, inputs)
        findings = [*reproducers.attached(findings, experiment, budget, write)]
    return measurement, findings


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _inputs(word: str) -> str | int:
    word = word.strip().lower()
    return int(word) if word.isdecimal() else word


def _number(word: str) -> int | float:
    try:
        return int(word)
    except ValueError:
        return float(notation.parse(word, formats.FLOAT64))


def _one_input(words: list[str], dtypes: list[DType]) -> Given:
    operand_dtypes = dtypes * len(words) if len(dtypes) == 1 else dtypes
    if len(operand_dtypes) != len(words):
        raise UsageError(
            f"--at has {len(words)} value(s), but there are {len(operand_dtypes)} dtypes"
        )
    # It fills an array as long as a check's, so that the same machine code computes it.
    return Given(
        [np.array([notation.parse(*pair)]) for pair in zip(words, operand_dtypes, strict=True)],
        repeat_to=CHUNK,
    )
