import json

import pytest

from kernelfarm_kinds.user_kernels.formulas import whole_number
from kernelfarm_kinds.user_kernels.launching import launch_numbers
from kernelfarm_shared.jobs import JobOptions
from tests.unit.user_kernels.files import SOURCE, job_in, read, refusal

BESIDE = {"k.cl": SOURCE.encode(), "../k.cu": b"__global__ void k() { grid_size_x; }", "x.bin": bytes(32)}
VECTOR = {"Name": "y", "Type": "float", "MemoryType": "Vector", "Size": 8, "FillType": "Constant", "FillValue": 0}
KTT = {
    "Language": "OpenCL",
    "KernelName": "scale",
    "KernelFile": "k.cl",
    "Arguments": [VECTOR],
    "GlobalSize": {"X": "1024 // tile", "Y": "6"},
    "LocalSize": {"X": "block_size_x", "Y": "2"},
}


def t1(sections=None, **specification):
    space = {
        "TuningParameters": [
            {"Name": "block_size_x", "Type": "uint", "Values": "[2**i for i in range(4, 7)] + [96]", "Default": 16},
            {"Name": "tile", "Type": "int", "Values": "list(range(1, 4))"},
        ],
        "Conditions": [{"Parameters": ["tile"], "Expression": "16 < block_size_x * tile <= 128"}],
    }
    whole = {"ConfigurationSpace": space, "KernelSpecification": KTT | specification} | (sections or {})
    return json.dumps(whole, indent="\t").encode()


def grid_of(job, **variables):
    numbers, _ = launch_numbers(job.code, job.data, dict(zip(job.size_names, job.sizes[0], strict=True)) | variables)
    return [numbers[f"groups.{axis}"] for axis in "xyz"]


def test_ktt_counts_threads_in_opencl_and_blocks_in_cuda():
    assert grid_of(job_in(t1(), BESIDE), block_size_x=32, tile=2) == [16, 3, 1]
    assert grid_of(job_in(t1(GlobalSizeType="CUDA"), BESIDE), block_size_x=32, tile=2) == [512, 6, 1]
    cuda = job_in(t1(Language="CUDA", KernelTypeNames=["float", "int"], SharedMemory=64), BESIDE)
    assert grid_of(cuda, block_size_x=32, tile=2) == [512, 6, 1]
    assert (cuda.code.function, cuda.code.shared_bytes) == ("scale<float, int>", 64)
    assert cuda.parameters == (("block_size_x", (16, 32, 64, 96)), ("tile", (1, 2, 3)))


def test_ktt_arguments_and_references():
    arguments = [
        VECTOR | {"AccessType": "WriteOnly"},
        {"Type": "float16", "MemoryType": "Vector", "Size": 2, "FillType": "Random", "FillValue": 40.0},
        {"Name": "x", "Type": "half", "MemoryType": "Vector", "FillType": "BinaryRaw", "DataSource": "x.bin"},
        {"Type": "double2", "MemoryType": "Local", "Size": "tile"},
        {"Type": "int32", "MemoryType": "Scalar", "FillValue": 7},
    ]
    reference = {"Name": "r", "TargetName": "y", "FillType": "Generator", "DataSource": "2 * i"}
    summed = reference | {"ValidationMethod": "AbsoluteDifference", "ValidationThreshold": 1e-05}
    relative = reference | {"ValidationMethod": "SideBySideRelativeComparison", "ValidationThreshold": 0.1}
    job = job_in(t1(Arguments=arguments, ReferenceArguments=[reference, summed, relative]), BESIDE)
    y, wide, x = job.data.arrays
    assert (y.access, x.type, x.count, job.sizes) == ("write", "float16", 16, ((32,),))
    assert (wide.type, whole_number(wide.count, {}), wide.fill.method, wide.fill.high) == ("float32", 32, "uniform", 40)
    numbers, scalars = launch_numbers(job.code, job.data, {"block_size_x": 32, "tile": 2})
    assert (numbers["argument_3"], scalars) == (32, {"argument_4": 7})
    tolerances = [(each.method, each.atol, each.rtol) for each in job.data.checks]
    assert tolerances == [("each", 1e-4, 0), ("sum", 1e-5, 0), ("each", 0, 0.1)]


def test_kernel_tuner_divides_a_problem_size():
    table = VECTOR | {"Size": "(ProblemSize[0] + max(tile)) * ProblemSize[1] / 2", "FillType": "Random"}
    launch = {"ProblemSize": [1000, 7], "GridDivX": ["block_size_x", "tile"], "Stream": None, "BenchmarkName": "b"}
    content = t1(Language="CUDA", KernelFile="k.cu", Arguments=[table | {"MemType": "Constant"}], **launch)
    job = job_in(content, BESIDE)
    assert (grid_of(job, block_size_x=32, tile=3), job.code.block) == ([11, 7, 1], ("block_size_x", 1, 1))
    (array,) = job.data.arrays
    assert whole_number(array.count, {"problem_size_x": 1000, "problem_size_y": 7}) == 3510
    assert (array.fill.method, job.data.symbols, list(job.code.defines)) == ("normal", (array,), ["grid_size_x"])
    assert job_in(content, BESIDE, sizes="64x2,8x8").sizes == ((64, 2), (8, 8))
    assert "no argument's Size here is a formula of one" in refusal(t1(ProblemSize=8), BESIDE, sizes="64")


def test_search_budget_and_device_become_options_that_the_user_overrules():
    search = {"Name": "genetic_algorithm", "Attributes": [{"Name": "max_fevals", "Value": "50"}]}
    budget = [{"Type": "TuningDuration", "BudgetValue": 60}, {"Type": "ConfigurationFraction", "BudgetValue": 0.5}]
    kernel = read(t1({"Search": search, "Budget": budget}, Device={"Name": "H100", "DeviceId": 0}), BESIDE)
    # The condition leaves 8 of the 12 configurations.
    wanted = JobOptions(search="model", budget_seconds=5, max_kernels=4, on=("H100",))
    assert kernel.job_options(JobOptions(budget_seconds=5)) == wanted
    assert wanted.max_kernels == 4
    assert read(t1({"Search": {"Name": "Deterministic"}}), BESIDE).options == {"search": "exhaustive"}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (t1(Language="Vulkan"), "Vulkan"),
        (t1(Profiling=True), "Profiling"),
        (t1(SimulationInput="recording"), "SimulationInput"),
        (t1(Modifiers=[]), "Modifiers"),
        (t1(Device={"DeviceId": 1}), "DeviceId"),
        (t1(GridDivX=["tile"]), "GridDivX"),
        (t1(Arguments=[VECTOR | {"FillType": "BinaryHDF"}]), "BinaryHDF"),
        (t1(Arguments=[VECTOR | {"Type": "custom"}]), "custom"),
        (t1(Arguments=[VECTOR | {"TypeSize": 16}]), "TypeSize"),
        (t1(ReferenceArguments=[{"TargetName": "y", "FillType": "Random"}]), "Random"),
        (t1({"Search": {"Name": "pso", "Attributes": [{"Name": "popsize", "Value": 5}]}}), "popsize"),
        (t1({"Search": {"Name": "MyOwnSearch"}}), "MyOwnSearch"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_we_lack_is_refused_by_name_at_its_line(content, name):
    _, line, message = refusal(content, BESIDE).split(":", 2)
    assert name in message
    assert name.encode() in content.splitlines()[int(line) - 1]


def test_a_search_of_everything_gets_no_default_budget():
    content = t1({"Search": {"Name": "brute_force"}}).replace(b"range(1, 4)", b"range(5000)")
    assert read(content, BESIDE).options == {"search": "exhaustive", "max_kernels": 20_000}


def test_broken_json_is_called_so():
    assert refusal(t1().replace(b'"uint",', b'"uint"'), BESIDE).startswith("k.yaml:7: not valid JSON")


def test_a_scalar_does_not_silently_keep_a_side_that_sizes_replaces():
    def with_scalar(value):
        scalar = {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": value}
        return t1(ProblemSize=[8, 3], Arguments=[VECTOR | {"Size": "ProblemSize[0]"}, scalar])

    def scalar_on_64(value):
        job = job_in(with_scalar(value), BESIDE, sizes="64x3")
        variables = {"problem_size_x": 64, "problem_size_y": 3, "block_size_x": 32, "tile": 1}
        return launch_numbers(job.code, job.data, variables)[1]["n"]

    assert "this scalar would stay 8" in refusal(with_scalar(8), BESIDE, sizes="64x3")
    assert list(map(scalar_on_64, ["ProblemSize[0]", "(8)", 3])) == [64, 8, 3]


@pytest.mark.parametrize(
    ("plain", "commented"),
    [
        (b'{\n\t"Conf', b'// "mine"\n{\n\t"Conf'),
        (b'\t"KernelSpec', b'\t// the kernel\n\t"KernelSpec'),
        (b'\t"KernelSpec', b'\t// the kernel\r\t"KernelSpec'),
        (b'\t"KernelSpec', b'\t/* the\n kernel */\n\t"KernelSpec'),
        (b'"Size": 8', b'"Size": 8 // 2\n'),
        (b"\t}\n}", b"\t}\n}\n\t// the end"),
    ],
)
def test_comments_change_nothing(plain, commented):
    assert plain in t1()
    clean, same = (job_in(each, BESIDE) for each in (t1(), t1().replace(plain, commented)))
    assert (same.code, same.data, same.parameters) == (clean.code, clean.data, clean.parameters)
