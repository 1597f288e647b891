constexpr int PRODUCT_SHIFT = 6, LOGIT_SHIFT = 22;
constexpr int TILE = 64, SIDE = 16, DEPTH = 4;  // a step takes DEPTH octets of eight values

// A block of 16 x 16 threads makes 64 rows by 64 units, each thread 4 x 4 of them, from tiles in shared memory.
extern "C" __global__ void __launch_bounds__(SIDE* SIDE)
    dense(const int2* __restrict__ values, const int4* __restrict__ weights, int row_count, int unit_count,
          int octets, i32* __restrict__ units) {
    __shared__ int2 value_tile[DEPTH][TILE];
    __shared__ int4 weight_tile[DEPTH][TILE];
    const int thread = threadIdx.y * SIDE + threadIdx.x, line = thread / DEPTH, depth = thread % DEPTH;
    const i64 source_row = min(blockIdx.x * TILE + line, (u32)row_count - 1);
    const i64 source_unit = min(blockIdx.y * TILE + line, (u32)unit_count - 1);
    int sums[4][4] = {};
    for (int first = 0; first < octets; first += DEPTH) {
        const int octet = min(first + depth, octets - 1);
        value_tile[depth][line] = first + depth < octets ? values[source_row * octets + octet] : make_int2(0, 0);
        weight_tile[depth][line] = weights[source_unit * octets + octet];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int4 w = weight_tile[k][threadIdx.x + SIDE * j];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int2 v = value_tile[k][threadIdx.y + SIDE * i];
                    sums[i][j] = __dp2a_hi(w.y, v.x, __dp2a_lo(w.x, v.x, sums[i][j]));
                    sums[i][j] = __dp2a_hi(w.w, v.y, __dp2a_lo(w.z, v.y, sums[i][j]));
                }
            }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const int row = blockIdx.x * TILE + threadIdx.y + SIDE * i, unit = blockIdx.y * TILE + threadIdx.x + SIDE * j;
            if (row < row_count && unit < unit_count) units[(i64)row * unit_count + unit] = sums[i][j] >> PRODUCT_SHIFT;
        }
}

// Half a warp for each row.
extern "C" __global__ void readout(const i32* __restrict__ units, const i32* __restrict__ biases,
                                   const i32* __restrict__ weights, const u8* __restrict__ table, i64 offset,
                                   int row_count, int unit_count, int table_size, u8* __restrict__ probability) {
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / SIDE, part = threadIdx.x % SIDE;
    i64 logit = 0;
    for (int unit = part; unit < unit_count && row < row_count; unit += SIDE)
        logit += max((i64)units[(i64)row * unit_count + unit] + biases[unit], 0ll) * weights[unit];
#pragma unroll
    for (int step = SIDE / 2; step > 0; step /= 2) logit += __shfl_xor_sync(FULL_WARP, logit, step);
    const i64 entry = ((logit + offset) >> LOGIT_SHIFT) + table_size / 2;
    if (part == 0 && row < row_count) probability[row] = table[min(max(entry, 0ll), (i64)table_size - 1)];
}
