"""Turns the core's scalar formulas into CUDA, so that each is written once for both devices.

It knows only the few forms that those `.pxd` files use, and refuses any other.
"""

import ast
import math
import re
import textwrap

_STRUCT = re.compile(r"^cdef struct (\w+):.*\n((?: +.*\n)+)", re.MULTILINE)
_FUNCTION = re.compile(r"^cdef inline ([^:]*) noexcept nogil:\n((?: +.*\n|\n)+)", re.MULTILINE)
_CONSTANTS = {"M_1_PI": 1 / math.pi, "M_2_PI": 2 / math.pi}  # CUDA's compiler has no math.h
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.USub: "-"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}


def to_cuda(cython: str) -> str:
    """The structures and inline functions of a `.pxd` file, as CUDA C++."""
    lines = []
    for name, body in _STRUCT.findall(cython):
        fields = [line.partition("#")[0].strip() + ";" for line in body.splitlines()]
        lines.append(f"struct {name} {{ {' '.join(fields)} }};")
    for signature, body in _FUNCTION.findall(cython):
        # With its declarations as annotations, the body is Python.
        python = re.sub(r"cdef double (\w+) =", r"\1: double =", textwrap.dedent(body))
        statements = [_statement(each) for each in ast.parse(python).body]
        lines += [f"__device__ inline {signature} {{", *filter(None, statements), "}"]
    return "\n".join(lines)


def _statement(node: ast.stmt) -> str:
    match node:
        case ast.Expr(ast.Constant(str())):
            return ""
        case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return f"    double {name} = {_expression(value)};"
        case ast.Return(ast.expr() as value):
            return f"    return {_expression(value)};"
    raise SyntaxError(f"no CUDA for the statement {ast.unparse(node)!r}")


def _expression(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return str(_CONSTANTS.get(name, name))
        case ast.Constant(float() | int() as number):
            return repr(float(number))
        case ast.Attribute(owner, field):
            return f"{_expression(owner)}.{field}"
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return f"({_OPERATORS[type(sign)]}{_expression(operand)})"
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return f"({_expression(left)} {_OPERATORS[type(op)]} {_expression(right)})"
        case ast.IfExp(test, body, otherwise):
            return f"({_expression(test)} ? {_expression(body)} : {_expression(otherwise)})"
        case ast.Call(ast.Name(name), arguments, []):
            listed = ", ".join(map(_expression, arguments))
            return f"{name}{{{listed}}}" if name[0].isupper() else f"{name}({listed})"
    raise SyntaxError(f"no CUDA for the expression {ast.unparse(node)!r}")
