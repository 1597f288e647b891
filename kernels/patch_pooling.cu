// From the features of patches to a descriptor for each superpixel.
//
// One warp for each superpixel. A lane sums 12 of the 384 features, as three ushort4, so the warp reads a
// patch in three full transactions. To find the superpixel's patches, each lane probes one of 32 candidates.

constexpr int FEATURES = 384, PROBES = 4, PARTS = 3;

struct Sums {
    u64 values[PARTS][4];
    i64 weight;

    __device__ void add(const ushort4* __restrict__ features, int patch, u32 by) {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const ushort4 four = features[(i64)patch * (FEATURES / 4) + WARP * part + threadIdx.x];
            values[part][0] += (u64)by * four.x, values[part][1] += (u64)by * four.y;
            values[part][2] += (u64)by * four.z, values[part][3] += (u64)by * four.w;
        }
        weight += by;
    }

    __device__ u8 root(int part, int index) const {
        return (int)sqrt((double)values[part][index] / (double)weight);
    }

    __device__ void write(uchar4* __restrict__ descriptor) const {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            descriptor[WARP * part + threadIdx.x] =
                make_uchar4(root(part, 0), root(part, 1), root(part, 2), root(part, 3));
        }
    }
};

// The patches along one axis that lie within a radius of a center.
struct Near {
    int first, count;

    __device__ Near(int center, int radius_px, int step_px, int patches)
        : first(max(center - radius_px, 0) / step_px),
          count(min((center + radius_px) / step_px + 1, patches) - first) {}
};

__device__ __forceinline__ Sums tent_sums(const ushort4* __restrict__ features, int rows, int columns, int x,
                                          int y, int radius_px, int step_px) {
    Sums sums = {};
    const Near ys(y, radius_px, step_px, rows), xs(x, radius_px, step_px, columns);
    for (int row = ys.first; row < ys.first + ys.count; ++row) {
        const int down = max(radius_px - abs(row * step_px + step_px / 2 - y), 0);
        for (int column = xs.first; column < xs.first + xs.count; ++column) {
            const int across = max(radius_px - abs(column * step_px + step_px / 2 - x), 0);
            sums.add(features, row * columns + column, down * across);
        }
    }
    return sums;
}

extern "C" __global__ void pool_patches(const ushort4* __restrict__ features, int rows, int columns,
                                        const int4* __restrict__ probed, const i64* __restrict__ totals,
                                        const i32* __restrict__ wanted, int count, int step_px,
                                        int least_probes, int reach_px, int context_px,
                                        uchar4* __restrict__ descriptors) {
    const int index = blockIdx.x * blockDim.y + threadIdx.y;
    if (index >= count) return;
    const int label = wanted[index];
    const i64* total = totals + 8 * (i64)label;
    const int x = total[4] / (2 * total[0]), y = total[5] / (2 * total[0]);

    Sums sums = {};
    const Near ys(y, reach_px, step_px, rows), xs(x, reach_px, step_px, columns);
    for (int first = 0; first < ys.count * xs.count; first += WARP) {
        const int candidate = first + threadIdx.x;
        const int row = ys.first + candidate / xs.count, column = xs.first + candidate % xs.count;
        int hits = 0;
        if (candidate < ys.count * xs.count) {
#pragma unroll
            for (int line = 0; line < PROBES; ++line) {
                const int4 four = probed[(i64)(PROBES * row + line) * columns + column];
                hits += (four.x == label) + (four.y == label) + (four.z == label) + (four.w == label);
            }
        }
        for (u32 found = __ballot_sync(FULL_WARP, hits >= least_probes); found; found &= found - 1) {
            const int lane = __ffs(found) - 1;
            const int patch = __shfl_sync(FULL_WARP, row * columns + column, lane);
            sums.add(features, patch, __shfl_sync(FULL_WARP, hits, lane));
        }
    }
    if (!sums.weight) sums = tent_sums(features, rows, columns, x, y, step_px, step_px);

    uchar4* descriptor = descriptors + (i64)index * (context_px ? 2 : 1) * (FEATURES / 4);
    sums.write(descriptor);
    if (context_px)
        tent_sums(features, rows, columns, x, y, context_px, step_px).write(descriptor + FEATURES / 4);
}
