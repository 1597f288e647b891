"""The emulator runs right kernels right, and catches planted faults."""

import numpy as np
import pytest

from gpuroi.ops.arrays import to_host
from gpuroi.ops.cuda.launch import COMPILE_OPTIONS
from gpuroi.ops.cuda.launch import launch as launch_file
from tests.emulator.accesses import watched
from tests.emulator.raw_module import KernelFault

SOURCE = r"""
#define KERNEL extern "C" __global__ void
template <int N> __device__ int* scratch() { __shared__ int values[N]; return values; }
__constant__ int STEPS[2] = {0, 1};

KERNEL __launch_bounds__(2 * 64, 2) reverse(const int* __restrict__ in, int* out, int synchronize) {
    int* tile = scratch<128>();
    tile[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
    if (synchronize) __syncthreads();
    out[blockIdx.x * 128 + threadIdx.x] = tile[127 - threadIdx.x] * STEPS[1];
}
KERNEL fill(int* out, int start, int stop) {
    if (start + int(threadIdx.x) < stop) out[start + int(threadIdx.x)] = 1;
}
KERNEL read_at(const int* in, int* out, int index) { *out = in[index]; }
KERNEL shared_at(int* out, int index) { __shared__ int tile[8]; tile[index] = 1; *out = tile[3]; }
KERNEL wide_load(const unsigned char* in, uint4* out, int offset) { *out = *(const uint4*)(in + offset); }
KERNEL early_return(int* out) { if (threadIdx.x > 40) return; __syncthreads(); *out = 1; }
KERNEL half_warp(int* out) { if (threadIdx.x < 16) *out = __shfl_sync(~0u, 1, 0); __syncthreads(); }
KERNEL arrival(int* count, int* order) { order[atomicAdd(count, 1)] = blockIdx.x * blockDim.x + threadIdx.x; }
KERNEL warp(const int* in, int* out) {
    int t = threadIdx.y * blockDim.x + threadIdx.x, value = in[t];
    out += 8 * t;
    out[0] = __shfl_sync(~0u, value, 5, 16);
    out[1] = __shfl_up_sync(~0u, value, 3);
    out[2] = __shfl_down_sync(~0u, value, 3, 8);
    out[3] = __shfl_xor_sync(~0u, value, 9);
    out[4] = __popc(__ballot_sync(~0u, value > 2));
    unsigned peers = __match_any_sync(~0u, value);
    out[5] = __shfl_sync(peers, t, __ffs(peers) - 1);
    out[6] = __syncthreads_count(value == 1);
    out[7] = __any_sync(~0u, value == 0) + 2 * __all_sync(~0u, value > 0);
}
KERNEL product(const int4* a, const int2* b, int4* sums, int lanes) {
    const int4 rows = a[threadIdx.x];
    const int2 columns = b[threadIdx.x];
    int4& d = sums[threadIdx.x];
    if (threadIdx.x >= lanes) return;
#if __CUDA_ARCH__ >= 800
asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%6,%7,%8,%9}, {%4,%5}, {%0,%1,%2,%3};"
        : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)
        : "r"(columns.x), "r"(columns.y), "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w));
#endif
}
KERNEL packed(unsigned* out, unsigned a, unsigned b) {
    out[0] = __vabsdiffu4(a, b);
    out[1] = __dp4a(a, b, 1u);
    out[2] = __byte_perm(a, b, 0x7150);
    out[3] = __vaddus4(a, b);
    out[4] = __vsadu4(a, b);
    out[5] = __vcmpgts4(a, b);
    out[6] = __funnelshift_r(a, b, 8);
    out[7] = __brev(a);
}
"""


def run(cupy, kernel, grid, block, *arguments):
    cupy.RawModule(code=SOURCE, options=COMPILE_OPTIONS).get_function(kernel)(grid, block, arguments)


def reversed_blocks(cupy, synchronize):
    out = cupy.empty(384, np.int32)
    run(cupy, "reverse", (3,), (128,), cupy.arange(384, dtype=np.int32), out, np.int32(synchronize))
    return to_host(out)


def test_shared_memory_and_barrier(cupy):
    assert (reversed_blocks(cupy, True) == np.arange(384).reshape(3, 128)[:, ::-1].ravel()).all()


def test_warp_functions(cupy):
    values = np.random.default_rng(0).integers(0, 6, 64, np.int32)
    out = cupy.empty((64, 8), np.int32)
    run(cupy, "warp", (1,), (16, 4), cupy.asarray(values), out)
    for t, got in enumerate(to_host(out).tolist()):
        warp = values[t // 32 * 32 :][:32]
        assert got == [
            values[t // 16 * 16 + 5],
            values[t - 3 if t % 32 >= 3 else t],
            values[t + 3 if t % 8 < 5 else t],
            values[t ^ 9],
            (warp > 2).sum(),
            t // 32 * 32 + np.argmax(warp == values[t]),
            (values == 1).sum(),
            (warp == 0).any() + 2 * (warp > 0).all(),
        ]


def test_packed_arithmetic(cupy):
    out = cupy.empty(8, np.uint32)
    run(cupy, "packed", (1,), (1,), out, np.uint32(0xF0030201), np.uint32(0x20010502))
    expected = [0xD0020301, 7696, 0x20020501, 0xFF040703, 214, 0x00FF0000, 0x02F00302, 0x8040C00F]
    assert to_host(out).tolist() == expected


def test_missing_barrier_reads_poison(emulated_cupy):
    assert (reversed_blocks(emulated_cupy, False).view(np.uint32) == 0xA5A5A5A5).sum() == 384 // 2


def test_blocks_and_threads_run_out_of_order(emulated_cupy):
    order = emulated_cupy.empty((8, 64), np.int32)
    run(emulated_cupy, "arrival", (8,), (64,), emulated_cupy.zeros(1, np.int32), order)
    order = order.get()
    assert sorted(order.ravel()) == list(range(512))
    assert (np.diff(order[:, 0]) < 0).any() and (np.diff(order[0, :32]) < 0).any()


@pytest.mark.parametrize(("size", "start", "stop"), [(8, 0, 9), (9, 0, 10), (8, -1, 8), (8, 5000, 5001)])
def test_write_overrun(emulated_cupy, size, start, stop):
    with pytest.raises(KernelFault, match="overrun"):
        run(emulated_cupy, "fill", (1,), (32,), emulated_cupy.empty(size, np.int32), *np.int32([start, stop]))


def test_faults_inside_a_kernel(emulated_cupy):
    cupy = emulated_cupy
    out = cupy.empty(4, np.int32)
    for message, *launch in [
        ("overrun", "read_at", (1,), (1,), cupy.zeros(8, np.int32), out, np.int32(8)),
        ("overrun: index 8", "shared_at", (1,), (1,), out, np.int32(8)),
        ("misaligned", "wide_load", (1,), (1,), cupy.zeros(64, np.uint8), out, np.int32(4)),
        ("divergent barrier: 41 of 64", "early_return", (1,), (64,), out),
        ("divergent warp", "half_warp", (1,), (32,), out),
    ]:
        with pytest.raises(KernelFault, match=message):
            run(cupy, *launch)
    assert reversed_blocks(cupy, True)[0] == 127


def test_wrong_launches(emulated_cupy):
    cupy = emulated_cupy
    out, zero = cupy.empty(8, np.int32), np.int32(0)
    for message, *launch in [
        ("argument 3 must be int32, not int64", "fill", (1,), (8,), out, zero, 8),
        ("argument 2 must be int32, not float32", "fill", (1,), (8,), out, np.float32(0), zero),
        ("array of int32, not float32", "fill", (1,), (8,), out.view(np.float32), zero, zero),
        ("must be a device array", "fill", (1,), (8,), out.get(), zero, zero),
        ("not NoneType", "fill", (1,), (8,), None, zero, zero),
        ("not contiguous", "fill", (1,), (8,), out[::2], zero, zero),
        ("takes 3 arguments", "fill", (1,), (8,), out, zero),
        ("the grid", "fill", (1, 65536), (8,), out, zero, zero),
        ("limit of 256", "fill", (1,), (32, 16), out, zero, zero),
        ("limit of 128", "reverse", (1,), (256,), out, out, zero),
        ("no extern", "absent", (1,), (1,)),
    ]:
        with pytest.raises(KernelFault, match=message):
            run(cupy, *launch)


def test_device_arrays_do_not_mix_with_host_arrays(cupy):
    host = np.arange(4)
    device = cupy.asarray(host)
    for mistake in (
        lambda: np.asarray(device),
        lambda: device + host,
        lambda: host + device,
        lambda: host[device],
        lambda: cupy.ascontiguousarray(host),
        lambda: device.__setitem__(slice(None), host),
    ):
        with pytest.raises((TypeError, ValueError, IndexError)):
            mistake()
    device[1:3] += np.int64(2) * device[:2]
    assert to_host(device).tolist() == [0, 1, 4, 3]


def test_empty_arrays_are_poisoned(emulated_cupy):
    assert (emulated_cupy.empty((2, 3), np.uint8).get() == 0xA5).all()


def fragments(matrix, lane_strides, shape, strides):
    """By lane, as CUTLASS's SM80_16x8x32_S32S8S8S32_TN lays out a matrix: the first index runs fastest."""
    offsets = np.tensordot((*lane_strides, *strides), np.indices((4, 8, *shape)), 1)
    return matrix.ravel("F")[offsets.reshape(32, -1, order="F")].copy()


def test_mma_is_a_matrix_product_in_cutlass_s_layout(cupy):
    if int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no such instruction")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (rows, 32), np.int8) for rows in (16, 8))
    c, of_sums = rng.integers(-9999, 9999, (16, 8), np.int32), ((32, 1), (2, 2), (16, 8))
    factors = fragments(a, (64, 1), (4, 2, 2), (16, 8, 256)), fragments(b, (32, 1), (4, 2), (8, 128))
    sums = cupy.asarray(fragments(c, *of_sums))
    run(cupy, "product", (1,), (32,), *map(cupy.asarray, factors), sums, np.int32(32))
    np.testing.assert_equal(to_host(sums), fragments(a.astype(int) @ b.T + c, *of_sums))


def test_an_mma_needs_the_whole_warp(emulated_cupy):
    arrays = (emulated_cupy.zeros((32, 4), np.int32) for _ in range(3))
    with pytest.raises(KernelFault, match="only lanes 7fffffff reach an mma"):
        run(emulated_cupy, "product", (1,), (32,), *arrays, np.int32(31))


@pytest.mark.parametrize("index", [-1, 3, 10**5])
def test_a_watched_read_just_outside_an_array_is_caught(emulated_cupy, monkeypatch, index):
    source = SOURCE.replace("KERNEL read_at", 'extern "C" __global__ void read_at')
    monkeypatch.setattr("gpuroi.ops.cuda.launch.kernel_source", lambda _: source)
    inside, out = emulated_cupy.zeros(10**6, np.int32)[5:8], emulated_cupy.empty(1, np.int32)
    with watched() as totals:
        launch_file("planted", "read_at", (1,), (1,), inside, out, 2)
        assert totals["planted", (), "read_at"].tolist() == [1, 1, 4, 4, 0]
        with pytest.raises(KernelFault, match="outside every argument"):
            launch_file("planted", "read_at", (1,), (1,), inside, out, index)
