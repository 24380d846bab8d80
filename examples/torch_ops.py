"""Measures some of PyTorch's CPU ops. It needs `torch`, which xla_ops does not install."""

import torch

import xla_ops


def on_arrays(op):
    def function(*arrays):
        return op(*map(torch.tensor, arrays)).numpy()

    function.__name__ = f"torch.{op.__name__}"
    return xla_ops.host(function)


if __name__ == "__main__":
    pairs = [(torch.exp, "exp"), (torch.sinh, "sinh"), (torch.fmod, "remainder")]
    for op, like in pairs:
        print(xla_ops.measure(on_arrays(op), like=like, dtype="float32"), end="\n\n")
