// MROID's 384 values for every patch.
//
// stain_planes: one thread for each 2 x 2 pixels. halve: one thread for each pixel of the next pyramid level.
// A pixel of a level is a short2 of both stain planes, so one load serves two planes' patterns.
// count_patches: one thread block for each patch. Its threads take the patch's pixels in turn and count into
// shared memory; then each turns three counts into features.

constexpr int FEATURES = 384, COLOR_START = 240, COLOR_BINS = 14, COLOR_VALUES = 16, SIFT_START = 288;
constexpr int THREADS = 128;
constexpr int DENSITY_OFFSET = 51, RED_MARGIN = 61, SHARE_MARGIN = 49;
constexpr u64 FULL_SHARE = 255 * 255;

extern "C" __global__ void stain_planes(const u8* __restrict__ rgb, int height, int width,
                                        const i32* __restrict__ density, short2* __restrict__ stains,
                                        uchar4* __restrict__ half_rgb) {
    const int half_x = blockIdx.x * blockDim.x + threadIdx.x, half_y = blockIdx.y * blockDim.y + threadIdx.y;
    if (2 * half_x >= width || 2 * half_y >= height) return;
    int reds = 2, greens = 2, blues = 2;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
        const i64 at =
            (i64)min(2 * half_y + corner / 2, height - 1) * width + min(2 * half_x + corner % 2, width - 1);
        const int red = rgb[3 * at], green = rgb[3 * at + 1], blue = rgb[3 * at + 2];
        reds += red, greens += green, blues += blue;
        const u32 total = density[red] + density[green] + density[blue] + 3 * DENSITY_OFFSET;
        stains[at] = make_short2(density[red], 4096u * (density[red] + DENSITY_OFFSET) / total);
    }
    half_rgb[(i64)half_y * ((width + 1) / 2) + half_x] = make_uchar4(reds >> 2, greens >> 2, blues >> 2, 0);
}

// The filter (1, 3, 3, 1) along both axes.
extern "C" __global__ void halve(const short2* __restrict__ stains, int height, int width,
                                 short2* __restrict__ halved) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (2 * x >= width || 2 * y >= height) return;
    int red = 32, share = 32;
#pragma unroll
    for (int tap = 0; tap < 16; ++tap) {
        const int dy = tap / 4, dx = tap % 4, weight = (dy % 3 ? 3 : 1) * (dx % 3 ? 3 : 1);
        const short2 value =
            stains[(i64)clamp(2 * y + dy - 1, 0, height - 1) * width + clamp(2 * x + dx - 1, 0, width - 1)];
        red += weight * value.x, share += weight * value.y;
    }
    halved[(i64)y * ((width + 1) / 2) + x] = make_short2(red >> 6, share >> 6);
}

// A patch on one level of the pyramid.
struct Window {
    int top, left, rows, columns, height, width;

    __device__ Window(int2 ys, int2 xs, int full_height, int full_width, int level)
        : top(ys.x >> level),
          left(xs.x >> level),
          rows(((ys.y - 1) >> level) + 1 - top),
          columns(((xs.y - 1) >> level) + 1 - left),
          height(((full_height - 1) >> level) + 1),
          width(((full_width - 1) >> level) + 1) {}

    __device__ int area() const { return rows * columns; }

    __device__ i64 at(int row, int column) const {
        return (i64)clamp(top + row, 0, height - 1) * width + clamp(left + column, 0, width - 1);
    }
};

__device__ __forceinline__ void count_code(u32* counts, u32 pattern) {
    const u32 changes = (pattern ^ (pattern << 1 | pattern >> 7)) & 255;
    atomicAdd(counts + (__popc(changes) <= 2 ? __popc(pattern) : 9), 1u);
}

__device__ __forceinline__ void count_patterns(const short2* __restrict__ stains, const Window& window,
                                               u32* counts) {
    for (int pixel = threadIdx.x; pixel < window.area(); pixel += THREADS) {
        const int row = pixel / window.columns, column = pixel - row * window.columns;
        const short2 center = stains[window.at(row, column)];
        u32 patterns[6] = {};
#pragma unroll
        for (int step = 0; step < 8; ++step) {
            const int dy = step % 4 == 2          ? 0
                           : step > 2 && step < 6 ? 1
                                                  : -1,
                      dx = step % 4 == 0 ? 0
                           : step < 4    ? 1
                                         : -1;
            const short2 near = stains[window.at(row + dy, column + dx)];
            const int red = near.x - center.x, share = near.y - center.y;
            patterns[0] |= (red > 0) << step, patterns[3] |= (share > 0) << step;
            patterns[1] |= (red > RED_MARGIN) << step, patterns[4] |= (share > SHARE_MARGIN) << step;
            patterns[2] |= (red < -RED_MARGIN) << step, patterns[5] |= (share < -SHARE_MARGIN) << step;
        }
#pragma unroll
        for (int pattern = 0; pattern < 6; ++pattern) count_code(counts + 10 * pattern, patterns[pattern]);
    }
}

__device__ __forceinline__ int opponent(uchar4 pixel, int channel) {
    return channel == 0 ? pixel.x - pixel.y : pixel.x + pixel.y + (channel == 1 ? -2 : 1) * pixel.z;
}

__device__ __forceinline__ void count_gradient(u32* lengths, int dx, int dy) {
    // Turn into the first octant by a half and a quarter turn, noting each.
    const bool half = dy < 0 || (dy == 0 && dx < 0);
    if (half) dx = -dx, dy = -dy;
    const bool quarter = dx <= 0;
    const int along = quarter ? dy : dx, across = quarter ? -dx : dy;
    atomicAdd(lengths + (half << 2 | quarter << 1 | (across >= along)),
              (u32)(max(along, across) + min(along, across) / 2));
}

__device__ __forceinline__ void count_colors(const uchar4* __restrict__ half_rgb,
                                             const i32* __restrict__ density, const uchar2* __restrict__ hues,
                                             const Window& window, u32* counts) {
    u32 sums[3] = {}, squares[3] = {};
    for (int pixel = threadIdx.x; pixel < window.area(); pixel += THREADS) {
        const int row = pixel / window.columns, column = pixel - row * window.columns;
        const uchar4 center = half_rgb[window.at(row, column)];
        const uchar4 north = half_rgb[window.at(row - 1, column)],
                     south = half_rgb[window.at(row + 1, column)];
        const uchar4 west = half_rgb[window.at(row, column - 1)], east = half_rgb[window.at(row, column + 1)];
        const u32 red = density[center.x], green = density[center.y], all = red + green + density[center.z];
        const u32 total = all + 3 * DENSITY_OFFSET;
        const uchar2 hue =
            hues[128 * (128 * (red + DENSITY_OFFSET) / total) + 128 * (green + DENSITY_OFFSET) / total];
        const int lower = 2 * row >= window.rows,
                  quadrant = 2 * lower + (lower ^ (2 * column >= window.columns));
#pragma unroll
        for (int channel = 0; channel < 3; ++channel) {
            const u32 value = channel == 0 ? hue.x : channel == 1 ? hue.y : min(all >> 5, 255u);
            atomicAdd(counts + COLOR_START + COLOR_VALUES * channel + (value * COLOR_BINS >> 8), 1u);
            sums[channel] += value, squares[channel] += value * value;
            count_gradient(counts + SIFT_START + 32 * channel + 8 * quadrant,
                           opponent(east, channel) - opponent(west, channel),
                           opponent(south, channel) - opponent(north, channel));
        }
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const u32 sum = warp_sum(sums[channel]), square = warp_sum(squares[channel]);
        u32* moments = counts + COLOR_START + COLOR_VALUES * channel + COLOR_BINS;
        if (threadIdx.x % WARP == 0) atomicAdd(moments, sum), atomicAdd(moments + 1, square);
    }
}

__device__ __forceinline__ u16 share_of(u32 count, u32 total) {
    return count * ((FULL_SHARE << 32) / max(total, 1u)) >> 32;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    count_patches(const short2* __restrict__ level0, const short2* __restrict__ level1,
                  const short2* __restrict__ level2, const short2* __restrict__ level3,
                  const uchar4* __restrict__ half_rgb, int height, int width, const i32* __restrict__ density,
                  const uchar2* __restrict__ hues, const int2* __restrict__ row_spans,
                  const int2* __restrict__ column_spans, int patch_columns, u16* __restrict__ features) {
    __shared__ u32 counts[FEATURES];
    for (int index = threadIdx.x; index < FEATURES; index += THREADS) counts[index] = 0;
    __syncthreads();
    const int2 ys = row_spans[blockIdx.x / patch_columns], xs = column_spans[blockIdx.x % patch_columns];
    const Window half(ys, xs, height, width, 1);
    count_patterns(level0, Window(ys, xs, height, width, 0), counts);
    count_patterns(level1, half, counts + 60);
    count_patterns(level2, Window(ys, xs, height, width, 2), counts + 120);
    count_patterns(level3, Window(ys, xs, height, width, 3), counts + 180);
    count_colors(half_rgb, density, hues, half, counts);
    __syncthreads();

    u16* out = features + (i64)blockIdx.x * FEATURES;
    for (int index = threadIdx.x; index < SIFT_START; index += THREADS) {
        const int value = (index - COLOR_START) % COLOR_VALUES;
        const u64 area = Window(ys, xs, height, width, index < COLOR_START ? index / 60 : 1).area(),
                  count = counts[index];
        if (index < COLOR_START || value < COLOR_BINS) {
            out[index] = share_of(count, area);
        } else {
            const u64 sum = counts[index - (value - COLOR_BINS)];
            out[index] = (value == COLOR_BINS ? sum * sum : 4 * (area * count - sum * sum)) / (area * area);
        }
    }

    // A warp for each SIFT channel, a lane for each of its values.
    const int channel = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (channel == 3) return;
    const u32* lengths = counts + SIFT_START;
    u32 by_octant = lengths[lane] + lengths[32 + lane] + lengths[64 + lane];
    by_octant += __shfl_xor_sync(FULL_WARP, by_octant, 8);
    by_octant += __shfl_xor_sync(FULL_WARP, by_octant, 16);
    u32 longest = by_octant << 3 | (7 - lane % 8);
#pragma unroll
    for (int step = 1; step < 8; step *= 2) longest = max(longest, __shfl_xor_sync(FULL_WARP, longest, step));
    const int dominant = 7 - longest % 8;
    const u32 turned = lengths[32 * channel + 8 * ((lane / 8 + dominant / 2) % 4) + (lane + dominant) % 8];
    out[SIFT_START + threadIdx.x] = share_of(turned, warp_sum(turned));
}
