"""The instructions for one element-wise operation, at any vector width."""

from collections.abc import Sequence

from symgd.compiler.graph.build import load
from symgd.compiler.graph.families.functions import is_routine
from symgd.compiler.graph.node import TWO, Array, Node, as_float, const
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.expand import expand
from symgd.compiler.targets.llvm import avx512
from symgd.compiler.targets.llvm.externals import Externals
from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer, real, suffix
from symgd.compiler.targets.llvm.processor import has_fma
from symgd.compiler.targets.llvm.vector_math import VECTOR_MATH

_BINARY = {
    "add": "fadd",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
    "ne": "fcmp une",
    "and": "and",
    "or": "or",
}
_FMA = "fma" if has_fma() else "fmuladd"  # which rounds twice, and never calls the C library
_INTRINSICS = {"abs": "fabs", "floor": "floor", "fma": _FMA, "copysign": "copysign"}
_ON_BITS = {"add_bits": "add", "subtract_bits": "sub", "and_bits": "and"}
_ON_BITS |= {"shift_left": "shl", "shift_right": "lshr"}
_ROUTINES = ("polygamma", "erfcx", "erfc_hazard_excess")  # called whole, to skip their rare side
NATIVE = frozenset({*VECTOR_MATH, *_ROUTINES, "clip", "seldom", "rarely"})


def constant(node: Node) -> Value:
    """A number, a named number or a truth value."""
    if node.op == "truth":
        return Value("true" if node.attr else "false", "i1")
    return real(node.attr[1] if node.op == "named" else as_float(node.attr))


class Elementwise:
    """Writes operations into one function. With `inline`, routines are copied in, not called."""

    def __init__(self, code: Writer, externals: Externals, inline: bool) -> None:
        self.code, self.externals, self.inline = code, externals, inline

    def apply(self, node: Node, operands: Sequence[Value]) -> Value:
        """One operation on operands that have been computed."""
        code, op = self.code, node.op
        if op in _BINARY:
            return code.binary(_BINARY[op], *operands)
        if op in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[op], *operands)
        if op in _ON_BITS:
            bits = [code.cast("bitcast", operand, "i64") for operand in operands]
            return code.cast(
                "bitcast", code.binary(_ON_BITS[op], *[*bits, integer(52)][:2]), "double"
            )
        match op, operands:
            case "neg", [a]:
                return code.emit(f"fneg {a}", "double", a.width)
            case "look_up", [key]:
                return avx512.look_up(code, node.attr, key)
            case "scale", [a, exponent]:
                return avx512.scaled(code, a, exponent)
            case "rarely", [a]:
                return a
            case "not", [a]:
                return code.binary("xor", a, Value("true", "i1"))
            case "select" | "seldom", [condition, a, b]:
                return code.select(condition, a, b)
            case "when", [condition, a]:
                return code.select(condition, a, real(0))
            case "clip", [index, length]:  # maxnum drops NaN, so even that stays inside
                last = code.binary("fsub", length, real(1))
                return code.intrinsic("minnum", code.intrinsic("maxnum", index, real(0)), last)
            case "pow", [a, _] if not is_routine(node):
                return (
                    code.binary("fmul", a, a) if node.args[1] is TWO else code.intrinsic("sqrt", a)
                )
        if op in VECTOR_MATH or op in _ROUTINES:
            return self._call_routine(node, code.alike(*operands))
        return self.externals.call(code, node, code.alike(*operands))

    def _call_routine(self, node: Node, operands: list[Value]) -> Value:
        order = node.args[0] if node.op == "polygamma" else None
        operands = operands[1:] if order else operands
        name = f"{node.op}{order.attr if order else ''}.{suffix(operands[0])}"
        if name not in self.code.module.parts:
            _Routine(self.code.module, self.externals).define(name, node.op, order, operands)
        arguments = ", ".join(map(str, operands))
        attribute = "alwaysinline" if self.inline else "noinline"
        call = f"call {operands[0].type} @{name}({arguments}) {attribute}"
        return self.code.emit(call, "double", operands[0].width)


class _Routine:
    """One function of the vector library. Its `seldom` branches are real branches."""

    def __init__(self, module: Module, externals: Externals) -> None:
        self.code = Writer(module)
        self.operations = Elementwise(self.code, externals, inline=True)

    def define(self, name: str, op: str, order: Node | None, operands: list[Value]) -> None:
        stand_ins = [load(Array(f"#{k}")) for k in range(len(operands))]
        formula = VECTOR_MATH.get(op) or OPERATIONS[op].formula
        assert formula is not None
        (body,) = expand([formula(*([const(order.attr)] if order else []), *stand_ins)], NATIVE)
        arguments = [operand._replace(name=f"%a{k}") for k, operand in enumerate(operands)]
        result = self._value(body, dict(zip(stand_ins, arguments, strict=True)))
        self.code.do(f"ret {self.code.widen(result, operands[0].width)}")
        header = f"internal {operands[0].type} @{name}({', '.join(map(str, arguments))}) nounwind"
        self.code.finish(name, header)

    def _value(self, root: Node, done: dict[Node, Value]) -> Value:
        for node in topological([root], lambda node: node in done or node.op == "seldom"):
            if node in done:
                continue
            if node.op == "seldom":
                done[node] = self._seldom(*node.args, done=done)
            elif node.args:
                done[node] = self.operations.apply(node, [done[arg] for arg in node.args])
            else:
                done[node] = constant(node)
        return done[root]

    def _seldom(self, *operands: Node, done: dict[Node, Value]) -> Value:
        code = self.code
        condition, usual = self._value(operands[0], done), self._value(operands[2], done)
        result = code.spill(usual)
        with code.only_if(code.in_any_lane(condition), rarely=True):
            rare = self._value(operands[1], dict(done))
            code.store(code.select(condition, rare, usual), result)
        return code.load(result, "double", usual.width)
