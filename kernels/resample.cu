// One thread makes one result pixel. A warp lies along a row, so it reads one run of each source row.
// The weights come from the host, and their products are summed without rounding, as in the Numba twin.
#ifndef WEIGHT_BITS
#define WEIGHT_BITS 12
#endif

extern "C" __global__ void resample(const u8* __restrict__ source, const i32* __restrict__ first_row,
                                    const u16* __restrict__ row_weights, const i32* __restrict__ first_column,
                                    const u16* __restrict__ column_weights, int source_width, int row_taps,
                                    int column_taps, int height, int width, u8* __restrict__ result) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;

    constexpr int SHIFT = 2 * WEIGHT_BITS;
    u32 red = 1u << (SHIFT - 1), green = red, blue = red;
    for (int row = 0; row < row_taps; ++row) {
        const u32 row_weight = row_weights[y * row_taps + row];
        if (row_weight == 0) continue;
        const u8* line = source + 3 * ((i64)(first_row[y] + row) * source_width + first_column[x]);
        for (int column = 0; column < column_taps; ++column) {
            const u32 weight = row_weight * column_weights[x * column_taps + column];
            red += weight * line[3 * column];
            green += weight * line[3 * column + 1];
            blue += weight * line[3 * column + 2];
        }
    }
    u8* pixel = result + 3 * ((i64)y * width + x);
    pixel[0] = red >> SHIFT;
    pixel[1] = green >> SHIFT;
    pixel[2] = blue >> SHIFT;
}

extern "C" __global__ void gather(const u8* __restrict__ plane, const i32* __restrict__ rows,
                                  const i32* __restrict__ columns, int plane_width, int height, int width,
                                  u8* __restrict__ result) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) result[(i64)y * width + x] = plane[(i64)rows[y] * plane_width + columns[x]];
}
