// Placed in front of every kernel file. Bare NVRTC has no standard headers.
typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int WARP = 32;
constexpr u32 FULL_WARP = 0xffffffffu;

template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
    return value;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ u32 warp_sum(u32 value) { return __reduce_add_sync(FULL_WARP, value); }
__device__ __forceinline__ int warp_sum(int value) { return __reduce_add_sync(FULL_WARP, value); }
#endif

__device__ __forceinline__ int clamp(int value, int low, int high) { return min(max(value, low), high); }

// The densities of the pixel nearest to a place, in thousandths, from a table of each channel's values.
struct Dyes {
    int red, green, blue, dab;

    __device__ __forceinline__ Dyes(const u8* rgb, int height, int width, int y, int x, const i32* densities) {
        const u8* pixel = rgb + 3 * ((i64)clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1));
        red = densities[pixel[0]], green = densities[256 + pixel[1]], blue = densities[512 + pixel[2]];
        dab = (9 * red - 62 * green + 125 * blue) >> 6;
    }
    // Grey, blue or green. Any color with DAB in it lets more red through than one of the others.
    __device__ __forceinline__ bool is_cold() const { return 7 * max(green, blue) < 8 * red + 80; }
    // Redder than any mixture of hematoxylin and DAB.
    __device__ __forceinline__ bool is_red() const { return 6 * green > 5 * (red + blue); }
};
