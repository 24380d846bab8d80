"""The sweep: a fast path that tries an elementwise function on up to 2^32 inputs.

The device makes the inputs, and cheap filters drop each result that cannot change what is reported,
so that the host judges only a few. `run.py` drives it.
"""
