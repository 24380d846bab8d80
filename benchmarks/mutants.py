"""Counts how often `compare` fails sound library code, and passes mutants of it, beside `allclose`.

A case is a function in one dtype, with or without its backward pass. A mutant has one equation of a
case's jaxpr changed. It is left out if XLA, running both in float64 on normal inputs, finds that no
result changes by more than one rounding. Only cases that pass are mutated.
"""

import argparse
import itertools
import multiprocessing
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import library_code
import mutation
import numpy as np

import xla_ops
from xla_ops.program import jaxprs

# For each dtype, the bits of the exponent and the mantissa of a narrower one: bfloat16 or float8.
NARROWER = {"float32": (8, 7), "bfloat16": (5, 2), "float16": (5, 2)}
# The tolerances of `allclose` that are usual for each dtype.
TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2, "float16": 1e-3}


class Case(NamedTuple):
    name: str
    dtype: str
    backward: bool

    def __str__(self) -> str:
        return f"{self.name}, {self.dtype}, {'backward' if self.backward else 'forward'}"

    def compare(self, function: Any) -> Any:
        code = library_code.CODE[self.name]
        like = library_code.FORMULAS.get(self.name, code.function)
        return xla_ops.compare(
            function, *code.specs(self.dtype), like=like, grad=self.backward, domain=code.domain
        )


class Judged(NamedTuple):
    mutation: mutation.Mutation
    fails_compare: bool
    fails_allclose: bool


def normal_inputs(case: Case, closed: Any) -> list[Any]:
    """Values of the case's dtype for a flat pass. Only plain arguments have domains."""
    rng, domain, inputs = np.random.default_rng(0), library_code.CODE[case.name].domain, []
    for index, aval in enumerate(closed.in_avals):
        values = rng.normal(size=aval.shape)
        if domain.get(index) == "probabilities":
            values = np.exp(values) / np.exp(values).sum(-1, keepdims=True)
        elif index in domain:
            values = rng.uniform(*domain[index], aval.shape)
        inputs.append(values.astype(aval.dtype))
    return inputs


def results(flat_pass: Any, inputs: list[Any]) -> Any:
    # One equation at a time, since compiling each mutant would be most of the time.
    with jax.disable_jit():
        return np.concatenate([np.ravel(x) for x in flat_pass(*inputs)], dtype=float)


@np.errstate(all="ignore")
def judge(case: Case, most: int, seed: int) -> tuple[str, list[Judged]]:
    """The text of the case's own comparison if it does not pass, and up to `most` mutants."""
    code, narrow = library_code.CODE[case.name], NARROWER[case.dtype]
    if not (sound := case.compare(lambda *args: code.function(*args))):
        return str(sound), []
    if not most or case.name in library_code.NOT_IN_FLOAT64:
        return "", []
    closed = mutation.pass_of(code.function, code.specs(case.dtype), case.backward)
    inputs, candidates = normal_inputs(case, closed), [*mutation.mutations(closed)]
    with jax.enable_x64(True):
        wide = mutation.pass_of(code.function, code.specs("float64"), case.backward)
        if [*mutation.mutations(wide)] != candidates:
            return "", []
        wide_inputs = [x.astype(float) for x in inputs]
        true = results(lambda *x: jaxprs.evaluate(wide.jaxpr, wide.consts, x), wide_inputs)
    usual = results(lambda *x: jaxprs.evaluate(closed.jaxpr, closed.consts, x), inputs)
    rounding = float(jnp.finfo(case.dtype).eps) / 2 * abs(true) + 1e-12 * abs(true).max()
    judged: list[Judged] = []
    for index in np.random.default_rng([seed, len(str(case))]).permutation(len(candidates)):
        if len(judged) == most:
            break
        with jax.enable_x64(True):
            changed = results(mutation.mutated(wide, candidates[index], narrow), wide_inputs)
        if not np.all(abs(changed - true) <= rounding):
            mutant, tolerance = (
                mutation.mutated(closed, candidates[index], narrow),
                TOLERANCES[case.dtype],
            )
            verdict = case.compare(mutation.with_pass(code.function, mutant, case.backward)).verdict
            is_close = np.allclose(results(mutant, inputs), usual, tolerance, tolerance)
            judged.append(Judged(candidates[index], verdict in ("wrong", "unstable"), not is_close))
    return "", judged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--mutants", type=int, default=6, help="for each case, at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    cases = map(Case._make, itertools.product(library_code.CODE, NARROWER, (False, True)))
    cases = [
        case
        for case in cases
        if re.search(args.pattern, str(case)) and case[:2] not in library_code.NOT_ON_CPU
    ]
    counts: Counter[Any] = Counter()
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        outcomes = pool.map(partial(judge, most=args.mutants, seed=args.seed), cases, chunksize=6)
        for case, (alarm, judged) in zip(cases, outcomes, strict=True):
            if alarm:
                counts["alarms"] += 1
                print(f"{case} does not pass: {alarm}", flush=True)
            for each in judged:
                for kind in (each.mutation.kind, "all"):
                    counts.update({(kind, "mutants"): 1, (kind, "compare"): each.fails_compare})
                    counts[kind, "allclose"] += each.fails_allclose
                if not each.fails_compare:
                    print(f"{case} passes with {each.mutation}", flush=True)
    print(f"\n{counts['alarms']} of {len(cases)} sound cases do not pass\n")
    print("| Change | Mutants | `compare` fails | `allclose` fails |\n|---|--:|--:|--:|")
    for kind in sorted({key[0] for key in counts if isinstance(key, tuple)}):
        print(
            f"| {kind} | {counts[kind, 'mutants']} | {counts[kind, 'compare']} | {counts[kind, 'allclose']} |"
        )


if __name__ == "__main__":
    main()
