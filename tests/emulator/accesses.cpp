// Counts and checks what emulated kernels touch. AddressSanitizer's instrumentation calls it at every load and store.
#include <dlfcn.h>
#include <stddef.h>

enum { READ, WRITTEN, ATOMICS, STRAY, KINDS };
constexpr int MOST_ARRAYS = 64, PAGE_BITS = 12, PAGES_KEPT = 61;
constexpr size_t FRAME_BYTES = 16 << 10;

extern "C" {

unsigned long long counted[KINDS];
size_t array_count, array_bounds[MOST_ARRAYS][2];

static bool is_global(size_t address, size_t bytes) {
    for (size_t i = 0; i < array_count; i++)
        if (address >= array_bounds[i][0] && address + bytes <= array_bounds[i][1]) return true;
    return false;
}

// Local variables are on the thread's stack, and shared memory and threadIdx are variables of a library.
static bool is_variable(size_t address) {
    static size_t known_pages[PAGES_KEPT];
    const size_t page = address >> PAGE_BITS;
    if (address - (size_t)__builtin_frame_address(0) < FRAME_BYTES || known_pages[page % PAGES_KEPT] == page) return true;
    Dl_info library;
    return dladdr((void*)address, &library) && (known_pages[page % PAGES_KEPT] = page);
}

static void note(int kind, size_t address, size_t bytes) {
    if (is_global(address, bytes)) counted[kind] += bytes;
    else if (!is_variable(address)) counted[STRAY]++;
}

void __asan_loadN_noabort(size_t address, size_t bytes) { note(READ, address, bytes); }
void __asan_storeN_noabort(size_t address, size_t bytes) { note(WRITTEN, address, bytes); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

#define SIZED(bytes)                                                                   \
    void __asan_load##bytes##_noabort(size_t address) { note(READ, address, bytes); }  \
    void __asan_store##bytes##_noabort(size_t address) { note(WRITTEN, address, bytes); }
SIZED(1) SIZED(2) SIZED(4) SIZED(8) SIZED(16)

void count_atomic(const void* address) { counted[ATOMICS] += is_global((size_t)address, 1); }
}
