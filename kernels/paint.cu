// One thread for each pixel of the box.
extern "C" __global__ void paint(const i32* __restrict__ labels, const u8* __restrict__ values, int stride,
                                 int x0, int y0, int width, int height, u8* __restrict__ painted) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) painted[(i64)y * width + x] = values[labels[(i64)(y0 + y) * stride + x0 + x]];
}
