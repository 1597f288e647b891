// The products of convolve.cu and dense.cu on int8 tensor cores, for sm_80 and later. The results are the same.
//
// One mma instruction has a warp multiply 16 filters by 8 pixels over 8 quads. With g = lane / 4 and t = lane % 4:
//   a, (filter, quad):  (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   b, (quad, pixel):   (t, g), (t + 4, g)
//   sums, (filter, pixel):  (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
// Any quad may stand in a place as long as a and b agree, and any filter as long as a and the sums do. So each
// lane takes neighboring quads and makes neighboring filters, and all of its loads and stores are wide.

constexpr int WARPS = 4, PIXELS = 8;
constexpr int FILTERS = 64, PAIRS = 4;  // Lane g makes filters 8g to 8g + 7 of a warp's 64, a pair in each mma.

__device__ __forceinline__ int lane_g() { return threadIdx.x / 4; }
__device__ __forceinline__ int lane_t() { return threadIdx.x % 4; }

template <bool UNSIGNED_A = false>
__device__ __forceinline__ void add_products(int4& sums, int4 a, int b0, int b1) {
#if __CUDA_ARCH__ >= 800
    if (UNSIGNED_A)
        asm volatile(
            "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    else
        asm volatile(
            "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

// A lane's sums: 8 filters at 2 pixels. blockIdx.x is the group of 64 filters.
struct Sums {
    int4 pairs[PAIRS];

    static __device__ __forceinline__ Sums of_each_filter(const int2* __restrict__ numbers) {
        Sums sums;
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) {
            const int2 two = numbers[blockIdx.x * (FILTERS / 2) + lane_g() * PAIRS + pair];
            sums.pairs[pair] = make_int4(two.x, two.x, two.y, two.y);
        }
        return sums;
    }

    __device__ __forceinline__ int at(int filter, int pixel) const {
        const int4 pair = pairs[filter / 2];
        return filter % 2 ? (pixel ? pair.w : pair.z) : (pixel ? pair.y : pair.x);
    }

    __device__ __forceinline__ void keep_greater(const Sums& other) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) {
            const int4 a = pairs[pair], b = other.pairs[pair];
            pairs[pair] = make_int4(max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w));
        }
    }

    __device__ __forceinline__ int2 bytes(int pixel, const Sums& shifts, int2 added, int lowest) const {
        int values[2 * PAIRS];
#pragma unroll
        for (int filter = 0; filter < 2 * PAIRS; ++filter) {
            // The dot product picks one signed byte and adds it, in one instruction.
            const int sum = __dp4a(filter < 4 ? added.x : added.y, 1 << filter % 4 * 8,
                                   at(filter, pixel) >> shifts.at(filter, pixel));
            values[filter] = clamp(sum, lowest, 127);
        }
        return make_int2(packed(values), packed(values + 4));
    }

    static __device__ __forceinline__ int packed(const int* four) {
        return __byte_perm(__byte_perm(four[0], four[1], 0x40), __byte_perm(four[2], four[3], 0x40), 0x5410);
    }
};

// Where a lane's 8 filters of a pixel lie in the result.
__device__ __forceinline__ i64 result_at(int x, int y, int columns) {
    return (((i64)y * columns + x) * gridDim.x + blockIdx.x) * (FILTERS / 8) + lane_g();
}

// A block of 4 warps makes 16 x 16 pixels by 64 filters, each warp 8 x 8 of the pixels. y and z are its place.
// A step takes 64 channels at one tap, and fetches the next step's while it multiplies. Pixels come straight from
// the L1 cache, 16 bytes to a lane. The weights pass through shared memory, which puts them in the order of a.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 2)
    convolve_mma(const int4* __restrict__ values, const int4* __restrict__ weights, const int2* __restrict__ biases,
                 const int2* __restrict__ shifts, bool adds, int width, int height, int parts,
                 int size, int stride, int first, int columns, int rows, int lowest, int2* __restrict__ filtered) {
    // By step, half of the step, pair, t and g. Two spare places keep a quarter warp's reads in different banks.
    __shared__ int4 fragments[2][2][PAIRS][4][8 + 2];
    const int x0 = (2 * blockIdx.y + threadIdx.y % 2) * PIXELS, y0 = (2 * blockIdx.z + threadIdx.y / 2) * PIXELS;
    const int left = (x0 + lane_g()) * stride + first - size / 2, top = y0 * stride + first - size / 2;
    // Each thread moves two quads of four filters. Warp t moves those that lanes t will read.
    const int moved_g = threadIdx.x % 8, moved_pair = threadIdx.x / 8 % 2 * 2, moved_half = threadIdx.x / 16;
    const int filter_quads = gridDim.x * (FILTERS / 4);
    weights += (4 * threadIdx.y + 2 * moved_half) * filter_quads + blockIdx.x * (FILTERS / 4) + 2 * moved_g + moved_pair / 2;

    // Loads that the compiler knew to be read-only would sink past the barrier, to just before they are needed.
    int part = 0, dy = 0, dx = 0;
    int4 even, odd, fetched[PIXELS];
    const auto fetch = [&] {
        const int4* quad = weights + ((dy * size + dx) * parts + part) * 16 * filter_quads;
        even = __ldcg(quad), odd = __ldcg(quad + filter_quads);
        const u32 column = (clamp(left + dx, 0, width - 1) * parts + part) * 4 + lane_t(), pitch = width * parts * 4;
#pragma unroll
        for (int row = 0; row < PIXELS; ++row)
            fetched[row] = __ldca(values + (clamp(top + row * stride + dy, 0, height - 1) * pitch + column));
    };

    fetch();
    Sums sums[PIXELS];
#pragma unroll
    for (int row = 0; row < PIXELS; ++row) sums[row] = Sums::of_each_filter(biases);
#pragma unroll 1
    for (u32 steps = size * size * parts; steps--;) {
        auto& tile = fragments[steps % 2];
        tile[moved_half][moved_pair][threadIdx.y][moved_g] = make_int4(even.x, even.y, odd.x, odd.y);
        tile[moved_half][moved_pair + 1][threadIdx.y][moved_g] = make_int4(even.z, even.w, odd.z, odd.w);
        int4 b[PIXELS];
#pragma unroll
        for (int row = 0; row < PIXELS; ++row) b[row] = fetched[row];
        if (++dx == size) dx = 0, ++dy;
        if (dy == size) dy = 0, ++part;
        if (steps) fetch();
        __syncthreads();
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
            for (int pair = 0; pair < PAIRS; ++pair) {
                const int4 a = tile[half][pair][lane_t()][lane_g()];
#pragma unroll
                for (int row = 0; row < PIXELS; ++row)
                    add_products(sums[row].pairs[pair], a, half ? b[row].z : b[row].x, half ? b[row].w : b[row].y);
            }
    }

    const Sums shift = Sums::of_each_filter(shifts);
    int2 more[2 * PIXELS];
#pragma unroll
    for (int i = 0; i < 2 * PIXELS; ++i) {
        const int x = x0 + 2 * lane_t() + i % 2, y = y0 + i / 2;
        more[i] = adds && x < columns && y < rows ? filtered[result_at(x, y, columns)] : make_int2(0, 0);
    }
#pragma unroll
    for (int i = 0; i < 2 * PIXELS; ++i) {
        const int x = x0 + 2 * lane_t() + i % 2, y = y0 + i / 2;
        if (x < columns && y < rows) filtered[result_at(x, y, columns)] = sums[i / 2].bytes(i % 2, shift, more[i], lowest);
    }
}

constexpr int STEM_SIZE = 7, STEM_ROWS = 16, STEM_COLUMNS = WARPS * PIXELS;

// From RGB to the stem's maxima, without ever storing the filtered image, which would be the network's largest.
// A block makes 32 x 16 maxima by 64 filters. y and z are its place. Each warp walks down 8 of the columns with all
// of the weights in registers. One mma takes a row of 7 taps, and an eighth of weight zero. The three filtered
// columns under a maximum are three products, so that one lane holds all that it compares.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 2)
    stem_mma(const u8* __restrict__ rgb, const int2* __restrict__ weights, const int2* __restrict__ biases,
             const int2* __restrict__ shifts, int width, int height, int columns, int rows, int2* __restrict__ pooled) {
    constexpr int PITCH = 4 * STEM_COLUMNS + STEM_SIZE + 1;
    __shared__ int2 colors[4 * STEM_ROWS + STEM_SIZE][PITCH / 2];
    const int x0 = blockIdx.y * STEM_COLUMNS, y0 = blockIdx.z * STEM_ROWS, own_rows = min(STEM_ROWS, rows - y0);
    const int left = 2 * x0 - 1, top = 2 * y0 - 1;  // in filtered pixels
#pragma unroll 8
    for (int i = threadIdx.y * WARP + threadIdx.x; i < (4 * own_rows + STEM_SIZE) * PITCH; i += WARPS * WARP) {
        const int x = clamp(2 * left - STEM_SIZE / 2 + i % PITCH, 0, width - 1);
        const u8* pixel = rgb + 3 * ((i64)clamp(2 * top - STEM_SIZE / 2 + i / PITCH, 0, height - 1) * width + x);
        reinterpret_cast<int*>(colors)[i] = (pixel[0] | pixel[1] << 8 | pixel[2] << 16) >> 1 & 0x7f7f7f;
    }
    const int filter_pairs = gridDim.x * (FILTERS / 2);
    weights += 2 * lane_t() * filter_pairs + blockIdx.x * (FILTERS / 2) + lane_g() * PAIRS;
    int4 a[STEM_SIZE][PAIRS];
#pragma unroll
    for (int i = 0; i < STEM_SIZE * PAIRS; ++i) {
        const int2* tap = weights + i / PAIRS * STEM_SIZE * filter_pairs + i % PAIRS;
        const int2 even = tap[0], odd = 2 * lane_t() + 1 < STEM_SIZE ? tap[filter_pairs] : make_int2(0, 0);
        a[i / PAIRS][i % PAIRS] = make_int4(even.x, even.y, odd.x, odd.y);
    }
    const Sums bias = Sums::of_each_filter(biases), shift = Sums::of_each_filter(shifts);
    __syncthreads();

    const int first_column = x0 + threadIdx.y * PIXELS;
    if (first_column >= columns) return;
    const auto greatest_in = [&](int row) {
        const int line = 2 * (clamp(row, 0, (height - 1) / 2) - top);
        Sums most;
#pragma unroll
        for (int dx = -1; dx <= 1; ++dx) {
            const int column = clamp(2 * (first_column + lane_g()) + dx, 0, (width - 1) / 2) - left;
            Sums sums = bias;
#pragma unroll
            for (int dy = 0; dy < STEM_SIZE; ++dy) {
                const int2 b = colors[line + dy][column + lane_t()];
#pragma unroll
                for (int pair = 0; pair < PAIRS; ++pair) add_products(sums.pairs[pair], a[dy][pair], b.x, b.y);
            }
            if (dx < 0) most = sums;
            most.keep_greater(sums);
        }
        return most;
    };
    // Shifting and clamping keep the order, so they can wait until the maximum is known.
    Sums most = bias;
#pragma unroll 1
    for (int row = top; row < 2 * (y0 + own_rows); ++row) {
        const Sums greatest = greatest_in(row);
        most.keep_greater(greatest);
        if (row % 2 == 0) continue;
#pragma unroll
        for (int pixel = 0; pixel < 2; ++pixel) {
            const int x = first_column + 2 * lane_t() + pixel;
            if (row > top && x < columns) pooled[result_at(x, row / 2, columns)] = most.bytes(pixel, shift, make_int2(0, 0), 0);
        }
        most = greatest;
    }
}

constexpr int PRODUCT_SHIFT = 6, UNITS = 16, ROW_GROUPS = 8;

// A warp makes 64 rows by 16 units, and the warps beside it the other units of those rows. An int16 weight is
// 256 times its signed high byte plus its unsigned low byte, so a step of 32 values is two products.
extern "C" __global__ void __launch_bounds__(WARPS* WARP)
    dense_mma(const int2* __restrict__ values, const int4* __restrict__ weights, int row_count, int unit_count,
              int octets, int2* __restrict__ units) {
    const int warp = blockIdx.x * WARPS + threadIdx.y, unit_groups = unit_count / UNITS;
    const int first_row = warp / unit_groups * (ROW_GROUPS * PIXELS), unit = warp % unit_groups * UNITS + 2 * lane_g();
    if (first_row >= row_count) return;
    int4 high[ROW_GROUPS] = {}, low[ROW_GROUPS] = {};
#pragma unroll 2
    for (int first = 0; first < octets; first += 4) {
        // Past the last octet the weights are zero, so the values there may be any.
        const int octet = min(first + lane_t(), octets - 1);
        int4 even = {}, odd = {};
        if (first + lane_t() < octets) even = weights[unit * octets + octet], odd = weights[(unit + 1) * octets + octet];
        const auto bytes = [&](int which) {
            return make_int4(__byte_perm(even.x, even.y, which), __byte_perm(odd.x, odd.y, which),
                             __byte_perm(even.z, even.w, which), __byte_perm(odd.z, odd.w, which));
        };
        const int4 high_bytes = bytes(0x7531), low_bytes = bytes(0x6420);
#pragma unroll
        for (int group = 0; group < ROW_GROUPS; ++group) {
            const int2 b = values[(i64)min(first_row + group * PIXELS + lane_g(), row_count - 1) * octets + octet];
            add_products(high[group], high_bytes, b.x, b.y);
            add_products<true>(low[group], low_bytes, b.x, b.y);
        }
    }
    const auto joined = [](u32 high, u32 low) { return (int)(256 * high + low) >> PRODUCT_SHIFT; };
#pragma unroll
    for (int group = 0; group < ROW_GROUPS; ++group) {
        const int row = first_row + group * PIXELS + 2 * lane_t();
        const int4 h = high[group], l = low[group];
        const i64 at = ((i64)row * unit_count + unit) / 2;
        if (row < row_count) units[at] = make_int2(joined(h.x, l.x), joined(h.z, l.z));
        if (row + 1 < row_count) units[at + unit_count / 2] = make_int2(joined(h.y, l.y), joined(h.w, l.w));
    }
}
