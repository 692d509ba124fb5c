import codecs
import hashlib
import io
import json

import numpy as np
import pytest

from kernelfarm import files
from kernelfarm_kinds.user_kernels.companions import uploaded
from kernelfarm_kinds.user_kernels.definition import KernelProblem
from kernelfarm_kinds.user_kernels.launching import kernel_of, launch_numbers, reference_problem
from kernelfarm_kinds.user_kernels.reading import is_kernel_file, read_kernel_file
from kernelfarm_kinds.user_kernels.space import spaces_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.errors import InputError
from tests import needs
from tests.integration.server.simulation import config
from tests.unit.user_kernels.files import EXAMPLES, SOURCE, job_in, read, refusal, yaml_file


def example(name):
    return submitted_job(files.read_kernel(EXAMPLES / name, (EXAMPLES / name).read_bytes()).submission)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def with_x(fields, **changes):
    return yaml_file(arguments=f"{{x: {{{fields}}}}}", **changes)


def test_the_opencl_example_covers_its_sizes():
    job = example("blur.yaml")
    variables = {"width": 1000, "height": 300, "block_x": 64, "block_y": 4, "rows": 4}
    numbers, scalars = launch_numbers(job.code, job.data, variables)
    assert (job.language, numbers["groups.x"], numbers["groups.y"]) == ("opencl", 16, 19)
    assert scalars == {"width": 1000, "height": 300}
    assert [(each.argument, each.atol) for each in job.data.checks] == [("result", 1e-5)]


def test_the_cuda_example_and_its_reference_compile():
    if nvrtc.version() is None:
        needs.missing("NVRTC is not installed")
    job = example("polynomial.yaml")
    (space,) = spaces_of(job, job.sizes, GENERIC)
    problem = KernelProblem.model_validate(space.problem.definition)
    tuned = kernel_of(problem, {"threads": 128, "per_thread": 4})
    plain = kernel_of(reference_problem(problem, job.data.reference, job.sizes[0]), {})
    for kernel, function in ((tuned, "polynomial<float, 4>"), (plain, "polynomial_plain")):
        names, cubin = nvrtc.unpacked(nvrtc.compile_for(kernel, kernel.build, (9, 0)).code)
        assert (set(names), cubin[:4]) == ({function, "coefficients"}, b"\x7fELF")


def test_a_file_is_told_by_its_keys():
    assert is_kernel_file(codecs.BOM_UTF8 + b"kernel: a")
    assert is_kernel_file(b'{"ConfigurationSpace":{}}')
    assert is_kernel_file(yaml_file(kernel=None) + b"broken: [")
    assert is_kernel_file(b"# a comment\r" + yaml_file().replace(b"\n", b"\r"))
    assert not is_kernel_file(config())
    assert not is_kernel_file(b"# source: a paper\nGlobalParameters: {}\n")


def test_values_keep_their_spelling():
    job = job_in(yaml_file(parameters="{threads: 'range(1, 3)', a: [1.0, 1e-3, 2, '2', 0.5f, true], b: float4}"))
    assert json.dumps(job.parameters[1:]) == '[["a", [1.0, 0.001, 2, "2", "0.5f", true]], ["b", ["float4"]]]'
    assert job.parameters[0] == ("threads", (1, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"restriction": "[]"}, "7: unknown key 'restriction' in the file. Did you mean 'restrictions'?"),
        ({"launch": None}, "1: the file needs launch"),
        (
            {"restrictions": "\n- n > 0\n- thread > 1"},
            "9: 'thread > 1': unknown name 'thread'. Did you mean 'threads'?",
        ),
        (
            {"restrictions": "n > 0 && threads"},
            "7: 'n > 0 && threads': this is not an expression (invalid syntax). Write and",
        ),
        ({"restrictions": "__import__('os')"}, "7: \"__import__('os')\": unknown function"),
        ({"launch": "{block: [min(threads, n)], grid: 1}"}, "6: 'min(threads': this is not an expression"),
        ({"launch": "{block: 1, grid: 1, problem_size: n}"}, "6: give either grid or problem_size, not both"),
        ({"launch": "{block: 1, grid: 1, divisors: 2}"}, "6: divisors go with a problem_size"),
        ({"launch": "{block: 1, grid: 1, shared_bytes: 8}"}, "6: only CUDA has dynamic shared memory"),
        ({"parameters": "\n  threads: [1]\n  threads: [2]"}, "5: 'threads' is on line 4 too"),
        ({"parameters": "\n  threads: [1]\n  a: [2, 2]"}, "5: 2 is given twice as a value of a"),
        ({"parameters": '{threads: ["1\\n#x"]}'}, "3: threads must be one line"),
        (
            {"parameters": "{threads: 'range(4000)', a: 'range(4000)'}"},
            "1: 16,000,000 configurations are over the limit",
        ),
        ({"sizes": "\n- {n: 1}\n- {m: 2}"}, "6: unknown key 'm' in this size"),
        ({"sizes": "[64]"}, "4: sizes must be a list of named dimensions"),
        ({"arguments": "\n  x: {type: float, count: n}\n  m: int"}, "7: 'm': unknown name 'm'"),
        ({"arguments": "{x: {type: flaot32, count: 1}}"}, "5: unknown type 'flaot32'. Did you mean 'float32'?"),
        ({"arguments": "{x: {type: float, count: n / 3}}"}, "5: 'n / 3': this gives 1.33"),
        ({"arguments": "{x: {type: float, count: 1, access: read}}"}, "5: the kernel reads x, so it needs a fill"),
        ({"arguments": "{x: {type: int, count: 1, fill: uniform}}"}, "5: random integers need a range"),
        ({"arguments": "{x: {type: float, count: 1, fill: 0, seed: 1}}"}, "5: seed goes with fill: uniform or normal"),
        ({"reference": "{kernel: plain}"}, "7: the reference kernel needs a launch of its own"),
        ({"reference": "{kernel: p, launch: {block: threads, grid: 1}}"}, "7: 'threads': unknown name 'threads'"),
        ({"reference": "\n  arrays:\n    z: {fill: 1}"}, "9: unknown array 'z'"),
        ({"reference": "{arrays: [y]}"}, "7: y needs expected values or a reference kernel"),
        ({"source": "absent.cl"}, "2: there is no file 'absent.cl'"),
    ],
)
def test_a_mistake_is_given_at_its_line(changes, message):
    assert refusal(yaml_file(**changes)).startswith(f"k.yaml:{message}")


def test_several_mistakes_are_given_together():
    told = refusal(yaml_file(parameters="{threads: []}", arguments="{x: {}}", launch="{block: 1}"))
    assert [line.split(":")[1] for line in told.splitlines()] == ["3", "5", "6"]


def test_includes_are_followed_from_each_file():
    beside = {
        "src/k.cl": codecs.BOM_UTF8
        + b'#include "a/b.h"\r\n#include <lib.h>\r\n#include <math.h>\r\n#include "x.h"\r\n',
        "src/a/b.h": b'#include "c.h"\n#include "../../up.h"',
        "src/a/c.h": b'#include "b.h"',
        "up.h": b"up",
        "include/lib.h": b"lib",
        "listed.h": b"listed",
    }
    job = job_in(yaml_file(source="src\\k.cl", options="-I include -DA -I/usr/include", headers="[listed.h]"), beside)
    assert job.code.source == '#include "a/b.h"\n#include "_/include/lib.h"\n#include <math.h>\n#include "x.h"\n'
    assert job.code.headers == {
        "a/b.h": '#include "c.h"\n#include "../_/up.h"',
        "a/c.h": '#include "b.h"',
        "_/up.h": "up",
        "_/include/lib.h": "lib",
        "_/listed.h": "listed",
    }
    assert job.code.options == ("-DA", "-I/usr/include")
    assert job.notes == ("k.yaml:2: no file was found for #include x.h, so the compiler must have its own",)


def test_no_header_of_the_user_stays_outside_the_job():
    beside = {
        "k.cl": b'#include <a.h>\n#include "/b.h"\n#include <cuda_fp16.h>',
        "/mine/a.h": b"a",
        "/b.h": b"b",
        "/cuda/cuda_runtime.h": b"",
        "/cuda/cuda_fp16.h": b"half",
    }
    code = job_in(yaml_file(source="k.cl", options="-I/mine -I/cuda"), beside).code
    assert (code.headers, code.options) == ({"_/b.h": "b", "_/mine/a.h": "a"}, ())
    assert "-include is not supported" in refusal(yaml_file(source="k.cl", options="-include a.h"), beside)


def test_headers_of_one_name_in_two_folders_stay_apart():
    beside = {"src/k.cl": b'#include "a.h"\n#include "../a.h"', "src/a.h": b"inner", "a.h": b"outer"}
    code = job_in(yaml_file(source="src/k.cl"), beside).code
    assert [code.headers[line.split('"')[1]] for line in code.source.splitlines()] == ["inner", "outer"]


def test_a_file_that_comes_alone_opens_no_path(tmp_path):
    (named := tmp_path / "k.cl").write_text(SOURCE)
    with pytest.raises(InputError, match="did not come with this one"):
        read_kernel_file("k.yaml", yaml_file(source=named))
    inline = yaml_file(source=json.dumps(f'#include "{named}"\n#include "a.h"\n{SOURCE}'), headers="{a.h: text}")
    assert submitted_job(read_kernel_file("k.yaml", inline).submission).code.headers == {"a.h": "text"}
    sent = read_kernel_file("k.yaml", yaml_file(source="src/k.cl"), None, uploaded({"k.cl": SOURCE.encode()}))
    assert submitted_job(sent.submission).code.source == SOURCE


def test_arrays_travel_as_bare_elements():
    values = np.arange(4, dtype="<f4")
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    forms = (
        ("file: x.npy", npy(values.reshape(2, 2))),
        ("file: x.npy, count: n", npy(values.astype(">f4"))),
        ("file: x.bin, type: float32", values.tobytes()),
    )
    for fields, content in forms:
        kernel = read(with_x(fields), {"x.npy": content, "x.bin": content})
        (array,) = submitted_job(kernel.submission).data.arrays
        assert (kernel.files, kernel.submission.data, array.type) == ({digest: values.tobytes()}, (digest,), "float32")
    by_digest = read(with_x(f"type: float, count: n, sha256: {digest}"))
    assert (by_digest.files, by_digest.submission.data) == ({}, (digest,))


@pytest.mark.parametrize(
    ("fields", "content", "message"),
    [
        ("type: float32", npy(np.zeros(4)), "holds float64, not float32"),
        ("count: n", npy(np.zeros(3)), "holds 3 elements, and its array has 4 on the size 4"),
        ("count: n", npy(np.zeros((2, 2), order="F")), "is in Fortran order"),
        ("count: n", npy(np.array([{}, {}])), "cannot read x.npy"),
        ("count: n", npy(np.zeros(4))[:-1], "cannot read x.npy"),
    ],
    ids=["type", "count", "order", "pickle", "cut"],
)
def test_an_array_that_does_not_fit_is_refused(fields, content, message):
    told = refusal(with_x(f"file: x.npy, {fields}"), {"x.npy": content})
    assert told.startswith("k.yaml:5: ")
    assert message in told


def test_sizes_are_replaced_and_keep_their_own_files():
    content = with_x("type: uint8, count: n * m, file: [a, b]", sizes="[{n: 1, m: 2}, {n: 3, m: 1}]")
    beside = {"a": b"aa", "b": b"bbb"}
    kernel = read(content, beside, sizes="3x1")
    assert (submitted_job(kernel.submission).sizes, list(kernel.files.values())) == (((3, 1),), [b"bbb"])
    assert "there is no file for the size 2x1 of --sizes" in refusal(content, beside, sizes="2x1")
    assert "Write n x m, as in 1024x1024" in refusal(content, beside, sizes="3")


def test_a_file_without_sizes_has_that_of_its_largest_array():
    content = with_x("type: float, shape: [3, 4 + 1]", sizes=None, launch="{block: threads, grid: 1}")
    assert job_in(content).sizes == ((15,),)
    assert "it has none" in refusal(content, sizes="8")


def test_expected_arrays_have_their_own_tolerances():
    job = job_in(yaml_file(reference="{arrays: {y: {fill: 2 * i, atol: 0.5}, x: {fill: i}}, atol: 1e-3, rtol: 0}"))
    checks = [(each.argument, each.expected.formula, each.atol, each.rtol) for each in job.data.checks]
    assert (checks, job.data.reference) == ([("y", "2 * i", 0.5, 0), ("x", "i", 0.001, 0)], None)


def test_a_reference_in_a_source_of_its_own_gets_no_parameter():
    reference = "{kernel: p, source: p.cl, launch: {block: 1, grid: n}}"
    job = job_in(yaml_file(defines="{A: 2, B: threads * 2}", reference=reference), {"p.cl": b"plain"})
    assert (job.data.reference.source, job.data.reference.defines) == ("plain", {"A": 2})
    assert [each.argument for each in job.data.checks] == ["y", "x"]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("{thread: 32}", "unknown parameter 'thread'. Did you mean 'threads'?"),
        ("{threads: 48}", "48 is not a value of threads. Add it under parameters"),
        ("{threads: 32.0}", "32.0 is not a value of threads"),
        ("{}", "start needs a value for every parameter. Add threads"),
        ("{threads: [32]}", "threads must be"),
        ("32", "start must be a mapping"),
    ],
)
def test_a_start_must_be_one_of_the_configurations(start, message):
    assert f"k.yaml:7: {message}" in refusal(yaml_file(start=start))
