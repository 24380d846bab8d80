"""Saves the output of every module of PyTorch's distilgpt2, for `explain(..., recorded=path)`.

It needs `torch` and `transformers`, and neither JAX nor xla_ops. `record` works for any model.
"""

import argparse

import numpy as np
import torch
import transformers

# The 32 tokens of port_gpt2.py.
TEXT = (
    "In the morning the engineer ported the model to a new framework, and in the afternoon she "
    "found that its answers were almost, but not quite, the same as"
)


def record(model, *args):
    """Runs the model, and returns each module's output in float32, in the order of their making."""
    names = {module: name for name, module in model.named_modules()}
    values = {}

    def save(module, _, output):
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, torch.Tensor) and output.is_floating_point():
            name = names[module] or "output"
            while name in values:  # The module is called more than once.
                name += "'"
            # This makes a copy, since a later step may change the tensor in place.
            values[name] = output.to("cpu", torch.float32, copy=True).numpy()

    hooks = [module.register_forward_hook(save) for module in names]
    try:
        with torch.no_grad():
            model(*args)
    finally:
        for hook in hooks:
            hook.remove()
    return values


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the .npz file to write")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="another language model")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids[:, :32]
    values = record(model.eval(), tokens)
    np.savez(options.path, **values)  # An .npz file keeps the order of its arrays.
    print(f"Saved {len(values)} arrays in {options.path}")
