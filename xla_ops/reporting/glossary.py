"""The meaning of each word that the page uses, in groups, for a reader who is new to them."""

from xla_ops.records.plots import fault_name
from xla_ops.reporting import text

FIGURES = {
    "ULP": "a unit in the last place: the gap between two values of the dtype at the exact result. 0.5 is correct rounding",
    "want": "the exact result, rounded to the dtype. What the function gave is called got",
    "max abs": "the largest distance from the exact result. Max rel is the largest such distance over the result's size",
    "bound": "the largest error that passes. A comparison calls it the limit",
    "allowance": "the error that a test's tolerance allows at one input: atol + rtol * |exact|, or max_ulp if that is more",
    "margin": "the largest error as a multiple of its allowance. Over 1 fails",
    "score": "an element's error as a multiple of the rounding noise, or infinite for a fault. Over the limit fails",
    "rounding noise": "the error that sound arithmetic in the same dtype would make",
    "forward bound": "the largest error that rounding can give a matrix product, in any order of summing",
    "2.5x": "a figure marked x is not in ULPs, but a multiple of the allowance, the rounding noise or the forward bound",
    "coverage": "how many inputs or elements were judged. Unless it says “all”, the true error may be larger",
    "fault": "a result that no distance describes. Faults are counted apart from the error",
    "broken": "a property that the test asked for, such as monotonic or odd, does not hold",
    "subnormal": "one of the numbers nearest to zero, which many devices read or write as zero",
}
FAULTS = {fault_name(kind): meaning for kind, meaning in text.FAULTS.items()} | {
    "wrong value": f"{text.FAULTS['wrong']}. In configs and in Python this kind is called “wrong”",
    "nan or inf": "a comparison has a fault, but not at the element that it shows. In an integer it is a wrong value",
}
VERDICTS = {
    "pass": "within the bound, and with no fault but those that are allowed, as flushing often is",
    "known": "it has an error over the bound, or a fault, for a cause that the config states. A strict run fails on it",
    "fail": "it has such an error or fault, with no known cause",
    "error": "it raised, crashed or hung",
    "skipped": "the device or this jax lacks it",
    "measured": "it was held against no bound",
}
CHANGES = {
    "newly failing": "it fails or crashes now, and did not before. In a strict run, known counts as failing",
    "still failing": "it fails or crashes in both runs",
    "worse": "it has a worse verdict, a larger error, a new fault, or a failure that a crash had hidden. It may still pass",
    "failing by less": "something in it has improved and nothing is worse, but it still fails",
    "better": "the reverse of worse. Nothing in it is worse, and it does not fail",
    "changed in bits": "some results have other bits than before, but it is neither better nor worse",
    "new": "only the new report has it",
    "gone": "only the old report has it",
    "same": "it has the same bits as before, or neither run measured it",
}
OUTCOMES = {
    "wrong": "the function does not compute its formula, or overflows where that would not",
    "unstable": "the mathematics is right, but the function loses more to rounding than the problem must",
    "undecided": "nothing failed, but a wrong answer would have passed too, or the formula has no value",
}
CONTEXTS = {
    "jit": "compiled alone, with run-time operands",
    "eager": "run op by op",
    "constant": "all operands are compile-time constants",
    "literal": "the last operand, or a structural op's indices, padding and weights, are compile-time constants",
    "broadcast": "the last operand is one run-time scalar",
    "vmap": "called on scalars, under vmap",
    "sizes": "called on scalars and on arrays of many lengths",
    "fused": "compiled with another op before or after it",
    "grad": "the derivative is judged: with grad_x the one in the first operand, and so on",
    "accuracy": "the op is asked for the accuracy that the name ends with, through its argument `accuracy`",
    "default": "a matrix product at JAX's default precision",
    "tensorfloat32": "a matrix product at the precision tensorfloat32",
    "highest": "a matrix product at the highest precision",
    "explain": "a call of xla_ops.explain, which looks for the source of the error",
}
FAMILIES = {
    "given": "the arguments that the test gave",
    "normal": "a sample of the standard normal distribution, from which the others are made",
    "positive": "the sample's magnitudes",
    "tiny": "the sample divided by 1,024",
    "constant": "all elements are equal",
    "sparse": "most elements are zero",
    "ramp": "values that rise steadily along each axis",
    "zero row": "the first row is zero",
    "halves and integers": "multiples of 0.5, so that many elements tie",
    "dominant element": "one element of each row is far above the others",
    "one low row": "the first row is far below the others",
    "constants of the program": "the numbers that the function and its formula contain, and their neighbours",
    "the whole domain": "values that reach both ends of the stated domain",
    "the small end of the domain": "values near the end of the stated domain that is closest to zero",
    "offset": "a large number is added to every element",
    "negative offset": "a large number is subtracted from every element",
    "opposed offsets": "the arguments have large offsets of opposite signs",
    "large": "the sample times a large number",
    "outlier": "one element of each row is huge",
    "leading -inf": "each row starts with a run of -inf, as a mask does",
    "top rows -inf": "each column starts with a run of -inf",
    "masked row": "the first row is all -inf",
    "first NaN": "the first element is NaN",
    "last NaN": "the last element is NaN",
    "scale": "the sample times the number that follows, toward an end of the dtype's range",
}

# Each group has a heading and its words.
GROUPS = {
    "figure": ("Figures", FIGURES),
    "verdict": ("Verdicts", VERDICTS),
    "change": ("Changes between two reports", CHANGES),
    "fault": ("Kinds of fault", FAULTS),
    "outcome": ("Why a comparison of arrays fails", OUTCOMES),
    "context": ("Contexts: how the function was compiled", CONTEXTS),
    "family": ("Kinds of input in a comparison of arrays", FAMILIES),
}
