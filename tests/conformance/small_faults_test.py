"""No deviation hides a small error or a NaN where the device's own result is good."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests.conformance.samples import sample
from tests.helpers import thorough
from xla_ops import catalog
from xla_ops.conformance import config
from xla_ops.conformance.cases import Case, absence, experiment_of
from xla_ops.conformance.selectors import GRADIENTS
from xla_ops.engine.metrics.regions import quantities
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.references.derivative import Derivative
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats

HERE = config.for_device(jax.devices("cpu")[0])
SMALL_ERROR = 1e-3
# A result is good if its error is this many times smaller than the planted one.
FAR_BETTER = 32
# Rounding noise is tiny at some inputs, by luck that differs between processors. So a result counts
# as good only if the results at this many inputs around it are good too.
NEIGHBOURS = 16
# How many inputs of a region get plants, and at how many excused plants the device is run.
INPUTS_PER_ENTRY, SUSPECTS = 128, 32

_BETA_SLOPES = [(op, "float32", slope) for op in ("beta", "betaln") for slope in GRADIENTS[:2]]
# The op, dtype and context of each case that still hides a plant at some inputs, and why.
HIDES_SMALL_ERRORS = {
    # Near a zero of the function, a bound for the worst case is far above the usual noise.
    ("betaln", "float32", "jit"),
    ("hyp1f1", "float32", "jit"),
    ("hyp1f1", "float32", "grad_z"),
    ("hyp2f1", "float32", "jit"),
    ("hyp2f1", "float32", "grad_w"),
    ("sinc", "float32", "grad_x"),
    # Just above underflow, any of zeta's terms may be flushed.
    ("polygamma", "float32", "grad_y"),
    ("zeta", "float32", "jit"),
    # The bound is that of two digammas that cancel, which jax 0.12.2 avoids for some operands.
    *_BETA_SLOPES,
}
HIDES_NAN = {
    # No model says if the continued fraction converges before it overflows.
    *((op, "float16", "jit") for op in ("exp1", "expi", "expn")),
    ("expn", "float64", "jit"),
    ("expn", "float32", "grad_y"),
    # No model says which products overflow, or with which signs.
    *((op, "float32", "grad_x") for op in ("i0", "i1")),
    ("jnp.power", "float32", "grad_y"),
    # The models do not say at which zeros and infinities Annex G's result is recovered.
    *((op, "complex64", "jit") for op in ("div", "real_div")),
    # The region is a box around the inputs that a rounded step can take past the largest number.
    *(("hypot", dtype, "jit") for dtype in ("float8_e4m3fn", "float8_e4m3fnuz")),
    # One entry covers many ops at the smallest number, which these do not always turn into NaN.
    *((op, "float8_e8m0fnu", "jit") for op in ("add", "maximum", "pow", "atan2")),
    *_BETA_SLOPES,
}
# The op and the attribute of each miscompile whose entry excuses any wrong result in its forms.
BOUNDS_NOTHING = {
    # The result holds stray memory.
    ("reduce_window", "base_dilation"),
    ("conv_general_dilated", "padding<0"),
    # The result holds other elements of the operand, and no model says which.
    ("dynamic_slice", "before=dynamic_slice"),
    ("conv_general_dilated", "before=crop_and_interior_pad"),
    ("reduce_window", "before=crop_and_interior_pad"),
}


def around(operands, distance):
    """Each input, and others within a relative `distance` or a few ULPs. Integers stay as they are."""
    rng = np.random.default_rng(0)
    for operand in operands:
        repeated = np.repeat(operand[:, np.newaxis], NEIGHBOURS, axis=1)
        if formats.is_inexact(operand.dtype):
            reach = max(distance, 2.0 ** (3 - formats.format_of(operand.dtype).precision))
            factors = 1 + rng.uniform(-reach, reach, (operand.size, NEIGHBOURS - 1))
            moved = formats.rounded(formats.widen(repeated[:, 1:]) * factors, operand.dtype)
            repeated[:, 1:] = np.where(np.isfinite(moved), moved, repeated[:, 1:])
        yield repeated.ravel()


def is_good(name, context, right, operands, tolerance):
    """At which inputs the device is within a relative `tolerance`, there and all around."""
    function, nearby = catalog.ALL[name].function, []
    for near, far in zip(around(operands, 0), around(operands, 2.0**-10), strict=True):
        nearby.append(np.concatenate([near, far]))
    if context in GRADIENTS:
        function = Derivative(function, GRADIENTS.index(context))
    with jax.enable_x64(any(formats.needs_x64(operand.dtype) for operand in operands)):
        got = formats.widen(np.asarray(jax.jit(function)(*nearby)))
    want = formats.widen(right.reference.rounded(nearby, right.dtype))
    close = np.isfinite(want) & (np.abs(got - want) <= tolerance * np.abs(want))
    return (close | (got == want)).reshape(2, -1, NEIGHBOURS).all(axis=(0, 2))


@np.errstate(all="ignore")
def hidden_plants(known, name, dtype, context):
    """The plants that `known` excuses though the device is good, with the inputs of each."""
    right, operands, want = sample(name, dtype, context)
    budget = dataclasses.replace(HERE, deviations=(known,)).budget(
        catalog.ALL[name], dtype, context
    )
    inside = budget.exemptions[0].region.contains(quantities(operands, formats.split(want)))
    # Outside its domain a function's loop may never end.
    for operand, domain in zip(operands, catalog.ALL[name].domains(dtype), strict=False):
        if domain:
            inside &= (domain[0] <= operand) & (operand <= domain[1])
    which = np.random.default_rng(0).permutation(np.flatnonzero(inside & ~np.isnan(want)))
    fmt, which = formats.format_of(right.dtype), which[:INPUTS_PER_ENTRY]
    # A narrow format is too coarse for the small error, and gets one well over its bound.
    error = max(SMALL_ERROR, 4 * (budget.max_ulp + 1) * 2.0 ** (1 - fmt.precision))
    plants, case = [], (name, dtype.name, context)
    if error < 0.5 and case not in HIDES_SMALL_ERRORS:
        plants += [1 + error, 1 - error]
    if fmt.has_nan and case not in HIDES_NAN:
        plants.append(np.nan)
    which, factors = (each.ravel() for each in np.meshgrid(which, plants))
    got = formats.rounded(formats.widen(want[which]) * factors, right.dtype)
    # A factor leaves a zero or an infinity as it is, and is lost in the rounding of a subnormal.
    is_normal = np.isfinite(got) & (np.abs(formats.widen(got)) >= fmt.tiny) & (got != want[which])
    planted = np.flatnonzero(is_normal | np.isnan(factors))
    if not planted.size:
        return []
    outcome = Outcome([o[which] for o in operands], got, np.arange(got.size), (got.size,)).at(
        planted
    )
    excused = np.flatnonzero(budget.verdicts(Ulps(right.reference).judge(outcome)) == "known")
    if not excused.size:
        return []
    suspects = outcome.at(np.random.default_rng(0).permutation(excused)[:SUSPECTS])
    hidden = suspects.at(is_good(name, context, right, suspects.operands, error / FAR_BETTER))
    return list(zip(*hidden.operands, hidden.got, strict=True))


class SmallFaultTest(parameterized.TestCase):
    def test_the_miscompiles_that_nothing_bounds_are_listed(self):
        unbounded = {
            (op, *exemption.attributes)
            for known in config.load("cpu").deviations
            for op in known.ops
            for exemption in known.exemptions.values()
            if catalog.ALL[op].has_forms and not exemption.symptom
        }
        self.assertEqual(unbounded, BOUNDS_NOTHING)

    @parameterized.named_parameters(
        (f"_{index}_{known.ops[0]}_{known.contexts[0]}", known)
        for index, known in enumerate(HERE.deviations)
        # The device runs under a plain `jit` here, which says nothing of a fault in another context.
        if catalog.ALL[known.ops[0]].elementwise and known.contexts[0] in ("jit", *GRADIENTS)
    )
    @thorough(except_for=["*_gammainc_jit", "*_polygamma_jit"])
    def test_is_not_hidden_by(self, known):
        # An entry's dtypes share its formulas, so one of them stands for all.
        dtype = next(d for d in (formats.FLOAT32, *known.exemptions) if d in known.exemptions)
        context = known.contexts[0]
        for name in known.ops:
            # A conversion's entries name exact results, and its function needs a dtype too.
            op = catalog.ALL[name]
            is_float = formats.is_inexact(op.result(dtype)) and op.target is None
            if is_float and not absence(Case(name, dtype, "quick")):
                hidden = hidden_plants(known, name, dtype, context)
                self.assertEmpty(hidden, f"{name} in {dtype}: the operands and the plant")

    @parameterized.parameters(
        ("gammainc", None, lambda a, x: (a > 1000) & (x < a), 1.002),
        ("gammainc", None, lambda a, x: (a > 300) & (a < 3000), 0.999),
        ("gammainc", 1, lambda a, x: a > 1000, 1.001),
        ("gammaincc", None, lambda a, x: (a > 1000) & (x > a), 1.003),
        ("betainc", None, lambda a, b, x: a > 1000, 1.002),
        ("betainc", None, lambda a, b, x: b > 1000, 0.999),
        ("betainc", 2, lambda a, b, x: a + b > 1000, 1.001),
    )
    @thorough(except_for=["0", "4"])
    def test_is_told_from_rounding_noise_of_its_size(self, name, gradient, where, factor):
        op, case = catalog.ALL[name], Case(name, formats.FLOAT32, "quick", gradient=gradient)

        def wrong(*operands):
            result = op.function(*operands)
            # Near 1 the plant would leave the function's range, and fail for that alone.
            return jnp.where(where(*operands) & (result < 0.9), factor * result, result)

        budget = HERE.budget(op, case.dtype, case.variant)
        findings = budget.hold(experiment_of(case, wrong, jax.devices("cpu")[0], 0))[1]
        failures = [f.witness for f in findings if f.kind == "ulp" and not f.cause]
        self.assertNotEmpty(failures)
        self.assertTrue(where(*map(float, failures[0].inputs)))


if __name__ == "__main__":
    absltest.main()
