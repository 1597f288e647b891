// The superpixel descriptor, in three kernels.
// make_keys: one thread a pixel packs its color with its label's code, on a plane padded to need no bounds checks.
// count_superpixels: one warp a superpixel. Lanes scan its 3 x 3 cells, 16 codes a load, and queue its pixels,
//   then take one queued pixel each. The co-occurrence matrix is in shared memory, a lane to each grey level.
// write_descriptors: one thread a superpixel, with the float64 steps of the Numba twin in the same order.
#ifndef LOG_BITS
#define LOG_BITS 24
#define GREY_WEIGHTS 0x1d964d
#define WARPS 4
#endif

constexpr int LEVELS = WARP;
constexpr int FEATURES = 24;
constexpr int CODES = 64, OUTSIDE = 255;
constexpr int SCAN_PX = 16, QUEUE = 2 * WARP * SCAN_PX;
constexpr i64 CLOSENESS_ONE = 1 << 30;

struct alignas(16) Totals {
    // Over pixels. x and y count from the corner of the 3 x 3 cells around the home cell.
    u32 area, red, green, blue, grey, grey_squared, x, y, xx, xy, yy;
    u32 straight_cuts, neighbors, border, border_squared;
    // Over pairs of adjacent pixels, of their grey levels' sum and difference.
    u32 pairs, sum, sum_squared, difference, difference_squared;
    // Of count squared and count x log2(count), over the symmetric matrix and its three marginals.
    i64 closeness, energy, joint_logs, level_logs, sum_logs, difference_logs;
};

static_assert(sizeof(Totals) == 128, "the launcher allocates this much");

// Neighbors are at most 3 cells apart, so the home cell modulo 8 tells them apart.
__device__ __forceinline__ u32 code_of(int row, int column) { return (row & 7) << 3 | (column & 7); }
__device__ __forceinline__ u32 grey_of(u32 key) { return __dp4a(key, (u32)GREY_WEIGHTS, 128u) >> 8; }
__device__ __forceinline__ int level_of(u32 key) { return grey_of(key) * LEVELS >> 8; }

extern "C" __global__ void make_keys(
    const u8* __restrict__ rgb, const int* __restrict__ labels, int height, int width, u32 columns, int left,
    int top, int pitch, int lines, u32* __restrict__ keys, u8* __restrict__ codes) {
    int across = blockIdx.x * blockDim.x + threadIdx.x, line = blockIdx.y * blockDim.y + threadIdx.y;
    if (across >= pitch || line >= lines) return;
    int x = left + across, y = top + line;
    u32 code = OUTSIDE, color = 0;
    if (x >= 0 && x < width && y >= 0 && y < height) {
        i64 pixel = (i64)y * width + x;
        u32 label = labels[pixel];
        code = code_of(label / columns, label % columns);
        color = rgb[3 * pixel] | rgb[3 * pixel + 1] << 8 | rgb[3 * pixel + 2] << 16;
    }
    keys[(i64)line * pitch + across] = color | code << 24;
    codes[(i64)line * pitch + across] = code;
}

struct alignas(16) Counters {
    u32 matrix[LEVELS][LEVELS];  // By difference and lower level.
    u32 borders[CODES];          // The image's edge is counted under the label's own code.
};

// One bit for each of four bytes that equals its byte of `wanted`.
__device__ __forceinline__ u32 matches(u32 bytes, u32 wanted) {
    return (__vcmpeq4(bytes, wanted) & 0x08040201) * 0x01010101 >> 24;
}

__device__ __forceinline__ void count_pixel(
    const u32* window, int pitch, int x, int y, Counters& counters, Totals& totals, int& widest) {
    const u32* at = window + (i64)y * pitch + x;
    u32 key = at[0], code = key >> 24, grey = grey_of(key);
    u32 around[6] = {at[-1], at[-pitch], at[1], at[pitch], at[pitch - 1], at[pitch + 1]};
#pragma unroll
    for (int i = 0; i < 6; i++) {
        u32 other = around[i] >> 24;
        if (i < 4 && other != code) atomicAdd(&counters.borders[other == OUTSIDE ? code : other], 1u);
        if (i >= 2 && other == code) {
            int level = level_of(key), other_level = level_of(around[i]), difference = abs(level - other_level);
            atomicAdd(&counters.matrix[difference][min(level, other_level)], 1u);
            widest = max(widest, difference);
        }
    }
    totals.red += key & 255, totals.green += key >> 8 & 255, totals.blue += key >> 16 & 255;
    totals.grey += grey, totals.grey_squared += grey * grey;
    totals.x += x, totals.y += y, totals.xx += x * x, totals.xy += x * y, totals.yy += y * y;
}

__device__ __forceinline__ void sum_matrix(const Counters& counters, int widest, const int* logs, Totals& totals) {
    int low = threadIdx.x % WARP;
    auto with_log = [&](u32 count) { return (i64)count * logs[count]; };
    auto from_below = [&](u32 count, int lanes) {
        u32 moved = __shfl_up_sync(FULL_WARP, count, lanes);
        return low >= lanes ? moved : 0;
    };
    u32 at_level = 0, at_even_sum = 0, at_odd_sum = 0;
    for (int difference = 0; __any_sync(FULL_WARP, difference <= widest); difference++) {
        u32 count = counters.matrix[difference][low], pairs = warp_sum(count), sum = 2 * low + difference;
        // In the symmetric matrix a pair stands in two entries, or twice in one on the diagonal.
        u32 entry = difference ? count : 2 * count;
        totals.energy += 2 * (i64)count * entry, totals.joint_logs += 2 * (i64)count * logs[entry];
        totals.sum += count * sum, totals.sum_squared += count * sum * sum;
        at_level += count + from_below(count, difference);
        u32 by_sum = from_below(count, difference / 2);
        at_even_sum += difference % 2 ? 0 : by_sum, at_odd_sum += difference % 2 ? by_sum : 0;
        totals.pairs += pairs, totals.difference_logs += with_log(pairs);
        totals.difference += pairs * difference, totals.difference_squared += pairs * difference * difference;
        totals.closeness += (i64)pairs * ((u32)CLOSENESS_ONE / (1 + difference * difference));
    }
    totals.sum = warp_sum(totals.sum), totals.sum_squared = warp_sum(totals.sum_squared);
    totals.energy = warp_sum(totals.energy), totals.joint_logs = warp_sum(totals.joint_logs);
    totals.level_logs = warp_sum(with_log(at_level));
    totals.sum_logs = warp_sum(with_log(at_even_sum) + with_log(at_odd_sum));
}

// The planes start one cell and one pixel before the first home cell, and `pitch` is a multiple of SCAN_PX.
extern "C" __global__ void __launch_bounds__(WARPS * WARP) count_superpixels(
    const u32* __restrict__ keys, const u8* __restrict__ codes, int pitch, int cell, int first_row,
    int first_column, int columns, int slots, const int* __restrict__ logs, Totals* __restrict__ out) {
    __shared__ Counters all_counters[WARPS];
    __shared__ u16 queues[WARPS][QUEUE];
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, slot = blockIdx.x * WARPS + warp;
    if (slot >= slots) return;
    Counters& counters = all_counters[warp];
    for (int i = lane; i < sizeof(Counters) / sizeof(uint4); i += WARP) ((uint4*)&counters)[i] = make_uint4(0, 0, 0, 0);

    int row = slot / columns, column = slot % columns;
    u32 code = code_of(first_row + row, first_column + column), wanted = code * 0x01010101;
    i64 corner = (i64)(row * cell + 1) * pitch + column * cell + 1;
    // The scan is aligned, so it passes the window's sides, but not by the 5 cells to the same code's next pixel.
    int lead = corner % SCAN_PX, loads_a_line = (lead + 3 * cell + SCAN_PX - 1) / SCAN_PX;
    int loads = 3 * cell * loads_a_line, queued = 0, widest = 0;
    Totals totals{};
    for (int first = 0; first < loads; first += WARP) {
        int y = (first + lane) / loads_a_line, x = (first + lane) % loads_a_line * SCAN_PX - lead;
        u32 own = 0;
        if (first + lane < loads) {
            uint4 seen = *(const uint4*)(codes + corner + (i64)y * pitch + x);
            own = matches(seen.x, wanted) | matches(seen.y, wanted) << 4 | matches(seen.z, wanted) << 8 |
                  matches(seen.w, wanted) << 12;
        }
        int end = __popc(own);
#pragma unroll
        for (int step = 1; step < WARP; step *= 2) {
            int earlier = __shfl_up_sync(FULL_WARP, end, step);
            if (lane >= step) end += earlier;
        }
        for (int at = queued + end - __popc(own); own; own &= own - 1)
            queues[warp][at++] = y << 8 | (x + __ffs(own) - 1);
        queued += __shfl_sync(FULL_WARP, end, WARP - 1);
        if (queued > QUEUE / 2 || first + WARP >= loads) {
            __syncwarp();
            for (int i = lane; i < queued; i += WARP) {
                int place = queues[warp][i];
                count_pixel(keys + corner, pitch, place & 255, place >> 8, counters, totals, widest);
            }
            totals.area += queued, queued = 0;
            __syncwarp();
        }
    }

    auto reduce = [](auto&... sums) { ((sums = warp_sum(sums)), ...); };
#pragma unroll
    for (int other = lane; other < CODES; other += WARP) {
        u32 cuts = counters.borders[other], border = other == code ? 0 : cuts;
        totals.straight_cuts += cuts, totals.neighbors += border > 0;
        totals.border += border, totals.border_squared += border * border;
    }
    reduce(totals.straight_cuts, totals.neighbors, totals.border, totals.border_squared);
    reduce(totals.red, totals.green, totals.blue, totals.grey, totals.grey_squared);
    reduce(totals.x, totals.y, totals.xx, totals.xy, totals.yy);
    sum_matrix(counters, widest, logs, totals);
    if (lane == 0) out[slot] = totals;
}

__device__ __forceinline__ double ratio(i64 above, i64 below) { return (double)above / (double)below; }

__device__ __forceinline__ double covariance(i64 count, i64 first, i64 second, i64 product) {
    return ratio(count * product - first * second, count * count);
}

// For -10 <= x <= 0, from + and x alone: the two devices' libraries round differently.
__device__ __forceinline__ double plain_exp(double x) {
    double t = x / 128;
    double power = 1 + t * (1 + t * (1.0 / 2 + t * (1.0 / 6 + t * (1.0 / 24 + t * (1.0 / 120)))));
#pragma unroll
    for (int i = 0; i < 7; i++) power *= power;
    return power;
}

__device__ __forceinline__ void write_texture(const Totals& totals, const int* logs, float (&out)[FEATURES]) {
    i64 pairs = totals.pairs;
    if (pairs == 0) {
        // A single pixel counts as a flat patch.
        out[5] = out[7] = out[9] = 1;
        out[10] = 2 * (totals.grey * LEVELS >> 8);
        return;
    }
    auto entropy_of = [&](i64 count, i64 count_logs) {
        return ratio(count * logs[count] - count_logs, count << LOG_BITS);
    };
    double contrast = ratio(totals.difference_squared, pairs);
    double sum_variance = covariance(pairs, totals.sum, totals.sum, totals.sum_squared);
    double spread = sum_variance + contrast;
    double entropy = entropy_of(2 * pairs, totals.joint_logs);
    double level_entropy = entropy_of(2 * pairs, totals.level_logs);
    double information = fmax(2 * level_entropy - entropy, 0.0);
    out[5] = ratio(totals.energy, 4 * pairs * pairs);
    out[6] = contrast;
    out[7] = spread > 0 ? (sum_variance - contrast) / spread : 1.0;
    out[8] = spread / 4;
    out[9] = ratio(totals.closeness, pairs * CLOSENESS_ONE);
    out[10] = ratio(totals.sum, pairs);
    out[11] = sum_variance;
    out[12] = entropy_of(pairs, totals.sum_logs);
    out[13] = entropy;
    out[14] = covariance(pairs, totals.difference, totals.difference, totals.difference_squared);
    out[15] = entropy_of(pairs, totals.difference_logs);
    out[16] = level_entropy > 0 ? (0 - information) / level_entropy : 0.0;
    out[17] = sqrt(1 - plain_exp(-2 * information));
}

__device__ __forceinline__ void write_shape(const Totals& totals, float (&out)[FEATURES]) {
    constexpr double PI = 3.141592653589793, ROOT_HALF = 0.7071067811865476;
    i64 area = totals.area;
    // Crofton's formula. Each of a pixel's eight neighbors is either one end of a pair or a cut.
    i64 diagonal_cuts = 8 * area - 2 * totals.pairs - totals.straight_cuts;
    double perimeter = (totals.straight_cuts + diagonal_cuts * ROOT_HALF) * (PI / 8);
    double xx = covariance(area, totals.x, totals.x, totals.xx);
    double xy = covariance(area, totals.x, totals.y, totals.xy);
    double yy = covariance(area, totals.y, totals.y, totals.yy);
    double axes_gap = sqrt((xx - yy) * (xx - yy) + 4 * xy * xy);
    out[18] = 4 * PI * area / (perimeter * perimeter);
    out[19] = area > 1 ? sqrt(2 * axes_gap / (xx + yy + axes_gap)) : 0.0;
    out[20] = area;
    out[21] = perimeter;
    out[22] = totals.neighbors;
    out[23] = covariance(max(totals.neighbors, 1u), totals.border, totals.border, totals.border_squared);
}

extern "C" __global__ void write_descriptors(
    const Totals* __restrict__ all_totals, int slots, int cell, const int* __restrict__ logs,
    float4* __restrict__ descriptors, short2* __restrict__ centers, int* __restrict__ areas) {
    int slot = blockIdx.x * blockDim.x + threadIdx.x;
    if (slot >= slots) return;
    Totals totals = all_totals[slot];
    u32 area = totals.area;
    float out[FEATURES] = {};
    short2 center = make_short2(0, 0);
    if (area) {
        out[0] = ratio(totals.red, area), out[1] = ratio(totals.green, area), out[2] = ratio(totals.blue, area);
        out[3] = ratio(totals.grey, area);
        out[4] = covariance(area, totals.grey, totals.grey, totals.grey_squared);
        write_texture(totals, logs, out);
        write_shape(totals, out);
        auto centered = [&](u32 sum) { return (int)((16 * sum + area / 2) / area) - 16 * cell; };
        center = make_short2(centered(totals.x), centered(totals.y));
    }
#pragma unroll
    for (int i = 0; i < FEATURES; i += 4)
        descriptors[((i64)slot * FEATURES + i) / 4] = make_float4(out[i], out[i + 1], out[i + 2], out[i + 3]);
    centers[slot] = center;
    areas[slot] = area;
}
