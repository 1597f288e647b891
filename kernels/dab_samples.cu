constexpr int STEP = 4, BLACK = 252, GREY = 253, OTHER_DYE = 254, EMPTY = 255, DULL = 256;
constexpr int CLEAR = 30, FAINT = 100, DARK = 300, OPAQUE = 1200;

__device__ __forceinline__ int sample_of(const Dyes& dyes, int leak) {
    const int red = dyes.red, green = dyes.green, blue = dyes.blue, dab = dyes.dab;
    if (red + green + blue < CLEAR) return EMPTY;
    if (leak * dab <= max((3 * (red + green) - 2 * dab) >> 2, 0)) return 0;
    if (dab < FAINT) return (dab + 5) / 10;
    if (dyes.is_red() || 3 * green < red + blue || 10 * red < blue) return OTHER_DYE;
    if (!dyes.is_cold()) return min(dab + 5, 2500) / 10 + (5 * blue < 9 * red ? DULL : 0);
    const bool is_grey = blue >= DARK && 10 * blue >= 9 * red && 21 * green <= 11 * (red + blue);
    return blue >= OPAQUE ? BLACK : is_grey ? GREY : 0;
}

// One thread for each square: it hashes the square's place to one of its pixels, and unmixes that.
extern "C" __global__ void dab_samples(const u8* __restrict__ rgb, const i32* __restrict__ densities, int height,
                                       int width, int first_column, int first_row, int leak, u32 by_column, u32 by_row,
                                       u32 scramble, u16* __restrict__ samples) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (STEP * column >= width || STEP * row >= height) return;
    const u32 mixed = (u32)(first_column + column) * by_column + (u32)(first_row + row) * by_row;
    const int place = (mixed ^ mixed >> 15) * scramble >> 28;
    const Dyes dyes(rgb, height, width, STEP * row + place / STEP, STEP * column + place % STEP, densities);
    samples[(i64)row * ((width + STEP - 1) / STEP) + column] = sample_of(dyes, leak);
}
