"""The two rules by which `emulate` rewrites products. Each notes the products that it cannot reach."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial

from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.precision import _on_unit
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._rounding import round_p
from xla_ops.precision._routes import route_of
from xla_ops.precision._setting import MODES
from xla_ops.precision._units import Unit
from xla_ops.precision._unseen import Unseen
from xla_ops.program import jaxprs, rewriter
from xla_ops.program.origins import Origin

_Replacement = list[core.JaxprEqn] | None


@dataclass
class Rule(ABC):
    unreached: list[Unseen] = field(default_factory=list, kw_only=True)

    def replacement(self, eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
        name = eqn.primitive.name
        if jaxprs.is_kernel(eqn):
            return self._kernel(eqn, origin)
        if name.startswith(jaxprs.ON_UNIT):
            return None
        if name == "custom_vmap_call":
            self.unreached.append(Unseen("the rule of a custom_vmap", (name,), origin))
        for finding in find(eqn):
            if isinstance(finding, str):
                self.unreached.append(Unseen(finding, (finding, name), origin))
            elif replacement := self._product(eqn, finding, origin):
                return replacement
        return None

    def _kernel(self, eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
        """Leaves a kernel as it is, since our primitives have no lowering in one."""
        names = jaxprs.kernel_names(eqn)
        what = f"the Pallas kernel {names[0]} ({eqn.primitive.name})"
        inside = (e for jaxpr in jaxprs.inner(eqn) for e in jaxprs.walk(jaxpr))
        for finding in (finding for e in inside for finding in find(e)):
            if isinstance(finding, str):
                self.unreached.append(Unseen(f"{finding} in {what}", (*names, finding), origin))
            elif self._would_change(finding):
                self.unreached.append(Unseen(what, names, origin))
        return [eqn]

    @abstractmethod
    def _would_change(self, request: Request) -> bool: ...

    @abstractmethod
    def _product(self, eqn: core.JaxprEqn, request: Request, origin: Origin) -> _Replacement: ...


@dataclass
class OperandRounding(Rule):
    bits: int
    rounding: str

    def _would_change(self, request: Request) -> bool:
        return bool(request.reduced_operands)

    def _product(self, eqn: core.JaxprEqn, request: Request, origin: Origin) -> _Replacement:
        rounded, name = [], eqn.primitive.name
        for index in request.reduced_operands:
            if name not in ("dot_general", "conv_general_dilated"):
                self.unreached.append(Unseen(name, (name,), origin))
                return None
            if (asked := request.precisions[index]) not in MODES:
                what = f"a {request.kind} that asks for {asked}"
                self.unreached.append(Unseen(what, (name,), origin))
            elif request.dtypes[index] == "complex64":
                self.unreached.append(Unseen(f"a complex {request.kind}", (name,), origin))
            else:
                rounded.append(index)
        params = {"bits": self.bits, "rounding": self.rounding}
        return rewriter.with_operands_through(eqn, rounded, round_p, params) if rounded else None


@dataclass
class ThroughUnit(Rule):
    unit: Unit
    rounding: str | None
    is_in_kernel: bool = False

    def _would_change(self, request: Request) -> bool:
        return True

    def _kernel(self, eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
        if eqn.primitive.name != "pallas_call":
            return super()._kernel(eqn, origin)
        inside = replace(self, is_in_kernel=True)
        eqn = jaxprs.map_inner(
            eqn, partial(rewriter.rewrite, rule=inside.replacement, outer=origin)
        )
        names = (each.primitive.name for jaxpr in jaxprs.inner(eqn) for each in jaxprs.walk(jaxpr))
        if any(name.startswith(jaxprs.ON_UNIT) for name in names) and not eqn.params["interpret"]:
            # No kernel compiler could run the unit's model.
            eqn = eqn.replace(params={**eqn.params, "interpret": True})
        return [eqn]

    def _product(self, eqn: core.JaxprEqn, request: Request, origin: Origin) -> _Replacement:
        name = eqn.primitive.name
        if function := _on_unit.dequantised(eqn):
            call = rewriter.as_call(eqn, function)
            return [
                jaxprs.map_inner(
                    call, partial(rewriter.rewrite, rule=self.replacement, outer=origin)
                )
            ]
        try:
            route = route_of(self.unit, request)
        except UsageError as error:
            self.unreached.append(Unseen(f"a {request.kind}, since {error}", (name,), origin))
            return None
        if not route:
            return None
        if not _on_unit.can_run(eqn):
            self.unreached.append(Unseen(name, (name,), origin))
            return None
        # Triton passes float32 to the instruction, which cuts it.
        is_cut = self.is_in_kernel and route.dtypes[0] == "float32"
        rounding = self.rounding or ("toward_zero" if is_cut else None)
        return [_on_unit.on_unit(eqn, replace(route, rounding=rounding))]
