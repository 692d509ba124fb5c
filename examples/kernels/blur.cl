// A box blur. The input has a border of RADIUS pixels on each side.
#define SIDE (2 * RADIUS + 1)

float blurred(__global const float *image, int width, int x, int y) {
    float sum = 0.0f;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            sum += image[(y + row) * (width + 2 * RADIUS) + x + column];
    return sum / (SIDE * SIDE);
}

// Each thread writes `rows` pixels of one column.
__kernel void blur(__global float *result, __global const float *image, int width, int height) {
    int x = get_global_id(0);
    int first = get_global_id(1) * rows;
    for (int y = first; y < first + rows; y++)
        if (x < width && y < height)
            result[y * width + x] = blurred(image, width, x, y);
}

__kernel void blur_plain(__global float *result, __global const float *image, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height)
        result[y * width + x] = blurred(image, width, x, y);
}
