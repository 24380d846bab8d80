"""Parses one line of a test file from CORE-MATH, musl, CPython or glibc.

There is one function for each project's format. `files` chooses it, and calls it on each line in
lower case. It returns a `ParsedLine`, whose numbers are still text, or None for a line with no
test.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_ops.conformance.vectors.c_names import TestedFunction
from xla_ops.conformance.vectors.text import with_newlines
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import FLOAT32, FLOAT64, DType

# A resolver takes a function's name in C, whether the line shows that it is complex, and the
# dtype of its real parts.
Resolver = Callable[[str, bool, DType | None], TestedFunction]

_DIRECTED_ROUNDING = "in a rounding mode other than to nearest"
_C_COMMENT = re.compile(
    r"//[^\n]*|/\*.*?(?:\*/|(?P<open>\Z))"
    r"|#[ \t]*+if[ \t]++0\b.*?(?:#[ \t]*+(?:else|elif|endif)\b|(?P<open_if>\Z))",
    re.DOTALL,
)
_MUSL_ROW = re.compile(r"t\s*\(\s*r(?P<mode>[nzud])\s*,(?P<cells>.*)\)\s*[,;]?")
_CPYTHON_FLAGS = {
    **dict.fromkeys(("divide-by-zero", "overflow", "invalid"), ()),
    "ignore-sign": (0, 1),
    "ignore-real-sign": (0,),
    "ignore-imag-sign": (1,),
}
_GLIBC_MODES = ("tonearest", "downward", "towardzero", "upward")
_GLIBC_FORMATS: dict[str, DType | None] = {
    **dict.fromkeys(("binary32", "flt-32"), FLOAT32),
    **dict.fromkeys(("binary64", "dbl-64"), FLOAT64),
    **dict.fromkeys(("intel96", "m68k96", "binary128", "ibm128")),
    **dict.fromkeys(("ldbl-96-intel", "ldbl-96-m68k", "ldbl-128", "ldbl-128ibm")),
}
_GLIBC_INPUT = re.compile(r"[a-z]\w*\s(?!.*\s:\s).*")


class ParsedLine(NamedTuple):
    """The operands and the result are lists of words. A complex value takes two words."""

    function: TestedFunction
    operands: Sequence[str] = ()
    result: Sequence[str] = ()
    any_sign: Sequence[int] = ()
    """The parts of the result that may have either sign: 0 is the real part, 1 the imaginary."""
    skip_reason: str = ""


def core_math(line: str, function: TestedFunction) -> ParsedLine | None:
    """`x` or `x,y`. As in CORE-MATH, what follows the operands after a space is a remark."""
    line = line.partition("#")[0].replace('"', "").replace(";", ",").rstrip(", \t")
    if not (words := line.replace(",", " , ").split()):
        return None
    if function.skip_reason or len(words) == 1:
        return ParsedLine(function, words)
    count = _operand_words(function)
    if len(words) >= 2 * count - 1 and set(words[1 : 2 * count - 1 : 2]) == {","}:
        operands, rest = words[: 2 * count : 2], words[2 * count - 1 :]
    else:
        operands, rest = words[:count], words[count:]
    # Surplus operands are kept, so that the line is refused for having too many.
    if rest and (rest[0] == "," or "0x" in rest[0]):
        operands += [word for word in rest if word != ","]
    return ParsedLine(function, operands)


def without_c_comments(text: str) -> str:
    """Removes comments and `#if 0` blocks, but keeps their newlines so that line numbers hold."""
    text = with_newlines(text)

    def blank(match: re.Match[str]) -> str:
        if match.lastgroup:
            line = text.count("\n", 0, match.start()) + 1
            raise UsageError(f"line {line}: its comment or #if 0 never ends")
        newlines = "\n" * match[0].count("\n")
        # The rest of the line of an #else, #elif or #endif must still be skipped as a directive.
        return f"{newlines}#" if match[0].startswith("#") else newlines

    return _C_COMMENT.sub(blank, text)


def musl(line: str, function: TestedFunction) -> ParsedLine:
    """`T(mode, operands, result, its error, exceptions)`, with the sign of gamma before the last."""
    if not (match := _MUSL_ROW.fullmatch(line)):
        raise UsageError("it is not of the form T(RN, operands, result, error, exceptions)")
    if function.skip_reason or match["mode"] != "n":
        return ParsedLine(function, skip_reason=_DIRECTED_ROUNDING)
    cells, count = [cell.strip() for cell in match["cells"].split(",")], _operand_words(function)
    lengths = (count + 3, count + 4) if _gives_a_sign(function) else (count + 3,)
    if len(cells) not in lengths:
        raise UsageError(
            f"it has {len(cells)} values after RN, not {count} operand(s), a result, its error and exceptions"
        )
    return ParsedLine(function, cells[:count], [cells[count]])


def cpython(line: str, resolve: Resolver) -> ParsedLine:
    """`id function operands -> result flags`."""
    left, arrow, right = (side.split() for side in line.partition("--")[0].partition("->"))
    result = [word for word in right if word not in _CPYTHON_FLAGS]
    if not arrow or len(left) < 3 or len(result) not in (1, 2):
        raise UsageError("it is not of the form: id function operands -> result flags")
    name = "tgamma" if left[1] == "gamma" else left[1]
    is_complex = len(result) == 2 and len(left) % 2 == 0
    function = resolve(name, is_complex, FLOAT64)
    any_sign = [part for word in right for part in _CPYTHON_FLAGS.get(word, ())]
    return ParsedLine(function, left[2:], result, any_sign)


def glibc(line: str, resolve: Resolver) -> ParsedLine | None:
    """`= function mode format operands : results : flags`, below the input that it was made from.

    The flags tell of exceptions, errno and glibc's own faults. None of that changes the result.
    """
    if _GLIBC_INPUT.fullmatch(line):
        return None
    head, *tail = (part.split() for part in re.split(r"\s:(?!\S)", line))
    if len(tail) != 2 or len(head) < 5 or head[0] != "=" or head[2] not in _GLIBC_MODES:
        raise UsageError("it is not of the form: = function mode format operands : results : flags")
    (result, flags), kind = tail, head[3].partition(":")[0]
    if kind not in _GLIBC_FORMATS:
        raise UsageError(f"{kind!r} is not one of glibc's formats")
    function = resolve(head[1], False, _GLIBC_FORMATS[kind])
    if "arg_fmt" in head[3]:
        return ParsedLine(
            function, skip_reason="with a result in a narrower type than the operands"
        )
    if function.skip_reason or head[2] != "tonearest":
        return ParsedLine(function, skip_reason=_DIRECTED_ROUNDING)
    any_sign = [
        part
        for part, word in enumerate(result)
        if "ignore-zero-inf-sign" in flags and re.fullmatch(r".*_infty|-?0x0p\+0f?", word)
    ]
    return ParsedLine(
        function, head[4:], result[:1] if _gives_a_sign(function) else result, any_sign
    )


def _operand_words(function: TestedFunction) -> int:
    assert function.op and function.dtype is not None
    return sum(2 if dtype.kind == "c" else 1 for dtype in function.op.operands(function.dtype))


def _gives_a_sign(function: TestedFunction) -> bool:
    """C's lgamma also returns the sign of gamma, which these files list after its result."""
    return function.op is not None and function.op.name == "lgamma"
