"""Routes by which an admin manages tokens."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from kernelfarm_server.access import Tokens
from kernelfarm_server.api.dependencies import ADMIN, TheFarm
from kernelfarm_shared.views import Id, NewToken, RevokedTokens, TokenChange, TokenChoice, TokenRequest, TokenView

router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=[ADMIN])


@router.post("", status_code=201)
def create_token(farm: TheFarm, asked: TokenRequest, response: Response) -> NewToken:
    """The answer holds the secret, which is not shown again."""
    response.headers["Cache-Control"] = "no-store"
    return Tokens(farm.database).create(asked)


@router.get("")
def list_tokens(farm: TheFarm) -> list[TokenView]:
    return Tokens(farm.database).every()


@router.patch("/{token_id}")
def change_token(farm: TheFarm, token_id: Id, asked: TokenChange) -> TokenView:
    """Sets the ceiling on the priority of the jobs that it submits from now on."""
    return Tokens(farm.database).change(token_id, asked)


@router.delete("")
def revoke_tokens(farm: TheFarm, asked: Annotated[TokenChoice, Query()]) -> RevokedTokens:
    """Ends a name's tokens, or with `id` one of them: at once, or a worker's within 5 s. They stay in the list."""
    return RevokedTokens(revoked=Tokens(farm.database).revoke(asked.name, asked.id))
