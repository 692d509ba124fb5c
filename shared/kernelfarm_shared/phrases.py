"""How numbers, sizes and kernels read, the same in a terminal and on a page."""

from collections.abc import Mapping, Sequence

# The parameters that say most about a kernel, shortened as in Tensile's kernel names.
_HEADLINE = {
    "Path": "",
    "MacroTile": "MT",
    "DepthU": "DU",
    "WorkGroup": "WG",
    "ThreadTile": "TT",
    "PrefetchGlobalRead": "PGR",
    "GlobalSplitU": "GSU",
}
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


def solution_text(solution: Mapping[str, object]) -> str:
    # A user's own kernel may have parameters of the same names, but none whose value is a list.
    if not isinstance(solution.get("MacroTile"), list | tuple):
        return " ".join(f"{name}={spelled(value)}" for name, value in solution.items())
    said = {name: value for name, value in solution.items() if (name, value) != ("GlobalSplitU", 1)}
    return " ".join(short + spelled(said[name]) for name, short in _HEADLINE.items() if name in said)
