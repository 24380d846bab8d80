"""What does this op, or my own function, really compute on this device?

Only the names in `__all__`, here and in the modules listed there, are public.
"""

from xla_ops import ops, precision, rounded, testing
from xla_ops.backends import Backend
from xla_ops.conformance.workers.run import check
from xla_ops.engine.compare import compare
from xla_ops.engine.hosts import host
from xla_ops.engine.measure import measure, reference
from xla_ops.engine.references.derivative import derivative
from xla_ops.engine.targets.probe import probe
from xla_ops.explaining.api import explain

__all__ = [
    "Backend",
    "check",
    "compare",
    "derivative",
    "explain",
    "host",
    "measure",
    "ops",
    "precision",
    "probe",
    "reference",
    "rounded",
    "testing",
]
