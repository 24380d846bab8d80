"""A backend in NumPy. Try: xla-ops check --backend examples/numpy_backend.py:NumPy --op add"""

import re

import numpy as np

OPS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "negate": np.negative}
OPS |= {"sqrt": np.sqrt, "exponential": np.exp, "tanh": np.tanh, "return": lambda *all: all}


class NumPy:
    def compile(self, module):
        bodies = {}
        for name, text in re.findall(r"func\.func \w+ (@[\w.]+)(.*?)\n  }", module, re.DOTALL):
            bodies[name] = re.findall(r"\n +(?:(\S+) = )?(?:stablehlo\.|call )?([^ (]+)(.*)", text)
        if lacking := {op for body in bodies.values() for _, op, _ in body} - {*OPS, *bodies}:
            raise NotImplementedError(f"it has no {', '.join(sorted(lacking))}")

        def run(function, *arrays):
            values = {f"%arg{number}": array for number, array in enumerate(arrays)}
            for name, op, rest in bodies[function]:
                operands = [values[operand] for operand in re.findall(r"%\w+", rest)]
                values[name] = OPS[op](*operands) if op in OPS else run(op, *operands)[0]
            return values[""]

        return np.errstate(all="ignore")(lambda *arrays: run("@main", *arrays))
