"""One record for each matrix unit: which operands it takes, and how it adds their products.

NVIDIA's are Khattak and Mikaitis's models, and match the rows that they measured. AMD's follow
Microsoft's MMA-Sim. Of a TPU only the formats are published, so its order of summation is a guess.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from xla_ops.errors import UsageError, unknown
from xla_ops.precision._adders import Adder, LateAccumulator, Pairwise, Truncating

FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
_AMD_FLOAT8S = ("float8_e4m3fnuz", "float8_e5m2fnuz")


@dataclass(frozen=True, kw_only=True)
class Unit:
    names: tuple[str, ...]
    """The devices that have it."""
    adders: Mapping[str, Adder] = field(compare=False)
    """By the operands' dtype. That for float32 reads 11 bits of each."""
    platform: str = "gpu"
    other_kinds: str = ""
    """A pattern for the `device_kind` of further devices of the same architecture."""

    def __str__(self) -> str:
        return " or ".join(self.names)

    def adder(self, left: str, right: str) -> Adder:
        for dtype in {left, right} - self.adders.keys():
            raise UsageError(
                f"the matrix unit of the {self} takes no {dtype}, only {', '.join(self.adders)}"
            )
        if left != right and not (left.startswith("float8") and right.startswith("float8")):
            raise UsageError(
                f"a matrix unit takes operands of one dtype, or of two float8 types; got {left} and {right}"
            )
        return self.adders[left]


def _nvidia(half: Truncating, float8: Truncating | None = None) -> dict[str, Adder]:
    """A block has the same number of bytes for TF32 as for 16 bits."""
    adders = {"float16": half, "bfloat16": half, "float32": replace(half, block=half.block // 2)}
    return {**adders, **(dict.fromkeys(FLOAT8S, float8) if float8 else {})}


_AMPERE = Truncating(block=8, kept=24, lowest_exponents=(-132, -20))
_HOPPER = Truncating(block=16, kept=25, lowest_exponents=(-133, -21))
UNITS = (
    Unit(
        names=("V100",),
        adders={"float16": Truncating(block=4, kept=23, lowest_exponents=(-131, -19))},
    ),
    Unit(
        names=("A100", "A2"),
        adders=_nvidia(_AMPERE),
        other_kinds=r"A(10G?|30|40|800|\d000)|RTX 30\d0",
    ),
    Unit(
        names=("Ada", "L40S"),
        adders=_nvidia(_AMPERE, replace(_AMPERE, block=16, kept=13)),
        other_kinds=r"L(4|20|40)|RTX 40\d0",
    ),
    Unit(
        names=("H100", "H200"),
        adders=_nvidia(_HOPPER, replace(_HOPPER, block=32, kept=13)),
        other_kinds=r"GH200|H(20|800)",
    ),
    Unit(
        names=("B200",),
        adders=_nvidia(_HOPPER, replace(_HOPPER, block=32)),
        other_kinds=r"G?B[123]00",
    ),
    Unit(
        names=("MI200",),
        adders={"float16": Pairwise(block=4), "bfloat16": Pairwise(block=2)},
        other_kinds=r"MI2[15]0X?",
    ),
    Unit(
        names=("MI300",),
        adders={
            **dict.fromkeys(("float16", "bfloat16"), LateAccumulator(block=8)),
            "float32": LateAccumulator(block=4),
            **dict.fromkeys(_AMD_FLOAT8S, LateAccumulator(block=16, lanes=2)),
        },
        other_kinds=r"MI3(00|25)[AX]",
    ),
    Unit(names=("TPU",), adders={"bfloat16": Pairwise(block=1)}, platform="tpu"),
)
BY_NAME = {name.lower(): unit for unit in UNITS for name in unit.names}
NAMES = [name for unit in UNITS for name in unit.names]


def unit_named(name: object) -> Unit:
    if unit := BY_NAME.get(str(name).strip().lower()):
        return unit
    raise unknown("device", str(name), NAMES)


def unit_of(platform: str, device_kind: str) -> Unit | None:
    """The unit of a real device. A GPU of no known kind may lose as much as an Ada."""
    if platform not in ("gpu", "tpu"):
        return None
    for unit in UNITS:
        pattern = "|".join(filter(None, (*unit.names, unit.other_kinds)))
        if re.search(rf"\b({pattern})\b", device_kind):
            return unit
    return BY_NAME["ada" if platform == "gpu" else "tpu"]
