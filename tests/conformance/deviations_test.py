"""A known deviation excuses its own fault, and no other."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests.conformance.samples import like_in, sample
from tests.helpers import check, planted, replace_op, run_cli, scratch, thorough
from xla_ops import catalog, ops
from xla_ops.conformance import config, models
from xla_ops.conformance.cases import Case, experiment_of
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.regions import quantities
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats

CPU = config.load("cpu")
VERSIONS = ("0.10.2", "0.12.2", "0.11.2")
# At some inputs these give only the rounding noise of large terms. A gross error must exceed that.
ALL_NOISE = {
    ("beta", "grad_x"),
    ("beta", "grad_y"),
    ("betaln", "grad_x"),
    ("betaln", "grad_y"),
    ("polygamma", "grad_y"),
    ("sinc", "grad_x"),
    ("polygamma", "jit"),
    ("rel_entr", "jit"),
    ("kl_div", "jit"),
}


def gross_results(want, dtype, x):
    """A bool has but one wrong value, so only its region bounds it."""
    if dtype == formats.BOOL:
        return []
    if formats.is_integer(dtype):
        # Nor x itself, which is a known result of x**65.
        return [np.where((want == 3) | ((x == 3) & (want != 2)), 2, 3).astype(dtype)]
    size, fmt = np.nan_to_num(np.abs(want)), formats.format_of(dtype)
    if not fmt.signed:
        return [fmt.round(np.maximum(16 * size, 4))]
    if fmt.rare:
        return [fmt.round(np.where(want < 0, fmt.max, -fmt.max))]
    gross = (
        np.where(size < 10, 42, np.where(want.real < 0, size, -size) / 3),
        np.where(size < 200, -400, 7),
    )
    return [formats.rounded(np.where(np.isinf(want), 5, each), dtype) for each in gross]


class GrossErrorTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{index}_{known.ops[0]}_{known.contexts[0]}", known)
        for index, known in enumerate(CPU.deviations)
        if catalog.ALL[known.ops[0]].elementwise
    )
    @np.errstate(all="ignore")
    @thorough(
        except_for=["0_sin_jit", "11_asin_jit", "13_acosh_jit", "15_asin_jit", "17_asinh_jit"]
    )
    def test_fails_in_the_region_of(self, known):
        version = next(v for v in VERSIONS if known.scope.includes(v, "cpu"))
        context = known.contexts[0]
        for name in known.ops:
            for dtype, exemption in known.exemptions.items():
                right, operands, want = sample(name, dtype, context)
                if is_witnessed := bool(known.exemption(name, dtype, context).witness):
                    at = [np.array([value]) for value in known.witness]
                    operands = [np.concatenate(pair) for pair in zip(at, operands, strict=True)]
                    want = np.concatenate([right.reference.rounded(at, right.dtype), want])
                wide = formats.split(want)
                inside = exemption.region.contains(quantities(operands, wide))
                inside &= ~(np.isnan(wide[0]) & right.reference.partial)
                self.assertTrue(inside[0] or not is_witnessed, "the witness is not in the region")
                if (fmt := formats.FORMATS.get(right.dtype)) and not fmt.signed:
                    # It has room for a gross error only above the right result.
                    inside &= ~(wide[0] > fmt.max / 16)
                if name == "beta" and "grad" in context:
                    # Between two poles that noise is beyond the format.
                    inside &= np.abs(operands).max(axis=0) > 1e-9
                which = np.flatnonzero(inside)[:64]
                budget = CPU.on(version, "cpu").budget(catalog.ALL[name], dtype, context)
                for got in gross_results(wide[0, which], right.dtype, operands[0][which]):
                    if (name, context) in ALL_NOISE:
                        got = np.where(want[which] > 0, -fmt.max / 2, fmt.max / 2).astype(got.dtype)
                    outcome = Outcome([o[which] for o in operands], got, which, (1 << 16,))
                    results = Ulps(right.reference).judge(outcome)
                    missed = outcome.at(
                        (budget.verdicts(results) != "fail") & ~results.judged.unspecified
                    )
                    self.assertEmpty(missed.got, (name, missed.operands))

    @parameterized.named_parameters(
        (f"_{name}_{dtype}", known, name, dtype)
        for known in CPU.deviations
        for name in known.ops
        for dtype in known.exemptions
        if not (catalog.ALL[name].elementwise or catalog.ALL[name].has_forms)
    )
    @thorough(except_for=["cumsum_bfloat16"])
    def test_fails_at_the_layout_of(self, known, name, dtype):
        op, version = catalog.ALL[name], next(v for v in VERSIONS if known.scope.includes(v, "cpu"))
        budget = CPU.on(version, "cpu").budget(op, dtype)
        for gross in (42.5, -np.inf if name == "reduce_min" else np.inf):

            def wrong(x, *others, gross=gross, **options):
                result = op.function(x, *others, **options)
                # Only in the region, so that nothing else can be what fails.
                inside = jnp.isnan(x).any() if name.startswith("reduce") else True
                return result.at[(-1,) * result.ndim].set(
                    jnp.where(inside, gross, result.ravel()[-1])
                )

            experiment = experiment_of(Case(name, dtype, "quick"), wrong, jax.devices()[0], 0)
            findings = budget.hold(experiment.at(known.witness))[1]
            self.assertIn(gross, [float(f.witness.got) for f in findings if not f.cause])

    def test_no_entry_allows_any_result(self):
        for known in CPU.deviations:
            for dtype, exemption in known.exemptions.items():
                # A miscompile may give stray memory. Its attributes and its versions bound it.
                if exemption.attributes and not known.scope.includes("99", "cpu"):
                    continue
                self.assertNoCommonElements(exemption.faults, ["nan", "inf", "wrong"])
                result = catalog.ALL[known.ops[0]].result(dtype)
                precision = formats.format_of(result).precision if formats.is_inexact(result) else 0
                half_of_the_bits = 2.0 ** (precision / 2)
                self.assertLessEqual(exemption.max_ulp, half_of_the_bits, exemption.cause)

    @parameterized.parameters(
        ("tanh", "grad_x", lambda x: (abs(x) > 0.5) & (abs(x) < 300), -1000),
        ("tanh", "grad_x", lambda x: (abs(x) > 2) & (abs(x) < 3), 0),
        ("logistic", "grad_x", lambda x: (x > 2) & (x < 700), 1),
        ("erf", "grad_x", lambda x: (abs(x) > 3) & (abs(x) < 9), 0),
        ("pow", "grad_x", lambda x, y: abs(y) >= 1, np.nan),
        ("floor_div", "literal", lambda x, y: y == 3, 42),
        ("zeta", "jit", lambda x, y: y <= 0, np.nan),
        ("lgamma", "jit", lambda x: (x > 1) & (x < 2), 0),
    )
    def test_a_new_fault_beside_a_known_one(self, name, context, where, value):
        like = like_in(name, context)
        right = like if callable(like) else getattr(ops, name)
        experiment = prepare(
            lambda *operands: jnp.where(where(*operands), value, right(*operands)),
            like=like,
            inputs=4000,
            context="jit" if callable(like) else context,
        )
        budget = CPU.on(jax.__version__, "cpu").budget(catalog.ALL[name], formats.FLOAT32, context)
        failures = [f.witness for f in budget.hold(experiment)[1] if not f.cause]
        self.assertTrue(any(formats.identical(w.got, np.float32(value)) for w in failures))


class SymptomTest(parameterized.TestCase):
    def config(self, keys, op="neg", dtype="f16", top=""):
        (path := scratch(self) / "mine.toml").write_text(
            f'{top}\n[[deviation]]\nops = ["{op}"]\ndtypes = ["{dtype}"]\nwitness = ["3"]\n'
            f'cause = "planted"\n{keys}'
        )
        return path

    @parameterized.parameters(
        ("max_ulp = inf", -2, 1000, "known"),
        ("max_abs = 1", -2, -1.99, "fail"),
        ("max_abs = 1", -2, np.nan, "fail"),
        ("max_rel = 0.34", -2, -1.9, "fail"),
        ("max_abs = 9\nmax_ulp = 512", -2, -1.99, "fail"),
        ('max_abs = "x / 3"', -4, -4.01, "fail"),
        ('max_abs = "where(got == round(got), 2, 0)"', -1, -2.5, "fail"),
        ('max_abs = 1\nfaults = ["nan"]', np.nan, np.inf, "fail"),
        ("values = [nan, 7]", np.nan, -7, "fail"),
        ('values = ["0x1.cp+2", 0.0]', 7, -0.0, "fail"),
        ('model = "y = x * x\\ny - want"', 12, 12.01, "fail"),
        ('model = ["x", "sqrt(x)"]\nmax_ulp = 2', 1.734, 1.736, "fail"),
        ('model = "x + 1e-4 - x"', 0, 1e-4, "fail"),
        ('model = "x + 0.0009765625 - x"\nmodel_dtype = "f32"', 2.0**-10, 0, "fail"),
        ('model = "twice(x) / 0"', np.inf, -np.inf, "fail"),
        ('values = [7]\nregion = { x = ["3 - eps", "huge"] }', 7, 8, "fail"),
    )
    @thorough(except_for=["0", "1", "10"])
    def test_excuses_what_it_describes(self, keys, described, other, verdict):
        path = self.config(keys, top='models.twice = "2 * x"')
        for value, expected in ((described, "known"), (other, verdict)):
            replace_op(self, "neg", planted(ops.neg, 3, value))
            self.assertEqual(check("neg", "f16", config=path).results[0].verdict, expected, value)

    def test_values_of_an_integer_result(self):
        path = self.config("values = [9]", dtype="i8")
        for value, verdict in ((9, "known"), (10, "fail")):
            replace_op(self, "neg", planted(ops.neg, 3, value))
            self.assertEqual(check("neg", "i8", config=path).results[0].verdict, verdict)

    @parameterized.parameters(0.0, 1e-3)
    def test_a_sweep_finds_one_other_result_among_those_described(self, other):
        path = self.config("values = [0]", op="exp", dtype="f32")
        budget = config.load(path).budget(catalog.ALL["exp"], formats.FLOAT32)
        fn = planted(jnp.zeros_like, 1.0012345, other)
        findings = budget.hold(prepare(fn, like="exp", inputs="all", domain=(1, 1.05)))[1]
        self.assertEqual([f.witness.got for f in findings if not f.cause], [other] * bool(other))

    def test_a_model_flushes_if_the_config_does(self):
        model = models.parse("x * 0.5 * 4", ["x"], {})
        fmt = formats.FORMATS[formats.FLOAT32]
        for flush, want in ((True, 0), (False, 2 * fmt.tiny)):
            self.assertEqual(
                model.rounded({"x": np.full((1, 1), fmt.tiny)}, fmt, flush=flush), want
            )

    @parameterized.parameters(
        ("max_abs = inf", "max_abs: it must be a positive, finite"),
        ("max_rel = -1", "max_rel: it must be a positive, finite"),
        ('values = ["seven"]', "values: 'seven' is not a value"),
        ('model = "x +"', "model: invalid syntax"),
        ('model = "y"', "model: unknown name 'y'"),
        ('model = "ex(x)"', "model: .*did you mean exp"),
        ('model = "exp(x, x)"', "exp takes 1 operand"),
        ('model = "a = x"', "last line must be the result"),
        ('model = "x, x"', "must be one value"),
        ('model = "[x][0]"', "cannot use"),
        ('model = "again(x)"', "calls itself|limit of 2,000 steps"),
    )
    def test_a_mistake_is_named(self, keys, message):
        path = self.config(keys, top='models.again = "again(x) + again(x)"')
        status, _, err = run_cli("check", "--config", path)
        self.assertEqual(status, 2)
        self.assertRegex(err, rf"deviation\[0\]\..*({message})")


class DraftTest(parameterized.TestCase):
    @parameterized.parameters(
        ("neg", "f16", lambda x: 0, r'values = \["0.0"\]'),
        ("neg", "f16", lambda x: jnp.nan, r'values = \["nan"\]'),
        ("neg", "f16", lambda x: 1 - x, r"max_abs = 1.0\nmax_rel = 0.25"),
        ("neg", "f16", lambda x: -x * 1.002, r"max_ulp = 3.0"),
        ("neg", "i8", lambda x: 0, r'values = \["0"\]'),
        ("is_nan", "f16", lambda x: True, r'values = \["True"\]'),
    )
    @thorough(except_for=["0"])
    def test_says_what_the_fault_is(self, name, dtype, wrong, keys):
        def faulty(wrong, high=7):
            op = getattr(ops, name)
            replace_op(self, name, lambda x: jnp.where((x > 4) & (x < high), wrong(x), op(x)))

        path = scratch(self) / "mine.toml"
        faulty(wrong)
        run_cli("check", "--op", name, "--dtype", dtype, "--suggest-config", path)
        self.assertRegex(path.read_text(), keys)
        path.write_text(re.sub('cause = ""', 'cause = "planted"', path.read_text()))
        self.assertEqual(check(name, dtype, config=path).results[0].verdict, "known")
        faulty(wrong, high=8)
        self.assertEqual(check(name, dtype, config=path).results[0].verdict, "fail")
        if name == "neg":
            faulty(lambda x: 42)
            self.assertEqual(check(name, dtype, config=path).results[0].verdict, "fail")


if __name__ == "__main__":
    absltest.main()
