"""Evaluates arithmetic without running it as code."""

import ast
import math


class CalculationError(Exception):
    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.kind = kind


def evaluate(text: str) -> float:
    try:
        return value_of(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise CalculationError("syntax") from None
    except ZeroDivisionError:
        raise CalculationError("zero") from None
    except ValueError:
        raise CalculationError("domain") from None


def value_of(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub()):
            return -value_of(node.operand)
        case ast.BinOp(op=ast.Add()):
            return value_of(node.left) + value_of(node.right)
        case ast.BinOp(op=ast.Mult()):
            return value_of(node.left) * value_of(node.right)
        case ast.BinOp(op=ast.Div()):
            return value_of(node.left) / value_of(node.right)
        case ast.Call(func=ast.Name(id="sqrt"), args=[argument]):
            return math.sqrt(value_of(argument))
    raise SyntaxError
