"""Records of the primitives of linear algebra."""

from xla_ops.program.primitives import Primitive

RECORDS: tuple[Primitive, ...] = ()
