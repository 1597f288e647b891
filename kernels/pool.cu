// The filters and interpolate give a thread four neighboring units, which it moves in one access.

__device__ __forceinline__ void store(int4* target, int4 value, bool adds) {
    const int4 old = adds ? *target : make_int4(0, 0, 0, 0);
    *target = make_int4(old.x + value.x, old.y + value.y, old.z + value.z, old.w + value.w);
}

// A walk along a line that is mirrored at its ends.
struct Mirrored {
    int folded, length;

    __device__ Mirrored(int start, int length) : folded((start % (2 * length) + 2 * length) % (2 * length)), length(length) {}

    __device__ int next() {
        const int at = min(folded, 2 * length - 1 - folded);
        folded = folded + 1 < 2 * length ? folded + 1 : 0;
        return at;
    }
};

// Filters (planes, length, quads) along its middle axis, mirrored at the ends. y is the plane. The target has
// the lines under every `step`th point from `first` on, of which `per_cell` lie on one line.
template <typename Quad>
__device__ int4 filtered(const Quad* __restrict__ source, const i32* __restrict__ taps, int reach, int length,
                         int quads, int first, int step, int per_cell, int index) {
    const Quad* column = source + (i64)blockIdx.y * length * quads + index % quads;
    Mirrored line((first + index / quads * step) / per_cell - reach, length);
    int4 total = make_int4(128, 128, 128, 128);
    for (int tap = 0; tap <= 2 * reach; ++tap) {
        const Quad value = column[(i64)line.next() * quads];
        const int weight = taps[tap];
        total.x += weight * value.x, total.y += weight * value.y, total.z += weight * value.z, total.w += weight * value.w;
    }
    return make_int4(total.x >> 8, total.y >> 8, total.z >> 8, total.w >> 8);
}

extern "C" __global__ void filter_lines(const int4* source, const i32* taps, int reach, int length, int quads,
                                        int first, int count, bool adds, int4* __restrict__ target) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count * quads) return;
    const int4 value = filtered(source, taps, reach, length, quads, first, 1, 1, index);
    store(target + (i64)blockIdx.y * count * quads + index, value, adds);
}

template <typename Quad>
__device__ void filter_at(const Quad* source, const i32* taps, int reach, int length, int quads, int first,
                          int step, int per_cell, int count, Quad* __restrict__ target) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count * quads) return;
    const int4 value = filtered(source, taps, reach, length, quads, first, step, per_cell, index);
    Quad narrowed;
    narrowed.x = value.x, narrowed.y = value.y, narrowed.z = value.z, narrowed.w = value.w;
    target[(i64)blockIdx.y * count * quads + index] = narrowed;
}

extern "C" __global__ void filter_int8_at(const char4* source, const i32* taps, int reach, int length, int quads,
                                          int first, int step, int per_cell, int count, char4* target) {
    filter_at(source, taps, reach, length, quads, first, step, per_cell, count, target);
}

extern "C" __global__ void filter_int32_at(const int4* source, const i32* taps, int reach, int length, int quads,
                                           int first, int step, int per_cell, int count, int4* target) {
    filter_at(source, taps, reach, length, quads, first, step, per_cell, count, target);
}

// One thread for each point.
extern "C" __global__ void grid_points(const short2* __restrict__ offsets, int columns, int count, int x0, int y0,
                                       int step, int2* __restrict__ points) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    points[index] = make_int2(x0 + index % columns * step + offsets[index].x, y0 + index / columns * step + offsets[index].y);
}

__device__ __forceinline__ int4 blend(int4 a, int4 b, int share) {
    const int rest = 256 - share;
    return make_int4((a.x * rest + b.x * share + 128) >> 8, (a.y * rest + b.y * share + 128) >> 8,
                     (a.z * rest + b.z * share + 128) >> 8, (a.w * rest + b.w * share + 128) >> 8);
}

extern "C" __global__ void interpolate(const int4* __restrict__ grid, const int2* __restrict__ points, int columns,
                                       int rows, int quads, int count, bool adds, int4* __restrict__ values) {
    const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= (i64)count * quads) return;
    const int2 point = points[index / quads];
    const int x = clamp(point.x, 0, 256 * (columns - 1)), y = clamp(point.y, 0, 256 * (rows - 1));
    const int4* upper = grid + (i64)((y >> 8) * columns + (x >> 8)) * quads + index % quads;
    const int4* lower = upper + (y & 255 ? columns * quads : 0);
    const int right = x & 255 ? quads : 0;
    const int4 above = blend(upper[0], upper[right], x & 255), below = blend(lower[0], lower[right], x & 255);
    store(values + index, blend(above, below, y & 255), adds);
}
