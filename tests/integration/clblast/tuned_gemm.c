/* Applies the exported overrides, and checks a product on the first CPU. */
#define CL_TARGET_OPENCL_VERSION 120
#include "kernelfarm_clblast.h"

enum { M = 67, N = 35, K = 18 };
static float a[M * K], b[K * N], c[M * N];

int main(void) {
  cl_platform_id platforms[8];
  cl_uint count = 0;
  cl_device_id device = 0;
  clGetPlatformIDs(8, platforms, &count);
  for (cl_uint i = 0; i < count && !device; i++) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, 0);
  cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
  if (kernelfarm_tune_clblast(device) != CLBlastSuccess) return 1;

  for (int i = 0; i < M * K; i++) a[i] = i % 7 - 3;
  for (int i = 0; i < K * N; i++) b[i] = i % 5 - 2;
  cl_mem on_a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof a, a, 0);
  cl_mem on_b = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof b, b, 0);
  cl_mem on_c = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof c, c, 0);
  if (CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, M, N, K, 1, on_a, 0, K, on_b, 0, N, 0,
                   on_c, 0, N, &queue, 0))
    return 2;
  clEnqueueReadBuffer(queue, on_c, CL_TRUE, 0, sizeof c, c, 0, 0, 0);
  for (int m = 0; m < M; m++)
    for (int n = 0; n < N; n++) {
      float sum = 0;
      for (int k = 0; k < K; k++) sum += a[m * K + k] * b[k * N + n];
      if (c[m * N + n] != sum) return 3;
    }
  return 0;
}
