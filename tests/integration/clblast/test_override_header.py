"""The override header, compiled against stand-ins for OpenCL and CLBlast that play any device."""

import subprocess

import pytest

from kernelfarm_kinds.clblast.override_header import OVERRIDE_FILE, override_header, with_earlier_overrides
from tests import needs
from tests.unit.clblast.results import section
from tests.unit.library.winners import environment

# A device is its name and its board name, from the command line.
CLBLAST = """
#include <stdio.h>
typedef char **cl_device_id;
typedef enum { CLBlastSuccess = 0, CLBlastUnknownError = -2048 } CLBlastStatusCode;
typedef int CLBlastPrecision;
enum { CL_SUCCESS = 0, CL_INVALID_VALUE = -30, CL_INVALID_DEVICE = -33, CL_DEVICE_NAME = 0x102B };

static int clGetDeviceInfo(cl_device_id device, int query, size_t room, void *value, size_t *size) {
  const char *text = query == CL_DEVICE_NAME ? device[0] : query == 0x4038 ? device[1] : 0;
  if (!text || size) return CL_INVALID_VALUE;
  snprintf((char *)value, room, "%s", text);
  return CL_SUCCESS;
}

static CLBlastStatusCode CLBlastOverrideParameters(
    cl_device_id device, const char *family, int bits, size_t count, const char **names, const size_t *values) {
  printf("%s%d %s=%zu ", family, bits, names[count - 1], values[count - 1]);
  return device ? CLBlastSuccess : CLBlastUnknownError;
}
"""
MAIN = f"""
#include "{OVERRIDE_FILE}"
int main(int count, char **words) {{
  const CLBlastStatusCode status = kernelfarm_tune_clblast(words + (count > 1));
  printf("%s", status == KERNELFARM_CLBLAST_OTHER_DEVICE ? "other" : status == CLBlastSuccess ? "tuned" : "failed");
}}
"""
APPLIED = "Xaxpy32 WPT=2 tuned"


def header(values=(4, 512, 2), **names):
    return override_header(environment(), [section({values: 1.0}, **names)])


def compiled(content, folder, compiler="gcc"):
    for name, text in {OVERRIDE_FILE: content, "clblast_c.h": CLBLAST.encode(), "main.c": MAIN.encode()}.items():
        (folder / name).write_bytes(text)
    options = "-Wall", "-Wextra", "-Werror", "-I", folder, "-o", folder / "main"
    subprocess.run([needs.program(compiler), *options, folder / "main.c"], check=True)
    return lambda *device: subprocess.check_output([folder / "main", *device], text=True)


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_another_device_gets_no_parameters_and_the_caller_is_told(tmp_path, compiler):
    run = compiled(header(), tmp_path, compiler)
    assert [run(name) for name in ("NVIDIA H100", "NVIDIA H100 NVL", "NVIDIA H10")] == [APPLIED, "other", "other"]


def test_amds_cards_are_told_apart_by_board_and_architecture(tmp_path):
    run = compiled(header(vendor="AMD", architecture="gfx942:xnack-", name="MI300X"), tmp_path)
    devices = ("gfx942:xnack+", "MI300X"), ("gfx942:xnack-", "MI325X"), ("gfx90a", "MI300X"), ("MI300X",)
    assert [run(*each) for each in devices] == [APPLIED, "other", "other", "other"]


def test_pocls_prefix_is_no_part_of_a_name(tmp_path):
    assert compiled(header(name="skylake", architecture=""), tmp_path)("pthread-skylake") == APPLIED


def test_a_later_header_keeps_the_other_precisions_of_an_earlier_one(tmp_path):
    earlier = with_earlier_overrides(header((1, 64, 8), precision=64), header((1, 64, 1)))
    run = compiled(with_earlier_overrides(header(), earlier), tmp_path)
    assert run("NVIDIA H100") == "Xaxpy32 WPT=2 Xaxpy64 WPT=8 tuned"
