"""Loads the constants of the rounded ops from the two JSON files in this folder.

`scripts/rounded_tables.py` writes the tables and coefficients, as fixed-point fractions or float64
values in hex. `scripts/rounded_hard_inputs.py` writes the masks that `_float64` describes.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from xla_ops.numbers.formats import Array
from xla_ops.rounded._words import Wide, Word, entry

TABLES = Path(__file__).with_name("tables.json")
HARD_INPUTS = Path(__file__).with_name("hard_inputs.json")


@cache
def stored(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


def words(texts: list[str]) -> Array:
    """Returns a row of uint32 words for each number in hex."""
    big_endian = np.frombuffer(bytes.fromhex("".join(texts)), ">u4")
    return big_endian.astype(np.uint32).reshape(len(texts), -1)


@cache
def fractions(name: str) -> Array:
    return words(stored(TABLES)[name])


def constant(name: str) -> Wide:
    return [*fractions(name)[0]]


def looked_up(table: Array, index: Word, length: int) -> Wide:
    """Returns the first `length` words of the table's row at each index."""
    return [entry(np.ascontiguousarray(column), index) for column in table.T[:length]]


def doubles(name: str) -> Array:
    return np.array([*map(float.fromhex, stored(TABLES)[name])])
