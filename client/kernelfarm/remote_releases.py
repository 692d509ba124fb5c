"""`Client.releases`: a farm's releases, with the methods that the server has for its own."""

import hashlib
from urllib.parse import quote

from pydantic import RootModel

from kernelfarm.connection import Connection
from kernelfarm.errors import FarmError
from kernelfarm_kinds.releases.views import Comparison, ReleaseRequest, ReleaseView, Revocation, RevocationRequest
from kernelfarm_shared.views import Filter, Page


class RemoteReleases:
    """One project's line of releases. With none it is the default's, but a release of named jobs goes to theirs."""

    def __init__(self, farm: Connection, project: str | None) -> None:
        self._farm = farm
        self._line = {} if project is None else {"project": project}

    def of(self, project: str) -> "RemoteReleases":
        return RemoteReleases(self._farm, project)

    def preview(self, asked: ReleaseRequest) -> Comparison:
        return self._farm.fetch(
            Comparison, "POST", "/release-previews", json=asked.model_dump(mode="json"), params=self._line
        )

    def create(self, asked: ReleaseRequest) -> ReleaseView:
        # Sent once: a second try after a lost answer would make a second release.
        return self._farm.fetch_once(
            ReleaseView, "POST", "/releases", json=asked.model_dump(mode="json"), params=self._line
        )

    def get(self, number: int) -> ReleaseView:
        return self._farm.fetch(ReleaseView, "GET", f"/releases/{number}", params=self._line)

    def page(self, wanted: Filter) -> Page[ReleaseView]:
        params = wanted.model_dump(exclude_defaults=True) | self._line
        return self._farm.fetch(Page[ReleaseView], "GET", "/releases", params=params)

    def archive(self, number: int) -> bytes:
        wanted = self.get(number).sha256
        packed = self._farm.request("GET", f"/releases/{number}/archive", params=self._line).content
        if hashlib.sha256(packed).hexdigest() != wanted:
            raise FarmError(f"release {number} arrived damaged: it does not match its checksum. Try again")
        return packed

    def compare(self, old: int, new: int) -> Comparison:
        return self._farm.fetch(Comparison, "GET", f"/releases/{new}/changes-since/{old}", params=self._line)

    def revoke(self, asked: RevocationRequest) -> Revocation:
        return self._farm.fetch(Revocation, "POST", "/revocations", json=asked.model_dump(mode="json"))

    def revocations(self) -> list[Revocation]:
        return self._farm.fetch(RootModel[list[Revocation]], "GET", "/revocations").root

    def restore(self, kernel: str) -> Revocation:
        return self._farm.fetch(Revocation, "DELETE", f"/revocations/{quote(kernel, safe='')}")
