// Connected superpixels. The first three kernels find the pieces by union-find, one thread a pixel in flat
// order; a warp's runs of one label start out joined, so only their ends need atomics. The others take one
// block a cell, whose threads stride over its pixels in x and y.
#ifndef OWN_CELL
#define OWN_CELL 5
#define COLOR_LIMITS 0x402010  // One a byte, from the lowest.
#define PLANE_BYTES 2500
#endif

constexpr int JOINS_LEFT = 1, JOINS_UP = 2;
constexpr int NO_LABEL = 15;
constexpr int MOST_THREADS = 1024;  // For a large cell. As a bound, it leaves each thread its registers.

// The lane at which this lane's run starts, given each lane's JOINS_LEFT.
__device__ __forceinline__ int run_start(u32 joining) {
    return 31 - __clz((~joining | 1) & FULL_WARP >> (31 - threadIdx.x % WARP));
}

// Parents only ever fall, and stay in their piece, so a stale one is merely a longer way up.
__device__ __forceinline__ int find_root(const int* parents, int pixel) {
    for (int parent = parents[pixel]; parent != pixel; parent = parents[pixel]) pixel = parent;
    return pixel;
}

__device__ __forceinline__ void unite(int* parents, int first, int second) {
    while (first != second) {
        first = find_root(parents, first), second = find_root(parents, second);
        if (first == second) return;
        int low = min(first, second), high = max(first, second);
        first = low, second = atomicMin(&parents[high], low);
        if (second == high) return;
    }
}

extern "C" __global__ void link_runs(
    const u8* __restrict__ choices, u32 pixels, u32 width, u32 cell, u8* __restrict__ joins,
    int* __restrict__ parents, int* __restrict__ areas) {
    u32 pixel = blockIdx.x * blockDim.x + threadIdx.x, x = pixel % width, y = pixel / width;
    bool left = false, up = false;
    if (pixel < pixels) {
        // Across a cell's edge, the same label is the choice one column, or one row, further on.
        int choice = choices[pixel];
        left = x > 0 && choices[pixel - 1] == choice + (x % cell == 0);
        up = y > 0 && choices[pixel - width] == choice + 4 * (y % cell == 0);
    }
    int start = run_start(__ballot_sync(FULL_WARP, left));
    if (pixel >= pixels) return;
    joins[pixel] = left * JOINS_LEFT | up * JOINS_UP;
    parents[pixel] = pixel - threadIdx.x % WARP + start;
    areas[pixel] = 0;
}

extern "C" __global__ void merge_runs(const u8* __restrict__ joins, u32 pixels, u32 width, int* parents) {
    u32 pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    int own = joins[pixel];
    if (own & JOINS_LEFT && threadIdx.x % WARP == 0) unite(parents, pixel, pixel - 1);
    // Where two runs lie on each other, the first column of the overlap joins them.
    if (own & JOINS_UP && !(own & JOINS_LEFT && joins[pixel - 1] & JOINS_UP)) unite(parents, pixel, pixel - width);
}

// Afterwards every pixel's parent is its piece's root, and the root has the area.
extern "C" __global__ void measure_pieces(const u8* __restrict__ joins, u32 pixels, int* parents, int* areas) {
    u32 pixel = blockIdx.x * blockDim.x + threadIdx.x;
    int lane = threadIdx.x % WARP, root = 0;
    u32 joining = __ballot_sync(FULL_WARP, pixel < pixels && joins[pixel] & JOINS_LEFT);
    int start = run_start(joining);
    if (pixel < pixels && lane == start) {
        root = find_root(parents, pixel);
        atomicAdd(&areas[root], __ffs(~(joining >> lane >> 1)));
    }
    root = __shfl_sync(FULL_WARP, root, start);
    if (pixel < pixels) parents[pixel] = root;
}

struct Cell {
    int row, column, columns, height, width, pitch, corner;

    __device__ __forceinline__ Cell(int image_height, int image_width, int cell) {
        columns = (image_width - 1) / cell + 1, row = blockIdx.x / columns, column = blockIdx.x % columns;
        height = min(cell, image_height - row * cell), width = min(cell, image_width - column * cell);
        pitch = image_width, corner = row * cell * image_width + column * cell;
    }

    __device__ __forceinline__ int label_of(int choice) const {
        return (row + (choice >> 2 & 3) - 1) * columns + column + (choice & 3) - 1;
    }

    template <typename Visit>
    __device__ __forceinline__ void for_pixels(Visit visit) const {
        for (int y = threadIdx.y; y < height; y += blockDim.y)
            for (int x = threadIdx.x; x < width; x += blockDim.x) visit(x, y, corner + y * pitch + x);
    }
};

// A label's winner is the greatest (area, inverted pixel index) in its home cell, or stays 0.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) choose_pieces(
    const u8* __restrict__ choices, const int* __restrict__ roots, const int* __restrict__ areas, int height,
    int width, int cell_px, u64* __restrict__ winners) {
    u64 best = 0;
    Cell(height, width, cell_px).for_pixels([&](int, int, int pixel) {
        if (choices[pixel] == OWN_CELL) best = max(best, (u64)areas[roots[pixel]] << 32 | (u32)~pixel);
    });
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(FULL_WARP, best, step));
    if ((threadIdx.y * blockDim.x + threadIdx.x) % WARP == 0) atomicMax(&winners[blockIdx.x], best);
}

// The cell goes to and fro between two planes of choices, which have a rim without labels.
// `pixels` holds the colors, and at the end the labels.
__device__ __forceinline__ void grow(
    const Cell& cell, int cell_px, const u8* choices, const int* roots, const u64* winners, const int* colors,
    u8* here, u8* there, int* pixels) {
    __shared__ int kept_roots[12], center_colors[12];
    int thread = threadIdx.y * blockDim.x + threadIdx.x, pitch = cell.width + 2;
    if (thread < 12) {
        u32 label = cell.label_of(thread);
        u64 winner = label < gridDim.x ? winners[label] : 0;
        kept_roots[thread] = winner ? roots[~(u32)winner] : -1;
        center_colors[thread] = winner ? colors[label] : 0;
    }
    for (int i = thread; i < pitch * (cell.height + 2); i += blockDim.x * blockDim.y) here[i] = there[i] = NO_LABEL;
    here += pitch + 1, there += pitch + 1;
    __syncthreads();

    bool has_stray = false;
    cell.for_pixels([&](int x, int y, int pixel) {
        int choice = choices[pixel];
        if (roots[pixel] == kept_roots[choice]) here[y * pitch + x] = choice;
        else has_stray = true;
    });
    // The stage after the last limit accepts any color.
    for (int stage = 0; stage < 4 && __syncthreads_or(has_stray); stage++) {
        u32 limit = stage < 3 ? COLOR_LIMITS >> 8 * stage & 255 : ~0u;
        for (int round = 0; round < cell_px || stage == 3; round++) {
            bool took = has_stray = false;
            cell.for_pixels([&](int x, int y, int pixel) {
                int at = y * pitch + x, choice = here[at];
                if (choice == NO_LABEL) {
                    int around[4] = {here[at - pitch], here[at - 1], here[at + 1], here[at + pitch]};
#pragma unroll
                    for (int other : around)
                        if (other < choice && __vsadu4(pixels[pixel], center_colors[other]) <= limit) choice = other;
                    took |= choice != NO_LABEL, has_stray |= choice == NO_LABEL;
                }
                there[at] = choice;
            });
            u8* done = there;
            there = here, here = done;
            if (!__syncthreads_or(took)) break;
        }
    }
    cell.for_pixels([&](int x, int y, int pixel) {
        int choice = here[y * pitch + x];
        pixels[pixel] = cell.label_of(choice == NO_LABEL ? OWN_CELL : choice);
    });
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) grow_cells(
    const u8* __restrict__ choices, const int* __restrict__ roots, const u64* __restrict__ winners,
    const int* __restrict__ colors, int height, int width, int cell_px, int* __restrict__ pixels) {
    __shared__ u8 planes[2][PLANE_BYTES];
    grow(Cell(height, width, cell_px), cell_px, choices, roots, winners, colors, planes[0], planes[1], pixels);
}

// For cells too large for shared memory.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) grow_large_cells(
    const u8* __restrict__ choices, const int* __restrict__ roots, const u64* __restrict__ winners,
    const int* __restrict__ colors, int height, int width, int cell_px, int* __restrict__ pixels, u8* planes,
    i64 plane_bytes) {
    planes += 2 * plane_bytes * blockIdx.x;
    grow(Cell(height, width, cell_px), cell_px, choices, roots, winners, colors, planes, planes + plane_bytes, pixels);
}

// A label that is in use has a pixel in its home cell.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) find_used(
    const int* __restrict__ labels, int height, int width, int cell_px, int* __restrict__ used) {
    bool found = false;
    Cell(height, width, cell_px).for_pixels([&](int, int, int pixel) { found |= labels[pixel] == blockIdx.x; });
    found = __syncthreads_or(found);
    if (threadIdx.x == 0 && threadIdx.y == 0) used[blockIdx.x] = found;
}

// One thread for four pixels.
extern "C" __global__ void renumber(const int* __restrict__ used_so_far, u32 pixels, int* __restrict__ labels) {
    u32 first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    auto number = [&](int label) { return used_so_far[label] - 1; };
    if (first + 4 <= pixels) {
        int4 old = *(int4*)(labels + first);
        *(int4*)(labels + first) = make_int4(number(old.x), number(old.y), number(old.z), number(old.w));
    } else {
        for (u32 pixel = first; pixel < pixels; pixel++) labels[pixel] = number(labels[pixel]);
    }
}
