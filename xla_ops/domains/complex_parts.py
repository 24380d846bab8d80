"""Rewrites a program with complex numbers as one of their parts."""

from xla_ops.program.program import Program


def in_parts(program: Program) -> Program:
    return program
