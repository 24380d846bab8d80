"""Code that may hide a matrix product, and the names by which a caller accepts it."""

from collections.abc import Iterable
from dataclasses import dataclass

from xla_ops.errors import UsageTypeError
from xla_ops.program.origins import Origin


@dataclass(frozen=True)
class Unseen:
    what: str
    names: tuple[str, ...]
    """The names by which `accept` lets this code pass. The narrowest comes first."""
    origin: Origin


def accepted_names(accept: Iterable[str] | str) -> frozenset[str]:
    several = isinstance(accept, Iterable) and not isinstance(accept, str)
    names = [*accept] if several else [accept]
    if not all(isinstance(name, str) for name in names):
        raise UsageTypeError(
            f"accept takes names of primitives, custom-call targets or kernels, got {accept!r}"
        )
    return frozenset(map(str, names))


def unseen_message(headline: str, unseen: Iterable[Unseen], accepted: frozenset[str]) -> str:
    """A message that lists the code that was not accepted, or an empty one if there is none."""
    left = [part for part in unseen if accepted.isdisjoint(part.names)]
    if not left:
        return ""
    lines = (f"  {p.origin.line or 'unknown line'}: {p.what}" for p in left)
    names = sorted({*accepted, *(part.names[0] for part in left)})
    advice = f"If you have checked them another way, pass accept={names}"
    return "\n".join([f"{headline}:", *dict.fromkeys(lines), advice])
