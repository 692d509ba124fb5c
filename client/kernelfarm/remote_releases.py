"""`Client.releases`: a farm's releases, with the methods that the server has for its own."""

import hashlib
from urllib.parse import quote

from pydantic import RootModel

from kernelfarm.connection import Connection
from kernelfarm.errors import FarmError
from kernelfarm_kinds.releases.views import Comparison, ReleaseRequest, ReleaseView, Revocation, RevocationRequest
from kernelfarm_shared.views import Filter, Page


class RemoteReleases:
    def __init__(self, farm: Connection) -> None:
        self._farm = farm

    def preview(self, asked: ReleaseRequest) -> Comparison:
        return self._farm.fetch(Comparison, "POST", "/release-previews", json=asked.model_dump(mode="json"))

    def create(self, asked: ReleaseRequest) -> ReleaseView:
        # Sent once: a second try after a lost answer would make a second release.
        with self._farm.stream("POST", "/releases", json=asked.model_dump(mode="json")) as response:
            return ReleaseView.model_validate_json(response.read())

    def get(self, number: int) -> ReleaseView:
        return self._farm.fetch(ReleaseView, "GET", f"/releases/{number}")

    def page(self, wanted: Filter) -> Page[ReleaseView]:
        return self._farm.fetch(Page[ReleaseView], "GET", "/releases", params=wanted.model_dump(exclude_defaults=True))

    def archive(self, number: int) -> bytes:
        wanted = self.get(number).sha256
        packed = self._farm.request("GET", f"/releases/{number}/archive").content
        if hashlib.sha256(packed).hexdigest() != wanted:
            raise FarmError(f"release {number} arrived damaged: it does not match its checksum. Try again")
        return packed

    def compare(self, old: int, new: int) -> Comparison:
        return self._farm.fetch(Comparison, "GET", f"/releases/{new}/changes-since/{old}")

    def revoke(self, asked: RevocationRequest) -> Revocation:
        return self._farm.fetch(Revocation, "POST", "/revocations", json=asked.model_dump(mode="json"))

    def revocations(self) -> list[Revocation]:
        return self._farm.fetch(RootModel[list[Revocation]], "GET", "/revocations").root

    def restore(self, kernel: str) -> Revocation:
        return self._farm.fetch(Revocation, "DELETE", f"/revocations/{quote(kernel, safe='')}")
