"""D = alpha op(A) op(B) + beta C: the types, transposes, batching and beta of a product."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple, Self

from kernelfarm_kinds.gemm.datatypes import DataType, Scalar
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import UnknownFeature
from kernelfarm_shared.spaces import Problem

KIND = "gemm"

Triple = tuple[DataType, DataType, DataType]


def _legal_triples() -> dict[str, Triple]:
    t = DataType
    triples: list[Triple] = [
        *((each, each, each) for each in (t.S, t.D, t.C, t.Z, t.H)),
        *((each, dest, t.S) for each in (t.H, t.B) for dest in (each, t.S)),
        *((each, t.I32, t.I32) for each in (t.I8, t.I8X4)),
        *((each, dest, t.S) for each in (t.F8, t.B8, t.F8B8, t.B8F8) for dest in (t.S, t.H)),
        (t.F8, t.F8, t.S),
        *((each, t.B8, t.S) for each in (t.B8, t.F8B8, t.B8F8)),
    ]
    return {
        "".join(each.letter for each in (triple if len(set(triple)) > 1 else triple[:1])): triple for triple in triples
    }


# Tensile's 23 combinations of input, destination and compute type, by their letters.
TRIPLES = _legal_triples()
# Frameworks want bfloat16 from 8-bit floats, which Tensile lacks.
_FURTHER_TRIPLES = {
    f"{each.letter}BS": (each, DataType.B, DataType.S)
    for each in (DataType.F8, DataType.B8, DataType.F8B8, DataType.B8F8)
}
EVERY_TRIPLE = TRIPLES | _FURTHER_TRIPLES
_LETTERS = {triple: letters for letters, triple in EVERY_TRIPLE.items()}
_TYPE_FIELDS = ("data_type", "dest_type", "compute_type")


class Addition(NamedTuple):
    """An option that Tensile lacks: its field, what follows a `+` in `--type`, and its part of the type's name."""

    field: str
    spelling: str
    suffix: str


ADDITIONS = (
    Addition("zeros", "zeros", "_Zeros"),
    Addition("offsets", "offsets", "_Offsets"),
    Addition("row_scales", "rowscales", "_SABV"),
    Addition("block_scales", "blockscales", "_SABB"),
    Addition("grouped", "grouped", "_Grouped"),
    Addition("bias", "bias", "_Bias"),
    Addition("scaled", "scales", "_SAB"),
)
WEIGHT_BITS, GROUPS = (4, 8), (32, 64, 128)
INTEGER_WEIGHTS = re.compile(r"int(?P<bits>4|8)(?:g(?P<group>32|64|128)|row)", re.IGNORECASE)
ADDITIONS_HINT = (
    "+bias or +grouped may follow; so may +scales, +rowscales or +blockscales for 8-bit floats, and integer weights "
    "such as +int4g128 or +int8row, with +zeros or +offsets"
)


class Scalars(NamedTuple):
    a: Scalar
    b: Scalar
    dest: Scalar
    compute: Scalar


@dataclass(frozen=True)
class ProblemType:
    data_type: DataType
    dest_type: DataType
    compute_type: DataType
    transpose_a: bool
    transpose_b: bool
    high_precision_accumulate: bool = False
    use_beta: bool = True
    batched: bool = True
    strided_batched: bool = True
    conjugate_a: bool = False
    conjugate_b: bool = False
    xfloat32: bool = False
    # Beyond Tensile: a vector of the destination type, added to each column; and one float factor each for A and B.
    bias: bool = False
    scaled: bool = False
    # One float factor for each row of op(A), and one for each column of op(B).
    row_scales: bool = False
    # One float factor for each 128 by 128 of A, and one for each 128 of K in a column of B.
    block_scales: bool = False
    # A holds packed integers of this many bits, with a scale for each `group` of K in a row. 0 means the whole row.
    weight_bits: int = 0
    group: int = 0
    # Beside each such scale is an integer that is subtracted before scaling, or a float that is added after it.
    zeros: bool = False
    offsets: bool = False
    # Each matrix of A's batch is an expert, which multiplies its own run of the columns of one B, into one D.
    grouped: bool = False
    # The letters of Tensile's AMD-only variants, which change the name and have no kernels: "R", "I", "_SR" ...
    variants: tuple[str, ...] = ()

    @classmethod
    def from_letters(cls, letters: str, transposes: str) -> Self:
        """The batched type with beta that `--type HHS --trans TN` means."""
        spelt = {"".join(each.letter for each in triple): triple for triple in TRIPLES.values()} | EVERY_TRIPLE
        spelt |= {"X": TRIPLES["S"], "I8": TRIPLES["I8II"], "4xi8": TRIPLES["4xi8II"]}
        name, *extras = letters.upper().split("+")
        triple = {name.upper(): triple for name, triple in spelt.items()}.get(name)
        if triple is None or (options := _options(extras)) is None:
            raise InputError(f"unknown type {letters!r}. Choose from {', '.join(EVERY_TRIPLE)}, X. {ADDITIONS_HINT}")
        is_complex = triple[0].scalars[0].is_complex
        if len(transposes) != 2 or not set(transposes.upper()) <= set("NTC" if is_complex else "NT"):
            conjugates = ", with C for a conjugate transpose" * is_complex
            raise InputError(f"unknown transposes {transposes!r}. Choose from NN, NT, TN, TT{conjugates}")
        a, b = list(transposes.upper())
        return cls(
            *triple,
            transpose_a=a != "N",
            transpose_b=b != "N",
            high_precision_accumulate=triple[0] != triple[2],
            conjugate_a=a == "C",
            conjugate_b=b == "C",
            xfloat32=name == "X",
            **options,
        )

    @property
    def letters(self) -> str:
        return _LETTERS[self.data_type, self.dest_type, self.compute_type]

    @property
    def spelling(self) -> tuple[str, str]:
        """The values of `--type` and `--trans` that name this problem type."""
        sides = (self.transpose_a, self.conjugate_a), (self.transpose_b, self.conjugate_b)
        extras = self._weights, *(each.spelling for each in self._additions)
        return (
            "+".join(filter(None, ("X" if self.xfloat32 else self.letters, *extras))),
            "".join("C" if conjugate else "T" if transpose else "N" for transpose, conjugate in sides),
        )

    @property
    def is_known_to_tensile(self) -> bool:
        return self.letters in TRIPLES and not (self._additions or self.weight_bits)

    @property
    def is_quantised(self) -> bool:
        """Whether it has scales that may change along K, so that the main loop must apply them."""
        return bool(self.weight_bits) or self.block_scales

    @property
    def scaling(self) -> str:
        """Its additions but for the bias, such as `+rowscales` or `+int4g128+zeros`."""
        return "".join(f"+{each}" for each in self.spelling[0].split("+")[1:] if each != "bias")

    @property
    def _additions(self) -> list[Addition]:
        return [each for each in ADDITIONS if getattr(self, each.field)]

    @property
    def _weights(self) -> str:
        if not self.weight_bits:
            return ""
        return f"int{self.weight_bits}g{self.group}" if self.group else f"int{self.weight_bits}row"

    @cached_property
    def name(self) -> str:
        """Tensile's name, such as `Cijk_Ailk_Bljk_HHS_BH`."""
        if self.batched:
            c, a, b = "Cijk", "Alik" if self.transpose_a else "Ailk", "Bjlk" if self.transpose_b else "Bljk"
        else:
            c, a, b = "Cij", "Aki" if self.transpose_a else "Aik", "Bjk" if self.transpose_b else "Bkj"
        return "".join(
            (
                f"{c}_{a}{'C' * self.conjugate_a}_{b}{'C' * self.conjugate_b}_{self.letters}",
                "_" * (self.letters != self.data_type.letter),
                "B" * self.use_beta,
                "H" * self.high_precision_accumulate,
                *(variant for variant in self.variants if not variant.startswith("_")),
                "_GB" * (not self.strided_batched),
                "_MX" * self.xfloat32,
                *(variant for variant in self.variants if variant.startswith("_")),
                f"_{self._weights}" if self.weight_bits else "",
                *(each.suffix for each in self._additions),
            )
        )

    @cached_property
    def scalars(self) -> Scalars:
        return Scalars(*self.data_type.scalars, self.dest_type.scalars[0], self.compute_type.scalars[0])

    def operations(self, m: int, n: int, batch: int, k: int) -> int:
        """Counts operations as Tensile does: 2MNK for real and complex numbers, and four times that for 4xi8."""
        return 2 * m * n * (1 if self.grouped else batch) * k * (4 if self.data_type is DataType.I8X4 else 1)

    def to_problem(self) -> Problem:
        # Options that are off stay out, so that one added later does not rename stored problem types.
        definition: Json = {name: value for name, value in asdict(self).items() if value}
        definition |= {name: definition[name].name for name in _TYPE_FIELDS}
        if self.variants:
            definition["variants"] = list(self.variants)
        return Problem(kind=KIND, name=self.name, definition=definition)

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        if unknown := problem.definition.keys() - cls.__dataclass_fields__.keys():
            raise UnknownFeature(f"the option {min(unknown)!r:.60} in its problem type")
        for name in _TYPE_FIELDS:
            if (spelt := str(problem.definition.get(name))) not in DataType.__members__:
                raise UnknownFeature(f"the {name} {spelt!r:.60}")
        for name, known in (("weight_bits", WEIGHT_BITS), ("group", GROUPS)):
            if (number := problem.definition.get(name, known[0])) not in known:
                raise UnknownFeature(f"the {name} {number!r:.60}")
        fields: Json = dict.fromkeys(("transpose_a", "transpose_b", "use_beta", "batched", "strided_batched"), False)
        fields |= problem.definition
        fields |= {name: DataType[fields[name]] for name in _TYPE_FIELDS}
        fields["variants"] = tuple(fields.get("variants", ()))
        return cls(**fields)


def _options(extras: list[str]) -> Json | None:
    """Returns the fields that the additions to a type set, or None if one is unknown or they name two weights."""
    flags = {each.spelling.upper(): each.field for each in ADDITIONS}
    options: Json = {}
    for extra in extras:
        if extra in flags:
            options[flags[extra]] = True
        elif (weights := INTEGER_WEIGHTS.fullmatch(extra)) and "weight_bits" not in options:
            options |= {"weight_bits": int(weights["bits"]), "group": int(weights["group"] or 0)}
        else:
            return None
    return options
