// A 2D convolution. The image has a border of FILTER - 1 more rows and columns than the output.
#define FILTER 7

__kernel void convolve_naive(__global float *output, __global const float *image, __constant float *filter,
                             int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    float sum = 0;
    for (int i = 0; i < FILTER; i++)
        for (int j = 0; j < FILTER; j++) sum += image[(y + i) * (width + FILTER - 1) + x + j] * filter[i * FILTER + j];
    output[y * width + x] = sum;
}

#ifdef tile_size_y
#define COLUMNS (block_size_x + FILTER - 1)
#define ROWS (block_size_y * tile_size_y + FILTER - 1)

// A block stages its patch of the image in local memory, and each thread computes tile_size_y rows.
__kernel void convolve(__global float *output, __global const float *image, __constant float *filter,
                       int width, int height) {
    __local float patch[ROWS][COLUMNS];
    int tx = get_local_id(0), ty = get_local_id(1);
    int left = get_group_id(0) * block_size_x, top = get_group_id(1) * block_size_y * tile_size_y;
    for (int i = ty; i < ROWS && top + i < height + FILTER - 1; i += block_size_y)
        for (int j = tx; j < COLUMNS && left + j < width + FILTER - 1; j += block_size_x)
            patch[i][j] = image[(top + i) * (width + FILTER - 1) + left + j];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int row = ty * tile_size_y; row < (ty + 1) * tile_size_y; row++) {
        if (left + tx >= width || top + row >= height) return;
        float sum = 0;
        for (int i = 0; i < FILTER; i++)
            for (int j = 0; j < FILTER; j++) sum += patch[row + i][tx + j] * filter[i * FILTER + j];
        output[(top + row) * width + left + tx] = sum;
    }
}
#endif
