// One phase of a boundary sweep, in two launches that need nothing from the host.
//
// propose: one thread for each block of the phase, a warp along a row. Most leave after reading one byte of
// state. The others divide out the means of the two or three superpixels at hand (cheaper than a third launch
// that would store them), and append their move to a list.
// apply: a fixed grid strides over that list, whose length only the device knows.
//
// `leaving` holds the area that would leave each superpixel, then the length of the list. Phases take turns
// with two of them, and `apply` clears the other one.
#ifndef OPPONENT
#define OPPONENT 0
#endif
#ifdef SINGLE_PIXELS
typedef u8 Color;
#else
typedef i32 Color;
#endif

constexpr int MEAN_STEPS = 16, COLOR_WEIGHT = 4096;
constexpr int PENDING = 1, VISITED = 2;

struct Axes {
    i64 a, b, c;
};

struct Block {
    int area, x, y;
    Axes color;
};

__device__ __forceinline__ Axes on_axes(i64 red, i64 green, i64 blue) {
    if (OPPONENT) return {4 * (red + 2 * green + blue), 40 * (red - green), 20 * (red + green - 2 * blue)};
    return {MEAN_STEPS * red, MEAN_STEPS * green, MEAN_STEPS * blue};
}

// Exact: the quotient of two integers below 2^53 never rounds to a whole number.
__device__ __forceinline__ int mean(i64 sum, i64 area) {
    return (int)floor((double)(sum + area / 2) / (double)area);
}

// The block's energy about a superpixel's means, less a part that is the same for every superpixel.
__device__ __forceinline__ i64 cost(const i64* __restrict__ totals, int label, const Block& block,
                                    i64 position_weight) {
    const longlong2* total = (const longlong2*)totals + 4 * (i64)label;
    const longlong2 area_red = total[0], green_blue = total[1], twice = total[2];
    const i64 area = area_red.x;
    const Axes sums = on_axes(area_red.y, green_blue.x, green_blue.y);
    const int a = mean(sums.a, area), b = mean(sums.b, area), c = mean(sums.c, area);
    const i64 dx = mean(MEAN_STEPS / 2 * twice.x, area) - block.x,
              dy = mean(MEAN_STEPS / 2 * twice.y, area) - block.y;
    const i64 color = (i64)block.area * (a * a + b * b + c * c) -
                      2 * (a * block.color.a + b * block.color.b + c * block.color.c);
    return COLOR_WEIGHT * color + position_weight * block.area * (dx * dx + dy * dy);
}

extern "C" __global__ void propose(int phase, int is_first_sweep, int rows, int columns, int state_columns,
                                   int count, const i32* __restrict__ y_edges,
                                   const i32* __restrict__ x_edges, const Color* __restrict__ colors,
                                   const i32* __restrict__ labels, const i64* __restrict__ totals,
                                   u8* __restrict__ state, int4* __restrict__ moves,
                                   i32* __restrict__ leaving, const u8* __restrict__ movable,
                                   const u8* __restrict__ may_leave, i64 position_weight,
                                   i64 boundary_weight) {
    const int column = 2 * (blockIdx.x * blockDim.x + threadIdx.x) + phase % 2;
    const int row = 2 * (blockIdx.y * blockDim.y + threadIdx.y) + phase / 2;
    if (row >= rows || column >= columns) return;
    u8* mark = state + (i64)(row + 1) * state_columns + column + 1;
    const int marked = *mark;
    if (!is_first_sweep && !(marked & PENDING)) return;

    // Beyond the image a neighbor repeats this block or a side, and a corner counts only where both sides do.
    const int at = row * columns + column;
    const int up = row > 0 ? -columns : 0, down = row < rows - 1 ? columns : 0;
    const int back = column > 0 ? -1 : 0, on = column < columns - 1 ? 1 : 0;
    const int own = labels[at];
    int north = labels[at + up], east = labels[at + on], south = labels[at + down], west = labels[at + back];
    int untried = (north != own) | (east != own) << 1 | (south != own) << 2 | (west != own) << 3;
    const bool is_visited = untried && movable[own];
    *mark = is_visited ? VISITED : marked & VISITED;
    if (!is_visited) return;
    north = up ? north : -1, east = on ? east : -1, south = down ? south : -1, west = back ? west : -1;
    const int ring = (north == own) | (labels[at + up + on] == own) << 1 | (east == own) << 2 |
                     (labels[at + down + on] == own) << 3 | (south == own) << 4 |
                     (labels[at + down + back] == own) << 5 | (west == own) << 6 |
                     (labels[at + up + back] == own) << 7;
    if (!may_leave[ring]) return;

    const int top = y_edges[row], bottom = y_edges[row + 1], left = x_edges[column],
              right = x_edges[column + 1];
    const int width = right - left, height = bottom - top;
    const Color* color = colors + 3 * (i64)at;
    const Block block = {width * height, MEAN_STEPS / 2 * (left + right), MEAN_STEPS / 2 * (top + bottom),
                         on_axes(color[0], color[1], color[2])};
    const auto energy = [&](int label) {
        const int shared =
            width * ((north == label) + (south == label)) + height * ((east == label) + (west == label));
        return cost(totals, label, block, position_weight) - boundary_weight * shared;
    };
    i64 lowest = energy(own);
    int best = -1;
    while (untried) {
        const int other = untried & 1 ? north : untried & 2 ? east : untried & 4 ? south : west;
        untried &= ~((north == other) | (east == other) << 1 | (south == other) << 2 | (west == other) << 3);
        if (!movable[other]) continue;
        const i64 tried = energy(other);
        if (tried < lowest || (tried == lowest && other < best)) lowest = tried, best = other;
    }
    if (best < 0) return;
    atomicAdd(leaving + own, block.area);
    const int slack = totals[8 * (i64)own] - totals[8 * (i64)own + 6];
    moves[atomicAdd(leaving + count, 1)] = make_int4(at, own, best, slack);
}

extern "C" __global__ void apply(int columns, int state_columns, int count, const i32* __restrict__ y_edges,
                                 const i32* __restrict__ x_edges, const Color* __restrict__ colors,
                                 i32* __restrict__ labels, i64* __restrict__ totals, u8* state,
                                 const int4* __restrict__ moves, const i32* __restrict__ leaving,
                                 i32* __restrict__ next_leaving) {
    const int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    for (int index = first; index <= count; index += stride) next_leaving[index] = 0;
    const int move_count = leaving[count];
    for (int index = first; index < move_count; index += stride) {
        const int4 move = moves[index];
        const int at = move.x, from = move.y, to = move.z, slack = move.w;
        if (leaving[from] > slack) continue;
        labels[at] = to;

        const int row = at / columns, column = at - row * columns;
        const i64 top = y_edges[row], bottom = y_edges[row + 1], left = x_edges[column],
                  right = x_edges[column + 1];
        const i64 area = (bottom - top) * (right - left);
        const Color* color = colors + 3 * (i64)at;
        const i64 sums[6] = {
            area, color[0], color[1], color[2], area * (left + right), area * (top + bottom)};
#pragma unroll
        for (int value = 0; value < 6; ++value) {
            atomicAdd((u64*)totals + 8 * (i64)from + value, (u64)-sums[value]);
            atomicAdd((u64*)totals + 8 * (i64)to + value, (u64)sums[value]);
        }
        // Two moves may mark the same neighbor, but then both write the same byte.
#pragma unroll
        for (int near = 0; near < 9; ++near) {
            if (near != 4) state[(i64)(row + near / 3) * state_columns + column + near % 3] |= PENDING;
        }
    }
}
