import pytest

from kernelfarm_runtime.opencl import devices


@pytest.fixture
def container(tmp_path, monkeypatch):
    """It has NVIDIA's driver, and a vendor file for PoCL alone."""
    (tmp_path / "nvidiactl").touch()
    (tmp_path / "pocl.icd").write_text("libpocl.so.2\n")
    monkeypatch.setattr(devices, "_NVIDIA_DEVICE_FILE", tmp_path / "nvidiactl")
    monkeypatch.setattr(devices, "_VENDORS_FOLDER", tmp_path)
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    monkeypatch.setenv("OCL_ICD_FILENAMES", "own.so")
    return tmp_path


def test_nvidias_runtime_is_named_once_where_no_vendor_file_names_it(container, monkeypatch):
    for _ in range(2):
        variables = devices.loader_variables()
        assert variables == {"OCL_ICD_FILENAMES": "own.so:libnvidia-opencl.so.1"}
        monkeypatch.setenv(*variables.popitem())


def test_a_vendor_file_or_the_users_own_vendors_are_left_to_work(container, monkeypatch):
    (container / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    assert devices.loader_variables() == {}
    (container / "nvidia.icd").unlink()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(container))
    assert devices.loader_variables() == {}
