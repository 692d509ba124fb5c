"""How a route has long work done in a process beside the API. The work ends when its client leaves.

The function, its arguments and its result travel by pickle. A `Farm` or a `Database` may be among the arguments.
A route that is a plain function calls these through `anyio.from_thread.run`.
"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

from fastapi import Request
from starlette.exceptions import HTTPException

from kernelfarm_server.access import Caller
from kernelfarm_server.farm import Farm
from kernelfarm_server.side_pool import PoolFull

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# For the API's reference.
TOO_MANY_PLANS: dict[int | str, dict[str, Any]] = {429: {"description": "Too many plans are being made"}}


async def plan(
    request: Request, caller: Caller, function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Runs work that only says what would happen. Past the pool's bound, the answer is 429."""
    farm: Farm = request.app.state.farm
    try:
        return await _while_client_waits(request, farm.plan_pool.run(caller.name, partial(function, *arguments)))
    except PoolFull as bound:
        detail = f"too many plans are being made: the limit is {bound}. Try again shortly"
        raise HTTPException(429, detail, {"Retry-After": "5"}) from None


async def work(
    request: Request, caller: Caller, function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Runs work that must be done, such as reading and storing a submission. It waits for its turn."""
    farm: Farm = request.app.state.farm
    result = await _while_client_waits(request, farm.work_pool.run(caller.name, partial(function, *arguments)))
    # The other process cannot tell this one's scheduler of what it has stored.
    farm.news.set()
    return result


async def _while_client_waits(request: Request, job: Coroutine[Any, Any, Result]) -> Result:
    working, leaving = asyncio.create_task(job), asyncio.create_task(_departure(request))
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(408, "the client left before the answer was ready")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
