"""Says which ops of the catalogue check each op of the StableHLO dialect, and how each one fared.

Every op of the dialect is in one of two tables: `CHECKED_BY` if a check reaches it, and `UNREACHED`
if none does. A test holds both against the dialect, and against the programs of a check.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from packaging.version import InvalidVersion, Version

from xla_ops.records.results import AnyResult, Result, user_test

Status = Literal["failed", "known", "passed", "unsupported", "not run", "unreachable"]

_OF_THE_SAME_NAME = """
    abs add after_all all_gather all_reduce all_to_all atan2 bitcast_convert broadcast_in_dim case
    cbrt ceil cholesky clamp collective_permute complex composite concatenate count_leading_zeros
    dynamic_slice dynamic_update_slice exp2 fft floor fma gather imag iota is_finite log log2
    maximum minimum optimization_barrier pad partition_id popcnt real reduce_precision
    reduce_scatter reduce_window remainder reshape reverse rng rng_bit_generator round_nearest_even
    rsqrt select select_and_scatter sign slice sort sqrt tan tanh transpose triangular_solve while
"""
# "convert" stands for the conversion to each dtype, as it does in a config.
CHECKED_BY = {name: [name] for name in _OF_THE_SAME_NAME.split()} | {
    "and": ["bitwise_and", "logical_and"],
    "compare": ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"],
    "constant": ["reshape"],
    "convert": ["convert"],
    "convolution": ["conv", "conv_general_dilated"],
    "cosine": ["cos"],
    "create_token": ["after_all"],
    "custom_call": ["qr", "eigh", "svd"],
    "divide": ["div", "real_div"],
    "dot_general": ["matmul", "dot_general"],
    "exponential": ["exp"],
    "exponential_minus_one": ["expm1"],
    "log_plus_one": ["log1p"],
    "multiply": ["mul"],
    "negate": ["neg"],
    "not": ["bitwise_not", "logical_not"],
    "or": ["bitwise_or", "logical_or"],
    "power": ["pow"],
    "reduce": ["reduce", "sum", "prod", "reduce_max", "reduce_min", "argmax", "argmin"],
    "return": ["case", "while"],
    "round_nearest_afz": ["round"],
    "scatter": ["scatter", "segment_sum"],
    "shift_left": ["left_shift"],
    "shift_right_arithmetic": ["right_shift"],
    "shift_right_logical": ["right_shift"],
    "sine": ["sin"],
    "subtract": ["sub"],
    "xor": ["bitwise_xor"],
}
_BY_REASON = {
    "JAX never writes it.": """
        async_done async_start batch_norm_grad batch_norm_inference batch_norm_training
        collective_reduce cross-replica-sum get_tuple_element infeed map outfeed
        set_dimension_size tuple uniform_dequantize uniform_quantize""",
    "JAX writes `broadcast_in_dim` in its place.": "broadcast",
    "JAX writes `dot_general` in its place.": "dot einsum unary_einsum",
    "JAX writes `gather` in its place.": "torch_index_select",
    "JAX writes `case` in its place.": "if",
    "JAX writes `partition_id` in its place, under `jit` and `shard_map`.": "replica_id",
    "JAX writes it only for symbolic shapes, which are made static before a backend compiles.": """
        dynamic_broadcast_in_dim dynamic_conv dynamic_gather dynamic_iota dynamic_pad
        dynamic_reshape get_dimension_size real_dynamic_slice""",
    "JAX writes it only for several GPUs, and a check has no form for it.": "collective_broadcast",
    "JAX writes it only between GPUs, or for a TPU's callbacks. A check has neither.": "recv send",
    "JAX writes it only for some TPUs, and otherwise as `exponential` and `divide`.": "logistic",
}
UNREACHED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}
OPS = sorted([*CHECKED_BY, *UNREACHED])


def unreached(backend: str, platform: str, jax: str) -> dict[str, str]:
    """Why each op is not reached on this kind of machine, where JAX may write others in its place."""
    reasons = dict(UNREACHED)
    if backend == "xla":
        in_libraries = {"cpu": ["cholesky", "triangular_solve"], "gpu": ["cholesky"]}
        for name in in_libraries.get(platform, ()):
            reasons[name] = f"On a {platform.upper()}, JAX calls a library in its place."
    try:
        if Version(jax).release < (0, 12, 2):
            reasons |= dict.fromkeys(("exp2", "fma", "log2"), f"jax {jax} does not write it.")
    except InvalidVersion:
        pass
    return reasons


def statuses(results: Iterable[AnyResult], unreachable: Iterable[str]) -> dict[str, Status]:
    """The status of every op of the dialect. It is empty if no result is of a catalogue's op."""
    by_op: dict[str, list[Status]] = defaultdict(list)
    for result in results:
        # A gradient and a rounded op are made of other ops than the one that they are named after.
        is_itself = not result.context.startswith(("grad_", "rounded"))
        if isinstance(result, Result) and user_test(result) is None and is_itself:
            by_op["convert" if result.op.startswith("convert_to_") else result.op].append(
                _status(result)
            )
    if not by_op:
        return {}
    found = {op: _gravest([s for n in CHECKED_BY.get(op, ()) for s in by_op[n]]) for op in OPS}
    return found | dict.fromkeys(unreachable, "unreachable")


def _status(result: Result) -> Status:
    if result.verdict == "skipped":
        return "unsupported" if (result.reason or "").startswith("unsupported") else "not run"
    if result.verdict == "known":
        return "known"
    return "passed" if result.verdict == "pass" else "failed"


def _gravest(found: Sequence[Status]) -> Status:
    order: tuple[Status, ...] = "failed", "known", "passed", "unsupported"
    return next((status for status in order if status in found), "not run")
