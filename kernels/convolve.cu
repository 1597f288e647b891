// Layers of an integer convolutional network. A quad is four int8 channels of one pixel, held in one word.
// Images are (y, x, quad) and are read with their edges replicated.

// One thread for each pixel.
extern "C" __global__ void colors(const u8* __restrict__ rgb, i64 count, char4* __restrict__ quads) {
    const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) quads[at] = make_char4(rgb[3 * at] >> 1, rgb[3 * at + 1] >> 1, rgb[3 * at + 2] >> 1, 0);
}

constexpr int SIDE = 16, OWN_PIXELS = 8, TILE_PIXELS = SIDE * OWN_PIXELS;

__device__ __forceinline__ void add_products(int4& sums, int quad, int4 weights) {
    sums.x = __dp4a(quad, weights.x, sums.x), sums.y = __dp4a(quad, weights.y, sums.y);
    sums.z = __dp4a(quad, weights.z, sums.z), sums.w = __dp4a(quad, weights.w, sums.w);
}

// A matrix product whose left side, the pixels' neighborhoods, is gathered 16 quads at a time into shared memory.
// A block of 16 x 16 threads makes 128 pixels by 64 filters, each thread 8 by 4 of them.
extern "C" __global__ void __launch_bounds__(SIDE* SIDE, 2)
    convolve(const i32* __restrict__ values, const int4* __restrict__ weights, const int4* __restrict__ biases,
             const int4* __restrict__ shifts, bool adds, int width, int height, int quads,
             int size, int stride, int first, int columns, int pixels, int lowest, char4* __restrict__ filtered) {
    __shared__ int4 value_tile[TILE_PIXELS][SIDE / 4];
    __shared__ int4 weight_tile[SIDE][SIDE];
    const int filter_quads = gridDim.y * SIDE, own_filters = blockIdx.y * SIDE + threadIdx.x;
    const int first_pixel = blockIdx.x * TILE_PIXELS + threadIdx.y, depth = size * size * quads;
    int left[OWN_PIXELS], top[OWN_PIXELS];
    int4 sums[OWN_PIXELS];
#pragma unroll
    for (int i = 0; i < OWN_PIXELS; ++i) {
        const int pixel = first_pixel + SIDE * i;
        left[i] = pixel % columns * stride + first - size / 2, top[i] = pixel / columns * stride + first - size / 2;
        sums[i] = biases[own_filters];
    }
    for (int start = 0; start < depth; start += SIDE) {
        // Past the last quad the weights are zero, so the values there may be any.
        const int gathered = start + threadIdx.x, tap = gathered / quads, weighted = start + threadIdx.y;
#pragma unroll
        for (int i = 0; i < OWN_PIXELS; ++i) {
            const int x = clamp(left[i] + tap % size, 0, width - 1), y = clamp(top[i] + tap / size, 0, height - 1);
            reinterpret_cast<int*>(value_tile[threadIdx.y + SIDE * i])[threadIdx.x] =
                values[((i64)y * width + x) * quads + gathered % quads];
        }
        weight_tile[threadIdx.y][threadIdx.x] =
            weighted < depth ? weights[weighted * filter_quads + own_filters] : make_int4(0, 0, 0, 0);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SIDE; k += 4) {
            const int4 a = weight_tile[k][threadIdx.x], b = weight_tile[k + 1][threadIdx.x];
            const int4 c = weight_tile[k + 2][threadIdx.x], d = weight_tile[k + 3][threadIdx.x];
#pragma unroll
            for (int i = 0; i < OWN_PIXELS; ++i) {
                const int4 four = value_tile[threadIdx.y + SIDE * i][k / 4];
                add_products(sums[i], four.x, a), add_products(sums[i], four.y, b);
                add_products(sums[i], four.z, c), add_products(sums[i], four.w, d);
            }
        }
        __syncthreads();
    }
    const int4 shift = shifts[own_filters];
#pragma unroll
    for (int i = 0; i < OWN_PIXELS; ++i) {
        if (first_pixel + SIDE * i >= pixels) break;
        const i64 at = (i64)(first_pixel + SIDE * i) * filter_quads + own_filters;
        const char4 more = adds ? filtered[at] : make_char4(0, 0, 0, 0);
        filtered[at] = make_char4(
            clamp((sums[i].x >> shift.x) + more.x, lowest, 127), clamp((sums[i].y >> shift.y) + more.y, lowest, 127),
            clamp((sums[i].z >> shift.z) + more.z, lowest, 127), clamp((sums[i].w >> shift.w) + more.w, lowest, 127));
    }
}

// One thread for each quad of the result. y is its row.
extern "C" __global__ void maxima(const u32* __restrict__ values, int width, int height, int quads, int columns,
                                  u32* __restrict__ pooled) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (at >= columns * quads) return;
    u32 most = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int x = clamp(2 * (at / quads) + i % 3 - 1, 0, width - 1), y = clamp(2 * row + i / 3 - 1, 0, height - 1);
        most = __vmaxu4(most, values[((i64)y * width + x) * quads + at % quads]);
    }
    pooled[(i64)row * columns * quads + at] = most;
}

__device__ __forceinline__ u32 root(u32 total, float scale) { return (u32)(sqrtf((float)total * scale) + 0.5f); }

// One thread for each quad of the result. y is its row. Sums stay under 2^16, so two share a word.
extern "C" __global__ void root_means(const u32* __restrict__ values, int width, int height, int quads, int columns,
                                      int cell, u32* __restrict__ roots) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y, tent = 2 * cell;
    if (at >= columns * quads) return;
    u32 even = 0, odd = 0;
    for (int dy = 1 - tent; dy < tent; ++dy)
        for (int dx = 1 - tent; dx < tent; ++dx) {
            const int x = clamp((at / quads + 1) * cell - 1 + dx, 0, width - 1);
            const int y = clamp((row + 1) * cell - 1 + dy, 0, height - 1);
            const u32 quad = values[((i64)y * width + x) * quads + at % quads];
            const u32 weight = (tent - abs(dy)) * (tent - abs(dx));
            even += weight * (quad & 0x00ff00ff), odd += weight * (quad >> 8 & 0x00ff00ff);
        }
    const float scale = 127.0f / (tent * tent * tent * tent);
    roots[(i64)row * columns * quads + at] = root(even & 0xffff, scale) | root(odd & 0xffff, scale) << 8 |
                                             root(even >> 16, scale) << 16 | root(odd >> 16, scale) << 24;
}
