// C = A * B, for row-major matrices. Each thread computes `rows` x `columns` elements of C.
// With both at 1, it is the textbook kernel. With more, each value that it loads is used several times.

#define JOINED(a, b) a##b
#define WITH_WIDTH(name, width) JOINED(name, width)
#if columns == 1
typedef float run;
#define load(from) (*(from))
#define store(value, to) (*(to) = (value))
#else
typedef WITH_WIDTH(float, columns) run;
#define load(from) WITH_WIDTH(vload, columns)(0, from)
#define store(value, to) WITH_WIDTH(vstore, columns)(value, 0, to)
#endif

__kernel void matmul(__global float *c, __global const float *a, __global const float *b, int m, int n, int k) {
    int x = get_global_id(0) * columns, y = get_global_id(1) * rows;
    if (x >= n || y >= m)
        return;
    run sums[rows];
#pragma unroll
    for (int row = 0; row < rows; row++)
        sums[row] = 0.0f;
    for (int i = 0; i < k; i++) {
        run from_b = load(b + i * n + x);
#pragma unroll
        for (int row = 0; row < rows; row++)
            sums[row] += a[(y + row) * k + i] * from_b;
    }
#pragma unroll
    for (int row = 0; row < rows; row++)
        store(sums[row], c + (y + row) * n + x);
}

// Every configuration's result is compared with this kernel's.
__kernel void matmul_plain(__global float *c, __global const float *a, __global const float *b, int m, int n, int k) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= n || y >= m)
        return;
    float sum = 0.0f;
    for (int i = 0; i < k; i++)
        sum += a[y * k + i] * b[i * n + x];
    c[y * n + x] = sum;
}
