"""The commands for projects, labels, housekeeping and tokens, against a real server whose card makes its timings up."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kernelfarm import Client, cli
from kernelfarm.errors import FarmError
from kernelfarm_server.access import create_token
from kernelfarm_server.farm import Farm
from kernelfarm_server.store.database import Database
from kernelfarm_shared.views import Role
from tests import servers
from tests.integration.server.simulation import Card

OWN_KERNEL = Path(__file__).parents[2] / "examples/kernels/blur.yaml"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, which spares its imports. Returns its output and its messages."""
    for name in [name for name in os.environ if name.startswith("KERNELFARM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["kernelfarm", *line.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return ([json.loads(each) for each in out.splitlines()] if "--json" in line else out), err

    return command


def test_a_team_submits_finds_compares_releases_and_tidies_up(run, monkeypatch, config_file, tmp_path):
    with servers.Api() as api, closing(Database.in_folder(api.folder)) as database:
        admin = create_token(database, "root", Role.ADMIN)
        monkeypatch.setenv("KERNELFARM_URL", api.url)
        monkeypatch.setenv("KERNELFARM_TOKEN", admin)
        ann = run("token create ann --role submitter --own-kernels --farm")[0].strip()
        run("token limit ann --max-priority 2 --farm")
        monkeypatch.setenv("KERNELFARM_TOKEN", ann)
        monkeypatch.setenv("KERNELFARM_PROJECT", "attention")
        configs = f"{config_file([8])} {config_file([8], 'again.yaml')}"
        assert "ceiling of 2" in run(f"submit {configs} --priority 3", status=1)[1]

        nightly = f"submit {configs} --label nightly --name night --fresh --idempotency-key 1 --json"
        jobs, messages = run(f"{nightly} --timeout 0.1s", status=1)
        assert [(each["id"], each["project"], each["name"]) for each in jobs] == [
            (n, "attention", "night") for n in (1, 2)
        ]
        assert "The timeout has passed, and job 2 goes on" in messages
        with Client() as client:
            with pytest.raises(TimeoutError, match="job 1 is still"):
                client.wait(1, timeout_seconds=0.1)
            assert client.data(client.upload_data(b"weights")) == b"weights"
        with Client(token=admin) as client:
            # It has no right to upload, and need not for what the farm has.
            client.upload_data(b"weights")
            with pytest.raises(FarmError, match="--own-kernels"):
                client.upload_data(b"others")
            card = Card(Farm(database))
            servers.wait_until(lambda: card.work() or all(each.finished_at for each in client.jobs()), "the jobs")
        assert [(each["id"], each["state"]) for each in run(f"{nightly} --wait")[0]] == [(1, "done"), (2, "done")]

        assert "label:nightly is job 2" in run("compare label:nightly~1 label:nightly --max-regression 1")[0]
        run("edit 1 --add-label commit=abc --name first")
        assert [each["name"] for each in run("jobs --label commit --size 64x64x64 --json")[0][0]] == ["first"]
        assert run("jobs --size 64x64 --json")[0] == [[]]
        assert [each["id"] for each in run("jobs --sort -name --json")[0][0]] == [2, 1]
        assert "Release 1 of attention" in run(f"release create 1 --out {tmp_path}")[0]
        released = (tmp_path / "attention-release-1.zip").read_bytes()

        assert "Release 1 of the project attention holds winners of it" in run("delete 1")[0]
        assert "there is no job 3" in run("delete 1 3 --yes", status=2)[1]
        assert "Deleted job 1 (first)" in run("delete 1 --yes")[0]
        monkeypatch.setenv("KERNELFARM_TOKEN", admin)
        previewed, pruned = (run(f"prune --older-than 0.01s --json {yes}")[0][0] for yes in ("", "--yes"))
        assert (previewed["done"], pruned["done"], pruned["data_files"]) == (False, True, 1)
        assert previewed["measurements"] == pruned["measurements"] > 0
        run(f"release download 1 --out {tmp_path / 'again.zip'}")
        assert (tmp_path / "again.zip").read_bytes() == released
        assert "Stop its worker" in run(f"fleet retire {card.id} --yes", status=1)[1]
        job = run("clblast submit copy --label old --name copying --idempotency-key 2 --json")[0][0]
        assert (job["project"], job["name"], job["labels"]) == ("attention", "copying", ["old"])
        with Client() as without_right, Client(token=ann) as with_right:
            with pytest.raises(FarmError, match="--own-kernels"):
                without_right.submit(OWN_KERNEL)
            assert with_right.submit(OWN_KERNEL).kind == "kernel"
        assert run("token revoke root --farm --json")[0] == [{"revoked": 1}]


def test_token_create_says_when_there_is_no_farm_on_this_machine(run, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELFARM_URL", "https://farm.invalid")
    for command in ("token create me --role admin", "token list"):
        assert "there is no farm on this machine" in run(command, status=2)[1]
    assert not list(tmp_path.rglob("*.sqlite"))
    monkeypatch.delenv("KERNELFARM_URL")
    first, second = (run("token create me --role admin") for _ in range(2))
    assert first[0].startswith("kf_")
    assert ("there is no farm on this machine" in first[1], second[1]) == (True, "")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pru", ["prune"]),
        ("release create --proj", ["--project"]),
        ("jobs --state c", ["cancelled"]),
        ("winners --sort sp", ["speedup"]),
        ("submit --cache w", ["warm"]),
        ("export 1 --format t", ["t4"]),
    ],
)
def test_the_shell_completes_commands_options_and_values(run, monkeypatch, typed, offered):
    monkeypatch.setenv("_KERNELFARM_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"kernelfarm {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert run("")[0].split() == offered
