// One thread for each bin of 4 x 4 pixels looks whether there is work in it. Few have any, so the 16 threads of
// a half warp then take up that work together, a bin at a time, each with one of the 16 rays.
// A claim is, from its high bits down: its rank, the sum of its radii (9 bits), y and x in its bin, and its search.
#ifndef BORDER
#define BORDER 32
#define DENSER 8
#define SLOPE_PX 7
#define LEAST_RADII 45
#define PEAK_SHARE 39
#define LOPSIDED_COST 133
#define SLENDER_COST 111
#define LARGEST_RADII 520
#define CLOSEST_PX 9
#define SPACING_SHARE 28
#endif

constexpr int RAYS = 16, RAY_PX = 24, MEMBRANE_PX = 8, MOVES = 3, DRIFT_PX = 16, BIN = 4, RIVAL_PX = 16;
constexpr int DIRECTIONS = (RAY_PX + MEMBRANE_PX + 1) * RAYS, STEPS_Y = DIRECTIONS + RAYS;
constexpr int DARK = 500, BROWNER = 250, DAB_STEP = 8, SUMS = 7, RECORD_WORDS = 4 + SUMS + 5 * RAYS / 4;

struct Search {
    int least_peak, least_level, reach_px, ripple, ripple_share, open_cost, least_contrast, weight;
};

__device__ __forceinline__ u32 half_warp() { return 0xffffu << (threadIdx.x & RAYS); }
__device__ __forceinline__ int own_ray() { return threadIdx.x % RAYS; }
__device__ __forceinline__ int from_ray(int value, int ray) { return __shfl_sync(half_warp(), value, ray, RAYS); }
__device__ __forceinline__ int opposite(int value) { return from_ray(value, own_ray() ^ RAYS / 2); }
__device__ __forceinline__ u32 rays_with(bool work) { return __ballot_sync(FULL_WARP, work) & half_warp(); }

__device__ __forceinline__ int ray_sum(int value) {
#pragma unroll
    for (int step = RAYS / 2; step > 0; step /= 2) value += __shfl_xor_sync(half_warp(), value, step);
    return value;
}

__device__ __forceinline__ int ray_min(int value) {
#pragma unroll
    for (int step = RAYS / 2; step > 0; step /= 2) value = min(value, __shfl_xor_sync(half_warp(), value, step));
    return value;
}

struct Ray {
    int fall, length, radius;
};

// A ray stops where it climbs a neighbor. Its length is where it has sunk halfway to its lowest level. Its radius is
// that, unless it alone has slipped out between two neighbors.
__device__ __forceinline__ Ray cast(const u16* planes, const i32* steps, int width, int y, int x, int plane,
                                    const Search& search) {
    const int stride = width + 2 * BORDER, ray = own_ray(), shift = 8 * plane;
    const u16* here = planes + (i64)(y + BORDER) * stride + x + BORDER;
    const auto pair_at = [=](int step) { return (int)here[steps[STEPS_Y + step * RAYS + ray] * stride + steps[step * RAYS + ray]]; };
    const int around = ray < 9 ? here[3 * ((ray / 3 - 1) * stride + ray % 3 - 1)] : 0;
    const int level = ray_sum(around >> shift & 255) / 9, densest = ray_sum(around >> 8) / 9 + DENSER;
    const int ripple = search.ripple + (level * search.ripple_share >> 8);
    int lowest = level, lowest_clear = level, length = search.reach_px;
    for (int step = 1; step <= length; ++step) {
        const int both = pair_at(step), value = both >> shift & 255;
        lowest = min(lowest, value);
        if (both >> 8 <= densest) lowest_clear = min(lowest_clear, value);
        const bool has_fallen = lowest < level - ripple;
        if (has_fallen) length = min(length, step + SLOPE_PX);
        if (value - lowest > ripple && (has_fallen || value > level + 2 * ripple)) length = min(length, max(step, 2));
    }
    const int edge = level - max((level - lowest) >> 1, ripple + 1);
    for (int step = 2; step < length; ++step)
        if ((pair_at(step) >> shift & 255) <= edge) length = step;
    const int next = from_ray(length, (ray + 1) % RAYS), last = from_ray(length, (ray + RAYS - 1) % RAYS);
    return {level - lowest_clear, length, min(length, max(max(next, last), opposite(length) * 3 >> 2) + 1)};
}

__device__ __forceinline__ int moved(int at, int radius, const i32* steps, int peak_at, int side) {
    at += (ray_sum(radius * steps[DIRECTIONS + own_ray()]) + 256) >> 9;
    return clamp(at, max(peak_at - DRIFT_PX, 0), min(peak_at + DRIFT_PX, side - 1));
}

// In 16ths of a level, less what the shape costs. The edge of the tissue falls to one side only.
__device__ __forceinline__ int contrast_of(int peak, const Ray& ray, const Search& search) {
    const int contrast = ray_sum(min(ray.fall, opposite(ray.fall))) + (peak * PEAK_SHARE >> 8);
    const int diameter = ray.radius + opposite(ray.radius) - 1, shortest = ray_min(diameter), longest = -ray_min(-diameter);
    const int lopsided = ray_sum(abs(ray.length - opposite(ray.length)));
    int cost = LOPSIDED_COST * lopsided / ray_sum(ray.length);
    cost += SLENDER_COST * (longest - shortest) / longest;
    cost += search.open_cost * ray_sum(ray.length >= search.reach_px);
    return contrast * (256 - cost) >> 8;
}

// Of equal neighbors, the first is the peak. So a bin's four responses hold at most one.
__device__ __forceinline__ bool is_peak(const i16* at, int stride, int least) {
    const int middle = at[0];
    return middle >= least && middle > max(max(at[-2], at[2 - stride]), max(at[-stride], at[-2 - stride])) &&
           middle >= max(max(at[2], at[stride - 2]), max(at[stride], at[stride + 2]));
}

extern "C" __global__ void claim_nuclei(const u16* __restrict__ planes, const i32* __restrict__ steps,
                                        const Search* __restrict__ searches, int height, int width,
                                        const i16* __restrict__ responses, i32* __restrict__ bins) {
    const int rows = (height + 1) / 2, columns = (width + 1) / 2, index = blockIdx.z, plane = index % 2;
    const int left = 2 * (blockIdx.x * blockDim.x + threadIdx.x), top = 2 * (blockIdx.y * blockDim.y + threadIdx.y);
    const Search search = searches[index];
    int own_peak = 0, own_y = 0, own_x = 0;
    for (int row = max(top, 1); row < min(top + 2, rows - 1); ++row)
        for (int column = max(left, 1); column < min(left + 2, columns - 1); ++column) {
            const i16* at = responses + 2 * (((i64)(index / 2) * rows + row) * columns + column) + plane;
            const u16* pair = planes + (i64)(2 * row + BORDER) * (width + 2 * BORDER) + 2 * column + BORDER;
            if (is_peak(at, 2 * columns, search.least_peak) && (*pair >> 8 * plane & 255) >= search.least_level)
                own_peak = *at, own_y = 2 * row, own_x = 2 * column;
        }

    for (u32 waiting = rays_with(own_peak > 0); waiting; waiting &= waiting - 1) {
        const int owner = (__ffs(waiting) - 1) % RAYS, peak = from_ray(own_peak, owner);
        const int peak_y = from_ray(own_y, owner), peak_x = from_ray(own_x, owner);
        int y = peak_y, x = peak_x;
        Ray ray;
        for (int move = 0; move < MOVES; ++move) {
            const int last_y = y, last_x = x;
            ray = cast(planes, steps, width, y, x, plane, search);
            y = moved(y, ray.radius, steps + STEPS_Y, peak_y, height), x = moved(x, ray.radius, steps, peak_x, width);
            if (abs(y - last_y) <= 1 && abs(x - last_x) <= 1) break;
        }
        const int size = ray_sum(ray.radius), contrast = contrast_of(peak, ray, search);
        if (size >= LEAST_RADII && contrast >= search.least_contrast && own_ray() == 0) {
            const int rank = contrast * search.weight * (LARGEST_RADII - size) >> 15;
            atomicMax(bins + (i64)(y / BIN) * ((width + BIN - 1) / BIN) + x / BIN,
                      rank << 15 | size << 6 | y % BIN << 4 | x % BIN << 2 | index);
        }
    }
}

__device__ __forceinline__ int y_of(int claim, int row) { return BIN * row + (claim >> 4 & 3); }
__device__ __forceinline__ int x_of(int claim, int column) { return BIN * column + (claim >> 2 & 3); }

__device__ __forceinline__ bool is_beaten(const i32* bins, int rows, int columns, int row, int column, int own) {
    constexpr int REACH = RIVAL_PX / BIN, SIDE = 2 * REACH + 1;
    bool beaten = false;
    for (int at = own_ray(); at < SIDE * SIDE; at += RAYS) {
        const int i = row + at / SIDE - REACH, j = column + at % SIDE - REACH;
        const int rival = i >= 0 && i < rows && j >= 0 && j < columns ? bins[(i64)i * columns + j] : 0;
        const int down = y_of(rival, i) - y_of(own, row), across = x_of(rival, j) - x_of(own, column);
        const int spacing = clamp(((own >> 6 & 511) + (rival >> 6 & 511)) * SPACING_SHARE >> 10, CLOSEST_PX, RIVAL_PX);
        beaten |= (rival > own || (rival == own && at < SIDE * SIDE / 2)) &&
                  down * down + across * across < spacing * spacing;
    }
    return __any_sync(half_warp(), beaten);
}

// The records come out in any order.
extern "C" __global__ void measure_nuclei(const u16* __restrict__ planes, const i32* __restrict__ steps,
                                          const Search* __restrict__ searches, int height, int width,
                                          const u8* __restrict__ rgb, const i32* __restrict__ densities,
                                          const i32* __restrict__ bins, int x0, int y0, int x1, int y1,
                                          i32* __restrict__ count, i32* __restrict__ records) {
    const int rows = (height + BIN - 1) / BIN, columns = (width + BIN - 1) / BIN, ray = own_ray();
    const int own_column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    const int own = row < rows && own_column < columns ? bins[(i64)row * columns + own_column] : 0;

    for (u32 waiting = rays_with(own > 0); waiting; waiting &= waiting - 1) {
        const int owner = (__ffs(waiting) - 1) % RAYS, claim = from_ray(own, owner), column = own_column - ray + owner;
        const int y = y_of(claim, row), x = x_of(claim, column);
        if (y < y0 || y >= y1 || x < x0 || x >= x1 || is_beaten(bins, rows, columns, row, column, claim)) continue;

        const int radius = cast(planes, steps, width, y, x, claim & 1, searches[claim & 3]).radius;
        const int inner = max((3 * radius - 2) >> 2, 1);  // The outer quarter is blurred with what lies around.
        int sums[SUMS] = {}, gap = 255, ring = 0, around = 0, membrane = 0, last = 0;
        for (int step = 1; step <= radius + MEMBRANE_PX; ++step) {
            const int at = step * RAYS + ray;
            const Dyes dyes(rgb, height, width, y + steps[STEPS_Y + at], x + steps[at], densities);
            const int dab = dyes.is_red() ? 0 : clamp((dyes.dab + 4) >> 3, 0, 255);
            if (step <= inner) {
                sums[0] += step;  // A step stands for a ring, so it weighs more.
                sums[1] += step * dyes.red, sums[2] += step * dyes.green, sums[3] += step * dyes.blue;
                sums[4] += step * dyes.blue * dyes.blue >> 6;
                sums[5] += min(dyes.blue, DAB_STEP * dab) >= DARK && dyes.is_cold();
            } else if (!dyes.is_cold()) {
                membrane = max(membrane, dab);
            }
            if (step <= radius + 1) sums[6] += dyes.blue >= DARK && dyes.blue - dyes.red >= BROWNER;
            if (step == radius + 3) ring = membrane;
            if (step >= radius && step <= radius + 5) gap = min(gap, (last + dab) >> 1);
            if (step >= radius + 2 && step <= radius + 5) around += dab;
            last = dab;
        }
        i32* record = records + (i64)RECORD_WORDS * from_ray(ray == 0 ? atomicAdd(count, 1) : 0, 0);
        if (ray == 0) record[0] = x, record[1] = y, record[2] = claim >> 15, record[3] = claim & 3;
#pragma unroll
        for (int place = 0; place < SUMS; ++place) {
            const int sum = ray_sum(sums[place]);
            if (ray == 0) record[4 + place] = sum;
        }
        u8* own_bytes = (u8*)(record + 4 + SUMS) + ray;
        own_bytes[0] = radius, own_bytes[RAYS] = gap, own_bytes[2 * RAYS] = ring;
        own_bytes[3 * RAYS] = around >> 2, own_bytes[4 * RAYS] = membrane;
    }
}
