"""The constants that `scripts/rounded_tables.py` and `scripts/rounded_hard_inputs.py` write."""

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
    """A row of words for each number in hex."""
    return (
        np.frombuffer(bytes.fromhex("".join(texts)), ">u4")
        .astype(np.uint32)
        .reshape(len(texts), -1)
    )


@cache
def fractions(name: str) -> Array:
    return words(stored(TABLES)[name])


def constant(name: str) -> Wide:
    return [*fractions(name)[0]]


def looked_up(table: Array, index: Word, length: int) -> Wide:
    return [entry(np.ascontiguousarray(column), index) for column in table.T[:length]]


def doubles(name: str) -> Array:
    return np.array([*map(float.fromhex, stored(TABLES)[name])])
