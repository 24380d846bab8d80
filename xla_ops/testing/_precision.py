"""The assertion on the precision that a function's products ask for."""

from collections.abc import Callable
from typing import Any

from xla_ops.precision._audit import Audit, audit_call


def assert_full_precision(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Fails if any float32 dot or convolution of `fn(*args, **kwargs)` may run below float32.

    What may hide a product, such as LAPACK, FFI or an unknown primitive, is named in a warning.
    """
    __tracebackhide__ = True
    products = audit_call(fn, args, kwargs)
    if reduced := Audit(product for product in products if product.reduced):
        raise AssertionError(
            f"{len(reduced)} of {len(products)} products may run below float32:\n{reduced}"
        )
