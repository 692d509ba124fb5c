"""Builds the C export, and calls it."""

import ctypes
import subprocess
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p

from kernelfarm.export_folder import write_export
from kernelfarm_kinds.c_export import export_c
from tests.needs import program


class Matrix(ctypes.Structure):
    _fields_ = (
        ("buffer", c_void_p),
        *((name, c_size_t) for name in ("offset", "leading", "stride")),
        ("shared", c_int),
    )


class Product(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("type", "transposes")),
        *((name, c_size_t) for name in ("m", "n", "k", "batch")),
        *((name, c_double) for name in ("alpha", "beta", "imaginary_alpha", "imaginary_beta")),
        *((name, Matrix) for name in "abcd"),
        *((name, c_void_p) for name in ("bias", "scale_a", "scale_b")),
    )


class CLibrary:
    def __init__(self, tables, folder):
        self.folder = write_export(export_c(tables), folder).paths[0].parent
        sources = [each for each in self.folder.glob("*.c") if each.name != "example.c"]
        options = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC", "-o", folder / "kf.so"
        subprocess.run([program("cc"), *options, *sources, "-lOpenCL", "-lm"], check=True)
        self.functions = ctypes.CDLL(str(folder / "kf.so"))
        self.functions.kf_kernel_for.restype = self.functions.kf_message.restype = c_char_p
        self._handle = c_void_p()

    def kernel_for(self, product, tensor_maps=True):
        return (self.functions.kf_kernel_for(ctypes.byref(product), tensor_maps) or b"").decode()

    def open(self, queue):
        return self._outcome(self.functions.kf_open(c_void_p(queue.int_ptr), ctypes.byref(self._handle)))

    def gemm(self, product):
        return self._outcome(self.functions.kf_gemm(self._handle, ctypes.byref(product)))

    def _outcome(self, status):
        """Empty if all went well."""
        return self.functions.kf_message(self._handle).decode() if status else ""


def product_of(problem_type, size, buffers=None, **others):
    matrices = {
        name: Matrix(
            buffers and buffers[name].int_ptr, each.offset, each.leading, each.batch_stride, not each.batch_stride
        )
        for name, each in zip("dcab", size[4:], strict=True)
    }
    return Product(*map(str.encode, problem_type.spelling), size.m, size.n, size.k, size.batch, **matrices, **others)
