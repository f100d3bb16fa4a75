"""Part 5: arithmetic by walking a syntax tree. Nothing that the model wrote is ever run."""

import ast
import operator
from collections.abc import Callable
from decimal import Decimal

MAX_CHARS = 200  # with no powers, this also bounds the work

OPERATORS: dict[type[ast.operator], Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def value_of(node: ast.expr) -> Decimal:
    match node:
        case ast.Constant(value=number) if type(number) in (int, float):
            return Decimal(str(number))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -value_of(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](value_of(left), value_of(right))
    raise ValueError("use only numbers, brackets and + - * /")


def calculate(expression: str) -> str:
    if len(expression) > MAX_CHARS:
        raise ValueError(f"the expression is over {MAX_CHARS} characters")
    try:
        result = value_of(ast.parse(expression.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError("use only numbers, brackets and + - * /") from None
    except ArithmeticError:
        raise ValueError("the expression has no value") from None
    if not result.is_finite():
        raise ValueError("the expression has no value")
    return f"{result.normalize():f}"
