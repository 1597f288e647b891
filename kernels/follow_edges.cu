// One thread for each node, and in enlarge for each pixel. Edges are replicated.
#ifndef FAINTEST_EDGE
#define FAINTEST_EDGE 8
#endif
#ifndef GAIN_QUARTERS
#define GAIN_QUARTERS 6
#endif

extern "C" __global__ void node_means(const u8* __restrict__ image, const i32* __restrict__ taps, int stride, int step,
                                      int channel, int x0, int y0, int x1, int y1, int columns, int rows,
                                      u8* __restrict__ means) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= columns || row >= rows) return;
    int total = 2048;
    for (int j = 0; j < 16; ++j) {
        const u8* line = image + (i64)clamp(y0 + 4 * row + j - 6, y0, y1 - 1) * stride + channel;
        int across = 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) across += taps[i] * line[clamp(x0 + 4 * column + i - 6, x0, x1 - 1) * step];
        total += taps[j] * across;
    }
    means[(i64)row * columns + column] = total >> 12;
}

// Each tap is (wide, narrow).
extern "C" __global__ void regress(const u8* __restrict__ values, const u8* __restrict__ shades,
                                   const int2* __restrict__ taps, int columns, int rows, i32* __restrict__ nodes) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= columns || row >= rows) return;
    int smoothed = 0, mean_value = 0, mean_shade = 0, products = 0, squares = 0;
    for (int j = 0; j < 11; ++j) {
        const i64 line = (i64)clamp(row + j - 5, 0, rows - 1) * columns;
#pragma unroll
        for (int i = 0; i < 11; ++i) {
            const i64 at = line + clamp(column + i - 5, 0, columns - 1);
            const int value = values[at], shade = shades[at], weight = taps[j].x * taps[i].x;
            smoothed += taps[j].y * taps[i].y * value;
            mean_value += weight * value, mean_shade += weight * shade;
            products += weight * shade * value, squares += weight * shade * shade;
        }
    }
    const i64 at = (i64)row * columns + column;
    const i64 covariance = ((i64)products << 12) - (i64)mean_shade * mean_value;
    const i64 variance = ((i64)squares << 12) - (i64)mean_shade * mean_shade + ((i64)FAINTEST_EDGE * FAINTEST_EDGE << 24);
    const int change = covariance * (((shades[at] << 12) - mean_shade) >> 4) * GAIN_QUARTERS / variance;
    nodes[at] = clamp((4 * change + smoothed + 128) >> 8, 0, 4080);
}

extern "C" __global__ void enlarge(const i32* __restrict__ nodes, int columns, int rows, int x0, int y0, int width,
                                   int height, u8* __restrict__ pixels) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int column = (x0 + x - 2) >> 2, across = ((x0 + x - 2) & 3) * 2 + 1;
    const int row = (y0 + y - 2) >> 2, down = ((y0 + y - 2) & 3) * 2 + 1;
    const i32 *upper = nodes + (i64)max(row, 0) * columns, *lower = nodes + (i64)min(row + 1, rows - 1) * columns;
    const int left = max(column, 0), right = min(column + 1, columns - 1);
    const int top = upper[left] * (8 - across) + upper[right] * across;
    const int bottom = lower[left] * (8 - across) + lower[right] * across;
    pixels[(i64)y * width + x] = (top * (8 - down) + bottom * down + 512) >> 10;
}

extern "C" __global__ void round_nodes(const i32* __restrict__ nodes, int stride, int x0, int y0, int columns, int rows,
                                       u8* __restrict__ levels) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= columns || row >= rows) return;
    levels[(i64)row * columns + column] = (nodes[(i64)(y0 + row) * stride + x0 + column] + 8) >> 4;
}
