"""What 0.1.0 stored becomes the default project, and can be tidied up."""

from contextlib import closing

import pytest

from kernelfarm_kinds.releases.views import ReleaseRequest
from kernelfarm_server import projects
from kernelfarm_server.access import identify
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_server.releasing import Releases
from kernelfarm_server.store.database import Database
from tests.migration.stored import RELEASE, TOKENS, UNFINISHED_JOB, upgraded


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    with closing(Database(upgraded(request, tmp_path))) as opened:
        yield opened


def test_the_default_project_goes_on_from_its_release_which_outlasts_its_jobs(database):
    releases, keeper = Releases(database), Housekeeping(database)
    assert [(each.name, each.releases) for each in projects.every(database)] == [("default", 1)]
    admin = identify(database, TOKENS["admin"])
    assert (admin.own_kernels, admin.max_priority) == (False, None)

    # An archive of 0.1.0 has no conditions, so they are read from what its jobs leave behind.
    assert releases.create(ReleaseRequest(allow_slower=True)).number == 2
    conditions = [row.conditions for table in releases._tables(1) for row in table.rows]
    second = releases.archive(2)
    for job_id in range(1, UNFINISHED_JOB):
        keeper.delete_job(job_id, dry_run=False)
    keeper.prune("1s", dry_run=False)
    assert all(conditions)
    assert [row.conditions for table in releases._tables(1) for row in table.rows] == conditions
    assert (releases.archive(1), releases.archive(2)) == (RELEASE.read_bytes(), second)
