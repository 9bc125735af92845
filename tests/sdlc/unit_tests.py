import pytest
from calculator import CalculationError, evaluate


@pytest.mark.parametrize(("text", "result"), [("2+3*4", 14), ("-6/4", -1.5), ("sqrt(16)", 4)])
def test_evaluates(text, result):
    assert evaluate(text) == result


@pytest.mark.parametrize(("text", "kind"), [("1/0", "zero"), ("sqrt(-1)", "domain"), ("open('x')", "syntax")])
def test_refuses(text, kind):
    with pytest.raises(CalculationError) as caught:
        evaluate(text)
    assert caught.value.kind == kind
