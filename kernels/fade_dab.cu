// One thread for each pixel: unmix its stains, let hematoxylin stand in for the DAB, and mix them again.
extern "C" __global__ void fade_dab(const u8* __restrict__ rgb, const i32* __restrict__ density,
                                    const u8* __restrict__ intensity, const i32* __restrict__ matrices, i64 count,
                                    int counterstain, u8* __restrict__ faded) {
    const i64 pixel = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= count) return;
    int hematoxylin = 0, eosin = 0, dab = 0;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const int value = density[rgb[3 * pixel + channel]];
        hematoxylin += matrices[channel] * value, eosin += matrices[3 + channel] * value;
        dab += matrices[6 + channel] * value;
    }
    const int shown = max(hematoxylin >> 10, 0), hidden = max(dab >> 10, 0) * counterstain >> 8;
    const int filled = (int)sqrtf((float)(shown * shown + hidden * hidden));
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const int mixed = (matrices[9 + channel] * filled + matrices[12 + channel] * (eosin >> 10)) >> 10;
        faded[3 * pixel + channel] = intensity[clamp(mixed, 0, 4095)];
    }
}
