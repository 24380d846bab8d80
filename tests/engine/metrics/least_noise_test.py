"""Holds the lower bound on the noise, which spares samples, against the samples themselves."""

from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.kernels import common
from xla_ops.domains.noise import GAIN
from xla_ops.engine import arguments, recording
from xla_ops.engine.array_experiment import setup_of
from xla_ops.engine.references import array_formula
from xla_ops.engine.references.evaluation import Evaluation

QKV = [jax.ShapeDtypeStruct((64, 32), jnp.bfloat16)] * 3


def divides_last(q, k, v):
    weights = jnp.exp(q @ k.T / 8)
    return weights @ v / weights.sum(-1, keepdims=True)


def quantised(q, k, v):
    return (q * k).astype(jnp.float8_e4m3fn).astype(q.dtype)


def counting_samples():
    """A patch whose `call_args_list` has the key of each run of a program."""
    return mock.patch.object(Evaluation, "_run", autospec=True, side_effect=Evaluation._run)


def sampling_always():
    return mock.patch.object(array_formula, "_MODERATE_WORK", 1 << 60)


class AsIfLarge(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(array_formula, "_MODERATE_WORK", 0))


class BoundTest(AsIfLarge):
    @parameterized.product(
        formula=[
            common.attention,
            divides_last,
            lambda q, k, v: -((q * k) @ v.T).T.reshape(2, -1) * 3,
            lambda q, k, v: common.softmax(q),
            lambda q, k, v: jnp.exp(q) * k / v,
            lambda q, k, v: jnp.tanh(q @ k.T) + 1,
            lambda q, k, v: jnp.where(k > 9, q * v, 1),
            quantised,
        ],
        dtype=[jnp.bfloat16, jnp.float32],
    )
    def test_it_is_below_the_sampled_noise(self, formula, dtype):
        args = [jax.ShapeDtypeStruct(x.shape, dtype) for x in QKV]
        experiment = setup_of(formula).experiment(arguments.parse(args))[0]
        scorer = experiment.metric.scorer
        evaluation = scorer.call_at(next(experiment.inputs.chunks())).forward
        arithmetic = scorer.arithmetic(np.dtype(dtype), False)
        bound = abs(evaluation.values[0]) * evaluation.least_noise(arithmetic, 0)
        sampled = evaluation.under_rounding(arithmetic, 256)[0].rms / GAIN
        # So many samples give each element's noise to about 5%.
        np.testing.assert_array_compare(np.less_equal, bound, 1.25 * sampled)


class VerdictTest(AsIfLarge):
    def judged(self, fn):
        with counting_samples() as run:
            found = xla_ops.compare(fn, *QKV, like=common.attention)
        return found, sum(call.args[1][0] == "rounding" for call in run.call_args_list)

    def test_a_pass_says_the_same_with_far_fewer_samples(self):
        quick, few = self.judged(common.flash)
        with sampling_always():
            plain, many = self.judged(common.flash)
        for found in (quick, plain):
            self.assertEqual((found.verdict, found.range), ("pass", plain.range))
        self.assertEqual((quick.scores.keys(), quick.count), (plain.scores.keys(), plain.count))
        self.assertBetween(quick.sensitivity / plain.sensitivity, 0.5, 2)
        self.assertLess(few, many / 2)

    def test_the_scores_in_a_report_are_all_sampled(self):
        with recording.into(recording.Recording(lambda: ("test", None))):
            reported = self.judged(common.flash)[0]
        with sampling_always():
            self.assertEqual(reported.scores, self.judged(common.flash)[0].scores)

    def test_one_wrong_element_in_a_late_family_fails_alike(self):
        def spoiled(result, v):
            # The callback hides this from the comparison of the mathematics.
            if v.max() > 1000:
                result = np.array(result)
                result[40, 3] += 500
            return result

        def fn(q, k, v):
            return jax.pure_callback(spoiled, QKV[0], common.flash(q, k, v), v)

        judge = partial(xla_ops.compare, fn, *QKV, like=common.attention)
        quick = judge()
        with sampling_always():
            plain = judge()
        for found in (quick, plain):
            self.assertEqual((found.verdict, found.worst.family), ("wrong", "outlier in args[2]"))


if __name__ == "__main__":
    absltest.main()
