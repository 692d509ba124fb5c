"""What a call of `tune_kernel` becomes, before any device is asked."""

import itertools
import math
import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernelfarm
from kernelfarm import InputError, JobOptions, KernelWarning, tune_kernel
from kernelfarm.kernel_tuning import running
from kernelfarm_kinds.user_kernels.definition import KernelJob, KernelProblem
from kernelfarm_kinds.user_kernels.launching import kernel_of, launch_numbers, variables_for
from kernelfarm_kinds.user_kernels.signature import declarations_of
from kernelfarm_kinds.user_kernels.space import spaces_of
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_shared.architectures import nvidia_architecture
from kernelfarm_shared.spaces import Rejection
from tests import needs

pytestmark = pytest.mark.filterwarnings("ignore:there is no answer")

SOURCE = "__kernel void scale(__global float *out, __global const float *in) { out[0] = in[0]; }"
CUDA_SOURCE = "__global__ void scale(float *out, const float *in) { out[0] = in[0]; }"
VALUES = np.arange(6, dtype=np.float32)


class Sent(Exception):
    """The job of a call, as the scheduler and the bench will read it."""

    def __init__(self, job, files, options):
        self.job, self.files, self.options = KernelJob.model_validate_json(job.model_dump_json()), files, options
        checked_submission("scale", self.job)
        (self.space,) = spaces_of(self.job, self.job.sizes, nvidia_architecture(9, 0))
        self.problem = KernelProblem.model_validate(self.space.problem.definition)

    @property
    def solutions(self):
        points = itertools.product(*(range(len(axis.values)) for axis in self.space.axes))
        return [each for each in map(self.space.solution, points) if not isinstance(each, Rejection)]

    def kernel(self, **solution):
        return kernel_of(self.problem, solution or self.solutions[0])

    def launch(self, **solution):
        variables = variables_for(self.problem, solution or self.solutions[0], self.job.sizes[0])
        return launch_numbers(self.job.code, self.job.data, variables)

    def grid(self, **solution):
        numbers, _ = self.launch(**solution)
        return tuple(numbers[f"groups.{axis}"] for axis in "xyz")

    def content(self, fill, dtype=np.float32):
        return np.frombuffer(self.files[fill.digests[0]], dtype).tolist()


@pytest.fixture(autouse=True)
def _jobs_are_caught(monkeypatch):
    def catch(job, files, options, *_, **__):
        raise Sent(job, files, options)

    monkeypatch.setattr(running, "run_here", catch)


def call(**changes):
    usual = {"kernel_name": "scale", "kernel_source": SOURCE, "problem_size": 1000}
    usual |= {"arguments": [np.zeros(6, np.float32), VALUES], "tune_params": {"block_size_x": [32, 64], "tile": [1, 3]}}
    return tune_kernel(**usual | changes)


def sent(**changes):
    with pytest.raises(Sent) as caught:
        call(**changes)
    return caught.value


def declaring(count):
    return f"__kernel void scale({', '.join(f'T a{at}' for at in range(count))}) {{}}"


@pytest.mark.parametrize(
    ("changes", "grid"),
    [
        ({}, (16, 1, 1)),
        ({"grid_div_x": ["block_size_x", "tile"]}, (6, 1, 1)),
        ({"grid_div_x": []}, (1000, 1, 1)),
        ({"grid_div_x": "block_size_x / tile"}, (48, 1, 1)),
        ({"grid_div_x": [2, lambda p: p["tile"]]}, (167, 1, 1)),
        ({"problem_size": (np.int64(64), 10, 7), "grid_div_z": ["tile"]}, (1, 10, 3)),
        ({"problem_size": ("100 * tile", 5)}, (5, 5, 1)),
        ({"problem_size": lambda p: (128, p["tile"])}, (2, 3, 1)),
        ({"block_size_names": ["tile"]}, (334, 1, 1)),
    ],
)
def test_the_grid_is_the_problem_over_its_divisors_rounded_up(changes, grid):
    assert sent(**changes).grid(block_size_x=64, tile=3) == grid


def test_blocks_are_named_in_any_case_and_a_missing_one_does_not_divide():
    made = sent(problem_size=(10, 10), tune_params={"BLOCK_SIZE_Y": ["4"]})
    (launch,) = made.kernel().plan.launches
    assert (launch.threads, [threads for _, threads in launch.further], made.grid()) == (256, [4, 1], (10, 3, 1))


@pytest.mark.parametrize(
    "restrictions",
    [
        ["block_size_x * tile < 100", "1 < block_size_x / 16 != 4"],
        "block_size_x == 32",
        lambda p: p["block_size_x"] == 32,
        [lambda block_size_x: block_size_x == 32],
        [lambda threads, rows: threads == 32],
        ["block_size_x < 64", lambda p: 1 / (64 - p["block_size_x"])],
    ],
)
def test_restrictions_are_strings_or_functions(restrictions):
    assert sent(restrictions=restrictions).solutions == [{"block_size_x": 32, "tile": tile} for tile in (1, 3)]


def test_functions_see_the_users_own_values_and_only_allowed_configurations():
    made = sent(
        kernel_source=lambda p: f"{SOURCE} // {12 // p['shape'][0]}",
        tune_params={"shape": [(0, 1), (3, 2)], "step": np.array([0.1], np.float32)},
        restrictions=["shape[0] > 0"],
        grid_div_x="shape[1]",
    )
    assert made.solutions == [{"shape": "(3, 2)", "step": 0.1}]
    assert made.kernel().source.endswith("// 4") and made.grid() == (500, 1, 1)


def macros(kernel):
    return dict(re.findall(r"#define (\w+) (.*)", kernel.source))


def test_the_usual_macros_come_before_the_source_unless_defines_replaces_them():
    usual = {"block_size_x": "32", "block_size_y": "1", "block_size_z": "1", "tile": "1", "kernel_tuner": "1"}
    assert macros(sent().kernel()) == usual
    grid = {"grid_size_x": "32", "grid_size_y": "1", "grid_size_z": "1"}
    assert macros(sent(kernel_source=SOURCE + "// grid_size_x").kernel()) == usual | grid
    assert macros(sent(defines={}).kernel()) == {}
    defines = {"A": "tile", "B": "(tile * x)", "C": lambda p: p["tile"] / 2, "D": 7, "E": 'f("it\'s")'}
    own = macros(sent(defines=defines).kernel(block_size_x=32, tile=3))
    assert own == {"A": "3", "B": "(3 * x)", "C": "1.5", "D": "7", "E": 'f("it\'s")'}


@pytest.mark.parametrize("size", [384, "4 * block_size_x * tile", lambda p: 128 * p["tile"]])
def test_dynamic_shared_memory(size):
    numbers, _ = sent(kernel_source=CUDA_SOURCE, smem_args={"size": size}).launch(block_size_x=32, tile=3)
    assert numbers["shared.bytes"] == 384


def test_scalars_arrive_bit_for_bit():
    scalars = [np.uint64(2**64 - 1), np.int64(-(2**63)), np.int8(-3), np.True_, np.float16(0.1), np.float32(1e-45)]
    scalars += [np.float64(-0.0), np.float32("-inf"), np.float32("nan"), -np.float64("nan"), ml_dtypes.bfloat16(3.14)]
    scalars += [np.complex64(complex(-0.0, math.inf)), np.complex128(complex(math.nan, 0.1))]
    _, arrived = sent(kernel_source=declaring(len(scalars)), arguments=scalars).launch()
    assert [type(given)(value).tobytes() for given, value in zip(scalars, arrived.values(), strict=True)] == [
        each.tobytes() for each in scalars
    ]


@pytest.mark.filterwarnings("ignore:answer equals")
def test_arrays_travel_in_the_order_of_their_memory_and_constant_ones_need_no_file():
    by_columns = np.asfortranarray(VALUES.reshape(2, 3))
    vectors = VALUES.view([("x", np.float32), ("y", np.float32)])
    arguments = [by_columns, VALUES[::2], VALUES.astype(">f4"), vectors, np.full(9, -0.0), np.array([0.0, -0.0])]
    answer = [VALUES.astype(np.float64), *[None] * 5]
    made = sent(kernel_source=declaring(6), arguments=arguments, answer=answer, atol=0.5)
    columns, strided, swapped, vector, constant, mixed = made.job.data.arrays
    (check,) = made.job.data.checks
    assert made.content(columns.fill) == made.content(check.expected) == [0, 3, 1, 4, 2, 5]
    assert (made.content(strided.fill), made.content(swapped.fill)) == ([0, 2, 4], VALUES.tolist())
    assert (vector.type, vector.count, vector.fill) == ("float32", 6, swapped.fill)
    assert (constant.fill.formula, constant.fill.digests, mixed.fill.method) == ("-0.0", (), "file")
    assert (len(made.files), check.atol) == (4, 0.5)


@pytest.mark.parametrize(
    ("parameters", "read_only"),
    [
        ("float *a, const float *__restrict__ b, float const *c, __constant int *d", "bcd"),
        ("float *const a, /* const */ float *b, const int c, const float d[]", "d"),
        ("const float *a,\n#if X\nfloat *b\n#else\nconst float *b\n#endif\n", ""),
    ],
)
def test_only_pointers_to_const_are_read_only(parameters, read_only):
    text = f"template <int N> __global__ void __launch_bounds__(N) add({parameters}) {{ helper(1); }}"
    found = declarations_of("math::add<block_size_x>", [text])
    assert "".join(each.name for declared in found for each in declared if each.is_read_only) == read_only


def test_arguments_have_the_names_and_access_of_the_source():
    assert [(each.name, each.access) for each in sent().job.data.arrays] == [("out", "unknown"), ("in", "read")]


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"arguments": [np.zeros(6), VALUES]}, r"arguments\[0\] is float64, but the kernel declares out as float"),
        ({"arguments": [VALUES]}, "has 1 items, but the kernel declares 2"),
        ({}, "nothing is validated"),
        ({"answer": [None, VALUES]}, "a kernel that does nothing would pass"),
        ({"answer": [None, None]}, "nothing is validated"),
    ],
)
def test_doubts_are_warned_of_at_the_users_line(changes, warning):
    with pytest.warns(KernelWarning) as warned:
        sent(**changes)
    assert [each.filename for each in warned if re.search(warning, str(each.message))] == [__file__]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_source_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "my kernel (2).cl").write_text(f"{SOURCE}\n// café\n", encoding, newline="\r\n")
    assert re.fullmatch(re.escape(SOURCE) + "\n// caf.\n", sent(kernel_source=str(path)).job.code.source)


def compiled(kernel):
    if nvrtc.version() is None:
        needs.missing("NVRTC")
    return nvrtc.unpacked(nvrtc.compile_for(kernel, kernel.build, (9, 0)).code)[0]


def test_headers_are_gathered_from_wherever_the_compiler_would_find_them(tmp_path):
    files = {
        "kernels/main.cu": '#include "../common/a.h"\n#include "b.h"\n#include <lib/d.h>\n#include <lib/c.h>\n'
        f"#ifdef NO\n#include <vector>\n#endif\nstatic_assert(A + B + OTHER_B + C == 1111);\n{CUDA_SOURCE}",
        "common/a.h": '#pragma once\n#include "b.h"\n#define A 1\n',
        "common/b.h": '#pragma once\n#include "a.h"\n#define OTHER_B 10\n',
        "kernels/b.h": "#define B 100\n",
        "include/lib/c.h": '#include "../d.h"\n',
        "include/d.h": "#define C 1000\n",
        "include/lib/d.h": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    options = ["-I", f"{tmp_path}/include", "-std=c++17"]
    made = sent(kernel_source=tmp_path / "kernels/main.cu", compiler_options=options)
    assert (len(made.job.code.headers), made.job.code.options) == (6, ("-std=c++17",))
    assert tmp_path.name not in made.job.code.model_dump_json()
    assert "scale" in compiled(made.kernel())


def test_a_kernel_that_was_written_for_nvcc_compiles():
    includes = "".join(f"#include <{each}>\n" for each in ("stdint.h", "cstdio", "math.h", "float.h", "limits.h"))
    source = f"""{includes}__global__ void scale(float *out, const float *in) {{
        uint64_t most = INT_MAX;
        out[0] = fminf(in[0] * M_PI, in[1] > most ? INFINITY : FLT_MAX);
        printf("%f", out[0]);
    }}"""
    assert "scale" in compiled(sent(kernel_source=source, compiler_options=["-O3"]).kernel())


def test_the_templated_example_compiles():
    with pytest.raises(Sent) as caught:
        runpy.run_path(Path(__file__).parents[3] / "examples/tune_kernel/templated_cuda.py")
    for factor in (0, 4):
        kernel = caught.value.kernel(block_size_x=256, per_thread=4, loop_unroll_factor=factor)
        assert compiled(kernel).keys() == {"polynomial<float, 256, 4>", "coefficients"}


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"search": "exhaustive"}),
        ({"tune_params": {"a": range(200), "b": range(200)}}, {"search": "exhaustive", "max_kernels": 40_000}),
        (
            {"strategy": "brute_force", "strategy_options": {"max_fevals": 3}},
            {"search": "exhaustive", "max_kernels": 3},
        ),
        ({"strategy_options": {"time_limit": 9}, "seed": 5}, {"search": "model", "budget_seconds": 9, "seed": 5}),
        ({"strategy": "genetic_algorithm"}, {"search": "model", "max_kernels": 200}),
        (
            {"strategy": "random_sample", "strategy_options": {"fraction": 0.5}, "restrictions": ["tile == 1"]},
            {"search": "random", "max_kernels": 1},
        ),
        ({"options": JobOptions(labels=("a",), fresh=True)}, {"search": "exhaustive", "labels": ("a",), "fresh": True}),
    ],
)
def test_strategies_become_searches(changes, options):
    assert sent(**changes).options == JobOptions(**options)


FARM = kernelfarm.Client("http://127.0.0.1:1", "unused")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({name: "x"}, f"{name} is not supported") for name in ("texmem_args", "compiler", "log", "observers")),
        ({"simulation_mode": True}, "simulation_mode is not supported"),
        ({"lang": "HIP"}, "lang='HIP' is not supported"),
        ({"kernel_source": "void scale(float *a) {}"}, "host code is not supported"),
        ({"kernel_source": "missing.cu"}, "missing.cu: cannot read"),
        ({"kernel_source": f"#include VARIANT\n{SOURCE}"}, "'#include VARIANT' cannot be followed"),
        ({"compiler_options": ["-include", "a.h"]}, "-include is not supported"),
        ({"parallel": 4}, "parallel=4 is not supported"),
        ({"strategy": "annealing"}, "strategy='annealing' is not supported"),
        ({"strategy": "pso", "strategy_options": {"popsize": 9}}, "popsize is not supported"),
        ({"strategy_options": {"max_fevals": 0}}, "max_fevals must be a number above 0"),
        ({"objective": "energy"}, "objective='energy' is not supported"),
        ({"objective": "x", "metrics": {"x": "1 / time"}}, "objective_higher_is_better must say"),
        ({"objectives": {"time": False, "x": True}}, "objectives is not supported"),
        ({"metrics": {"x": "1 / tiem"}}, "metrics: x: .* no 'tiem'"),
        ({"tune_params": {"nvml_gr_clock": [900]}}, "nvml_gr_clock is not supported"),
        ({"tune_params": {"time": [1]}}, "time is reserved"),
        ({"tune_params": {"tile": 4}}, r"tile needs a list of values, such as \[4\]"),
        ({"tune_params": {"tile": ["a\nb"]}}, "tune_params: .* is refused"),
        ({"tune_params": dict.fromkeys("abcd", range(100))}, "over the limit of 10,000,000"),
        ({"restrictions": ["tiel > 1"]}, "restrictions: 'tiel > 1' reads 'tiel'"),
        ({"grid_div_x": ["np.prod(tile)"]}, "grid_div_x: .* give a function"),
        ({"problem_size": 0}, "dimension below 1"),
        ({"iterations": 0}, "iterations: 0 is refused"),
        ({"smem_args": {"size": 4}}, "smem_args is only for CUDA"),
        ({"cmem_args": {"a": VALUES}}, "cmem_args is only for CUDA"),
        ({"arguments": [VALUES, 3]}, r"arguments\[1\] is a Python number.*numpy.int32\(3\)"),
        ({"arguments": [VALUES, np.uint32(0x7FC00001).view(np.float32)]}, "NaN with a payload"),
        ({"answer": [VALUES]}, "answer must be a list of 2"),
        ({"answer": [VALUES[:5], None]}, r"answer\[0\] has 5 elements, and its argument has 6"),
        ({"answer": [np.full(6, 1e300), None]}, "float32 cannot hold"),
        ({"answer": [VALUES, None], "atol": -1}, "atol: -1.0 is refused"),
        ({"cache": "/no/such/folder/cache.json"}, "cache: cannot write"),
        ({"options": JobOptions(budget_seconds=5)}, "budget_seconds is not supported here"),
        ({"farm": FARM, "verify": lambda answer, outputs: True}, "verify is not supported with farm"),
        ({"farm": FARM, "device": 0}, "device must be a part of a card model's name"),
        ({"farm": "http://farm"}, "farm must be a kernelfarm.Client"),
    ],
)
def test_what_we_lack_and_mistakes_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        call(**changes)
