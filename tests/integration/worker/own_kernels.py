"""A user's job whose kernel adds 42 to an array. Its `way` says how it gets that number, or what goes wrong."""

import hashlib

import numpy as np

from kernelfarm_kinds.user_kernels.definition import Array, Check, Fill, KernelCode, KernelData, KernelJob
from kernelfarm_kinds.user_kernels.submission import checked_submission

KNOWS, INCLUDES, READS, WRONG, STRAYS, CRASHES, HANGS = range(7)
X = np.arange(64, dtype=np.int32)
FILES = {hashlib.sha256(content).hexdigest(): content for content in (X.tobytes(), (X + 42).tobytes())}

# On a CPU a kernel is native code, and can make system calls. These are x86-64's `open`, `read` and `close`.
# Intel's runtime links the C library's function, and PoCL takes assembly.
_SOURCE = f"""
#if way == {READS} && defined(__SPIR__)
extern long syscall(long number, long first, long second, long third);
#elif way == {READS}
long syscall(long number, long first, long second, long third) {{
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
  return number;
}}
#endif
kernel void add(global const int *x, global volatile int *y) {{
  int number = way == {WRONG} ? 41 : 42;
#if way == {INCLUDES}
  number =
#include "SECRET"
  ;
#elif way == {READS}
  char path[] = "SECRET", digits[2] = {{'0', '0'}};
  const long file = syscall(2, (long)path, 0, 0);
  syscall(0, file, (long)digits, 2);
  syscall(3, file, 0, 0);
  number = 10 * (digits[0] - '0') + digits[1] - '0';
#elif way == {STRAYS}
  y[64] = 0;
#elif way == {CRASHES}
  y[1L << 50] = 0;
#elif way == {HANGS}
  while (x[0] == 0) y[0] = 1;
#endif
  y[get_global_id(0)] = x[get_global_id(0)] + number;
}}"""


def adding_job(*ways, secret=""):
    x, expected = (Fill(method="file", digests=(digest,)) for digest in FILES)
    arrays = {"x": {"fill": x, "access": "read"}, "y": {"access": "write"}}
    job = KernelJob(
        language="opencl",
        code=KernelCode(function="add", source=_SOURCE.replace("SECRET", str(secret)), block=(1,), grid=("n",)),
        parameters=(("way", ways),),
        size_names=("n",),
        sizes=((len(X),),),
        data=KernelData(
            arguments=tuple(Array(name=name, type="int32", count="n", **each) for name, each in arrays.items()),
            checks=(Check(argument="y", expected=expected),),
        ),
    )
    return checked_submission("add", job)
