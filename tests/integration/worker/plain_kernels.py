"""A plain half kernel for NN, with one fault at a time. A solution names its fault under `Fault`."""

from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_shared.kernel import Argument, Kernel, Launch, LaunchPlan, Scratch

_SOURCE = """
float rounded(float value) { ushort bits; vstore_half(value, 0, (half *)&bits); return vload_half(0, (half *)&bits); }

kernel void gemm(global const half *a, global const half *b, global const half *c, global half *d,
                 float alpha, float beta, int m, int n, int k, int lda, int ldb, int ldc, int ldd) {
    int i = get_global_id(0) %% m, j = get_global_id(0) / m, terms = k;
    bool last = i == m - 1 && j == n - 1, reads_c = beta != 0;
    if (j >= n) return;
    %s;
    float sum = 0;
    for (int l = 0; l < terms; l++) sum = rounded(sum + vload_half(i + l * lda, a) * vload_half(l + j * ldb, b));
    vstore_half(alpha * sum + (reads_c ? beta * vload_half(i + j * ldc, c) : 0), i + j * ldd, d);
}
"""
_HANG = "for (volatile global int *cell = (global int *)d; *cell != 12345;) *cell = 1"
_CRASH = "*(volatile global int *)(size_t)(8 + i) = 1"
FAULTS = {
    "none": "",
    "slow": "for (int l = 0; l < 50 * k; l++) *(volatile global ushort *)(d + i + j * ldd) = l",
    "last term dropped": "terms = k - 1",
    "wrong edge": "if (last) return",
    "write past the end": "if (last) vstore_half(1.0f, i + j * ldd + 1, d)",
    "write before the start": "if (last) vstore_half(1.0f, 0, d - 1)",
    "write between columns": "if (last) vstore_half(1.0f, m, d)",
    "read past the end": "terms = k + last",
    "endless loop": _HANG,
    "crash": _CRASH,
    "syntax error": "no such thing",
    "reads C when beta is 0": "reads_c = true",
    "overflows on large inputs": "if (fabs(vload_half(i, a)) > 1000) terms = 0",
    "crashes on zeros": f"if (vload_half(0, a) == 0 && vload_half(0, b) == 0) {_CRASH}",
    "too many threads": "",
    "reads a partial sum too early": "",
}
_TYPES = {"buffer": "a b c d", "float32": "alpha beta", "int32": "m n k lda ldb ldc ldd"}


def faulty(*faults):
    return tuple({"WorkGroup": [8, 8, 1], "ThreadTile": [1, 1], "Fault": fault} for fault in faults)


class PlainKind(GemmKind):
    def kernel(self, problem, solution, architecture):
        fault = solution["Fault"]
        threads = 1 << 20 if fault == "too many threads" else 16
        arguments = tuple(Argument(name=name, type=type_) for type_, names in _TYPES.items() for name in names.split())
        groups = "ceil_div", ("mul", "m", "n"), threads
        launch = Launch(function="gemm", groups=groups, threads=threads, arguments=arguments)
        kernel = Kernel(source=_SOURCE % FAULTS[fault], plan=LaunchPlan(launches=(launch,)))
        return reading_too_early(kernel) if fault == "reads a partial sum too early" else kernel


def reading_too_early(kernel):
    """Its result is the sum that the product before it left in scratch memory. Like stream-K, it has counters."""
    source = kernel.source.replace("int ldd)", "int ldd, global float *parts)").replace(
        "    vstore_half(alpha", "float old = parts[i + j * m]; parts[i + j * m] = sum; sum = old; vstore_half(alpha"
    )
    [launch] = kernel.plan.launches
    launch = launch.model_copy(update={"arguments": (*launch.arguments, Argument(name="parts", type="buffer"))})
    scratch = Scratch(name="parts", bytes=("mul", "m", "n", 4)), Scratch(name="arrivals", bytes=4, zeroed=True)
    return Kernel(source=source, plan=LaunchPlan(launches=(launch,), scratch=scratch))
