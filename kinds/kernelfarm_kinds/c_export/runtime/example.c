/* Runs and times one product: example [M N K]. Each column of B holds a single 1, so D must repeat A's columns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "example.h"
#include "kernelfarm.h"

static cl_mem upload(cl_context context, void *content, size_t bytes) {
  return clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, content, NULL);
}

static size_t value_of_a(size_t i, size_t l) { return (i + 2 * l + i * l / 3) % 3; }

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int count, char **words) {
  size_t m = TUNED_M, n = TUNED_N, k = TUNED_K;
  if (count == 4) m = strtoul(words[1], NULL, 10), n = strtoul(words[2], NULL, 10), k = strtoul(words[3], NULL, 10);
  unsigned char *a = calloc(m * k, INPUT_BYTES), *b = calloc(k * n, INPUT_BYTES), *d = calloc(m * n, OUTPUT_BYTES);
  if ((count != 1 && count != 4) || !(m && n && k && a && b && d)) return fputs("usage: example [M N K]\n", stderr), 2;
  for (size_t i = 0; i < m; i++)
    for (size_t l = 0; l < k; l++)
      memcpy(a + (TRANSPOSES[0] == 'N' ? i + l * m : l + i * k) * INPUT_BYTES, NUMBERS_A + value_of_a(i, l) * INPUT_BYTES, INPUT_BYTES);
  for (size_t j = 0; j < n; j++)
    memcpy(b + (TRANSPOSES[1] == 'N' ? j % k + j * k : j + j % k * n) * INPUT_BYTES, NUMBERS_B + INPUT_BYTES, INPUT_BYTES);

  cl_device_id device = kf_best_device();
  if (!device) return fputs("there is no OpenCL device of the kind that was tuned\n", stderr), 1;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  kf_library *library;
  kf_status status = kf_open(queue, &library);
  if (!status && *kf_message(library)) fprintf(stderr, "warning: %s\n", kf_message(library));

  kf_product product = {.type = TYPE, .transposes = TRANSPOSES, .m = m, .n = n, .k = k, .alpha = 1};
  product.a.buffer = upload(context, a, m * k * INPUT_BYTES);
  product.b.buffer = upload(context, b, k * n * INPUT_BYTES);
  product.d.buffer = upload(context, d, m * n * OUTPUT_BYTES);
  if (strstr(TYPE, "+bias")) product.bias = upload(context, d, m * OUTPUT_BYTES);
  if (strstr(TYPE, "+scales")) product.scale_a = product.scale_b = upload(context, &(float){1}, sizeof(float));

  double started = 0;
  for (int run = 0; run < 11 && !status; run++) {
    status = kf_gemm(library, &product);
    if (run == 0) clFinish(queue), started = seconds(); /* the first call builds the kernel */
  }
  if (status) return fprintf(stderr, "%s\n", kf_message(library)), 1;
  clFinish(queue);
  const double each = (seconds() - started) / 10;

  clEnqueueReadBuffer(queue, product.d.buffer, CL_TRUE, 0, m * n * OUTPUT_BYTES, d, 0, NULL, NULL);
  size_t wrong = 0;
  for (size_t at = 0; at < m * n; at++)
    wrong += memcmp(d + at * OUTPUT_BYTES, NUMBERS_D + value_of_a(at % m, at / m % k) * OUTPUT_BYTES, OUTPUT_BYTES) != 0;
  printf("%s %s %zux%zux%zu: %.1f us, %zu wrong\n", TYPE, TRANSPOSES, m, n, k, 1e6 * each, wrong);
  kf_close(library);
  return wrong != 0;
}
