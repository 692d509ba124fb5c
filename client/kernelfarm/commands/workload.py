"""`kernelfarm workload`: what an application multiplies, from its logs."""

import json
from pathlib import Path
from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm.writing import write_file
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted, mnk_text

_ROWS_SHOWN = 40


def workload(
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="[LOG]...", help="cuBLASLt, rocBLAS, hipBLASLt, TunableOp, a table.")
    ] = None,
    model: o.ModelName = None,
    tokens: o.Tokens = None,
    ignored: Annotated[bool, typer.Option("--ignored", help="List every line that is ignored, on stderr.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the products as a table.")] = None,
    letters: Annotated[str | None, typer.Option("--type", help="For a table without a type column.")] = None,
    transposes: Annotated[str | None, typer.Option("--trans", help="For a table without transposes.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Count the matrix products in logs, or in a model. Exit with 1 if there is none."""
    from kernelfarm import display
    from kernelfarm.files import read_workload
    from kernelfarm.model_workloads import read_model
    from kernelfarm_kinds.gemm_kind.wording import type_text

    listed = (lambda place, line: say(f"{place}: {line[:300]}")) if ignored else None
    o.check_model(model, tokens, logs, transposes)
    if model is not None:
        found = read_model(model, tokens, letters)
    elif logs:
        found = read_workload(logs, letters, transposes, listed)
    else:
        raise InputError("give a log, or --model")
    products = found.products
    if out:
        write_file(out, found.table().encode())
    if as_json:
        typer.echo(json.dumps(found.to_json()))
    else:
        operations = [each.calls * each.problem_type.operations(*each.size[:4]) for each in products]
        total = sum(operations)
        rows = [
            (type_text(each.problem_type.name), mnk_text(each.size), f"{each.calls:,}", f"{own / total:.1%}")
            for each, own in zip(products[:_ROWS_SHOWN], operations, strict=False)
        ]
        if rows:
            display.show(
                display.table(("problem type", "size", "calls", "of the FLOPs"), rows, ("calls", "of the FLOPs"))
            )
        more = f", of which --json lists the last {len(products) - len(rows):,}" * (len(products) > len(rows))
        calls = counted(sum(each.calls for each in products), "call")
        for line in (f"{calls} of {counted(len(products), 'product')}{more}", *found.remarks):
            say(line, stderr=False)
    if not products:
        raise typer.Exit(1)
