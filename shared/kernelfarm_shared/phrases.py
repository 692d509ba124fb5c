"""How numbers, sizes and kernels read, the same in a terminal and on a page."""

from collections.abc import Iterable, Mapping, Sequence

_MNK_NAMES = ("M", "N", "batch", "K", "ldd", "ldc", "lda", "ldb", "stride D", "stride C", "stride A", "stride B")


def figure(value: float) -> str:
    """Writes a number with at least three significant digits, for a CPU's speeds and a GPU's alike."""
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:#.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def mnk_text(numbers: Sequence[int]) -> str:
    """Spells a matrix product's size as `--sizes` does. Leading dimensions and strides follow, for D, C, A and B."""
    if len(numbers) < 4:
        return "x".join(map(str, numbers))
    m, n, batch, k = numbers[:4]
    layout = {"ld": numbers[4:8], "strides": numbers[8:]}
    after = "".join(f" {name} {','.join(map(str, each))}" for name, each in layout.items() if each)
    return f"{m}x{n}x{k}" + f":{batch}" * (batch != 1) + after


def mnk_names(numbers: Sequence[int]) -> Sequence[str]:
    """Names each number of a matrix product's size."""
    return _MNK_NAMES[: len(numbers)] if len(numbers) >= 4 else ("M", "N", "K")[: len(numbers)]


def spelled(value: object) -> str:
    """Spells a parameter's value. None is an option that is off, which a solution leaves out."""
    return "off" if value is None else "x".join(map(str, value)) if isinstance(value, list) else str(value)


def parameters_text(solution: Mapping[str, object]) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in solution.items())


def common_unit(units: Iterable[str | None]) -> str | None:
    """Returns the unit of speed that results share. None means that only their times can share a column or an axis."""
    distinct = set(units)
    return distinct.pop() if len(distinct) == 1 else None
