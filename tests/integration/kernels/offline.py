"""Compiles a kernel for NVIDIA with clang, on a machine that has no such card."""

import subprocess

from tests.needs import program

# What NVIDIA's own OpenCL library would supply.
BUILTINS = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define asm __asm__
#define get_local_id(d) (uint)__nvvm_read_ptx_sreg_tid_x()
#define get_group_id(d) (uint)__nvvm_read_ptx_sreg_ctaid_x()
#define get_num_groups(d) (uint)__nvvm_read_ptx_sreg_nctaid_x()
#define get_global_id(d) (get_group_id(d) * __nvvm_read_ptx_sreg_ntid_x() + get_local_id(d))
#define barrier(flags) __syncthreads()
#define min(a, b) __builtin_elementwise_min(a, b)
#define upsample(high, low) ((ulong)(high) << 32 | (low))
#define vload_half(i, p) (float)*(p)
#define vstore_half_rte(v, i, p) *(p) = (half)(v)
#define convert_uint(v) (uint)(v)
#define convert_ushort(v) (ushort)(v)
#define convert_uchar(v) (uchar)(v)
""" + "".join(
    f"""
#define vload_half{n}(i, p) __builtin_convertvector(*(half{n} *)(p), float{n})
#define vstore_half{n}_rte(v, i, p) *(half{n} *)(p) = __builtin_convertvector(v, half{n})
#define convert_uint{n}(v) __builtin_convertvector(v, uint{n})
#define convert_ushort{n}(v) __builtin_convertvector(v, ushort{n})
#define convert_uchar{n}(v) __builtin_convertvector(v, uchar{n})
#define vstore{n}(v, i, p) for (int e = 0; e < {n}; e++) (p)[e] = (v)[e]
"""
    for n in (2, 4, 8, 16)
)


def ptx(kernel):
    command = [program("clang-19"), "-x", "cl", "-cl-std=CL1.2", "-target", "nvptx64-nvidia-cuda", "-march=sm_90a"]
    command += ["-Xclang", "-target-feature", "-Xclang", "+ptx84", "-Xclang", "-cl-ext=+cl_khr_fp16"]
    command += ["-nogpulib", "-O3", "-S", "-o", "-", "-"]
    done = subprocess.run(command, input=BUILTINS + kernel.source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ".extern .func" not in done.stdout, "it calls a function that BUILTINS lacks"
    return done.stdout.replace(kernel.retarget.marker, "") if kernel.retarget else done.stdout
