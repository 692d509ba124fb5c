/* Chooses a kernel as kernelfarm.Library does: the winner of the size, else the best estimate, else the general one. */
#include <math.h>
#include <string.h>

#include "internal.h"

static int64_t special(double real, double imaginary) {
  return imaginary == 0 && (real == 0 || real == 1 || real == -1) ? (int64_t)real : KF_ANY;
}

static const char *lay_out(const kf_matrix *matrix, int64_t rows, int64_t columns, int64_t batch, int64_t *leading,
                           int64_t *stride, int64_t *offset) {
  if (matrix->leading > INT32_MAX || (uint64_t)matrix->offset >> 53 || (uint64_t)matrix->batch_stride >> 53)
    return "a leading dimension, offset or batch stride is too large";
  *leading = matrix->leading ? (int64_t)matrix->leading : rows;
  *stride = batch > 1 && (matrix->batch_stride || matrix->shared) ? (int64_t)matrix->batch_stride : *leading * columns;
  *offset = (int64_t)matrix->offset;
  return *leading < rows ? "a leading dimension is less than its matrix has rows" : NULL;
}

/* Returns what is wrong with the product, or NULL. Where the library lacks its type, `table` is -1. */
const char *kf_describe(const kf_product *product, kf_call *x) {
  if (!product->type || !product->transposes || strlen(product->transposes) != 2) return "give a type, and transposes";
  if ((product->m | product->n | product->k | product->batch) > INT32_MAX) return "a dimension does not fit 31 bits";
  if (product->d.shared) return "the matrices of D cannot be shared";
  const int64_t m = (int64_t)product->m, n = (int64_t)product->n, k = (int64_t)product->k;
  const int64_t batch = kf_max((int64_t)product->batch, 1);
  const int plain_a = product->transposes[0] == 'N', plain_b = product->transposes[1] == 'N';
  const kf_matrix *c = product->c.buffer ? &product->c : &product->d;
  *x = (kf_call){.m = m, .n = n, .batch = batch, .k = k, .table = -1};
  const char *wrong = lay_out(&product->a, plain_a ? m : k, plain_a ? k : m, batch, &x->lda, &x->stride_a, &x->offset_a);
  if (!wrong) wrong = lay_out(&product->b, plain_b ? k : n, plain_b ? n : k, batch, &x->ldb, &x->stride_b, &x->offset_b);
  if (!wrong) wrong = lay_out(c, m, n, batch, &x->ldc, &x->stride_c, &x->offset_c);
  if (!wrong) wrong = lay_out(&product->d, m, n, batch, &x->ldd, &x->stride_d, &x->offset_d);
  x->alpha = special(product->alpha, product->imaginary_alpha);
  x->beta = special(product->beta, product->imaginary_beta);
  x->in_place = c->buffer == product->d.buffer && x->offset_c == x->offset_d && x->ldc == x->ldd && x->stride_c == x->stride_d;
  for (size_t at = KF_TUNED.table_count; at--;)
    if (!strcmp(KF_TABLES[at].type, product->type) && !strcmp(KF_TABLES[at].transposes, product->transposes))
      x->table = (int64_t)at;
  return wrong;
}

static double estimated_ns(const kf_kernel *kernel, const kf_call *x) {
  const double units = (double)KF_TUNED.compute_units, m = (double)x->m, n = (double)x->n, batch = (double)x->batch;
  const double pieces = (double)kf_ceil_div(x->m, kernel->tile_m) * (double)kf_ceil_div(x->n, kernel->tile_n) * batch *
                        (double)kernel->splits;
  const double slabs = (double)kf_max(kf_ceil_div(x->k, kernel->depth * kernel->splits), 1);
  const double rounds = ceil(pieces / units), even_share = pieces * slabs / units;
  const double most = kernel->streams ? ceil(even_share) : INFINITY;
  const double costs[KF_COSTS] = {1, even_share, fmin(rounds * slabs, most), fmin(ceil(rounds / 2) * slabs, most),
                                  fmin(slabs, most), rounds, (m + n) * (double)(x->k + 1) * batch, m * n * batch};
  const double place[KF_PLACES] = {log2(fmax(m, 1)), log2(fmax(n, 1)), log2(batch), log2(fmax((double)x->k, 1)),
                                   (x->lda | x->ldb) % 8 ? 2 : 0};
  double time = 0, errors = 0, says = 0, nearest = INFINITY;
  for (int i = 0; i < KF_COSTS; i++) time += kernel->weights[i] * costs[i];
  for (const kf_timing *timing = kernel->timings; timing < kernel->timings + kernel->timing_count; timing++) {
    double square = 0;
    for (int i = 0; i < KF_PLACES; i++) square += (timing->place[i] - place[i]) * (timing->place[i] - place[i]);
    const double say = 1 / ((square + KF_TUNED.near) * (square + KF_TUNED.near));
    errors += say * timing->log_error;
    says += say;
    nearest = fmin(nearest, square);
  }
  time *= exp(errors / (says + 1 / pow(KF_TUNED.reach * KF_TUNED.reach + KF_TUNED.near, 2)));
  return fmax(time, kernel->least_slab_ns * even_share) * (1 + KF_TUNED.doubt * sqrt(nearest));
}

typedef struct { kf_choice choice; int rank; double time_ns; } candidate;

static void consider(candidate *best, candidate other, const kf_call *x, int tensor_maps) {
  const kf_kernel *kernel = other.choice.kernel;
  if (other.rank > best->rank || (other.rank == best->rank && other.time_ns >= best->time_ns)) return;
  if (kernel && (tensor_maps || !kernel->needs_tensor_maps) && kernel->takes(x)) *best = other;
}

kf_choice kf_choose(const kf_call *x, int tensor_maps) {
  enum { SAME_SIZE, SAME_DIMENSIONS, ESTIMATED, GENERAL, NONE };
  candidate best = {{NULL, NULL}, NONE, 0};
  if (x->table < 0) return best.choice;
  const kf_table *first = &KF_TABLES[x->table];
  for (const kf_table *table = first; table < KF_TABLES + KF_TUNED.table_count; table++) {
    if (strcmp(table->type, first->type) || strcmp(table->transposes, first->transposes)) continue;
    for (size_t at = 0; at < table->row_count; at++) {
      const kf_row *row = &table->rows[at];
      if (memcmp(row->size, x, 4 * sizeof(int64_t))) continue;
      const int same = !memcmp(row->size, x, sizeof row->size);
      const kf_choice won = {table, &KF_KERNELS[row->kernel]};
      consider(&best, (candidate){won, same ? SAME_SIZE : SAME_DIMENSIONS, same ? row->time_ns : 0}, x, tensor_maps);
    }
    for (size_t at = 0; best.rank >= ESTIMATED && at < table->kernel_count; at++) {
      const kf_kernel *kernel = &KF_KERNELS[table->first_kernel + at];
      if (kernel->timing_count)
        consider(&best, (candidate){{table, kernel}, ESTIMATED, estimated_ns(kernel, x)}, x, tensor_maps);
    }
    consider(&best, (candidate){{table, table->general}, GENERAL, 0}, x, tensor_maps);
  }
  return best.choice;
}

const char *kf_kernel_for(const kf_product *product, int tensor_maps) {
  kf_call call;
  const kf_kernel *kernel = kf_describe(product, &call) ? NULL : kf_choose(&call, tensor_maps).kernel;
  return kernel ? kernel->hash : NULL;
}
