"""What a function's products lose in a matrix unit: a real one, or one that `emulate` put in.

A unit cuts each term toward zero, at a fixed number of bits below the largest term or partial sum. So
its errors do not cancel where the terms have one sign, and it gains nothing from summing in blocks.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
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
class UnitUse:
    unit: Unit | None
    is_emulated: bool
    routes: tuple[tuple[Route, origins.Origin], ...]

    @classmethod
    def of(cls, closed: Jaxpr, device: Device) -> "UnitUse":
        eqns, real = [*jaxprs.walk(closed)], unit_of(device.platform, device.device_kind)
        emulated = next((eqn.params["route"].unit for eqn in eqns if "route" in eqn.params), None)
        here = origins.here()
        routes = (
            (route, origins.origin(eqn, here)) for eqn in eqns for route in _routes(eqn, real)
        )
        return cls(emulated or real, bool(emulated), tuple(routes))

    def granted(self, _: Equation, terms: int) -> Loss:
        """For any product of the formula: what the function's coarsest route cannot avoid."""
        routes = {route for route, _ in self.routes}
        careful = (
            replace(route, interval=FLOAT8_INTERVAL) if route.is_narrow else route
            for route in routes
        )
        return max((_loss(route.adder.loss, route, terms) for route in careful), default=NO_LOSS)

    def literal(self, equation: Equation, terms: int) -> Loss:
        """For a product of the function itself: what its own route loses."""
        real = None if self.is_emulated else self.unit
        for route in _routes(equation.source, real) if equation.source else ():
            in_float16 = 2.0**-11 / route.adder.block if route.accumulator == "float16" else 0.0
            return _loss(route.adder.loss + in_float16, route, terms)
        return NO_LOSS

    def notes(self, cause: FailureCause | None) -> Iterator[str]:
        """For a comparison that fails for this cause, or with None passes."""
        if cause is None and self.is_emulated:
            yield f"it is granted what the matrix unit of the {self.unit} must lose at this precision"
        if cause in (None, "mathematics", "range"):
            return
        for route, origin in self.routes:
            if route.is_narrow and not route.interval:
                where = f" at {origin.line}" if origin.line else ""
                yield (
                    f"the float8 product{where} uses fast accumulation, which keeps its whole sum in "
                    f'13 bits on the {self.unit}. precision="highest" avoids that'
                )
                return


def _routes(eqn: core.JaxprEqn, real: Unit | None) -> Iterator[Route]:
    if "route" in eqn.params:
        yield eqn.params["route"]
    elif real:
        for request in find(eqn):
            # An algorithm that is not modelled is granted nothing.
            with suppress(UsageError):
                if isinstance(request, Request) and (route := route_of(real, request)):
                    yield route


def _loss(per_term: float, route: Route, terms: int) -> Loss:
    """A term loses a third of `per_term` times the partial sum on average, and that is half of the sum.

    Where terms cancel, a partial sum is about their magnitudes over the root of their number.
    """
    in_unit = min(terms, route.interval or terms)
    return per_term * math.sqrt(in_unit / max(terms, 1)) / 2, per_term * in_unit / 6
