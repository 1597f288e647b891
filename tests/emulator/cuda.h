// The CUDA language for g++: qualifiers, vector types, and a kernel's entry point and signature.
// Like bare NVRTC, it offers no standard header.
#pragma once
#include "runtime.h"

#define __CUDA_ARCH__ 900
#define __global__ __attribute__((visibility("default")))
#define __launch_bounds__(...)
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define alignas(bytes) __align__(bytes)
// Other fibers write between two of a thread's reads, which restrict would let g++ rule out.
#define __restrict__
// One block runs at a time, so shared memory is the library's .bss, poisoned before each block.
#define __shared__ static

typedef __SIZE_TYPE__ size_t;
constexpr int warpSize = 32;

#define VECTOR_TYPES(name, T)                                                     \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                          \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define ALL_VECTOR_TYPES(name, T) \
    struct name##3 { T x, y, z; }; \
    VECTOR_TYPES(name, T)
ALL_VECTOR_TYPES(char, signed char)
ALL_VECTOR_TYPES(uchar, unsigned char)
ALL_VECTOR_TYPES(short, short)
ALL_VECTOR_TYPES(ushort, unsigned short)
ALL_VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
ALL_VECTOR_TYPES(longlong, long long)
ALL_VECTOR_TYPES(ulonglong, unsigned long long)
ALL_VECTOR_TYPES(float, float)
ALL_VECTOR_TYPES(double, double)

#include "intrinsics.h"

// For functions that touch the launcher's memory, which accesses.cpp does not know.
#define UNWATCHED __attribute__((no_sanitize_address))

namespace emulator {

// A parameter in NumPy's terms. The kind 'V' is a vector, a struct or void.
struct Parameter {
    int is_pointer, kind, bytes;
};

template <typename T> constexpr Parameter parameter = {0, 'V', sizeof(T)};
template <> constexpr Parameter parameter<void> = {0, 'V', 0};
template <typename T> constexpr Parameter parameter<const T> = parameter<T>;
template <typename T> constexpr Parameter parameter<T*> = {1, parameter<T>.kind, parameter<T>.bytes};
#define SCALAR(T, kind) template <> constexpr Parameter parameter<T> = {0, kind, sizeof(T)};
SCALAR(bool, 'b') SCALAR(float, 'f') SCALAR(double, 'f')
SCALAR(char, 'i') SCALAR(signed char, 'i') SCALAR(short, 'i') SCALAR(int, 'i') SCALAR(long, 'i')
SCALAR(long long, 'i') SCALAR(unsigned char, 'u') SCALAR(unsigned short, 'u') SCALAR(unsigned, 'u')
SCALAR(unsigned long, 'u') SCALAR(unsigned long long, 'u')
#undef SCALAR

template <typename... T>
const Parameter* signature(void (*)(T...)) {
    static constexpr Parameter parameters[] = {parameter<T>..., {0, 0, 0}};
    return parameters;
}

template <int... I> struct Indices {};

template <typename... T, int... I>
UNWATCHED void call(void (*kernel)(T...), void** arguments, Indices<I...>) {
    kernel(*static_cast<T*>(arguments[I])...);
}

template <typename... T>
void call(void (*kernel)(T...), void** arguments) {
    call(kernel, arguments, Indices<__integer_pack(int(sizeof...(T)))...>{});
}

}  // namespace emulator

#define EMULATOR_API extern "C" __attribute__((visibility("default")))
#define EMULATOR_EXPORT(name, ...)                                                                \
    EMULATOR_API void emulator_entry_##name(void** arguments) { emulator::call(name, arguments); } \
    EMULATOR_API const void* emulator_signature_##name() { return emulator::signature(name); }    \
    EMULATOR_API int emulator_max_threads_##name() { return (const int[]){__VA_ARGS__}[0]; }

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
EMULATOR_API UNWATCHED char* emulator_shared(size_t* bytes) {
    *bytes = _end - __bss_start;
    return __bss_start;
}
