"""`kernelfarm plan` and `explain`: what would run, without a device or a server."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from kernelfarm.terminal import say
from kernelfarm_shared.phrases import counted, mnk_text

_SIZES_SHOWN = 4


def plan(
    configs: Annotated[
        list[str], typer.Argument(metavar="CONFIG...", help="Tensile configs, or kernels' YAML or T1 files.")
    ],
    arch: Annotated[str, typer.Option(help="The architecture whose rules apply, such as sm_90.")] = "generic",
    sizes: Annotated[str | None, typer.Option(metavar="SIZE,...", help="Replaces those of a kernel's file.")] = None,
    no_rules: Annotated[bool, typer.Option("--no-rules", help="Only count permutations and sizes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Write one line of JSON for each file.")] = False,
) -> None:
    """Say what configs would run. Every permutation is accounted for."""
    from kernelfarm import files
    from kernelfarm_kinds.tensile.config import read_config
    from kernelfarm_kinds.tensile.document import config_text
    from kernelfarm_kinds.tensile.plan import plan_config
    from kernelfarm_shared.architectures import architecture_named
    from kernelfarm_shared.errors import InputError, Mistake

    architecture = architecture_named(arch)
    refused = False
    for file in configs:
        try:
            if kernel := files.read_kernel(file, content := files.read_config(file), sizes):
                # This brings in NumPy.
                from kernelfarm_kinds.user_kernels.planning import plan_kernel

                planned = plan_kernel(kernel.submission, architecture, rules=not no_rules)
            elif sizes is not None:
                raise InputError(Mistake("plan takes --sizes only with a kernel's file. Leave it out", file))
            else:
                planned = plan_config(read_config(file, config_text(file, content)), architecture, rules=not no_rules)
        except InputError as error:
            refused = True
            say(str(error))
            if as_json:
                typer.echo(json.dumps({"file": file, "error": str(error)}))
        else:
            say(json.dumps(planned) if as_json else _readable(planned), stderr=False)
    if refused:
        raise typer.Exit(2)


def explain(
    arch: Annotated[str, typer.Option(help="Such as gfx942, gfx1100 or sm_90.")],
    input_type: Annotated[str, typer.Option("--type", help="The type of A and B, such as float16 or float8_fnuz.")],
    block: Annotated[str, typer.Option(metavar="MxNxK", help="One wave's block. For a config, K is DepthU.")],
    threads: Annotated[str, typer.Option(metavar="XxY", help="The threads of a group.")],
    wave_size: Annotated[int | None, typer.Option(help="The kernel's. The default is the architecture's.")] = None,
    target: Annotated[str | None, typer.Option(help="What the compiler aims at. The default is --arch.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write only JSON to stdout.")] = False,
) -> None:
    """Say whether an architecture's matrix cores take a block, and why. Exit with 1 for a no."""
    from kernelfarm_kinds.gemm_kind import explanation

    answer = explanation.explain(arch, input_type, block, threads, wave_size, target)
    lines = [f"{'yes' if each.holds else 'NO':4}{each.name:20}{each.detail}" for each in answer.predicates]
    lines += [f"can be built: {'yes' if answer.can_build else 'no'}", f"can run: {'yes' if answer.can_run else 'no'}"]
    say(answer.model_dump_json() if as_json else "\n".join(lines), stderr=False)
    if not answer.can_build:
        raise typer.Exit(1)


def _readable(planned: dict[str, Any]) -> str:
    from kernelfarm_kinds.gemm_kind.wording import type_text

    lines = [f"{planned['file']} on {planned['architecture']}"]
    for group in planned["groups"]:
        if names := planned.get("size_names"):
            title, body = f"{group['problem_type']} ({planned['language']})", _kernel_lines(group, names)
        else:
            title, body = f"line {group['line']}: {type_text(group['problem_type'])}", _group_lines(group)
        lines += [f"  {title}", *(f"    {line}" for line in body)]
    return "\n".join([*lines, *(f"note: {note}" for note in planned["notes"])])


def _group_lines(group: dict[str, Any]) -> list[str]:
    counts = counted(group["permutations"], "permutation")
    if "kernels" in group:
        counts += f" = {counted(group['kernels'], 'kernel')} + {counted(group['duplicates'], 'duplicate')}"
        counts += f" + {sum(group['rejected'].values()):,} rejected"
    return [
        _sizes_line(group["sizes"], mnk_text),
        counts,
        *(f"  {count:,} on the {path} path" for path, count in group.get("paths", {}).items()),
        *_rejection_lines(group),
        *(f"stage {step['section']}: {', '.join(step['parameters'])}" for step in group.get("stages", ())),
    ]


def _kernel_lines(group: dict[str, Any], size_names: Sequence[str]) -> list[str]:
    counts = counted(group["permutations"], "configuration")
    if "kernels" in group:
        counts += f" = {counted(group['kernels'], 'kernel')} + {sum(group['rejected'].values()):,} rejected"
    sizes = _sizes_line(group["sizes"], lambda size: "x".join(map(str, size)))
    return [f"{sizes} ({' x '.join(size_names)})", counts, *_rejection_lines(group)]


def _sizes_line(sizes: Sequence[Sequence[int]], spell: Callable[[Sequence[int]], str]) -> str:
    shown = [spell(size) for size in sizes[:_SIZES_SHOWN]]
    return f"{counted(len(sizes), 'size')}: {', '.join(shown + ['...'] * (len(sizes) > _SIZES_SHOWN)) or 'none'}"


def _rejection_lines(group: dict[str, Any]) -> list[str]:
    rejected = group.get("rejected", {})
    return [f"  {count:,} fail {rule} ({group['rejection_examples'][rule]})" for rule, count in rejected.items()]


COMMANDS = plan, explain
