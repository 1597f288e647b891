// Both kernels give a thread four neighboring units, which it moves in one 16-byte access.

// Filters (planes, length, quads) along its middle axis, mirrored at the ends. y is the plane.
extern "C" __global__ void filter_lines(const int4* __restrict__ source, const i32* __restrict__ taps, int reach,
                                        int length, int quads, int first, int count, int4* __restrict__ target) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count * quads) return;
    const int4* column = source + (i64)blockIdx.y * length * quads + index % quads;
    int folded = ((first + index / quads - reach) % (2 * length) + 2 * length) % (2 * length);
    int4 total = make_int4(128, 128, 128, 128);
    for (int tap = 0; tap <= 2 * reach; ++tap) {
        const int4 value = column[(i64)min(folded, 2 * length - 1 - folded) * quads];
        const int weight = taps[tap];
        total.x += weight * value.x, total.y += weight * value.y, total.z += weight * value.z, total.w += weight * value.w;
        folded = folded + 1 < 2 * length ? folded + 1 : 0;
    }
    target[(i64)blockIdx.y * count * quads + index] = make_int4(total.x >> 8, total.y >> 8, total.z >> 8, total.w >> 8);
}

__device__ __forceinline__ int4 blend(int4 a, int4 b, int share) {
    const int rest = 256 - share;
    return make_int4((a.x * rest + b.x * share + 128) >> 8, (a.y * rest + b.y * share + 128) >> 8,
                     (a.z * rest + b.z * share + 128) >> 8, (a.w * rest + b.w * share + 128) >> 8);
}

extern "C" __global__ void interpolate(const int4* __restrict__ grid, const int2* __restrict__ points, int columns,
                                       int rows, int quads, int count, int4* __restrict__ values) {
    const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= (i64)count * quads) return;
    const int2 point = points[index / quads];
    const int x = clamp(point.x, 0, 256 * (columns - 1)), y = clamp(point.y, 0, 256 * (rows - 1));
    const int4* upper = grid + (i64)((y >> 8) * columns + (x >> 8)) * quads + index % quads;
    const int4* lower = upper + (y & 255 ? columns * quads : 0);
    const int right = x & 255 ? quads : 0;
    values[index] = blend(blend(upper[0], upper[right], x & 255), blend(lower[0], lower[right], x & 255), y & 255);
}
