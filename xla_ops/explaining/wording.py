"""Writes an expression in the names of the user's own source.

A traceback tells which instruction made an equation, and Python knows the columns of each instruction.
"""

import ast
import itertools
import linecache
from collections.abc import Mapping
from functools import lru_cache

from xla_ops.program.origins import Origin
from xla_ops.program.terms import Term

# Any other function of several arguments may pass them to its equations in another order.
_IN_ORDER = ("add", "sub", "subtract", "mul", "multiply", "div", "divide", "pow", "power")


@lru_cache(maxsize=8)
def _expressions(source: str) -> Mapping[tuple[int | None, ...], ast.expr]:
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.expr)]
    except SyntaxError:
        return {}
    return {(n.lineno, n.end_lineno, n.col_offset, n.end_col_offset): n for n in nodes}


def expression_at(origin: Origin) -> ast.expr | None:
    """The user's expression that made an equation, if its source can be had."""
    if origin.user and origin.traceback:
        for code, offset in zip(*origin.traceback.raw_frames(), strict=True):
            if code.co_filename == origin.user.file:
                span = next(itertools.islice(code.co_positions(), offset // 2, None), ())
                return _expressions("".join(linecache.getlines(code.co_filename))).get(span)
    return None


def name_of(term: Term) -> str | None:
    """What the user calls a value, in the expression of which it is an operand."""
    if term.name == "number":
        return f"{term.detail:.8g}"
    if term.atom is None:
        name = name_of(term.operands[0])
        return name and f"-({name})"
    if term.used_by is None:
        return None
    origin, position = term.used_by
    node = expression_at(origin)
    if term.made_by and expression_at(term.made_by[1]) is node:
        # It lives only inside a library's function.
        return None
    operands: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        operands = [node.left, node.right]
    elif isinstance(node, ast.UnaryOp):
        operands = [node.operand]
    elif isinstance(node, ast.Call):
        called = ast.unparse(node.func).rpartition(".")[2]
        if len(node.args) == 1 or called in _IN_ORDER:
            operands = node.args
    return ast.unparse(operands[position]) if position < len(operands) else None


def filled(expression: str, names: Mapping[str, str]) -> str:
    """The expression with these in the place of its variables, and only the brackets that it needs."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.parse(names.get(node.id, node.id), mode="eval").body

        def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
            match self.generic_visit(node):
                case ast.UnaryOp(ast.USub(), ast.UnaryOp(ast.USub(), negated_twice)):
                    return negated_twice
            return node

    return ast.unparse(Filler().visit(ast.parse(expression, mode="eval")))
