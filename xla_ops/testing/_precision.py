"""`assert_full_precision`, the assertion on the precision that a function's products ask for.

It reads the traced program through `precision.audit` and runs nothing, so on a CPU it finds the
products that an accelerator would compute in fewer bits.
"""

from collections.abc import Callable, Iterable
from typing import Any

from xla_ops.precision._audit import Audit, audit_call


def assert_full_precision(
    fn: Callable[..., Any], *args: Any, accept: Iterable[str] | str = (), **kwargs: Any
) -> None:
    """Fails if any float32 dot or convolution of `fn(*args, **kwargs)` may run below float32.

    That includes one whose float32 operands are cast to a narrower float on their way, and a float8
    product with fast accumulation. It also fails on code that may hide a product, such as a callback
    or an FFI call, unless `accept` names its primitive, its target or its kernel.
    """
    __tracebackhide__ = True
    products, unseen = audit_call(fn, args, kwargs, accept)
    if reduced := Audit(product for product in products if product.reduced):
        count = f"{len(reduced)} of {len(products)} products may run below float32"
        raise AssertionError(f"{count}:\n{reduced}\n{unseen}".rstrip())
    if unseen:
        raise AssertionError(unseen)
