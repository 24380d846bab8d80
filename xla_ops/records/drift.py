"""How rounding errors build up through the scopes of a model."""

import msgspec


class ScopeDrift(msgspec.Struct, frozen=True, kw_only=True):
    scope: str
    """The path of `jax.named_scope`s, joined by slashes. It is empty for what lies in no scope."""
    depth: int
    """How many of the other rows it lies inside. Its error and its share are part of theirs."""
    error: float | None
    """The relative error, by root mean square, of the values that leave it. None if it is not finite."""
    share: float
    """The share of the final error that its own roundings make, from 0 to 1."""
