// The worker's own kernels. They keep large matrices on the device: only tables go up, and only sums come down.
// A work-item takes one row of `width` neighbouring columns.

#define SHAPE \
    const long rows, const long columns, const long leading, const long batch_stride, const long offset, const int width

#define FIND_PLACE                                                                      \
    const uint row_groups = (rows + THREADS - 1) / THREADS;                             \
    const uint strips = (columns + width - 1) / width;                                  \
    const uint group = get_group_id(0);                                                 \
    const long row = (long)(group % row_groups) * THREADS + get_local_id(0);            \
    const long strip = group / row_groups % strips;                                     \
    const long batch = group / row_groups / strips;                                     \
    if (row >= rows) return;                                                            \
    const long first = strip * width, end = min(first + width, columns);                \
    matrix += offset + row + batch * batch_stride;

// Expands a pattern.
#define FILL(name, Bits)                                                                \
    kernel void name(global Bits *matrix, SHAPE, global const Bits *restrict table,     \
                     global const long *restrict starts, const int lines_are_rows) {    \
        FIND_PLACE                                                                      \
        if (lines_are_rows) {                                                           \
            table += starts[batch * rows + row];                                        \
            for (long column = first; column < end; column++)                           \
                matrix[column * leading] = table[column];                               \
        } else {                                                                        \
            for (long column = first; column < end; column++)                           \
                matrix[column * leading] = table[starts[batch * columns + column] + row]; \
        }                                                                               \
    }

// Sums weighted elements, and replaces each by the guard value. After that the whole buffer should hold nothing else.
#define PROJECT(name, Bits, Sum, value)                                                 \
    kernel void name(global Bits *restrict matrix, SHAPE, global const float *restrict decoded, \
                     global const float *restrict weights, global Sum *restrict sums) { \
        FIND_PLACE                                                                      \
        Sum sum = 0;                                                                    \
        for (long column = first; column < end; column++) {                             \
            const Bits bits = matrix[column * leading];                                 \
            sum += (value) * (Sum)weights[column];                                      \
            matrix[column * leading] = (Bits)GUARD;                                     \
        }                                                                               \
        sums[(batch * strips + strip) * rows + row] = sum;                              \
    }

FILL(fill_1, uchar)
FILL(fill_2, ushort)
FILL(fill_4, uint)
FILL(fill_8, ulong)
FILL(fill_16, ulong2)

PROJECT(project_1, uchar, float, decoded[bits])
PROJECT(project_2, ushort, float, decoded[bits])
PROJECT(project_4, uint, float, as_float(bits))
PROJECT(project_integers, uint, long, (long)as_int(bits))
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
PROJECT(project_8, ulong, double, as_double(bits))
#endif

// Leaves the place of a word that is not the guard value. Any one will do.
kernel void find_stray_write(global const ulong *words, const long count, global long *place) {
    const long first = (long)get_group_id(0) * THREADS * WORDS_PER_THREAD + get_local_id(0);
    for (long word = first; word < min(count, first + THREADS * WORDS_PER_THREAD); word += THREADS)
        if (words[word] != GUARD) *place = word;
}
