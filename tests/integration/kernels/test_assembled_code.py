"""What NVIDIA's assembler makes of the kernels that a search tries first. The PTX is clang's, not the driver's."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.tiling import BORROWER_REGISTERS, LENDER_REGISTERS
from kernelfarm_runtime.cuda.graphs import IDLE_KERNEL
from kernelfarm_runtime.cuda.ptx import ptx_for_cuda
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.integration.kernels.offline import ptx
from tests.needs import program

SM_90 = ARCHITECTURES["sm_90"]


def assembled(code, folder, *options):
    (folder / "kernel.ptx").write_bytes(code)
    assembler = program("ptxas", Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin"))
    command = [assembler, "-v", "-arch=sm_90a", *options, "kernel.ptx"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assembler_log(letters, transposes, size, folder):
    problem_type = ProblemType.from_letters(letters, transposes)
    space = automatic_spaces(problem_type, [size], SM_90)[0]
    return log_of(problem_type, space.resolve(space.first_points(size, 132)[0]), folder)


def log_of(problem_type, solution, folder):
    kernel = generate(problem_type, solution, SM_90)
    code = ptx(kernel)
    # The driver states the threads, which limits the registers.
    code = re.sub(r"(\.entry gemm\([^)]*\))", rf"\1 .reqntid {solution.threads}", code)
    return solution.path, assembled(ptx_for_cuda(code.encode(), kernel.plan), folder, "--entry", "gemm")


@pytest.mark.parametrize(
    "case",
    [
        ("HHS", "TN", (4096, 4096, 1, 4096)),
        ("HHS", "NT", (3001, 2999, 1, 3003)),
        ("BBS+bias", "TN", (6144, 1, 1, 4096)),
        ("F8BS+scales", "TN", (6144, 16, 1, 4096)),
        ("BBS+int4g128+offsets", "TN", (28672, 64, 1, 4096)),
        ("F8BS+blockscales", "TN", (4096, 16, 1, 14336)),
        ("HHS", "NN", (512, 8, 1, 500_000)),
    ],
    ids=str,
)
def test_nothing_holds_up_the_tensor_cores(case, tmp_path):
    path, log = assembler_log(*case, tmp_path)
    assert path == "wgmma"
    # Its notes that it serialised wgmma, or added a wait.
    assert "(C75" not in log


@pytest.mark.parametrize("letters", ["HHS", "F8HS", "S", "D"])
def test_the_first_large_kernel_keeps_its_sums_in_registers(letters, tmp_path):
    assert " 0 bytes spill stores" in assembler_log(letters, "TN", (4096, 4096, 1, 4096), tmp_path)[1]


@pytest.mark.parametrize("side", [144, 208])
def test_a_group_that_lends_registers_starts_with_all_that_it_will_ask_for(side, tmp_path):
    problem_type = ProblemType.from_letters("HHS", "TN")
    asked = {"MatrixInstruction": (side, 64, 16, 1, 1, 1, 2, 1, 1), "PingPong": True, "PersistentKernel": 1}
    solution = resolve(problem_type, asked | {"TrimEdges": True, "StoreRemapVectorWidth": 8}, SM_90)
    log = log_of(problem_type, solution, tmp_path)[1]
    # With fewer, the borrowers would wait for ever.
    assert f"Used {(LENDER_REGISTERS + 2 * BORROWER_REGISTERS) // 3} registers" in log
    assert " 0 bytes spill stores" in log
    assert "(C75" not in log


def test_the_timers_idle_kernel_assembles(tmp_path):
    assert "entry function 'idle'" in assembled(IDLE_KERNEL.rstrip(b"\0"), tmp_path)


def test_no_asynchronous_copy_has_a_cache_policy():
    problem_type = ProblemType.from_letters("D", "NN")
    asked = {"MatrixInstruction": (16, 16, 4, 1, 1, 1, 1, 4, 1), "DepthU": 16, "NonTemporalA": 1, "NonTemporalB": 1}
    source = generate(problem_type, resolve(problem_type, asked | {"GlobalReadVectorWidth": 2}, SM_90), SM_90).source
    assert "cp.async.cg" in source
    assert "cache_hint" not in source
