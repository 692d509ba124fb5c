"""`Client.tokens`: a farm's tokens, for an admin, with the methods that the server has for its own."""

from pydantic import RootModel

from kernelfarm.connection import Connection
from kernelfarm_shared.views import NewToken, RevokedTokens, TokenChange, TokenRequest, TokenView


class RemoteTokens:
    def __init__(self, farm: Connection) -> None:
        self._farm = farm

    def create(self, asked: TokenRequest) -> NewToken:
        # Sent once: a second try after a lost answer would make a second token.
        return self._farm.fetch_once(NewToken, "POST", "/tokens", json=asked.model_dump(mode="json"))

    def every(self) -> list[TokenView]:
        return self._farm.fetch(RootModel[list[TokenView]], "GET", "/tokens").root

    def change(self, token_id: int, asked: TokenChange) -> TokenView:
        return self._farm.fetch(TokenView, "PATCH", f"/tokens/{token_id}", json=asked.model_dump(mode="json"))

    def revoke(self, name: str, token_id: int | None = None) -> int:
        """Revokes a name's tokens, or only one of them, and returns how many that were."""
        params = {"name": name} if token_id is None else {"name": name, "id": token_id}
        return self._farm.fetch_once(RevokedTokens, "DELETE", "/tokens", params=params).revoked
