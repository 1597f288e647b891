constexpr int SIDE = 32, ROWS = 8, REACH = 9, TAPS = REACH + 1, SPAN = SIDE + 2 * REACH, GAUSSIANS = 3;

// A block of 32 x 8 threads makes 32 x 32 responses of each size, from the even pixels around them. Down the
// columns both planes are summed at once, in the halves of a word; along the rows the sums outgrow those.
extern "C" __global__ void blobs(const u16* __restrict__ planes, const u16* __restrict__ taps, int stride, int border,
                                 int rows, int columns, u32* __restrict__ response) {
    __shared__ u32 values[SPAN * SPAN], smoothed[GAUSSIANS][SIDE * SPAN];
    const int left = blockIdx.x * SIDE, top = blockIdx.y * SIDE, thread = threadIdx.y * SIDE + threadIdx.x;
    int weights[GAUSSIANS * TAPS];
#pragma unroll
    for (int tap = 0; tap < GAUSSIANS * TAPS; ++tap) weights[tap] = taps[tap];

    for (int at = thread; at < SPAN * SPAN; at += SIDE * ROWS) {
        const int x = min(left + at % SPAN - REACH, columns + REACH), y = min(top + at / SPAN - REACH, rows + REACH);
        const u32 pair = planes[(i64)(border + 2 * y) * stride + border + 2 * x];
        values[at] = (pair & 255) | (pair >> 8) << 16;
    }
    __syncthreads();
    for (int at = thread; at < SIDE * SPAN; at += SIDE * ROWS) {
        const int middle = at + REACH * SPAN;
#pragma unroll
        for (int gaussian = 0; gaussian < GAUSSIANS; ++gaussian) {
            u32 sum = 0;
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap)
                sum += weights[gaussian * TAPS + tap] * (values[middle - tap * SPAN] + (tap ? values[middle + tap * SPAN] : 0));
            smoothed[gaussian][at] = sum;
        }
    }
    __syncthreads();
    const int x = left + threadIdx.x;
    for (int row = threadIdx.y; row < SIDE && top + row < rows && x < columns; row += ROWS) {
        int wider_first = 0, wider_second = 0;
#pragma unroll
        for (int gaussian = 0; gaussian < GAUSSIANS; ++gaussian) {
            int first = 0, second = 0;
#pragma unroll
            for (int step = -REACH; step <= REACH; ++step) {
                const u32 both = smoothed[gaussian][row * SPAN + threadIdx.x + REACH + step];
                const int weight = weights[gaussian * TAPS + (step < 0 ? -step : step)];
                first += weight * (int)(both & 0xffff), second += weight * (int)(both >> 16);
            }
            if (gaussian)
                response[((i64)(gaussian - 1) * rows + top + row) * columns + x] =
                    (u32)(u16)((first - wider_first) >> 10) | (u32)(u16)((second - wider_second) >> 10) << 16;
            wider_first = first, wider_second = second;
        }
    }
}
