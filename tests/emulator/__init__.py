"""Runs the unchanged files of kernels/ on the CPU, through the product's own launchers.

g++ builds a file, each thread is a fiber, and a stand-in for `cupy` launches it. These faults show:

- A missing barrier, or reliance on any order: blocks, warps and lanes run shuffled, so the result is wrong.
- Reading shared memory or an output before writing it: both start as 0xA5 bytes.
- An overrun: arrays lie between guard bytes and end at a protected page, and the indices of shared and local
  arrays are checked. A read just around an array shows only under `accesses.watched()`.
- A misaligned vector access, a shift by the type's width, or a barrier or shuffle that some threads never
  reach: `KernelFault`, with the line.
- Wrong arguments, a strided array, too large a grid or block: `KernelFault`, before the kernel runs.
- Mixing host and device arrays: `TypeError`, as in CuPy.

It cannot see a missing atomic or a race between streams, and says nothing about speed. Of inline PTX it knows
only `mma`, and it has no dynamic shared memory. If a fast kernel needs an intrinsic that it lacks, add that
to intrinsics.h and leave the kernel as it is.
"""
