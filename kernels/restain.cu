// One thread for each pixel: blur or sharpen it, then mix its optical densities.
extern "C" __global__ void restain(const u8* __restrict__ rgb, const i32* __restrict__ density,
                                   const u8* __restrict__ intensity, const int4* __restrict__ mixing, int width,
                                   int height, int luma_blur, int chroma_blur, u8* __restrict__ restained) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const i64 at = 3 * ((i64)y * width + x);
    int detail[3], densities[3];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        detail[channel] = -16 * rgb[at + channel];
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const int dx = i % 3 - 1, dy = i / 3 - 1;
            const i64 neighbor = (i64)clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1);
            detail[channel] += rgb[3 * neighbor + channel] << (2 - dx * dx - dy * dy);
        }
    }
    const int luma = (luma_blur - chroma_blur) * ((detail[0] + 2 * detail[1] + detail[2]) >> 2) + 2048;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
        densities[channel] = density[clamp(rgb[at + channel] + ((luma + chroma_blur * detail[channel]) >> 12), 0, 255)];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const int4 row = mixing[channel];
        const int mixed = row.x * densities[0] + row.y * densities[1] + row.z * densities[2];
        restained[at + channel] = intensity[clamp((mixed >> 10) + row.w, 0, 4095)];
    }
}
