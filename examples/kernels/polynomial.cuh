#pragma once

constexpr int TERMS = 8;
__constant__ float coefficients[TERMS];

template <typename T>
__device__ T horner(T x) {
    T sum = 0;
#pragma unroll
    for (int term = TERMS - 1; term >= 0; term--)
        sum = sum * x + coefficients[term];
    return sum;
}
