"""A fault for the lowering of each structural op, and the means to plant it.

Most of them need one attribute, one size, one dtype or a constant operand, as real ones do.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lax import lax as lax_internal
from jax._src.lax import parallel

from xla_ops import catalog
from xla_ops.conformance import config, shrinking
from xla_ops.conformance.cases import select
from xla_ops.conformance.verdicts import Job


@dataclasses.dataclass(frozen=True)
class Fault:
    primitive: object
    when: Callable = lambda call: True
    """Gets the primitive's parameters, its `operands`, the first as `x`, and their `constants`."""
    params: Callable = lambda call: {}
    operand: tuple[int, Callable] | None = None
    result: tuple[int, Callable] | None = None


@contextlib.contextmanager
def planted(fault):
    """Lowers a primitive wrongly for the CPU, and rightly again afterwards."""
    rules = mlir._platform_specific_lowerings["cpu"]
    right = (rules.get(fault.primitive) or mlir._lowerings[fault.primitive]).rule
    changing = []

    def changed(ctx, values, avals, change):
        if not change:
            return values
        index, function = change
        aval, values = [avals[index]], [*values]
        inner = ctx.replace(primitive=None, avals_in=aval, avals_out=aval, tokens_out=None)
        changing.append(index)
        (values[index],) = mlir.lower_fun(function, multiple_results=False)(inner, values[index])
        changing.pop()
        return values

    def wrong(ctx, *operands, **params):
        call = SimpleNamespace(
            x=ctx.avals_in[0] if operands else None,
            operands=ctx.avals_in,
            constants=["stablehlo.constant" in str(each) for each in operands],
            **params,
        )
        if changing or not fault.when(call):
            return right(ctx, *operands, **params)
        operands = changed(ctx, operands, ctx.avals_in, fault.operand)
        results = right(ctx, *operands, **params | fault.params(call))
        return changed(ctx, results, ctx.avals_out, fault.result)

    try:
        with mock.patch.dict(rules):
            mlir.register_lowering(fault.primitive, wrong, platform="cpu", cacheable=False)
            yield
    finally:
        jax.clear_caches()


def cases_of(name, dtypes=None):
    """The cases of a quick check of this op alone."""
    return select(catalog.ALL[name].function, dtypes, "quick")


def is_found(name, loaded):
    """Whether a quick check fails an op with its fault. It ends at the first case that does."""
    with planted(FAULTS[name]), mock.patch.object(shrinking, "failures", return_value=()):
        results = (Job(case, loaded, "cpu", None).run() for case in cases_of(name))
        for result in results:
            assert result.verdict != "error", result
            if result.verdict == "fail" and result.findings:
                return True
    return False


def missed(names):
    loaded = config.for_device(jax.devices("cpu")[0])
    return [name for name in names if not is_found(name, loaded)]


def bad_tail(y):
    """The last three elements are rotated, as if the end of a vector loop were wrong."""
    flat = y.ravel()
    return jnp.concatenate([flat[:-3], jnp.roll(flat[-3:], 1)]).reshape(y.shape)


def slightly_off(y):
    return y * (1 + 2**-12)


def is_large(call):
    return any(operand.size >= 4096 for operand in call.operands)


TAIL, FLIPPED = (0, bad_tail), (0, jnp.flip)
FAULTS = {
    "transpose": Fault(lax.transpose_p, is_large, result=TAIL),
    "reverse": Fault(lax.rev_p, params=lambda c: {"dimensions": c.dimensions[:1]}),
    "reshape": Fault(lax.reshape_p, params=lambda c: {"dimensions": None}),
    "broadcast_in_dim": Fault(
        lax.broadcast_in_dim_p, lambda c: 1 in c.x.shape and c.x.size > 1, result=FLIPPED
    ),
    "slice": Fault(lax.slice_p, lambda c: 3 in (c.strides or ()), result=TAIL),
    "concatenate": Fault(lax.concatenate_p, lambda c: len(c.operands) > 4, result=TAIL),
    "pad": Fault(
        lax.pad_p,
        lambda c: any(interior for _, _, interior in c.padding_config),
        operand=(1, jnp.zeros_like),
    ),
    "iota": Fault(lax.iota_p, params=lambda c: {"dimension": len(c.shape) - 1}),
    "select": Fault(
        lax.select_n_p, lambda c: len(c.operands) > 4, operand=(0, lambda i: jnp.minimum(i, 3))
    ),
    "clamp": Fault(lax.clamp_p, lambda c: c.constants[0], operand=(0, lambda low: low - 1)),
    "dynamic_slice": Fault(
        lax.dynamic_slice_p,
        lambda c: c.constants[1] and c.operands[1].dtype == "int8",
        operand=(1, lambda start: start & 63),
    ),
    "dynamic_update_slice": Fault(
        lax.dynamic_update_slice_p, lambda c: c.operands[2].dtype == "int8", operand=(2, abs)
    ),
    "gather": Fault(
        lax.gather_p, lambda c: c.dimension_numbers.operand_batching_dims, operand=(1, jnp.flip)
    ),
    "scatter": Fault(lax.scatter_add_p, lambda c: c.indices_are_sorted, operand=(2, bad_tail)),
    "sort": Fault(lax.sort_p, lambda c: c.is_stable, params=lambda c: {"num_keys": 1}),
    "top_k": Fault(lax.top_k_p, lambda c: c.k > 16, result=(1, bad_tail)),
    "reduce": Fault(lax.reduce_p, lambda c: len(c.operands) > 2, operand=(1, abs)),
    "reduce_window": Fault(
        lax.reduce_window_sum_p, lambda c: max(c.window_dilation) > 1, operand=FLIPPED
    ),
    "select_and_scatter": Fault(
        lax.select_and_scatter_add_p, params=lambda c: {"select_prim": lax.ge_p}
    ),
    "dot_general": Fault(
        lax.dot_general_p, lambda c: len(c.dimension_numbers[1][0]) > 1, operand=(1, bad_tail)
    ),
    "conv_general_dilated": Fault(
        lax.conv_general_dilated_p, lambda c: c.batch_group_count > 1, result=TAIL
    ),
    "case": Fault(
        lax.cond_p, lambda c: len(c.branches) > 3, params=lambda c: {"branches": c.branches[::-1]}
    ),
    "while": Fault(lax.while_p, is_large, result=(1, bad_tail)),
    "optimization_barrier": Fault(
        lax.optimization_barrier_p, lambda c: len(c.operands) > 2, result=(2, lambda y: y + 1 - 1)
    ),
    "composite": Fault(lax_internal.composite_p, is_large, result=TAIL),
    "popcnt": Fault(
        lax.population_count_p, lambda c: c.x.dtype == "int8", operand=(0, lambda x: x & 127)
    ),
    "count_leading_zeros": Fault(lax.clz_p, operand=(0, lambda x: x | 1)),
    "bitcast_convert": Fault(
        lax.bitcast_convert_type_p,
        lambda c: c.new_dtype.itemsize < c.x.dtype.itemsize,
        result=(0, lambda y: jnp.flip(y, -1)),
    ),
    "reduce_precision": Fault(
        lax.reduce_precision_p, lambda c: c.mantissa_bits == 7, lambda c: {"mantissa_bits": 8}
    ),
    "rng_bit_generator": Fault(
        lax.rng_bit_generator_p,
        lambda c: c.algorithm == lax.RandomAlgorithm.RNG_PHILOX,
        result=(1, lambda bits: bits | 1),
    ),
    "rng": Fault(lax.rng_uniform_p, lambda c: c.x.dtype == "int32", operand=(1, lambda b: b + 1)),
    "fft": Fault(lax.fft_p, lambda c: len(c.fft_lengths) == 3, result=(0, slightly_off)),
    "triangular_solve": Fault(
        lax.linalg.triangular_solve_p, params=lambda c: {"conjugate_a": False}
    ),
    "cholesky": Fault(
        lax.linalg.cholesky_p, lambda c: c.x.shape[-1] > 64, result=(0, slightly_off)
    ),
    "lu": Fault(lax.linalg.lu_p, lambda c: c.x.ndim > 2, result=(0, lambda y: y[::-1])),
    "qr": Fault(lax.linalg.qr_p, lambda c: c.full_matrices, result=(1, slightly_off)),
    "eigh": Fault(lax.linalg.eigh_p, params=lambda c: {"lower": True}),
    "svd": Fault(lax.linalg.svd_p, lambda c: not c.compute_uv, result=TAIL),
    "all_reduce": Fault(parallel.pmin_p, result=TAIL),
    "all_gather": Fault(parallel.all_gather_p, lambda c: c.axis_size == 2, result=TAIL),
    "reduce_scatter": Fault(parallel.reduce_scatter_p, is_large, operand=TAIL),
    "all_to_all": Fault(
        parallel.all_to_all_p, lambda c: c.split_axis != c.concat_axis, result=TAIL
    ),
    "collective_permute": Fault(
        parallel.ppermute_p, params=lambda c: {"perm": tuple(pair[::-1] for pair in c.perm)}
    ),
    "partition_id": Fault(parallel.axis_index_p, result=(0, lambda i: jnp.minimum(i, 2))),
}
