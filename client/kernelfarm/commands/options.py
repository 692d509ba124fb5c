"""Options that several commands share."""

import os
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm_shared.jobs import JobOptions

Model = TypeVar("Model")

LARGEST_ID = (1 << 53) - 1
MODEL_BUDGET = "5m"


class SearchName(StrEnum):
    EXHAUSTIVE = "exhaustive"
    RANDOM = "random"
    MODEL = "model"


class ProtocolName(StrEnum):
    RACE = "race"
    CONFIG = "config"


class CacheName(StrEnum):
    WARM = "warm"
    COLD = "cold"


AsJson = Annotated[bool, typer.Option("--json", help="Write only JSON to stdout.")]
JobIds = Annotated[list[int], typer.Argument(metavar="JOB...", min=0, max=LARGEST_ID)]
Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where measurements and binaries are kept. Or set KERNELFARM_DATA.")
]
Local = Annotated[bool, typer.Option("--local", help="Use what 'kernelfarm tune' keeps on this machine, not a farm.")]
LocalData = Annotated[Path | None, typer.Option(metavar="DIR", help="Like --local, with the --data that tune had.")]
DeviceText = Annotated[str | None, typer.Option(metavar="TEXT", help="Use only devices whose name holds this text.")]
Letters = Annotated[str | None, typer.Option("--type", help="In place of a config: fp32, bf16, fp8, HSS ...")]
Transposes = Annotated[str | None, typer.Option("--trans", help="With --type: NN (the default), NT, TN or TT.")]
Sizes = Annotated[
    str | None,
    typer.Option(
        metavar="MxNxK,...",
        help="Replaces the file's. 64x100x64:16 is a batch; a kernel's file takes its own dimensions.",
    ),
]
Logs = Annotated[
    list[str] | None, typer.Option("--workload", metavar="LOG", help="In place of a config: a log. May repeat.")
]
ModelName = Annotated[str | None, typer.Option(metavar="NAME", help="A transformers model's name or folder.")]
Tokens = Annotated[
    str | None, typer.Option(metavar="COUNTS", help="With --model: 1,3,13, or 1-256 (the default) for powers of two.")
]
Budget = Annotated[str | None, typer.Option(metavar="TIME", help="End after about this long: 90s, 10m, 2h.")]
Search = Annotated[SearchName | None, typer.Option(help="The default is model with a budget, else exhaustive.")]
Seed = Annotated[int, typer.Option(help="Seeds the search.")]
Protocol = Annotated[ProtocolName | None, typer.Option(help="'config' times every kernel exactly as the config says.")]
Cache = Annotated[CacheName | None, typer.Option(help="Cold operands rotate through more memory than the cache holds.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Time everything again, and reuse no measurement.")]
ClblastLibrary = Annotated[Path | None, typer.Option(metavar="PATH", help="A private build of libclblast.so.")]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress until the end. Exit with 1 unless it is done.")]
On = Annotated[
    list[str] | None, typer.Option("--on", "--device", metavar="MODEL", help="Part of a device's name. May repeat.")
]
MaxLoss = Annotated[str, typer.Option(metavar="PERCENT", help="Of any tuned size's speed, such as 3%.")]
Priority = Annotated[int, typer.Option(help="A higher one goes first.")]
Project = Annotated[
    str | None, typer.Option(metavar="NAME", envvar="KERNELFARM_PROJECT", help="Each has its own releases.")
]
JobName = Annotated[str | None, typer.Option(metavar="TEXT", help="The job's name. By default, that of its file.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="LABEL", help="Such as nightly or commit=3f2a9c1. May repeat.")
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="TEXT", help="The same command with the same key gives the same job again.")
]
Timeout = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Wait at most this long, such as 2h, then exit with 1. The job goes on."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do it. Without this, only say what would be done.")]


def one_of(choices: str, help_text: str = "", *, descending_too: bool = False) -> Any:
    """Returns an option whose values the help lists and the shell completes. The API's model checks them."""
    names = choices.split()
    values = [*names, *(f"-{name}" for name in names)] if descending_too else names
    listed = f"{', '.join(names[:-1])} or {names[-1]}"
    return typer.Option(metavar="NAME", help=f"{help_text} {listed}.".strip(), autocompletion=lambda: values)


def sort_by(keys: str) -> Any:
    return one_of(keys, "From the least, or with a minus from the greatest:", descending_too=True)


def use_clblast_library(path: Path | None) -> None:
    """Names the CLBlast to load, in the environment, so that child processes inherit it."""
    if path:
        if not path.is_file():
            raise InputError(f"--clblast-library {path} is not a file. Give the path of libclblast.so")
        os.environ["KERNELFARM_CLBLAST_LIBRARY"] = str(path.resolve())


def loss_of(percent: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,6})?", number := percent.removesuffix("%").strip()):
        raise InputError(f"--max-loss is a percentage below 100, such as 3% or 0.5%, not {percent[:40]!r}")
    return float(number) / 100


def refuse_beside_workload(configs: object, sizes: str | None) -> None:
    if configs or sizes is not None:
        raise InputError("a workload names its own sizes. Give either --workload, or a config or --sizes")


def check_model(model: str | None, tokens: str | None, *others: object) -> None:
    """Refuses the options that do not go together. `others` are the other ways to say what is tuned."""
    if model is None and tokens is not None:
        raise InputError("--tokens goes with --model")
    if model is not None and any(others):
        raise InputError("--model gives the sizes and transposes itself. Leave out files, --sizes and --trans")


def job_options(budget: str | None, *, shared_by: int = 1, **values: Any) -> "JobOptions":
    from kernelfarm_shared.jobs import JobOptions, parse_duration

    seconds = None if budget is None else parse_duration(budget) / shared_by
    return checked(JobOptions, budget_seconds=seconds, **values)


def seconds_of(duration: str | None) -> float | None:
    from kernelfarm_shared.jobs import parse_duration

    return None if duration is None else parse_duration(duration)


def checked_project(project: str | None) -> str | None:
    return job_options(None, project=project).project


def checked(model: Callable[..., Model], /, **options: Any) -> Model:
    from pydantic import ValidationError

    try:
        return model(**options)
    except ValidationError as error:
        raise InputError(*(f"{_flag(each['loc'][0])}: {each['msg']}" for each in error.errors())) from None


def _flag(field: object) -> str:
    name = str(field).removesuffix("_seconds").replace("labels", "label")
    return f"--{name.replace('_', '-')}"
