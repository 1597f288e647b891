// Reading a grid of superpixel labels. One thread for each label written (take_labels) or read
// (with_neighbors), in row-major order.
#if defined(BYTES) && BYTES
typedef u8 Label;
#else
typedef i32 Label;
#endif

extern "C" __global__ void take_labels(const Label* __restrict__ labels, int label_columns,
                                       const i32* __restrict__ rows, const i32* __restrict__ columns,
                                       int height, int width, Label* __restrict__ taken) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= height * width) return;
    const int y = at / width, x = at - y * width;
    taken[at] = labels[rows[y] * label_columns + columns[x]];
}

// `reached` starts at zero. Threads only ever write 1, so they need no atomics.
extern "C" __global__ void with_neighbors(const i32* __restrict__ labels, int rows, int columns,
                                          const u8* __restrict__ chosen, u8* __restrict__ reached) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= rows * columns) return;
    const int row = at / columns, column = at - row * columns;
    const int own = labels[at];
    if (!chosen[own]) return;
    const int north = row > 0 ? labels[at - columns] : own,
              south = row < rows - 1 ? labels[at + columns] : own;
    const int west = column > 0 ? labels[at - 1] : own, east = column < columns - 1 ? labels[at + 1] : own;
    if (north != own) reached[north] = 1;
    if (south != own) reached[south] = 1;
    if (west != own) reached[west] = 1;
    if (east != own) reached[east] = 1;
    // Every superpixel has a block with none of its own above it or to its left.
    if ((row == 0 || north != own) && (column == 0 || west != own)) reached[own] = 1;
}
