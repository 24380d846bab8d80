"""What a function's products lose in a matrix unit: a real one, or one that `emulate` put in.

A unit cuts each term toward zero, at a fixed number of bits below the largest term or partial sum. So
its errors do not cancel where the terms have one sign, and it gains nothing from summing in blocks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jax.extend import core

from xla_ops.engine.targets.devices import Device
from xla_ops.errors import UsageError
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._routes import FLOAT8_INTERVAL, Route, route_of
from xla_ops.precision._units import Unit, unit_of
from xla_ops.program import jaxprs, origins
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.program import Equation
from xla_ops.records.comparisons import FailureCause

# Multiples of the sum of the terms' magnitudes and of the sum itself, as from `Arithmetic.summation`.
Loss = tuple[float, float]
NO_LOSS = 0.0, 0.0


@dataclass(frozen=True)
class _Product:
    route: Route | None
    """None if it runs outside of the unit."""
    sizes: list[int]
    origin: origins.Origin

    @property
    def is_narrow(self) -> bool:
        return self.route is not None and self.route.is_narrow


@dataclass(frozen=True)
class UnitUse:
    unit: Unit | None
    is_emulated: bool
    products: tuple[_Product, ...]

    @classmethod
    def of(cls, closed: Jaxpr, device: Device) -> "UnitUse":
        eqns, real = [*jaxprs.walk(closed)], unit_of(device.platform, device.device_kind)
        emulated = next((eqn.params["route"].unit for eqn in eqns if "route" in eqn.params), None)
        here = origins.here()
        products = (
            _Product(route, _sizes(eqn), origins.origin(eqn, here))
            for eqn in (eqns if emulated or real else ())
            for route in _routes(eqn, real)
        )
        return cls(emulated or real, bool(emulated), tuple(products))

    def granted(self, equation: Equation, terms: int) -> Loss:
        """For a product of the formula: what its counterpart in the function cannot avoid.

        That is one of the same sizes, or else any, since a kernel may work in tiles. A float8 unit
        loses enough to hide a fault, so it counts only for float8 operands or with no other candidate.
        """
        sizes = _sizes(equation.source) if equation.source else None
        candidates = [each for each in self.products if each.sizes == sizes] or self.products
        is_float8 = all(x.dtype.name.startswith("float8") for x in equation.operands[:2])
        others = [] if is_float8 else [each for each in candidates if not each.is_narrow]
        routes = {each.route for each in others or candidates if each.route}
        careful = (
            replace(route, interval=FLOAT8_INTERVAL) if route.is_narrow else route
            for route in routes
        )
        return max((_loss(route.adder.loss, route, terms) for route in careful), default=NO_LOSS)

    def literal(self, equation: Equation, terms: int) -> Loss:
        """For a product of the function itself: what its own route loses."""
        real = None if self.is_emulated else self.unit
        for route in filter(None, _routes(equation.source, real) if equation.source else ()):
            in_float16 = 2.0**-11 / route.adder.block if route.accumulator == "float16" else 0.0
            return _loss(route.adder.loss + in_float16, route, terms)
        return NO_LOSS

    def notes(self, cause: FailureCause | None) -> Iterator[str]:
        """For a comparison that fails for this cause, or with None passes."""
        if cause is None and self.is_emulated:
            yield f"it is granted what the matrix unit of the {self.unit} must lose at this precision"
        if cause in (None, "mathematics", "range"):
            return
        for each in self.products:
            if each.route and each.is_narrow and not each.route.interval:
                where = f" at {each.origin.line}" if each.origin.line else ""
                yield (
                    f"the float8 product{where} uses fast accumulation, which keeps its whole sum in "
                    f'13 bits on the {self.unit}. precision="highest" avoids that'
                )
                return


def _sizes(eqn: core.JaxprEqn) -> list[int]:
    """Of a product's operands and result, in no order, so that a transposed product has the same."""
    return sorted(getattr(x.aval, "size", 0) for x in (*eqn.invars[:2], *eqn.outvars))


def _routes(eqn: core.JaxprEqn, real: Unit | None) -> Iterator[Route | None]:
    """One for each product of the equation."""
    if "route" in eqn.params:
        yield eqn.params["route"]
        return
    for request in find(eqn):
        if isinstance(request, Request):
            try:
                yield route_of(real, request) if real else None
            except UsageError:
                # An algorithm that is not modelled is granted nothing.
                yield None


def _loss(per_term: float, route: Route, terms: int) -> Loss:
    """A term loses a third of `per_term` times the partial sum on average, and that is half of the sum.

    Where terms cancel, a partial sum is about their magnitudes over the root of their number.
    """
    in_unit = min(terms, route.interval or terms)
    return per_term * math.sqrt(in_unit / max(terms, 1)) / 2, per_term * in_unit / 6
