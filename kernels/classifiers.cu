// A linear classifier and a forest over uint8 descriptors. One warp for each descriptor: its lanes share out
// the values, four at a time, or the trees.

extern "C" __global__ void linear_scores(const u8* __restrict__ descriptors, int count, int values,
                                         const short4* __restrict__ weights, i64* __restrict__ scores) {
    const int index = blockIdx.x * blockDim.y + threadIdx.y;
    if (index >= count) return;
    const uchar4* descriptor = (const uchar4*)(descriptors + (i64)index * values);
    i64 score = 0;
    for (int at = threadIdx.x; at < values / 4; at += WARP) {
        const uchar4 value = descriptor[at];
        const short4 weight = weights[at];
        score += value.x * weight.x + value.y * weight.y + value.z * weight.z + value.w * weight.w;
    }
    score = warp_sum(score);
    if (threadIdx.x == 0) scores[index] = score;
}

// A node is (feature, cut or vote, left, right).
extern "C" __global__ void forest_scores(const u8* __restrict__ descriptors, int count, int values,
                                         const int4* __restrict__ nodes, const i32* __restrict__ roots,
                                         int trees, i64* __restrict__ scores) {
    const int index = blockIdx.x * blockDim.y + threadIdx.y;
    if (index >= count) return;
    const u8* descriptor = descriptors + (i64)index * values;
    i64 score = 0;
    for (int tree = threadIdx.x; tree < trees; tree += WARP) {
        int4 node = nodes[roots[tree]];
        while (node.z >= 0) node = nodes[descriptor[node.x] <= node.y ? node.z : node.w];
        score += node.y;
    }
    score = warp_sum(score);
    if (threadIdx.x == 0) scores[index] = score;
}
