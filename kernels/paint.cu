// One thread for each pixel of the box.
extern "C" __global__ void paint(const i32* __restrict__ labels, const u8* __restrict__ values, int stride,
                                 int x0, int y0, int width, int height, u8* __restrict__ painted) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) painted[(i64)y * width + x] = values[labels[(i64)(y0 + y) * stride + x0 + x]];
}

// One thread for each pixel of the box. Of the lanes with the same label, truth and outline, one reports for all.
extern "C" __global__ void tally(const i32* __restrict__ labels, const u8* __restrict__ truth,
                                 const i32* __restrict__ outlines, int stride, int x0, int y0, int width, int height,
                                 i32* __restrict__ tallies) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const i64 at = (i64)y * width + x;
    const int kind = x < width && y < height ? truth[at] : 255;
    const int label = kind <= 1 ? labels[(i64)(y0 + y) * stride + x0 + x] : 0, outline = kind <= 1 ? outlines[at] : 0;
    const u32 alike = __match_any_sync(FULL_WARP, (u64)outline << 32 | (u64)label << 2 | min(kind, 2));
    if (kind > 1 || (int)threadIdx.x != __ffs(alike) - 1) return;
    atomicAdd(tallies + 3 * label + kind, __popc(alike));
    if (outline) atomicMax(tallies + 3 * label + 2, outline);
}
