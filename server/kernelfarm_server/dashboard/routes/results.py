"""The pages that show what jobs have found: Winners, Kernel, Explore and Compare."""

from typing import Annotated

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.dashboard import comparing, explore, explore_table, kernel, winners
from kernelfarm_server.dashboard.routing import PageNumber, download_router, from_address, page, page_router, saved_as
from kernelfarm_shared.views import Name

pages, downloads = page_router(), download_router()

WantedWinners = Annotated[winners.Selection, from_address(winners.Selection)]
WantedKernels = Annotated[explore.Selection, from_address(explore.Selection)]


@pages.get("/winners")
def winners_page(request: Request, farm: TheFarm, wanted: WantedWinners) -> Response:
    return page(request, "winners.html", **winners.standing(farm.database, wanted))


@downloads.get("/winners.csv")
def download_winners(farm: TheFarm, wanted: WantedWinners) -> Response:
    return saved_as("winners.csv", Response(winners.table(farm.database, wanted), media_type="text/csv"))


@pages.get("/kernels/{name}")
def kernel_page(request: Request, farm: TheFarm, name: str) -> Response:
    return page(request, "kernel.html", **kernel.details(farm.database, name, str(request.base_url)))


@downloads.get("/kernels/{name}/source.cl")
def download_source(farm: TheFarm, name: str) -> Response:
    file_name, text = kernel.source(farm.database, name)
    return saved_as(file_name, Response(text, media_type="text/plain"))


@pages.get("/explore")
def explore_page(request: Request, farm: TheFarm, wanted: WantedKernels) -> Response:
    return page(request, "explore.html", **explore.exploration(farm.database, wanted))


@downloads.get("/explore/measurements.csv")
def download_selection(farm: TheFarm, wanted: WantedKernels) -> Response:
    table = explore_table.table(farm.database, wanted)
    return saved_as("explore.csv", StreamingResponse(table, media_type="text/csv"))


@pages.get("/compare")
def compare_page(request: Request, farm: TheFarm, a: Name = "", b: Name = "", number: PageNumber = 1) -> Response:
    return page(request, "compare.html", **comparing.comparison(farm.database, a, b, number, str(request.base_url)))
