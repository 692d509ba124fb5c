// A 2D convolution, tiled through shared memory. The same text is CUDA C++ and OpenCL C.
// The image has FILTER - 1 more rows and columns than the output, which is SIDE by SIDE.
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define THREAD(axis, number) get_local_id(number)
#define BLOCK(axis, number) get_group_id(number)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#else
// Without the bound, some blocks need more registers than there are, and Kernel Tuner stops at the first of those.
#define KERNEL extern "C" __global__ __launch_bounds__(block_size_x * block_size_y)
#define GLOBAL
#define SHARED __shared__
#define THREAD(axis, number) threadIdx.axis
#define BLOCK(axis, number) blockIdx.axis
#define BARRIER() __syncthreads()
#endif

#define PITCH (SIDE + FILTER - 1)
#define COLUMNS (block_size_x * tile_size_x + FILTER - 1)
#define ROWS (block_size_y * tile_size_y + FILTER - 1)

KERNEL void convolve(GLOBAL float *output, GLOBAL const float *image, GLOBAL const float *filter) {
    SHARED float patch[ROWS][COLUMNS + padding];
    int tx = THREAD(x, 0), ty = THREAD(y, 1);
    int left = BLOCK(x, 0) * block_size_x * tile_size_x, top = BLOCK(y, 1) * block_size_y * tile_size_y;
    for (int i = ty; i < ROWS; i += block_size_y)
        for (int j = tx; j < COLUMNS; j += block_size_x)
            patch[i][j] = top + i < PITCH && left + j < PITCH ? image[(top + i) * PITCH + left + j] : 0;
    BARRIER();

    // A thread's rows are neighbours, so that they share what it loads. Its columns are a block apart.
    float sums[tile_size_y][tile_size_x] = {{0}};
    #pragma unroll
    for (int i = 0; i < FILTER; i++) {
        #pragma unroll
        for (int j = 0; j < FILTER; j++) {
            float weight = filter[i * FILTER + j];
            #pragma unroll
            for (int row = 0; row < tile_size_y; row++) {
                #pragma unroll
                for (int column = 0; column < tile_size_x; column++)
                    sums[row][column] += weight * patch[ty * tile_size_y + row + i][tx + column * block_size_x + j];
            }
        }
    }

    #pragma unroll
    for (int row = 0; row < tile_size_y; row++) {
        #pragma unroll
        for (int column = 0; column < tile_size_x; column++) {
            int y = top + ty * tile_size_y + row, x = left + tx + column * block_size_x;
            if (y < SIDE && x < SIDE) output[y * SIDE + x] = sums[row][column];
        }
    }
}
