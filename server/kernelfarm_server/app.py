"""Puts the API and the dashboard together as one application."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from kernelfarm_server import metrics, queries
from kernelfarm_server.api import data, housekeeping, jobs, plans, projects, results, tokens, workers, workloads
from kernelfarm_server.api.dependencies import READER, TheFarm
from kernelfarm_server.api.problems import explain_errors
from kernelfarm_server.api.request_limits import RequestLimits
from kernelfarm_server.dashboard.app import Dashboard
from kernelfarm_server.farm import Farm

operations = APIRouter(tags=["operations"])


@operations.get("/healthz")
def health(farm: TheFarm) -> dict[str, str]:
    queries.check_database(farm.database)
    return {"status": "ok"}


@operations.get("/metrics", dependencies=[READER], response_class=Response)
def scrape(farm: TheFarm, request: Request) -> Response:
    text = metrics.exposition(farm.database) + request.app.state.scheduler_metrics()
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def create_app(farm: Farm, scheduler_metrics: Callable[[], bytes] = bytes) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="kernelfarm", version=version("kernelfarm"), docs_url=None, redoc_url=None)
    app.state.farm = farm
    app.state.scheduler_metrics = scheduler_metrics
    app.add_middleware(RequestLimits, farm=farm)
    # Added last, so it comes before the request limits: pages take a cookie, and the API never does.
    app.add_middleware(Dashboard, farm=farm)
    explain_errors(app)
    for routes in (workers, jobs, projects, plans, results, workloads, data, tokens, housekeeping):
        app.include_router(routes.router, prefix="/api/v1")
    app.include_router(operations)
    return app
