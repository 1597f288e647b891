// The color sums of blocks, and the totals of superpixels.
//
// block_colors: LANES threads for each block, which take its pixels in turn: one thread for small blocks,
// whose neighbors in the warp read the adjoining bytes, and a warp for large ones.
// add_blocks: one thread for each block. set_floors: one for each superpixel.
#ifndef LANES
#define LANES 1
#endif

extern "C" __global__ void block_colors(const u8* __restrict__ rgb, int width,
                                        const i32* __restrict__ y_edges, const i32* __restrict__ x_edges,
                                        int rows, int columns, i32* __restrict__ colors) {
    const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    const int block = thread / LANES, lane = thread % LANES;
    if (block >= rows * columns) return;
    const int row = block / columns, column = block - row * columns;
    const int left = x_edges[column], right = x_edges[column + 1], bottom = y_edges[row + 1];
    int red = 0, green = 0, blue = 0;
    for (int y = y_edges[row]; y < bottom; ++y) {
        for (int x = left + lane; x < right; x += LANES) {
            const u8* pixel = rgb + 3 * ((i64)y * width + x);
            red += pixel[0], green += pixel[1], blue += pixel[2];
        }
    }
    if (LANES == WARP) red = warp_sum(red), green = warp_sum(green), blue = warp_sum(blue);
    i32* sums = colors + 3 * (i64)block;
    if (lane == 0) sums[0] = red, sums[1] = green, sums[2] = blue;
}

#ifdef SINGLE_PIXELS
typedef u8 Color;
#else
typedef i32 Color;
#endif

extern "C" __global__ void add_blocks(const Color* __restrict__ colors, const i32* __restrict__ y_edges,
                                      const i32* __restrict__ x_edges, const i32* __restrict__ labels,
                                      int rows, int columns, i64* __restrict__ totals) {
    const int block = blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= rows * columns) return;
    const int row = block / columns, column = block - row * columns;
    const i64 top = y_edges[row], bottom = y_edges[row + 1], left = x_edges[column],
              right = x_edges[column + 1];
    const i64 area = (bottom - top) * (right - left);
    u64* total = (u64*)totals + 8 * (i64)labels[block];
    atomicAdd(total, (u64)area);
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
        atomicAdd(total + 1 + channel, (u64)colors[3 * (i64)block + channel]);
    atomicAdd(total + 4, (u64)(area * (left + right)));
    atomicAdd(total + 5, (u64)(area * (top + bottom)));
}

extern "C" __global__ void set_floors(i64* __restrict__ totals, int count) {
    const i64 label = blockIdx.x * blockDim.x + threadIdx.x;
    if (label < count) totals[8 * label + 6] = (totals[8 * label] + 3) / 4;
}
