// One warp for each superpixel. Its lanes first list the window's superpixels in shared memory, 32 candidates
// at a time. Without a table they then count the list into a histogram; with one, each lane sums one unit.
#ifndef REACH
#define REACH 9
#endif
#ifndef PAIRS
#define PAIRS 0
#endif

constexpr int WARPS = 4, SIDE = 2 * REACH + 1, CANDIDATES = SIDE * SIDE;

__device__ __forceinline__ int ring_of(int dx, int dy, const i32* __restrict__ edges, int ring_count) {
    int ring = 0;
    for (int edge = 0; edge < ring_count - 1; ++edge) ring += dx * dx + dy * dy >= edges[edge];
    return ring;
}

extern "C" __global__ void __launch_bounds__(WARP* WARPS)
    gather(const short2* __restrict__ centers, const i32* __restrict__ area, const u8* __restrict__ words, int columns,
           int rows, int cell, int radius, const i32* __restrict__ edges, int ring_count, int word_count,
           int slot_count, int width, const i32* __restrict__ slots, const i32* __restrict__ table,
           i32* __restrict__ results, i32* __restrict__ members) {
    __shared__ u16 all_bins[WARPS][CANDIDATES];
    __shared__ short2 all_offsets[WARPS][PAIRS ? CANDIDATES : 1];
    const int index = blockIdx.x * WARPS + threadIdx.y, lane = threadIdx.x;
    if (index >= slot_count) return;
    u16* bins = all_bins[threadIdx.y];
    short2* offsets = all_offsets[threadIdx.y];
    const int slot = slots[index], row = slot / columns, column = slot % columns;
    const short2 own = centers[slot];

    int count = 0;
    for (int first = 0; first < CANDIDATES; first += WARP) {
        const int candidate = first + lane, x = column + candidate % SIDE - REACH, y = row + candidate / SIDE - REACH;
        int dx = radius, dy = 0;
        if (candidate < CANDIDATES && x >= 0 && x < columns && y >= 0 && y < rows && area[y * columns + x] > 0) {
            const short2 center = centers[y * columns + x];
            dx = (x - column) * cell + center.x - own.x, dy = (y - row) * cell + center.y - own.y;
        }
        const bool inside = dx * dx + dy * dy < radius * radius;
        const u32 found = __ballot_sync(FULL_WARP, inside);
        if (inside) {
            const int at = count + __popc(found & ((1u << lane) - 1));
            bins[at] = words[y * columns + x] + (PAIRS ? 0 : word_count * ring_of(dx, dy, edges, ring_count));
            if (PAIRS) offsets[at] = make_short2(dx, dy);
        }
        count += __popc(found);
    }
    __syncwarp();
    if (lane == 0) members[index] = count;

    const auto for_bins_of = [&](int entry, auto use) {
        if (!PAIRS) return use(bins[entry]);
        for (int other = 0; other < entry; ++other) {
            if (bins[other] != bins[entry]) continue;
            const int dx = offsets[entry].x - offsets[other].x, dy = offsets[entry].y - offsets[other].y;
            use(bins[entry] + word_count * ring_of(dx, dy, edges, ring_count));
        }
    };
    i32* result = results + (i64)index * width;
    if (!table) {
        for (int entry = lane; entry < count; entry += WARP) for_bins_of(entry, [&](int bin) { atomicAdd(result + bin, 1); });
        return;
    }
    for (int unit = lane; unit < width; unit += WARP) {
        int total = 0;
        for (int entry = 0; entry < count; ++entry) for_bins_of(entry, [&](int bin) { total += table[bin * width + unit]; });
        result[unit] = total / max(count, 1);
    }
}
