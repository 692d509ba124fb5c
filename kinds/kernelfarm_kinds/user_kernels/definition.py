"""A job for a user's own kernel, as it is stored. Files and `tune_kernel` are both read into this.

A formula may use the names of the size. Those of a launch, a define, a restriction, a scalar and local memory may use
the parameters too, and the computed variables.
"""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from kernelfarm_kinds.user_kernels.formulas import Formula, names_in
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES
from kernelfarm_shared.spaces import SizeKey

# The kind of each language. They differ in the devices that they run on.
KIND_OF = {"opencl": "kernel", "cuda": "cuda-kernel"}

MAX_CONFIGURATIONS = 10_000_000
MAX_SIZES = 1000
MAX_DATA_BYTES = 256 << 20

ElementType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip


def _checked(formula: Formula) -> Formula:
    names_in(formula)
    return formula


def _relative(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError(f"the header {path!r} needs a relative path without '..', such as 'detail/tile.h'")
    return path


Checked = Annotated[Formula, AfterValidator(_checked)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
# It becomes the text of a macro, which must end with its line.
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\\]{0,400}$")]
Code = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=MAX_CONFIG_BYTES)]
ParameterValue = bool | int | float | Line
Dimensions = Annotated[tuple[Checked, ...], Field(min_length=1, max_length=3)]


class _Part(Value):
    model_config = ConfigDict(extra="forbid")


class Fill(_Part):
    """The content of an array."""

    # `formula` gives element `i`. `uniform` draws from `low` up to but not including `high`.
    method: Literal["formula", "uniform", "normal", "file"] = "formula"
    formula: Checked = 0
    low: float = 0
    high: float = 1
    seed: int = Field(default=0, ge=0)
    # Files of bare elements: one for all sizes, or one for each of the job's sizes.
    digests: tuple[Digest, ...] = ()


class Scalar(_Part):
    passed_as: Literal["scalar"] = "scalar"
    name: Name
    type: ElementType
    value: Checked


class LocalMemory(_Part):
    """A pointer to local memory, which only OpenCL takes as an argument."""

    passed_as: Literal["local"] = "local"
    name: Name
    bytes: Checked


class Array(_Part):
    passed_as: Literal["array"] = "array"
    name: Name
    type: ElementType
    count: Checked
    fill: Fill = Fill()
    # A kernel must leave what it may only `read` unchanged. What it may `read_write` is restored before every timed
    # launch. For `unknown`, that is found out from what the kernel does.
    access: Literal["read", "write", "read_write", "unknown"] = "unknown"


KernelArgument = Annotated[Scalar | LocalMemory | Array, Field(discriminator="passed_as")]


class KernelCode(_Part):
    """A kernel's source, and how it is launched."""

    # The names of parameters in it are replaced by their values, as in `add<float, block_size_x>`.
    function: Annotated[Line, Field(min_length=1)]
    source: Code
    headers: dict[Annotated[Line, AfterValidator(_relative)], Code] = Field(default_factory=dict, max_length=1000)
    options: tuple[Line, ...] = Field(default=(), max_length=100)
    # Whether each parameter becomes a macro before the source.
    defines_parameters: bool = True
    # Further macros.
    defines: dict[Name, Checked] = Field(default_factory=dict, max_length=100)
    # In threads, and in blocks.
    block: Dimensions
    grid: Dimensions
    # CUDA's dynamic shared memory.
    shared_bytes: Checked = 0
    # From `computed.pack_variables`. A configuration that it lacks is rejected.
    computed: str | None = None


class Check(_Part):
    """What an array must hold after one launch."""

    argument: Name
    # None means what the reference kernel leaves in it.
    expected: Fill | None = None
    # `each`: no element is further than `atol + rtol * |expected|` off. `sum`: the errors add up to at most `atol`.
    method: Literal["each", "sum"] = "each"
    atol: float = Field(default=1e-6, ge=0)
    rtol: float = Field(default=1e-5, ge=0)


class KernelData(_Part):
    """The arguments of a kernel, and how its results are checked."""

    arguments: tuple[KernelArgument, ...] = Field(max_length=256)
    # Variables in CUDA's constant memory, by their names in the source.
    symbols: tuple[Array, ...] = Field(default=(), max_length=64)
    checks: tuple[Check, ...] = Field(default=(), max_length=256)
    # A plain kernel with the same arguments and no parameters. It gets the symbols that its source names.
    reference: KernelCode | None = None
    # Names a function in the process that started a local job, which is shown the arrays in `verified`.
    verifier: Line | None = None
    verified: tuple[Name, ...] = ()

    @property
    def arrays(self) -> list[Array]:
        return [each for each in self.arguments if isinstance(each, Array)]

    @property
    def fills(self) -> list[Fill]:
        expected = (each.expected for each in self.checks if each.expected)
        return [*(each.fill for each in (*self.arrays, *self.symbols)), *expected]

    @property
    def digests(self) -> list[str]:
        return list(dict.fromkeys(digest for fill in self.fills for digest in fill.digests))

    @property
    def is_validated(self) -> bool:
        return bool(self.checks or self.verifier)


class KernelJob(_Part):
    """`submission.checked_submission` holds the rules that join its parts."""

    language: Literal["opencl", "cuda"]
    code: KernelCode
    # Pairs, as the order counts and a database may sort the keys of a mapping.
    parameters: tuple[tuple[Name, Annotated[tuple[ParameterValue, ...], Field(min_length=1)]], ...] = Field(
        max_length=100
    )
    restrictions: tuple[Annotated[str, AfterValidator(_checked)], ...] = Field(default=(), max_length=100)
    # The configuration that the user runs today. It always races, and gains are given over it.
    start: dict[Name, ParameterValue] | None = None
    # From `computed.pack_flags`: which points the restrictions that were functions allow.
    allowed: str | None = None
    size_names: tuple[Name, ...] = Field(min_length=1, max_length=8)
    sizes: tuple[SizeKey, ...] = Field(min_length=1, max_length=MAX_SIZES)
    data: KernelData
    # The floating-point operations of one launch. With a count, speeds are shown beside times.
    operations: Checked | None = None
    # A finalist is timed at least this often.
    race_launches: int = Field(default=1, ge=1, le=100_000)
    # The file that the user sent, for the job's page to offer, and what the user must be told about how it was read.
    config: Code | None = None
    notes: tuple[str, ...] = ()

    @property
    def configurations(self) -> int:
        return math.prod(len(values) for _, values in self.parameters)

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if self.configurations > MAX_CONFIGURATIONS:
            raise ValueError(f"{self.configurations:,} configurations are over the limit of {MAX_CONFIGURATIONS:,}")
        return self


class KernelProblem(_Part):
    """All that is needed to write and launch the kernel of any configuration. Its hash keys the reuse of results."""

    language: Literal["opencl", "cuda"]
    code: KernelCode
    size_names: tuple[Name, ...]
    # Set only if the source or the block depends on the size.
    fixed_size: SizeKey | None = None
    # The name and the type of each argument in the launch plan.
    signature: tuple[tuple[Name, str], ...]
    symbols: tuple[Name, ...] = ()
    operations: Checked | None = None
