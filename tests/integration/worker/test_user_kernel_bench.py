"""The checks of users' kernels, in this process. One compiled kernel commits each fault that its `mode` names."""

import hashlib

import ml_dtypes
import numpy as np
import pytest

from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.user_kernels.definition import Array, Check, Fill, KernelCode, KernelData, KernelJob, Scalar
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_runtime.backend import upload
from kernelfarm_runtime.backends import Backends
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_worker.benches.bench import Candidate, Setup, Unfit, WrongResult
from kernelfarm_worker.benches.user_kernel.bench import UserKernelBenches
from kernelfarm_worker.benches.user_kernel.contents import content_of
from kernelfarm_worker.benches.user_kernel.inspector import Inspector
from kernelfarm_worker.timing.sensors import Sensors
from kernelfarm_worker.timing.stopwatch import Stopwatch

MODES = RIGHT, WRONG, PAST_THE_END, BEFORE_THE_START, SPOILS_INPUT, ACCUMULATES, LAZY, NAN, FLAKY = range(9)
ROWS, COLUMNS = 5, 21
SOURCE = f"""#include "detail/factor.h"
kernel void scale(global float *x, global float *y, int rows, int columns, int mode, global int *runs) {{
  const int column = get_global_id(0), row = get_global_id(1), at = row * columns + column;
  if (column >= columns || row >= rows || mode == {LAZY}) return;
  y[at] = FACTOR * x[at] + (mode == {ACCUMULATES} ? y[at] : 0);
  if (at != 7) return;
  if (mode == {WRONG} || (mode == {FLAKY} && runs[0])) y[at] += 0.001f;
  if (mode == {NAN}) y[at] = NAN;
  if (mode == {PAST_THE_END}) y[rows * columns] = x[rows * columns];
  if (mode == {BEFORE_THE_START}) x[-2] *= 2;
  if (mode == {SPOILS_INPUT}) x[3] = 9;
}}"""
X = np.linspace(1, 2, ROWS * COLUMNS, dtype=np.float32)
LAUNCH = {"block": (8, 2), "grid": ("ceil(columns / 8)", "ceil(rows / 2)")}
CODE = KernelCode(
    function="scale", source=SOURCE, headers={"detail/factor.h": "#define FACTOR 3"}, defines_parameters=False, **LAUNCH
)


@pytest.fixture(scope="module")
def benches(cpu):
    return UserKernelBenches(Backends(cpu.listing).opencl)


@pytest.fixture(scope="module")
def make(benches, tmp_path_factory):
    """Returns a bench, and a function that gives its candidate for a mode."""
    folder, compiled = tmp_path_factory.mktemp("arrays"), {}

    def stored(array):
        digest = hashlib.sha256(array.tobytes()).hexdigest()
        array.tofile(folder / digest)
        return Fill(method="file", digests=(digest,))

    def make(expected=3 * X, y=None, mode="mode", reference=None):
        count = {"type": "float32", "count": "rows * columns"}
        arguments = (
            Array(name="x", fill=stored(X), access="read", **count),
            Array(name="y", **count, **(y or {})),
            *(Scalar(name=each, type="int32", value=each) for each in ("rows", "columns")),
            Scalar(name="mode", type="int32", value=mode),
            Array(name="runs", type="int32", count=1),
        )
        checks = (Check(argument="y", expected=None if reference else stored(expected)),)
        job = KernelJob(
            language="opencl",
            code=CODE,
            parameters=(("mode", tuple(MODES)),),
            size_names=("rows", "columns"),
            sizes=((ROWS, COLUMNS),),
            data=KernelData(arguments=arguments, checks=checks, reference=reference),
        )
        kind = kind_named("kernel")
        [space] = kind.spaces(checked_submission("scale", job), GENERIC)
        files = {each: folder / each for each in kind.data_digests(space.data)}

        def candidate(mode):
            kernel = kind.kernel(space.problem, {"mode": mode}, GENERIC)
            if kernel.hash not in compiled:
                compiled[kernel.hash] = benches.backend.compile(kernel).code
            return Candidate({"mode": mode}, kernel, kernel.hash, compiled[kernel.hash])

        return benches.bench(Setup(space.problem, space.sizes[0], space.data, GENERIC, None, files)), candidate

    return make


def nothing():
    pass


@pytest.mark.parametrize(
    ("mode", "complaint"),
    [
        (WRONG, r"y: 1 of its 105 elements are wrong. Element 7 is 3.20\d+ and should be 3.20"),
        (NAN, "Element 7 is nan"),
        (LAZY, "105 of its 105 elements"),
        (PAST_THE_END, r"it wrote to y\[105\], and y has 105 elements"),
        (BEFORE_THE_START, r"it wrote to x\[-2\]"),
        (SPOILS_INPUT, "it changed x, which it may only read"),
    ],
)
def test_each_fault_is_named_and_does_not_touch_the_next_kernel(make, mode, complaint):
    bench, candidate = make()
    bench.validate(candidate(RIGHT), nothing)
    with pytest.raises(WrongResult, match=complaint):
        bench.validate(candidate(mode), nothing)
    bench.validate(candidate(RIGHT), nothing)


def test_what_a_wrong_kernel_spoils_beyond_the_guard_bands_is_mended(make, benches):
    bench, candidate = make()

    def spoil():
        for buffer in (bench._arrays["x"].initial, *bench._expected):
            benches.backend.write(buffer, np.float32([7]))

    with pytest.raises(WrongResult):
        bench.validate(candidate(WRONG), spoil)
    bench.validate(candidate(RIGHT), nothing)


def test_configurations_with_one_binary_have_programs_of_their_own(make, benches):
    _, candidate = make()
    first, again, other = (benches.program(candidate(mode)) for mode in (RIGHT, RIGHT, WRONG))
    assert first is again and first is not other


def test_a_finalist_that_is_wrong_only_now_and_then_fails(make, benches):
    bench, candidate = make()
    bench.validate(candidate(FLAKY), nothing)
    launches = iter(range(100))

    def go_wrong_on_the_fourth():
        benches.backend.write(bench._arrays["runs"].initial, np.int32([next(launches) == 3]))

    with pytest.raises(WrongResult, match="it was right 4 times and then wrong"):
        bench.validate_finalist(candidate(FLAKY), go_wrong_on_the_fourth)


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize(
    ("mode", "start", "access", "is_restored"),
    [
        (ACCUMULATES, 0, "write", True),
        (ACCUMULATES, "i", "unknown", True),
        (RIGHT, 0, "write", False),
        # A second launch gives the same, but the source reads y, and so that launch might do less.
        (RIGHT, 0, "unknown", True),
    ],
)
def test_every_timed_launch_finds_the_output_that_it_reads_restored(
    make, benches, monkeypatch, mode, start, access, is_restored, cold
):
    monkeypatch.setattr("kernelfarm_worker.timing.rotation.evicting_bytes", lambda listing: 3000)
    expected = 3 * X + (np.arange(X.size, dtype=np.float32) if start else 0)
    bench, candidate = make(expected, {"fill": Fill(formula=start), "access": access})
    bench.validate(candidate(mode), nothing)
    run = bench.timed_run(candidate(mode), cold=cold)
    assert (run.before_train is not None) == is_restored

    how = {"operations": None, "deadline_seconds": 30, "evict": None, "cold": False, "pipelined": True}
    stopwatch = Stopwatch(benches.backend, sensors=Sensors(None), **how)
    stopwatch.add(0, run)
    bench.load_timed_data()
    stopwatch.set_products(0, 20)
    stopwatch.lap([0, 0, 0])
    assert stopwatch.products[0] > 1
    np.testing.assert_allclose(bench._arrays["y"].content(), expected, rtol=1e-6)


def test_a_plain_kernel_serves_as_the_reference(make):
    plain = "kernel void plain(global float *x, global float *y, int r, int c, int m, global int *n) { %s }"
    launch = {"function": "plain", "block": (1,), "grid": ("rows * columns",)}
    body = "y[get_global_id(0)] = 3 * x[get_global_id(0)];"
    bench, candidate = make(mode=RIGHT, reference=KernelCode(source=plain % body, **launch))
    bench.validate(candidate(RIGHT), nothing)
    bench, candidate = make(mode=WRONG, reference=KernelCode(source=plain % body, **launch))
    with pytest.raises(WrongResult, match="Element 7"):
        bench.validate(candidate(WRONG), nothing)
    bench, candidate = make(mode=RIGHT, reference=KernelCode(source=plain % "undeclared();", **launch))
    with pytest.raises(Unfit, match=r"(?s)the reference kernel failed.*undeclared"):
        bench.validate(candidate(RIGHT), nothing)
    bench, candidate = make(mode=LAZY, reference=KernelCode(source=plain % "", **launch))
    with pytest.raises(Unfit, match="it leaves y unchanged, so a kernel that does nothing would pass"):
        bench.validate(candidate(LAZY), nothing)


def test_a_tolerance_that_would_pass_a_lazy_kernel_is_refused(make):
    bench, candidate = make(expected=np.float32(1e-7) * X)
    with pytest.raises(Unfit, match=r"y \(atol 1e-06, rtol 1e-05\) would already pass.*Lower atol"):
        bench.validate(candidate(LAZY), nothing)


def test_a_file_of_another_length_is_named(make):
    bench, candidate = make(expected=X[:-1])
    with pytest.raises(Unfit, match="y has 105 float32 elements, but its file has 416 bytes"):
        bench.validate(candidate(RIGHT), nothing)


@pytest.fixture(scope="module")
def inspectors(benches):
    return [Inspector(benches.backend, on_device=each) for each in (False, True)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int64, np.complex64])
def test_the_device_passes_only_what_the_host_would(benches, inspectors, dtype):
    is_integer = dtype is np.int64
    expected = np.full(140_001, 1 << 60 if is_integer else 64).astype(dtype)
    check = Check(argument="y", atol=0.5 if is_integer else 1, rtol=1 / 64)
    cases = [(64, 64, True), (64, 65, True), (64, 66, True), (64, 67, False), (64, np.nan, False)]
    cases += [(np.nan, np.nan, True), (np.inf, np.inf, True), (np.inf, 64, False), (np.nan, 64, False)]
    for right, found, passes in [(1 << 60, 1 << 60, True), (1 << 60, (1 << 60) + 1, False)] if is_integer else cases:
        seen = expected.copy()
        expected[-1], seen[-1] = right, found
        buffers = upload(benches.backend, seen), upload(benches.backend, expected)
        verdicts = [each.mismatch(*buffers, len(seen), seen.dtype, check) is None for each in inspectors]
        assert verdicts == [passes, passes], (right, found)


def test_an_array_is_compared_piece_by_piece_up_to_the_first_that_is_wrong(benches, inspectors, monkeypatch):
    monkeypatch.setattr("kernelfarm_worker.benches.user_kernel.inspector._PIECE", 4)
    zeros = upload(benches.backend, np.zeros(10, np.float32))
    for wrong, complaint in [([5, 9], "at least 1 of its 10 elements are wrong. Element 5"), ([9], "1 of its 10")]:
        seen = upload(benches.backend, np.isin(np.arange(10), wrong).astype(np.float32))
        assert inspectors[0].mismatch(seen, zeros, 10, np.dtype("float32"), Check(argument="y")).startswith(complaint)
        assert inspectors[0].differ(seen, zeros, 40) and not inspectors[0].differ(seen, zeros, 20)


def test_summed_errors_count_together(benches, inspectors):
    buffers = [upload(benches.backend, np.full(10, each, np.float32)) for each in (1.25, 1)]
    verdicts = [
        inspectors[0].mismatch(*buffers, 10, np.dtype("float32"), Check(argument="y", method="sum", atol=atol))
        for atol in (2.5, 2)
    ]
    assert verdicts == [None, "its errors add up to 2.5, and 2 is allowed"]


def test_fills_repeat_differ_between_arrays_and_keep_their_range():
    def filled(name, kind, **fill):
        return content_of(Array(name=name, type=kind, count="n"), Fill(**fill), {"n": 1000}, {})

    digits = {"method": "uniform", "low": -3, "high": 3}
    assert set(filled("a", "int8", **digits)) == set(range(-3, 3))
    assert np.array_equal(filled("a", "int8", **digits), filled("a", "int8", **digits))
    assert not np.array_equal(filled("a", "int8", **digits), filled("b", "int8", **digits))
    assert list(filled("a", "float32", formula="min(i % 4, 2) / n")[:5] * 1000) == pytest.approx([0, 1, 2, 2, 0])
    with pytest.raises(Unfit, match="a cannot be filled"):
        filled("a", "float32", formula="1 / i")
