"""Two instructions of AVX-512 that shorten `exp`: a table held in registers, and a scaling."""

from collections.abc import Callable, Sequence

from symgd.compiler.targets.llvm.ir import Value, Writer, integer, real

_LANES = 8
_EVERY_LANE, _USUAL_ROUNDING = integer(-1, "i8"), integer(4, "i32")


def look_up(code: Writer, table: Sequence[float], key: Value) -> Value:
    """The entry of a table of 16 that the last four bits of `key` number."""
    bits = code.cast("bitcast", key, "i64")
    if key.width == 1:
        start = code.module.table(f"sixteen.{real(sum(table)).name}", table)
        return code.load(code.offset(start, code.binary("and", bits, integer(15))), "double")
    low, high = (
        Value(f"<{', '.join(str(real(entry)) for entry in half)}>", "double", _LANES)
        for half in (table[:_LANES], table[_LANES:])
    )
    name = "llvm.x86.avx512.vpermi2var.pd.512"
    return _by_register(code, lambda at: code.call(name, [low, at, high], "double", _LANES), bits)


def scaled(code: Writer, x: Value, exponent: Value) -> Value:
    """x times 2 to the floor of `exponent`, rounded once, even to a subnormal or to infinity."""

    def scale(a: Value, b: Value) -> Value:
        name = f"llvm.x86.avx512.mask.scalef.{'pd.512' if a.width == _LANES else 'sd'}"
        return code.call(name, [a, b, a, _EVERY_LANE, _USUAL_ROUNDING], "double", a.width)

    if x.width > 1:
        return _by_register(code, scale, x, exponent)
    pair = scale(code.widen(x, 2), code.widen(exponent, 2))
    return code.emit(f"extractelement {pair}, i32 0", "double")


def _by_register(code: Writer, instruction: Callable[..., Value], *operands: Value) -> Value:
    """Apply an instruction to vectors of any width, one register of them at a time."""
    width = operands[0].width
    spans = ([k % width for k in range(at, at + _LANES)] for at in range(0, width, _LANES))
    whole = code.joined([instruction(*(code.shuffle(a, a, s) for a in operands)) for s in spans])
    return code.shuffle(whole, whole, range(width))
