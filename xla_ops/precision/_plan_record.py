"""A precision plan, and its text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xla_ops.numbers import notation
from xla_ops.precision._plan_steps import Kind


@dataclass(frozen=True, kw_only=True)
class Step:
    """A step that stays in float32."""

    kind: Kind
    """A whole "product", only the "result" of a low product, or the other "arithmetic" of a line."""
    primitives: tuple[str, ...]
    number: int
    """Which product of its line and scope it is, from 1 in the order in which they run, or 0."""
    source: str
    code: str
    library: str
    """`file:line` in an installed package, if the user's line went through one."""
    scope: str
    cost: float
    """Its share of the multiplications of all products."""
    error_if_low: float
    """The plan's error if this step were low as well."""

    def _row(self) -> tuple[str, ...]:
        what = ", ".join(self.primitives)
        if self.kind != "arithmetic":
            what = f"{'result of ' if self.kind == 'result' else ''}product {self.number}"
        cost = f"{self.cost:.1%}" if self.kind == "product" else "-"
        source = f"{self.source}  {self.code}".strip()
        source += f"  (through {self.library})" if self.library else ""
        cells = what, cost, f"{self.error_if_low:.3g}", self.scope or "-", source
        return tuple(map(notation.one_line, cells))


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """Which steps of a function stay in float32, and the function that follows from that."""

    fn: Callable[..., Any]
    low: str
    device: str | None
    budget: float
    error: float
    """The metric of `fn`'s results against the float32 function's."""
    all_low_error: float
    kept: tuple[Step, ...]
    """The one that buys most comes first."""
    steps: int
    products: int

    @property
    def met(self) -> bool:
        return self.error <= self.budget

    @property
    def low_products(self) -> int:
        return self.products - sum(step.kind == "product" for step in self.kept)

    @property
    def low_share(self) -> float:
        """The share of the products' multiplications that are low."""
        return max(0.0, 1 - sum(step.cost for step in self.kept)) if self.low_products else 0.0

    def __str__(self) -> str:
        low = f"{self.low} on the {self.device}" if self.device else self.low
        verdict = "within" if self.met else "the best that was found, but it does NOT meet"
        lines = [
            f"all in {low}: error {self.all_low_error:.3g}",
            f"with the plan: error {self.error:.3g}, {verdict} the budget of {self.budget:.3g}",
        ]
        if self.products:
            lines.append(
                f"{self.low_products} of {self.products} products stay in {self.low},"
                f" with {self.low_share:.1%} of the products' work"
            )
        high = 'at precision="highest"' if self.low == "tensorfloat32" else "in float32"
        lines.append(f"keep {len(self.kept)} of {self.steps} steps {high}")
        if self.kept:
            header = "step", "work", "error if low", "scope", "source"
            rows = [header, *(step._row() for step in self.kept)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines)

    __repr__ = __str__
