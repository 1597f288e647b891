// sRGB to packed 8-bit Lab. A thread converts four pixels at a time: three words in, one int4 out.
// A block takes BLOCK_PX pixels in a row, enough to pay for copying the tables to shared memory.
#ifndef XYZ_BITS
#define XYZ_BITS 13
#define FRACTION_BITS 8
#define ROOT_BITS 14
#define BLOCK_PX 16384
#endif

constexpr int ROOTS = 1 << XYZ_BITS;
constexpr int ONE = 1 << ROOT_BITS;

struct Tables {
    u64 xyz[3 * 256];
    alignas(16) i16 root[ROOTS];

    __device__ __forceinline__ int root_of(u64 summed, int axis) const {
        return root[summed >> (axis * (XYZ_BITS + FRACTION_BITS) + FRACTION_BITS) & (ROOTS - 1)];
    }

    __device__ __forceinline__ int lab(u32 rgb) const {
        u64 summed = xyz[rgb & 255] + xyz[256 + (rgb >> 8 & 255)] + xyz[512 + (rgb >> 16 & 255)];
        int x = root_of(summed, 0), y = root_of(summed, 1), z = root_of(summed, 2);
        int lightness = (232 * y - 32 * ONE + ONE / 2) >> ROOT_BITS;
        int a = (500 * (x - y) + 128 * ONE + ONE / 2) >> ROOT_BITS;
        int b = (200 * (y - z) + 128 * ONE + ONE / 2) >> ROOT_BITS;
        return lightness | a << 8 | b << 16;
    }
};

extern "C" __global__ void packed_lab(
    const u8* __restrict__ rgb, const u64* __restrict__ xyz, const i16* __restrict__ root, i64 pixels,
    int* __restrict__ lab) {
    __shared__ Tables tables;
    for (int i = threadIdx.x; i < 3 * 256; i += blockDim.x) tables.xyz[i] = xyz[i];
    for (int i = threadIdx.x; i < ROOTS / 8; i += blockDim.x) ((int4*)tables.root)[i] = ((const int4*)root)[i];
    __syncthreads();

    i64 first = (i64)blockIdx.x * BLOCK_PX;
    int count = min(pixels - first, (i64)BLOCK_PX);
    rgb += 3 * first;
    lab += first;
    // Rows sliced from a larger image may start at any address.
    int quads = (u64)rgb % 4 == 0 ? count / 4 : 0;
#pragma unroll 2
    for (int i = threadIdx.x; i < quads; i += blockDim.x) {
        const u32* words = (const u32*)rgb + 3 * i;
        u32 low = words[0], middle = words[1], high = words[2];
        ((int4*)lab)[i] = make_int4(
            tables.lab(low), tables.lab(__funnelshift_r(low, middle, 24)),
            tables.lab(__funnelshift_r(middle, high, 16)), tables.lab(high >> 8));
    }
    for (int i = 4 * quads + threadIdx.x; i < count; i += blockDim.x)
        lab[i] = tables.lab(rgb[3 * i] | rgb[3 * i + 1] << 8 | rgb[3 * i + 2] << 16);
}
