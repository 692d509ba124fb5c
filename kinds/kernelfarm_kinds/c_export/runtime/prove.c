/* The farm has not run a table's general kernel. So it must give a known answer here before it is used. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* Whole tiles and edges, a whole slab of K and a tail. Inputs are 0, 1 and 2, so every sum is exact. */
enum { M = 35, N = 33, K = 19, BATCH = 2, MOST_ELEMENTS = M * M * BATCH, WIDEST = 16 };

static size_t input(size_t place, size_t seed) { return ((place + 1000 * seed) * 2654435761u >> 13) % 3; }

static cl_mem upload(kf_library *library, void *content, size_t bytes) {
  cl_int code;
  cl_mem buffer = clCreateBuffer(library->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, content, &code);
  kf_passed(library, code, "clCreateBuffer");
  return buffer;
}

static cl_mem inputs(kf_library *library, unsigned char *room, const unsigned char *numbers, size_t bytes, size_t seed) {
  for (size_t at = 0; at < MOST_ELEMENTS; at++) memcpy(room + at * bytes, numbers + input(at, seed) * bytes, bytes);
  return upload(library, room, MOST_ELEMENTS * bytes);
}

static int is_right(const kf_table *table, const unsigned char *d) {
  const int plain_a = table->transposes[0] == 'N', plain_b = table->transposes[1] == 'N';
  for (size_t at = 0; at < M * N * BATCH; at++) {
    const size_t i = at % M, j = at / M % N, batch = at / M / N;
    size_t sum = input(at, 2) + (table->biased ? input(i, 3) : 0);
    for (size_t l = 0; l < K; l++)
      sum += input(batch * M * K + (plain_a ? i + l * M : l + i * K), 0) * input(batch * N * K + (plain_b ? l + j * K : j + l * N), 1);
    if (memcmp(d + at * table->output_bytes, table->numbers_d + sum * table->output_bytes, table->output_bytes)) return 0;
  }
  return 1;
}

void kf_prove(kf_library *library, const kf_table *table) {
  unsigned char *room = malloc(MOST_ELEMENTS * WIDEST);
  if (!room) {
    kf_fail(library, KF_FAILED, "out of memory");
    return;
  }
  float scales[] = {2, 0.5};
  cl_mem buffers[] = {inputs(library, room, table->numbers_a, table->input_bytes, 0),
                      inputs(library, room, table->numbers_b, table->input_bytes, 1),
                      inputs(library, room, table->numbers_d, table->output_bytes, 2),
                      inputs(library, room, table->numbers_d, table->output_bytes, 3),
                      upload(library, scales, sizeof *scales), upload(library, scales + 1, sizeof *scales)};
  const kf_product product = {.type = table->type, .transposes = table->transposes, .m = M, .n = N, .k = K,
                              .batch = BATCH, .alpha = 1, .beta = 1, .a.buffer = buffers[0], .b.buffer = buffers[1],
                              .d.buffer = buffers[2], .bias = buffers[3], .scale_a = buffers[4], .scale_b = buffers[5]};
  kf_call call;
  kf_describe(&product, &call);
  kf_execute(library, table->general, &product, &call);
  const size_t bytes = M * N * BATCH * table->output_bytes;
  const cl_int code = clEnqueueReadBuffer(library->queue, buffers[2], CL_TRUE, 0, bytes, room, 0, NULL, NULL);
  if (kf_passed(library, code, "clEnqueueReadBuffer") && !is_right(table, room))
    kf_fail(library, KF_BAD_DEVICE, "the general kernel %s is wrong on this device", table->general->hash);
  library->built[table->general - KF_KERNELS].proved = !library->status;
  for (size_t at = 0; at < sizeof buffers / sizeof *buffers; at++)
    if (buffers[at]) clReleaseMemObject(buffers[at]);
  free(room);
}
