"""What 0.1.0 stored on an H100 and an H200. The files lie outside the repository, in the corpus."""

import ml_dtypes
import numpy as np
import pytest

from kernelfarm import Client, DeviceError, InputError, Library
from tests import needs
from tests.acceptance.commands import kernelfarm
from tests.migration.products import check_product
from tests.migration.stored import dashboard, upgraded_sqlite
from tests.servers import Api

# Tuned products of each archive: the type, the transposes, and M, N, batch and K.
PRODUCTS = {
    "h100": [
        (ml_dtypes.bfloat16, "NT", (1024, 1024, 1, 1024)),
        (ml_dtypes.bfloat16, "TN", (4096, 16, 1, 4096)),
        (np.float16, "NT", (96, 96, 512, 64)),
        (np.float16, "NT", (512, 512, 1, 65536)),
        (np.float16, "NN", (777, 555, 1, 111)),
        (np.float32, "TT", (2049, 1023, 1, 515)),
        (np.float64, "NT", (8192, 8192, 1, 256)),
    ],
    "h200": [
        (ml_dtypes.bfloat16, "TN", (4096, 16, 1, 4096)),
        (ml_dtypes.bfloat16, "TN", (4096, 16, 1, 14336)),
        (ml_dtypes.bfloat16, "TN", (6144, 16, 1, 4096)),
    ],
}


@pytest.fixture(scope="module")
def released():
    folder = needs.corpus() / "released/6cc8e65"
    return folder if folder.is_dir() else needs.missing("the corpus has no released/6cc8e65")


@pytest.fixture(autouse=True)
def own_binary_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))


def test_the_h100_database_opens_whole(released, tmp_path):
    upgraded_sqlite(tmp_path, released / "h100-farm.sqlite.gz")
    kernelfarm("release", "download", 1, "--data", tmp_path, "--out", tmp_path / "release.zip")
    assert (tmp_path / "release.zip").read_bytes() == (released / "h100-release.zip").read_bytes()

    with Api(data=tmp_path) as api:
        token = api.token("reader", "viewer")
        with Client(api.url, token) as farm, dashboard(api, token) as browser:
            jobs = [farm.job(each.id) for each in farm.jobs()]
            assert [(job.state, len(job.winners)) for job in jobs] == [("done", 1)] * 28
            assert sum(1 for _ in farm.measurements()) == 3396
            for job in jobs:
                assert job.name in browser.get(f"/jobs/{job.id}").raise_for_status().text
            exported = farm.export([job.id for job in jobs]).files
    sources = [name for name in exported if name.endswith(".cl")]
    assert [job.name for job in jobs if not any(job.winners[0].kernel_hash[:12] in name for name in sources)] == []


@pytest.mark.parametrize("model", PRODUCTS)
def test_an_archive_is_read_and_refused_only_for_the_device(released, model):
    with pytest.raises(DeviceError, match=f"tuned on NVIDIA {model.upper()}.*instructions of sm_90"):
        Library.load(released / f"{model}-release.zip", device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("model", PRODUCTS)
@pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning")
def test_an_archive_multiplies_on_its_card(released, model):
    try:
        library = Library.load(released / f"{model}-release.zip", device=model)
    except InputError as error:
        if "no device matches" not in str(error):
            raise
        pytest.skip(f"needs an {model.upper()}")
    for dtype, transposes, size in PRODUCTS[model]:
        # The sums are exact, and are rounded once to the type of D.
        check_product(library, dtype, transposes, size, reason="tuned", rtol=float(ml_dtypes.finfo(dtype).eps))
