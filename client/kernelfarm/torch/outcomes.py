"""What the races found, and the file that keeps it. The same outcomes always give the same decisions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_shared.canonical import Value, digest
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import beats_baseline

MOST_TOKENS = 1 << 20
_MOST_BYTES = 64 << 20
_WAY_OUT = "Call accelerate without it, and save again"
Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]


class Times(Value, extra="forbid"):
    """Our time beside PyTorch's, at one count of tokens."""

    time_ns: PositiveInt
    # The upper end of our time's interval.
    high_ns: PositiveInt
    pytorch_ns: PositiveInt

    @property
    def is_gain(self) -> bool:
        return beats_baseline(self.time_ns, self.high_ns, self.pytorch_ns)

    @property
    def is_gain_in_doubt(self) -> bool:
        """Our median gains, and only our slow samples speak against it."""
        return not self.is_gain and beats_baseline(self.time_ns, self.time_ns, self.pytorch_ns)

    @property
    def is_loss(self) -> bool:
        """PyTorch's time is taken to have an interval as wide as ours."""
        return beats_baseline(self.pytorch_ns, self.pytorch_ns + self.high_ns - self.time_ns, self.time_ns)


class Outcome(Times):
    """The fastest of our kernels, and the times for one product."""

    kernel: str


class FormOutcomes(BaseModel, extra="forbid"):
    # How many of the model's weights have this form.
    weights: PositiveInt
    raced: dict[Tokens, Outcome] = Field(default_factory=dict)
    # Why no kernel could race at these counts.
    failures: dict[Tokens, str] = Field(default_factory=dict)
    # The first count that the budget did not reach.
    unraced_from: Tokens | None = None
    # The host's time for one call of the operator.
    launch_ns: PositiveInt | None = None
    # The time to make an ordinary matrix of a repacked weight.
    dequantising_ns: PositiveInt | None = None
    # Further counts that a repacked weight's calls are padded to. They do not decide whether it is repacked.
    spare: dict[Tokens, Outcome] = Field(default_factory=dict)

    @property
    def with_spare(self) -> dict[int, Outcome]:
        """Returns the outcome at every count that raced, in rising order."""
        return dict(sorted((self.spare | self.raced).items()))


class LayerOutcomes(BaseModel, extra="forbid"):
    """The races of a whole expert layer against transformers' `batched_mm`."""

    raced: dict[Tokens, Times] = Field(default_factory=dict)
    # The host's time for one call of the layer.
    launch_ns: PositiveInt | None = None


class Outcomes(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    card: str
    release: str
    forms: dict[str, FormOutcomes]
    expert_layers: dict[str, LayerOutcomes] = Field(default_factory=dict)

    @classmethod
    def empty(cls, catalogue: Catalogue, weights: Mapping[str, int]) -> Self:
        rows = sorted([table.problem.name, row.size, row.kernel] for table in catalogue.tables for row in table.rows)
        forms = {form: FormOutcomes(weights=count) for form, count in weights.items()}
        return cls(card=catalogue.environment.device_model, release=digest(rows), forms=forms)

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            with Path(path).open("rb") as stream:
                content = stream.read(_MOST_BYTES + 1)
        except OSError as error:
            raise refusal(path, f"cannot read it ({error.strerror})") from None
        if len(content) > _MOST_BYTES:
            raise refusal(path, f"it is over the limit of {_MOST_BYTES >> 20} MiB")
        try:
            return cls.model_validate(json.loads(content))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])):.200}: {first['msg']}".removeprefix(": ")
            raise refusal(path, f"it holds no decisions that this kernelfarm can read ({cause})") from None
        except (ValueError, RecursionError) as error:
            raise refusal(path, f"it is no JSON ({error})") from None

    def mismatch(self, wanted: Self) -> str | None:
        """Says why these outcomes are not for the card, release and model of `wanted`."""
        if self.card != wanted.card:
            return f"these decisions were measured on {self.card}, and the release is for {wanted.card}"
        if self.release != wanted.release:
            return "these decisions were made for another release"
        for form in sorted(self.forms.keys() | wanted.forms.keys()):
            then, now = (each.forms[form].weights if form in each.forms else 0 for each in (self, wanted))
            if then != now:
                return (
                    f"these decisions were made for another model, with {counted(then, 'weight')} of the form "
                    f"'{form}'. This one has {now}"
                )
        return None


def refusal(path: str | Path, cause: str) -> InputError:
    return InputError(Mistake(f"{cause}. {_WAY_OUT}", str(path)))
