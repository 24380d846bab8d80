"""Records of the primitives of complex numbers and the FFT."""

from xla_ops.program.primitives import Primitive

RECORDS: tuple[Primitive, ...] = ()
