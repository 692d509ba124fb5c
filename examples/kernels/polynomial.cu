// Evaluates a polynomial at n points.
#include "polynomial.cuh"

template <typename T, int PER_THREAD>
__global__ void polynomial(T *__restrict__ y, const T *__restrict__ x, int n) {
    int first = blockIdx.x * blockDim.x * PER_THREAD + threadIdx.x;
#pragma unroll
    for (int step = 0; step < PER_THREAD; step++) {
        int i = first + step * blockDim.x;
        if (i < n)
            y[i] = horner(x[i]);
    }
}

__global__ void polynomial_plain(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    double sum = 0, power = 1;
    for (int term = 0; term < TERMS; term++, power *= x[i])
        sum += coefficients[term] * power;
    y[i] = sum;
}
