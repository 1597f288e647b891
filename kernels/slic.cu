// SLIC's k-means. A warp takes a tile of up to 16 x 16 pixels of one cell; a lane takes 8 lines of one column.
// The warp lays out the nine candidates in shared memory, so that a score costs three multiply-adds and one
// add-and-minimum. It is 16 times the squared distance, less the pixel's own squared color, with the choice
// in the four low bits. Sums are reduced in the warp and reach the centers as integer atomics.
#ifndef SUBDIVISIONS
#define SUBDIVISIONS 16
#define SPATIAL_CAP 48000000
#define WARPS 4
#endif

constexpr int TILE = 16;
constexpr int LINES = TILE * TILE / WARP;

// Positions count from the corner of the 3 x 3 cells around the home cell.
struct alignas(16) Center {
    int4 color;  // The factors of the pixel's three bytes, and the constant.
    int x, y;
};

struct alignas(16) Sums {
    u64 lightness, b, a, y, count, x;
};

struct Tile {
    int row, column, left, top;  // The cell, and the tile's corner in it.
    int x, first_y, lines;       // This lane's pixels, in the tile.
    i64 first_pixel;
};

struct Grid {
    int height, width, cell, rows, columns;

    __device__ __forceinline__ bool find_tile(Tile& tile) const {
        u32 index = blockIdx.x * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
        u32 across = (min(cell, width) + TILE - 1) / TILE, down = (min(cell, height) + TILE - 1) / TILE;
        u32 tile_row = index / (columns * across), tile_column = index % (columns * across);
        tile.row = tile_row / down, tile.top = tile_row % down * TILE;
        tile.column = tile_column / across, tile.left = tile_column % across * TILE;
        if (tile.row >= rows) return false;
        tile.x = lane % TILE, tile.first_y = lane / TILE * LINES;
        int x = tile.left + tile.x, y = tile.top + tile.first_y;
        tile.lines = x < min(cell, width - tile.column * cell) ? min(cell, height - tile.row * cell) - y : 0;
        tile.first_pixel = (i64)(tile.row * cell + y) * width + tile.column * cell + x;
        return true;
    }
};

struct Candidates {
    int4 color[9];
    int by_axis[9][2][TILE];  // What each column, and each line, adds to the score.
};

__device__ __forceinline__ void load_pixels(const int* lab, Grid grid, const Tile& tile, int (&pixels)[LINES]) {
#pragma unroll
    for (int i = 0; i < LINES; i++) pixels[i] = i < tile.lines ? lab[tile.first_pixel + (i64)i * grid.width] : 0;
}

__device__ __forceinline__ void choose(
    const Center* centers, Grid grid, float weight, const Tile& tile, const int (&pixels)[LINES], int (&best)[LINES]) {
    __shared__ Candidates shared[WARPS];
    Candidates& candidates = shared[threadIdx.x / WARP];
    int axis = threadIdx.x % WARP / TILE;
#pragma unroll
    for (int k = 0; k < 9; k++) {
        // Beyond the grid, the nearest center stands in a second time.
        int down = clamp(k / 3, 1 - tile.row, grid.rows - tile.row);
        int across = clamp(k % 3, 1 - tile.column, grid.columns - tile.column);
        Center center = centers[(tile.row + down - 1) * grid.columns + tile.column + across - 1];
        int corner = axis ? tile.top + (2 - down) * grid.cell : tile.left + (2 - across) * grid.cell;
        float distance = (corner + tile.x) * SUBDIVISIONS - (axis ? center.y : center.x);
        int score = (int)fminf(distance * distance * weight, (float)SPATIAL_CAP) << 4;
        candidates.by_axis[k][axis][tile.x] = axis ? score : score + center.color.w + 4 * down + across;
        if (threadIdx.x % WARP == 0) candidates.color[k] = center.color;
    }
    __syncwarp();
#pragma unroll
    for (int k = 0; k < 9; k++) {
        int4 color = candidates.color[k];
        int by_column = candidates.by_axis[k][0][tile.x];
        const int4* by_line = (const int4*)&candidates.by_axis[k][1][tile.first_y];
        int4 upper = by_line[0], lower = by_line[1];
        int lines[LINES] = {upper.x, upper.y, upper.z, upper.w, lower.x, lower.y, lower.z, lower.w};
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            int pixel = pixels[i];
            int score = by_column + color.x * (pixel & 255) + color.y * (pixel >> 8 & 255) + color.z * (pixel >> 16);
            best[i] = k ? min(best[i], score + lines[i]) : score + lines[i];
        }
    }
}

// Two 16-bit sums a word: (L, b), and (a, y) with the count in the five top bits.
__device__ __forceinline__ uint2 added(uint2 sums, int pixel, int y) {
    return make_uint2(sums.x + (pixel & 0x00ff00ff), sums.y + ((pixel >> 8 & 255) | y << 16 | 1 << 27));
}

// Lanes 3 k to 3 k + 2 each keep two of candidate k's six sums, and later add them to its center.
struct Share {
    u32 pair = 0, count = 0;

    __device__ __forceinline__ void reduce(int k, uint2 column, const Tile& tile) {
        u32 lb = warp_sum(column.x), ay = warp_sum(column.y & 0x07ffffff);
        u32 nx = warp_sum((column.y >> 27) * (1 | tile.x << 16));
        u32 part = threadIdx.x % WARP - 3 * k;
        if (part < 3) pair = part == 0 ? lb : part == 1 ? ay : nx, count = nx & 0xffff;
    }

    __device__ __forceinline__ void add_to(Sums* sums, Grid grid, const Tile& tile) const {
        if (!count) return;
        int lane = threadIdx.x % WARP, part = lane % 3, down = lane / 9, across = lane / 3 % 3;
        u64* fields = &sums[(tile.row + down - 1) * grid.columns + tile.column + across - 1].lightness + 2 * part;
        int top = tile.top + (2 - down) * grid.cell, left = tile.left + (2 - across) * grid.cell;
        int corner = part == 0 ? 0 : part == 1 ? top : left;
        atomicAdd(fields, (u64)(pair & 0xffff));
        atomicAdd(fields + 1, (pair >> 16) + (u64)count * corner);
    }
};

extern "C" __global__ void __launch_bounds__(WARPS * WARP) sum_cells(
    const int* __restrict__ lab, int height, int width, int cell, int rows, int columns, Sums* __restrict__ sums) {
    Grid grid{height, width, cell, rows, columns};
    Tile tile;
    if (!grid.find_tile(tile)) return;
    int pixels[LINES];
    load_pixels(lab, grid, tile, pixels);
    uint2 column = make_uint2(0, 0);
#pragma unroll
    for (int i = 0; i < LINES; i++)
        if (i < tile.lines) column = added(column, pixels[i], tile.first_y + i);
    Share share;
    share.reduce(4, column, tile);
    share.add_to(sums, grid, tile);
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP) assign_and_sum(
    const int* __restrict__ lab, int height, int width, int cell, int rows, int columns, float weight,
    const Center* __restrict__ centers, Sums* __restrict__ sums) {
    // A thread's own sums by candidate: registers cannot be indexed.
    __shared__ uint2 by_candidate[9][WARPS * WARP];
    Grid grid{height, width, cell, rows, columns};
    Tile tile;
    if (!grid.find_tile(tile)) return;
    int pixels[LINES], best[LINES];
    load_pixels(lab, grid, tile, pixels);
    choose(centers, grid, weight, tile, pixels, best);
#pragma unroll
    for (int k = 0; k < 9; k++) by_candidate[k][threadIdx.x] = make_uint2(0, 0);
#pragma unroll
    for (int i = 0; i < LINES; i++) {
        uint2& column = by_candidate[(best[i] & 15) - (best[i] >> 2 & 3)][threadIdx.x];
        if (i < tile.lines) column = added(column, pixels[i], tile.first_y + i);
    }
    Share share;
#pragma unroll
    for (int k = 0; k < 9; k++) share.reduce(k, by_candidate[k][threadIdx.x], tile);
    share.add_to(sums, grid, tile);
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP) assign(
    const int* __restrict__ lab, int height, int width, int cell, int rows, int columns, float weight,
    const Center* __restrict__ centers, u8* __restrict__ choices) {
    Grid grid{height, width, cell, rows, columns};
    Tile tile;
    if (!grid.find_tile(tile)) return;
    int pixels[LINES], best[LINES];
    load_pixels(lab, grid, tile, pixels);
    choose(centers, grid, weight, tile, pixels, best);
#pragma unroll
    for (int i = 0; i < LINES; i++)
        if (i < tile.lines) choices[tile.first_pixel + (i64)i * width] = best[i] & 15;
}

// One thread a center. It clears the sums for the next iteration; a center without pixels stays.
extern "C" __global__ void move_centers(
    Sums* __restrict__ sums, int count, Center* __restrict__ centers, int* __restrict__ colors) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    Sums total = sums[index];
    if (!total.count) return;
    sums[index] = Sums{};
    auto mean = [&](u64 sum, int scale) { return (int)((sum * scale + total.count / 2) / total.count); };
    // L is stored doubled.
    int lightness = mean(total.lightness, SUBDIVISIONS / 2);
    int a = mean(total.a, SUBDIVISIONS), b = mean(total.b, SUBDIVISIONS), factor = -2 * 16 * SUBDIVISIONS;
    int squared = lightness * lightness + a * a + b * b;
    int4 color = make_int4(factor / 2 * lightness, factor * a, factor * b, 16 * squared);
    centers[index] = Center{color, mean(total.x, SUBDIVISIONS), mean(total.y, SUBDIVISIONS)};
    colors[index] = (lightness + 4) >> 3 | (a + 8) >> 4 << 8 | (b + 8) >> 4 << 16;
}
