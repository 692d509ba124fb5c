/* multiply M N K: reads the column-major floats of A and B, and writes those of their product. */
#include <stdio.h>
#include <stdlib.h>

#include "kernelfarm.h"

int main(int count, char **words) {
  if (count != 4) return 2;
  const size_t m = strtoul(words[1], NULL, 10), n = strtoul(words[2], NULL, 10), k = strtoul(words[3], NULL, 10);
  const size_t input_bytes = (m + n) * k * sizeof(float), output_bytes = m * n * sizeof(float);
  float *inputs = malloc(input_bytes), *output = malloc(output_bytes);
  if (!inputs || !output || fread(inputs, 1, input_bytes, stdin) != input_bytes) return 2;

  cl_device_id device = kf_best_device();
  if (!device) return fputs("there is no OpenCL device of the kind that was tuned\n", stderr), 1;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_mem both = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, input_bytes, inputs, NULL);
  cl_mem d = clCreateBuffer(context, CL_MEM_READ_WRITE, output_bytes, NULL, NULL);

  kf_library *library;
  const kf_product product = {.type = "S", .transposes = "NN", .m = m, .n = n, .k = k, .alpha = 1,
                              .a = {.buffer = both}, .b = {.buffer = both, .offset = m * k}, .d = {.buffer = d}};
  if (kf_open(queue, &library) || kf_gemm(library, &product)) {
    fprintf(stderr, "%s\n", kf_message(library));
    return 1;
  }
  clEnqueueReadBuffer(queue, d, CL_TRUE, 0, output_bytes, output, 0, NULL, NULL);
  kf_close(library);
  return fwrite(output, 1, output_bytes, stdout) != output_bytes;
}
