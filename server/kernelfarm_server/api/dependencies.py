"""What a route may ask for: the farm, and a caller with a role."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from kernelfarm_server.access import Caller
from kernelfarm_server.farm import Farm
from kernelfarm_shared.views import Role


def _with_role(*roles: Role) -> Any:
    # The scheme is only named here so that the OpenAPI document shows it.
    async def caller(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
        identified: Caller = request.scope["caller"]
        identified.require(*roles)
        return identified

    return Depends(caller)


async def _farm(request: Request) -> Farm:
    farm: Farm = request.app.state.farm
    return farm


READER = _with_role(Role.VIEWER, Role.SUBMITTER)
ADMIN = _with_role()
Admin = Annotated[Caller, ADMIN]
AnyCaller = Annotated[Caller, _with_role(*Role)]
Reader = Annotated[Caller, READER]
Submitter = Annotated[Caller, _with_role(Role.SUBMITTER)]
Worker = Annotated[Caller, _with_role(Role.WORKER)]
TheFarm = Annotated[Farm, Depends(_farm)]
