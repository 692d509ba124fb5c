import hashlib
import json
from contextlib import closing

import numpy as np

from kernelfarm import Client
from kernelfarm.commands.jobs import submit
from kernelfarm.commands.plan import plan
from kernelfarm_server.access import create_token
from kernelfarm_server.store.database import Database
from kernelfarm_shared.views import Role
from tests import servers
from tests.acceptance.commands import counted, kernelfarm
from tests.unit.user_kernels.files import EXAMPLES, yaml_file


def test_the_opencl_example_tunes_against_arrays_in_files(tmp_path):
    image = np.random.default_rng(0).random((24, 41), dtype=np.float32)
    np.save(tmp_path / "image.npy", image)
    np.save(tmp_path / "blurred.npy", np.lib.stride_tricks.sliding_window_view(image, (5, 5)).mean(axis=(2, 3)))
    text = (EXAMPLES / "blur.yaml").read_text().replace("blur.cl", str(EXAMPLES / "blur.cl"))
    text = text.replace("fill: uniform", "file: image.npy").replace("block_y >= 32", "block_y == 256")
    (tmp_path / "blur.yaml").write_text(
        f"{text.partition('reference:')[0]}reference:\n  arrays: {{result: {{file: blurred.npy}}}}\n"
    )
    options = "--sizes", "37x20", "--out", tmp_path / "out", "--data", tmp_path
    job, _ = kernelfarm("tune", tmp_path / "blur.yaml", *options)
    (winner,) = job["winners"]
    assert (counted(job), winner["size"], winner["gflops"]) == ({"ok": 2}, [37, 20], None)
    (recording,) = tmp_path.glob("out/*/blur-37x20.t4.json")
    about = json.loads(recording.read_bytes())["kernelfarm"]
    assert (about["winner"], about["validated"]) == (winner["solution"], True)
    assert (tmp_path / "out" / "blur_tuned.h").exists()


def test_plan_prints_what_the_docs_show(capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parents[1])
    plan(["examples/kernels/blur.yaml"])
    manual = (EXAMPLES.parents[1] / "docs" / "kernel-files.md").read_text()
    assert f"$ kernelfarm plan examples/kernels/blur.yaml\n{capsys.readouterr().out}```" in manual


def test_submit_uploads_the_arrays(tmp_path, monkeypatch):
    (tmp_path / "x.bin").write_bytes(b"data")
    (tmp_path / "k.yaml").write_bytes(yaml_file(arguments="{x: {type: uint8, file: x.bin}}"))
    with servers.Api() as api, closing(Database.in_folder(api.folder)) as database:
        monkeypatch.setenv("KERNELFARM_URL", api.url)
        monkeypatch.setenv("KERNELFARM_TOKEN", create_token(database, "first", Role.SUBMITTER, own_kernels=True))
        submit([str(tmp_path / "k.yaml")])
        with Client() as client:
            client.submit(EXAMPLES / "polynomial.yaml")
            assert [each.kind for each in client.jobs()] == ["cuda-kernel", "kernel"]
            assert client.data(hashlib.sha256(b"data").hexdigest()) == b"data"
