"""Routes that say what would run, and queue nothing."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic_core import to_json

from kernelfarm_kinds.gemm_kind.explanation import Explanation, explain
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_kinds.user_kernels.planning import MOST_WORK_ON_A_SERVER, plan_kernel
from kernelfarm_kinds.user_kernels.reading import is_kernel_file, read_kernel_file
from kernelfarm_server.api import beside
from kernelfarm_server.api.dependencies import READER, Reader
from kernelfarm_server.api.jobs import CONFIG_BODY, raw_body
from kernelfarm_shared.architectures import architecture_named
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.views import Name

router = APIRouter(tags=["plans"], dependencies=[READER])

# Candidates that differ in their effect. This many take about a quarter of a minute.
_MOST_CANDIDATES = 300_000


class PlanRequest(Value, extra="forbid"):
    name: Name = "config.yaml"
    arch: Name = "generic"
    rules: bool = True


class Question(Value, extra="forbid"):
    arch: Name
    type: Name
    block: Name
    threads: Name
    wave_size: int | None = None
    target: Name | None = None


@router.post("/plans", response_model=Json, responses=beside.TOO_MANY_PLANS, openapi_extra=CONFIG_BODY)
async def plan(
    request: Request, caller: Reader, asked: Annotated[PlanRequest, Query()], body: Annotated[bytes, Depends(raw_body)]
) -> Response:
    """What `kernelfarm plan --json` writes. The body is a Tensile config or a kernel's file, as it stands."""
    return Response(await beside.plan(request, caller, _plan_as_json, asked, body), media_type="application/json")


def _plan_as_json(asked: PlanRequest, body: bytes) -> bytes:
    if is_kernel_file(body):
        kernel, architecture = read_kernel_file(asked.name, body).submission, architecture_named(asked.arch)
        return to_json(plan_kernel(kernel, architecture, rules=asked.rules, most_work=MOST_WORK_ON_A_SERVER))
    architecture, config = architecture_named(asked.arch), read_config(asked.name, config_text(asked.name, body))
    return to_json(plan_config(config, architecture, rules=asked.rules, most_candidates=_MOST_CANDIDATES))


@router.get("/explain")
def explain_block(asked: Annotated[Question, Query()]) -> Explanation:
    """What `kernelfarm explain --json` writes."""
    return explain(asked.arch, asked.type, asked.block, asked.threads, asked.wave_size, asked.target)
