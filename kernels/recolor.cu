// One thread for each pixel: look its color up in a table of all colors.
extern "C" __global__ void recolor(const u8* __restrict__ rgb, const u8* __restrict__ colors, i64 count,
                                   u8* __restrict__ result) {
    const i64 at = 3 * ((i64)blockIdx.x * blockDim.x + threadIdx.x);
    if (at >= 3 * count) return;
    const u8* color = colors + 3 * (rgb[at] << 16 | rgb[at + 1] << 8 | rgb[at + 2]);
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) result[at + channel] = color[channel];
}
