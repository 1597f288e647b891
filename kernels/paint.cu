constexpr int OWN_ROWS = 8;

// One thread for 8 pixels of a column of the box, whose loads are under way together.
extern "C" __global__ void paint(const i32* __restrict__ labels, const u8* __restrict__ values, int stride,
                                 int x0, int y0, int width, int height, u8* __restrict__ painted) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, top = blockIdx.y * OWN_ROWS;
    if (x >= width) return;
    u8 own[OWN_ROWS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; ++i) own[i] = values[labels[(i64)(y0 + min(top + i, height - 1)) * stride + x0 + x]];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; ++i)
        if (top + i < height) painted[(i64)(top + i) * width + x] = own[i];
}
