// One thread for each value.
extern "C" __global__ void quantize(const float* __restrict__ values, const float* __restrict__ mean,
                                    const float* __restrict__ scale, i64 count, int dimensions,
                                    i8* __restrict__ quantized) {
    const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const int dimension = index % dimensions;
    const float value = floorf((values[index] - mean[dimension]) * scale[dimension] + 0.5f);
    quantized[index] = (int)fminf(fmaxf(value, -127.0f), 127.0f);
}

constexpr int THREADS_PER_POINT = 8;

// Eight threads share a point and take every eighth word; four values go through each dot product.
extern "C" __global__ void nearest_words(const char4* __restrict__ points, const char4* __restrict__ codebook,
                                         int count, int word_count, int quads, u8* __restrict__ words,
                                         i32* __restrict__ distances) {
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / THREADS_PER_POINT;
    const int part = threadIdx.x % THREADS_PER_POINT;
    const char4* point = points + (i64)min(index, count - 1) * quads;
    i64 best = 1ll << 62;
    for (int word = part; word < word_count; word += THREADS_PER_POINT) {
        int squares = 0, product = 0;
        for (int quad = 0; quad < quads; ++quad) {
            const char4 a = point[quad], b = codebook[word * quads + quad];
            squares = __dp4a(a, a, __dp4a(b, b, squares));
            product = __dp4a(a, b, product);
        }
        best = min(best, (i64)(squares - 2 * product) << 8 | word);
    }
#pragma unroll
    for (int step = THREADS_PER_POINT / 2; step > 0; step /= 2) best = min(best, __shfl_xor_sync(FULL_WARP, best, step));
    if (part == 0 && index < count) words[index] = best & 255, distances[index] = best >> 8;
}
