/* The steps that a stored launch plan is made of. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

kf_status kf_fail(kf_library *library, kf_status status, const char *format, ...) {
  if (library->status) return library->status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(library->message, sizeof library->message, format, arguments);
  va_end(arguments);
  return library->status = status;
}

int kf_passed(kf_library *library, cl_int code, const char *what) {
  if (code) kf_fail(library, KF_FAILED, "%s failed with error %d", what, code);
  return !library->status;
}

static cl_program built(kf_run *run, cl_program program, cl_int code) {
  kf_library *library = run->library;
  if (!kf_passed(library, code, "making a program")) return NULL;
  if (!clBuildProgram(program, 1, &library->device, "", NULL, NULL)) return program;
  size_t bytes = 0;
  clGetProgramBuildInfo(program, library->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = calloc(bytes + 1, 1);
  if (log) clGetProgramBuildInfo(program, library->device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  kf_fail(library, KF_BAD_DEVICE, "this device cannot build the kernel %s: %s", run->kernel->hash, log ? log : "");
  free(log);
  clReleaseProgram(program);
  return NULL;
}

/* The PTX for the library's device, which the caller frees. */
static char *binary_of(kf_library *library, cl_program program) {
  enum { MOST_DEVICES = 64 };
  cl_device_id devices[MOST_DEVICES] = {0};
  size_t sizes[MOST_DEVICES] = {0}, bytes = 0, at = 0;
  char *binaries[MOST_DEVICES] = {0};
  clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, &bytes);
  clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
  while (at + 1 < MOST_DEVICES && devices[at] != library->device) at++;
  binaries[at] = calloc(sizes[at] + 1, 1);
  kf_passed(library, clGetProgramInfo(program, CL_PROGRAM_BINARIES, bytes, binaries, NULL), "reading a binary");
  return binaries[at];
}

/* NVIDIA's OpenCL compiler cannot aim at sm_90a. So its instructions are comments, which become code here. */
static cl_program retargeted(kf_run *run, cl_program program) {
  const char *marker = run->kernel->marker;
  char *ptx = binary_of(run->library, program), *target = ptx ? strstr(ptx, ".target sm_") : NULL;
  char *changed = target ? malloc(strlen(ptx) + strlen(run->kernel->target) + 1) : NULL;
  clReleaseProgram(program);
  program = NULL;
  if (changed) {
    for (char *at = ptx; (at = strstr(at, marker));) memset(at, ' ', strlen(marker));
    target += strlen(".target ");
    const char *rest = target + strcspn(target, ", \t\r\n");
    const size_t bytes = (size_t)sprintf(changed, "%.*s%s%s", (int)(target - ptx), ptx, run->kernel->target, rest) + 1;
    cl_int code;
    program = clCreateProgramWithBinary(run->library->context, 1, &run->library->device, &bytes,
                                        (const unsigned char **)&changed, NULL, &code);
    program = built(run, program, code);
  } else {
    kf_fail(run->library, KF_BAD_DEVICE, "the kernel %s needs a compiler that gives PTX", run->kernel->hash);
  }
  free(ptx);
  free(changed);
  return program;
}

void kf_execute(kf_library *library, const kf_kernel *kernel, const kf_product *product, const kf_call *call) {
  kf_run run = {.library = library, .kernel = kernel, .product = product, .compute_units = library->compute_units,
                .a = product->a.buffer, .b = product->b.buffer, .d = product->d.buffer,
                .c = product->c.buffer ? product->c.buffer : product->d.buffer,
                .bias = product->bias, .scale_a = product->scale_a, .scale_b = product->scale_b};
  kernel->run(&run, call);
}

cl_mem kf_scratch(kf_run *run, int slot, int64_t wanted, int zeroed) {
  kf_library *library = run->library;
  const size_t bytes = (size_t)kf_max(wanted, 4);
  if (!library->status && library->scratch[slot].bytes < bytes) {
    cl_int code;
    const cl_uint zero = 0;
    cl_mem buffer = clCreateBuffer(library->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    if (!code && zeroed) code = clEnqueueFillBuffer(library->queue, buffer, &zero, sizeof zero, 0, bytes, 0, NULL, NULL);
    if (library->scratch[slot].buffer) clReleaseMemObject(library->scratch[slot].buffer);
    library->scratch[slot].buffer = buffer;
    library->scratch[slot].bytes = kf_passed(library, code, "making scratch memory") ? bytes : 0;
  }
  return library->scratch[slot].buffer;
}

void kf_begin(kf_run *run, int launch, const char *function) {
  kf_library *library = run->library;
  const kf_kernel *kernel = run->kernel;
  kf_built *own = &library->built[kernel - KF_KERNELS];
  cl_int code;
  if (!library->status && !own->program) {
    cl_program program = clCreateProgramWithSource(library->context, kernel->lines, (const char **)kernel->source, NULL, &code);
    program = built(run, program, code);
    own->program = program && kernel->target ? retargeted(run, program) : program;
  }
  if (!library->status && !own->functions[launch]) {
    own->functions[launch] = clCreateKernel(own->program, function, &code);
    kf_passed(library, code, "clCreateKernel");
  }
  run->function = own->functions[launch];
  run->position = 0;
}

void kf_argument(kf_run *run, const void *value, size_t bytes) {
  if (!run->library->status)
    kf_passed(run->library, clSetKernelArg(run->function, run->position++, bytes, value), "clSetKernelArg");
}

void kf_enqueue(kf_run *run, int64_t groups, size_t threads) {
  const size_t grid = (size_t)groups * threads;
  if (run->library->status || !grid) return;
  const cl_int code = clEnqueueNDRangeKernel(run->library->queue, run->function, 1, NULL, &grid, &threads, 0, NULL, NULL);
  kf_passed(run->library, code, "clEnqueueNDRangeKernel");
}
