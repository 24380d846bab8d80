"""Writes `xla_ops/rounded/hard_inputs.json`, for the ops named as arguments or else for all.

A hard input is a float32 whose result lies so near a tie that an op's float64 form could round it
either way. The script tries all 2^32 inputs, which takes some minutes. It then solves for the masks
that nudge each hard input the right way, as `xla_ops/rounded/_float64.py` describes.
"""

import json
import sys
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import lax

import xla_ops
from xla_ops.rounded._elementwise import UNARY
from xla_ops.rounded._float64 import UnaryForms, scrambled
from xla_ops.rounded._tables import HARD_INPUTS

_CHUNK = 1 << 21


def hard_inputs(function: UnaryForms) -> Iterator[tuple[int, int]]:
    """Returns the pattern of each hard input, with its result when nudged up.

    Another compiler's value may err to the other side and is then nudged, so the search reaches
    three times the error bound.
    """

    def nudged(x: jax.Array, direction: int) -> jax.Array:
        return function.in_float64(x, np.int64(direction * 3 * function.error_ulps))

    @jax.jit
    def differs(start: jax.Array) -> jax.Array:
        x = start + lax.iota(np.uint32, _CHUNK)
        return nudged(x, 1) != nudged(x, -1)

    with jax.enable_x64(True):
        starts = np.arange(0, 1 << 32, _CHUNK).astype(np.uint32)
        hard = np.concatenate(
            [start + np.flatnonzero(np.asarray(differs(start))) for start in starts]
        )
        nudged_up = jax.jit(lambda x: nudged(x, 1))(hard.astype(np.uint32))
    return zip(hard.tolist(), nudged_up.tolist(), strict=True)


def solve_mask(rows: Sequence[int], parities: Sequence[bool]) -> int | None:
    """A mask that has the given parity in common with each row, by elimination over GF(2)."""
    pivots: dict[int, tuple[int, bool]] = {}
    for row, parity in zip(rows, parities, strict=True):
        while (top := row.bit_length()) in pivots:
            row, parity = row ^ pivots[top][0], parity ^ pivots[top][1]
        if row:
            pivots[top] = row, parity
        elif parity:
            return None
    mask = 0
    for top, (row, parity) in sorted(pivots.items()):
        mask |= (parity ^ (row & mask).bit_count() % 2) << top - 1
    return mask


def masks(keys: np.ndarray, rounds_up: Sequence[bool]) -> list[str]:
    """Returns the fewest masks that give odd parity to exactly the keys that must round up."""
    for count in range(1, 17):
        rows = [
            int.from_bytes(row.astype(">u4").tobytes())
            for row in np.stack(scrambled(keys, count), 1)
        ]
        if (mask := solve_mask(rows, rounds_up)) is not None:
            return [f"{word:08x}" for word in np.frombuffer(mask.to_bytes(4 * count), ">u4")]
    raise ValueError(f"no 16 masks serve these {keys.size} inputs")


def record(name: str) -> dict[str, list[str]]:
    function = UNARY[name]
    hard = [*hard_inputs(function)] if function.error_ulps else []
    if not hard:
        return {"masks": [], "inputs": []}
    inputs, nudged_up = np.array(hard, np.uint32).T
    right = xla_ops.reference(name, inputs.view(np.float32)).view(np.uint32)
    return {
        "masks": masks(function.key(inputs), (right == nudged_up).tolist()),
        "inputs": [f"{x:08x}" for x in inputs],
    }


if __name__ == "__main__":
    records = json.loads(HARD_INPUTS.read_text("utf-8")) if sys.argv[1:] else {}
    for name in sys.argv[1:] or UNARY:
        records[name] = record(name)
        print(name, {key: len(values) for key, values in records[name].items()}, flush=True)
        lines = (f'"{name}": {json.dumps(entry)}' for name, entry in records.items())
        HARD_INPUTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
