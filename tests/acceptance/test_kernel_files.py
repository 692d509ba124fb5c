import json

import numpy as np

from tests.acceptance.commands import counted, kernelfarm
from tests.unit.user_kernels.files import EXAMPLES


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
