import pytest

from kernelfarm_kinds.user_kernels.formulas import FormulaError, evaluate, names_in, whole_number


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("32 <= x * y <= 1024 and not x % y", True),
        ("x / 128", 0.5),
        ("ceil(100 / x) << 2", 8),
        ("[2**i for i in range(3)] + list(range(7, 9))", [1, 2, 4, 7, 8]),
        ("x if name == 'float4' else y", 64),
        ("y in (2, 4) or max([x, y]) > 100", True),
    ],
)
def test_formulas_mean_what_they_do_in_python(formula, value):
    assert evaluate(formula, {"x": 64, "y": 4, "name": "float4"}) == value


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("x.real", "cannot hold"),
        ("open('notes')", "unknown function 'open'"),
        ("(lambda: 1)()", "unknown function"),
        ("f'{x}'", "cannot hold"),
        ("z + 1", "unknown name 'z'. It may use x"),
        ("x +", "not an expression"),
        ("1 / (x - x)", "division by zero"),
        ("9 ** 9 ** 9", "too large"),
        ("1 << 10 ** 9", "too large"),
        ("(10 ** 70) ** 200", "too large"),
        ("[0] * 10 ** 9", "too long"),
        ("'%999999999d' % x", "needs numbers"),
        ("sum(range(10 ** 12))", "steps"),
        ("[sum(range(9000)) for i in range(9000)]", "steps"),
        ("[[0] * 9000] * 9000", "cannot hold lists"),
        ("1+" * 1000 + "1", "2,000 characters"),
        ("-" * 1999 + "1", "deep|recursion"),
    ],
)
def test_what_is_no_formula_or_has_no_bound_is_refused(formula, cause):
    with pytest.raises(FormulaError, match=cause):
        evaluate(formula, {"x": 64})


def test_only_free_variables_are_names():
    assert names_in("max([i * tile for i in range(n)]) < inf") == {"tile", "n"}


@pytest.mark.parametrize("formula", ["7 / 2", "-1", "nan", "'8'", "[8]"])
def test_a_count_must_be_whole(formula):
    assert whole_number("8 / 2", {}) == 4
    with pytest.raises(FormulaError, match="whole number"):
        whole_number(formula, {})
