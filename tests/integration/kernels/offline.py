"""Compiles a kernel for NVIDIA with clang, on a machine that has no such card."""

import subprocess

from tests.needs import program

# What NVIDIA's own OpenCL library would supply.
BUILTINS = """
#define asm __asm__
#define get_local_id(d) __nvvm_read_ptx_sreg_tid_x()
#define get_group_id(d) __nvvm_read_ptx_sreg_ctaid_x()
#define get_num_groups(d) __nvvm_read_ptx_sreg_nctaid_x()
#define get_global_id(d) (get_group_id(d) * __nvvm_read_ptx_sreg_ntid_x() + get_local_id(d))
#define barrier(flags) __syncthreads()
#define min(a, b) __builtin_elementwise_min(a, b)
#define upsample(high, low) ((ulong)(high) << 32 | (low))
"""


def ptx(kernel):
    command = [program("clang-19"), "-x", "cl", "-cl-std=CL1.2", "-target", "nvptx64-nvidia-cuda", "-march=sm_90a"]
    command += ["-Xclang", "-target-feature", "-Xclang", "+ptx84", "-nogpulib", "-O3", "-S", "-o", "-", "-"]
    done = subprocess.run(command, input=BUILTINS + kernel.source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.replace(kernel.retarget.marker, "") if kernel.retarget else done.stdout
