"""One job as a single file, which needs no server and no network."""

import base64
import hashlib

from markupsafe import Markup

from kernelfarm_server.dashboard import assets, explore, job
from kernelfarm_server.dashboard.rendering import render
from kernelfarm_server.store.database import Database

REPORT_FILE = "report.html"

_MOST_SIZES = 5000
_MOST_PROBLEMS_EXPLORED = 8


def report(database: Database, job_id: int) -> str:
    findings = job.findings(database, job_id, page_length=_MOST_SIZES)
    scripts = [assets.named(name).text for name in ("plotly.js", "charts.js")]
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    return render(
        "report.html",
        explored=explore.of_each_problem(database, job_id, _MOST_PROBLEMS_EXPLORED),
        policy=f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:",
        style=Markup(assets.named("dashboard.css").text),
        scripts=list(map(Markup, scripts)),
        **findings,
        **job.planned(database, job_id),
    )
