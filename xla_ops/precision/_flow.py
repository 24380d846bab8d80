"""The domain that follows a program's values into its products, through loops and kernels.

Nothing is computed. Each value is a node that knows what it was made from, and the body of a loop or
a kernel is visited once, with its values tied to those around it.
"""

from collections.abc import Sequence

from xla_ops.precision import _stablehlo
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._unseen import Unseen
from xla_ops.precision._values import OPERAND_WISE, Value, connect, drops_bits
from xla_ops.program import jaxprs
from xla_ops.program.interpreter import Domain, run
from xla_ops.program.origins import Origin
from xla_ops.program.program import Constant, Equation, Program, Variable


class Flow(Domain[Value]):
    """The products of a program with their operands, and the code that may hide more."""

    has_concrete_arrays = False

    def __init__(self, program: Program):
        self.products: list[tuple[Request, Sequence[Value], Origin]] = []
        self.unseen: list[Unseen] = []
        self._kernel_names: list[str] = []
        run(program, self, [*map(_input_value, program.parameters)])

    def constant(self, constant: Constant) -> Value:
        return (
            Value(str(constant.dtype))
            if constant.is_literal and not constant.shape
            else _input_value(constant)
        )

    def apply(self, equation: Equation, operands: list[Value]) -> list[Value]:
        assert equation.source
        name, origin = equation.name, equation.origin
        dtypes = [str(result.dtype) for result in equation.results]
        line = str(origin.line or "an unknown line")
        if name in OPERAND_WISE:
            return [operand.moved() for operand in operands]
        if name == "call_exported":
            module = _stablehlo.Module(equation.params["exported"], operands, line)
            self.products += [(request, values, origin) for request, values in module.products]
            self.unseen += [Unseen(what, (what, name), origin) for what in module.unseen]
            return module.results[len(module.results) - len(dtypes) :]
        for finding in find(equation.source):
            if isinstance(finding, Request):
                self.products.append((finding, operands, origin))
                return [*map(Value.fresh, dtypes)]
            self.unseen.append(Unseen(finding, (finding, name, *self._kernel_names), origin))

        if equation.bodies and jaxprs.only_nests(equation.source):
            return self._nested(equation, operands, [*map(Value, dtypes)])
        for body in equation.bodies:
            connect(self._visit(body)[0], operands)
        for variable, reference in zip(equation.operands, operands, strict=True):
            if variable.is_reference:
                # The equation may write its other operands there.
                reference.sources += [other for other in operands if other.dtype == reference.dtype]
        rounds = name == "reduce_precision" and drops_bits(**equation.params)
        is_scalar = not any(result.shape for result in equation.results)
        return [
            Value.computed(name, dtype, operands, line, rounds=rounds, is_scalar=is_scalar)
            for dtype in dtypes
        ]

    def _nested(
        self, equation: Equation, operands: list[Value], results: list[Value]
    ) -> list[Value]:
        """Ties the values around a loop, a branch or a kernel to those inside it."""
        assert equation.source
        outer_names = self._kernel_names
        self._kernel_names = [*jaxprs.kernel_names(equation.source), *outer_names]
        # After a kernel come its index maps, which hold no floats.
        for body in equation.bodies[:1] if equation.name == "pallas_call" else equation.bodies:
            arguments, returned = self._visit(body)
            passed = _passed(equation, body, operands, results)
            connect(arguments, passed)
            connect(results, returned)
            for parameter, argument, outside in zip(
                body.parameters, arguments, passed, strict=False
            ):
                if parameter.is_reference:
                    outside.sources.append(argument)
        self._kernel_names = outer_names
        return results

    def _visit(self, body: Program) -> tuple[list[Value], list[Value]]:
        """The values of a body's parameters, which are yet to be fed, and of its results."""
        arguments = [Value(str(parameter.dtype)) for parameter in body.parameters]
        return arguments, run(body, self, arguments)


def _passed(
    equation: Equation, body: Program, operands: list[Value], results: list[Value]
) -> list[Value]:
    """The values that an equation hands to one of its bodies."""
    name, params = equation.name, equation.params
    # A loop's result stands for its carry at every iteration.
    if name == "scan":
        constants, carried = jaxprs.scan_layout(params)
        connect(results[:carried], operands[constants:])
        return [*operands[:constants], *results[:carried], *operands[constants + carried :]]
    if name == "while":
        split, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        connect(results, operands[end:])
        is_test = body is equation.bodies[0]
        return [*(operands[:split] if is_test else operands[split:end]), *results]
    if name == "cond":
        return operands[1:]
    if name == "pallas_call":
        return [*operands[params["grid_mapping"].num_dynamic_grid_bounds :], *results]
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        return [*operands[start : start + lengths.solve], *operands[sum(lengths) :]]
    return operands


def _input_value(variable: Variable) -> Value:
    # A Python number has no precision of its own: it takes that of what it meets.
    is_number = variable.is_weak and not variable.shape
    return Value(str(variable.dtype)) if is_number else Value.fresh(str(variable.dtype))
