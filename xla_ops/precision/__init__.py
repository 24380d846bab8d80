"""The precision of float32 matrix products: set it, emulate it on any backend, audit it and plan it."""

from xla_ops.precision._audit import audit
from xla_ops.precision._emulate import emulate
from xla_ops.precision._mma import mma
from xla_ops.precision._plan import plan
from xla_ops.precision._setting import (
    current,
    enable_tensor_float_32_execution,
    scope,
    set_default,
    tensor_float_32_execution_enabled,
)

__all__ = [
    "audit",
    "current",
    "emulate",
    "enable_tensor_float_32_execution",
    "mma",
    "plan",
    "scope",
    "set_default",
    "tensor_float_32_execution_enabled",
]
