"""What revision 0002 restates, and the API does not show."""

import gzip
import sqlite3
from contextlib import closing

from kernelfarm_server.scheduling.target import TargetState
from kernelfarm_server.store import devices, runs
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from tests.migration.stored import FOLDER


def test_devices_keep_their_environments_and_targets_their_state_and_yardstick(tmp_path):
    (path := tmp_path / "farm.sqlite").write_bytes(gzip.decompress((FOLDER / "farm.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as old, old:
        listed = old.execute("SELECT id, environment_id, library_environment_id FROM devices").fetchall()
        old.execute("UPDATE targets SET state = 'heat', reference_solution_id = 'a', reference_score_ns = 7")
    assert any(with_clblast for _, _, with_clblast in listed)

    with closing(Database.in_folder(tmp_path)) as database:
        migrate(database)
        with database.read() as connection:
            for device_id, *environment_ids in listed:
                found = set(devices.environment_ids(connection, device_id))
                assert found == set(environment_ids) - {None}
            targets = list(runs.targets_of(connection, 1))
    found = {(each.state, each.yardstick_solution_id, each.yardstick_score_ns) for each in targets}
    assert found == {(TargetState.QUALIFIER, "a", 7)}
