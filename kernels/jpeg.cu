// Baseline JPEG tiles to RGB, with the arithmetic of libjpeg-turbo. ITU-T T.81 has the format.
//
// read_coefficients: one warp for each tile. It parses the header and decodes the Huffman codes.
// inverse_dct:       one thread for each block of 8 x 8. Its samples replace its coefficients.
// to_rgb:            one warp for each row of pixels. It enlarges the chroma and converts the colors.
//
// A tile is refused unless libjpeg would give the same pixels without a warning. Its pixels then mean nothing.

constexpr int BLOCK = 64;
constexpr int COMPONENTS = 3;
constexpr int QUICK_BITS = 10, LONGEST_CODE = 16;
constexpr int NO_CODE = 1 << 15;
constexpr int LEAST_PIECE_BITS = 256;

enum Marker {
    BASELINE = 0xC0, EXTENDED = 0xC1, HUFFMAN_TABLES = 0xC4, RESTART = 0xD0, START = 0xD8, END = 0xD9, SCAN = 0xDA,
    QUANTIZATION = 0xDB, RESTART_INTERVAL = 0xDD, JFIF = 0xE0, ICC_PROFILE = 0xE2, ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF, COMMENT = 0xFE
};

// Where a tile's bytes lie, and where its codes may be put without their stuffed zeros. An empty tile is white.
struct Span {
    i64 start, size, first_word;
};

// What the later kernels need of a tile's header. Chroma is halved across if it is `wide`, and down if `tall`.
struct Frame {
    int is_decoded, wide, tall, is_rgb;
    int steps[COMPONENTS][BLOCK];
};

// A tile behind the prefix that all tiles share. Past its end it reads as zeros.
struct Bytes {
    const u8 *prefix, *own;
    int prefix_size, size;

    __device__ int operator[](int at) const { return at < prefix_size ? prefix[at] : at < size ? own[at - prefix_size] : 0; }
    __device__ int pair(int at) const { return (*this)[at] << 8 | (*this)[at + 1]; }
    __device__ bool spells(int at, u64 letters) const {
        u64 found = 0;
        for (int i = 0; i < 5; ++i) found = found << 8 | (*this)[at + i];
        return found == letters;
    }
};

// Tables are known by where they start in the bytes, which is never 0.
struct Header {
    int is_sound, wide, tall, is_rgb, restart_mcus, scan;
    int defined_steps[4], defined_codes[2][4];
    int steps[COMPONENTS], codes[2 * COMPONENTS];  // for each component its DC table, and then its AC table
};

// An entry is a code's length << 8 | its symbol.
struct Huffman {
    u16 quick[1 << QUICK_BITS];  // by the next bits; 0 for a longer code
    int limits[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
    u8 symbols[256];
};

__device__ __forceinline__ int mcus_along(int pixels, int is_halved) { return (pixels + (8 << is_halved) - 1) >> (3 + is_halved); }

__device__ __forceinline__ int code_count(const Bytes& bytes, int table) {
    int count = 0;
    for (int length = 0; length < LONGEST_CODE; ++length) count += bytes[table + length];
    return count;
}

__device__ __forceinline__ bool note_tables(const Bytes& bytes, int marker, int at, int stop, Header& header) {
    while (at < stop) {
        const int kind = bytes[at] >> 4, number = bytes[at] & 15;
        if (kind > 1 || number > 3) return false;
        if (marker == QUANTIZATION) {
            header.defined_steps[number] = at;
            at += 1 + (BLOCK << kind);
        } else {
            const int count = code_count(bytes, header.defined_codes[kind][number] = at + 1);
            if (count > 256) return false;
            at += 1 + LONGEST_CODE + count;
        }
    }
    return at == stop;
}

// `frame` and `scan` are where the contents of those two segments start.
__device__ __forceinline__ bool note_components(const Bytes& bytes, int frame, int scan, Header& header) {
    const int luma = bytes[frame + 7];
    header.wide = luma != 0x11, header.tall = luma == 0x22;
    if (luma != 0x11 && luma != 0x21 && luma != 0x22) return false;
    if (bytes[scan] != COMPONENTS || bytes.pair(scan + 7) != BLOCK - 1 || bytes[scan + 9]) return false;
    for (int c = 0; c < COMPONENTS; ++c) {
        const int name = bytes[frame + 6 + 3 * c], steps = bytes[frame + 8 + 3 * c], codes = bytes[scan + 2 + 2 * c];
        if (name != bytes[scan + 1 + 2 * c] || name == bytes[frame + 6 + 3 * ((c + 1) % COMPONENTS)]) return false;
        if ((c && bytes[frame + 7 + 3 * c] != 0x11) || steps > 3 || codes & ~0x33) return false;
        header.steps[c] = header.defined_steps[steps];
        header.codes[2 * c] = header.defined_codes[0][codes >> 4];
        header.codes[2 * c + 1] = header.defined_codes[1][codes & 3];
        if (!header.steps[c] || !header.codes[2 * c] || !header.codes[2 * c + 1]) return false;
    }
    return true;
}

__device__ __forceinline__ bool parse_header(const Bytes& bytes, int height, int width, Header& header) {
    constexpr u64 JFIF_NAME = 0x4A46494600, ADOBE_NAME = 0x41646F6265;
    for (int i = 0; i < 4; ++i) header.defined_steps[i] = header.defined_codes[0][i] = header.defined_codes[1][i] = 0;
    header.restart_mcus = 0;
    int frame = 0, transform = -1;
    bool is_jfif = false;
    if (bytes.pair(0) != (0xFF00 | START)) return false;
    for (int at = 2; bytes[at] == 0xFF;) {
        while (bytes[at] == 0xFF) ++at;
        const int marker = bytes[at], first = at + 3, length = bytes.pair(at + 1) - 2;
        at = first + length;
        if (length < 0 || at > bytes.size) return false;
        if (marker == SCAN) {
            if (!frame || length != 10) return false;
            const bool is_named_rgb = bytes[frame + 6] == 'R' && bytes[frame + 9] == 'G' && bytes[frame + 12] == 'B';
            header.is_rgb = !is_jfif && (transform < 0 ? is_named_rgb : transform == 0);
            header.scan = at;
            return note_components(bytes, frame, first, header);
        } else if (marker == BASELINE || marker == EXTENDED) {
            if (frame || length != 15 || bytes[first] != 8 || bytes[first + 5] != COMPONENTS) return false;
            if (bytes.pair(first + 1) != height || bytes.pair(first + 3) != width) return false;
            frame = first;
        } else if (marker == QUANTIZATION || marker == HUFFMAN_TABLES) {
            if (!note_tables(bytes, marker, first, at, header)) return false;
        } else if (marker == RESTART_INTERVAL && length == 2) {
            header.restart_mcus = bytes.pair(first);
        } else if (marker == JFIF && length >= 14 && bytes.spells(first, JFIF_NAME)) {
            if (bytes[first + 5] != 1) return false;
            is_jfif = true;
        } else if (marker == ADOBE && length >= 12 && bytes.spells(first, ADOBE_NAME)) {
            if ((transform = bytes[first + 11]) > 1) return false;
        } else if (marker == ICC_PROFILE || ((marker < JFIF || marker > LAST_APPLICATION) && marker != COMMENT)) {
            return false;
        }
    }
    return false;
}

// The entry of the code at the top of 16 bits, if it has from `shortest` to `longest` bits.
__device__ __forceinline__ int find_code(const Huffman& table, int bits, int shortest, int longest, int otherwise) {
#pragma unroll 1
    for (int length = shortest; length <= longest; ++length)
        if (bits < table.limits[length])
            return length << 8 | table.symbols[(bits >> (LONGEST_CODE - length)) + table.offsets[length]];
    return otherwise;
}

// Says whether the tables are valid, and in `are_alike` whether all components have the same codes.
__device__ __forceinline__ bool build_tables(const Bytes& bytes, const Header& header, Huffman* tables, bool& are_alike) {
    const int lane = threadIdx.x;
    bool is_valid = true, is_alike = true;
    if (lane < 2 * COMPONENTS) {
        for (int length = 1, code = 0, before = 0; length <= LONGEST_CODE && is_valid; ++length, code *= 2) {
            const int count = bytes[header.codes[lane] + length - 1];
            tables[lane].offsets[length] = before - code;
            before += count, code += count;
            tables[lane].limits[length] = code << (LONGEST_CODE - length);
            is_valid = code < 1 << length;  // No code is all ones.
        }
    }
#pragma unroll 1
    for (int t = 0; t < 2 * COMPONENTS; ++t) {
        const int at = header.codes[t], count = code_count(bytes, at);
        for (int i = lane - LONGEST_CODE; i < count; i += WARP) {
            const int value = bytes[at + LONGEST_CODE + i];
            is_alike &= value == bytes[header.codes[t % 2] + LONGEST_CODE + i];
            if (i >= 0) tables[t].symbols[i] = value, is_valid &= t % 2 || value < 16;
        }
    }
    are_alike = __all_sync(FULL_WARP, is_alike);
    if (!__all_sync(FULL_WARP, is_valid)) return false;
    __syncwarp();
#pragma unroll 1
    for (int i = lane; i < 2 * COMPONENTS << QUICK_BITS; i += WARP) {
        Huffman& table = tables[i >> QUICK_BITS];
        const int bits = i % (1 << QUICK_BITS);
        table.quick[bits] = find_code(table, bits << (LONGEST_CODE - QUICK_BITS), 1, QUICK_BITS, 0);
    }
    return true;
}

// Copies the bytes from `at` to the next marker into big-endian words, without the zeros that follow 0xFF.
// Gives their number, and leaves `at` on the marker's second byte.
__device__ __forceinline__ int unstuff(const Bytes& bytes, int& at, u32* words) {
    const int lane = threadIdx.x;
    for (int count = 0;; at += WARP) {
        const int value = bytes[at + lane];
        const u32 ends = __ballot_sync(FULL_WARP, at + lane >= bytes.size || (value == 0xFF && bytes[at + lane + 1]));
        const int before_end = ends ? __ffs(ends) - 1 : WARP;
        const u32 kept = __ballot_sync(FULL_WARP, lane < before_end && bytes[at + lane - 1] != 0xFF);
        if (kept >> lane & 1) ((u8*)words)[(count + __popc(kept & ((1u << lane) - 1))) ^ 3] = value;
        count += __popc(kept);
        if (ends) {
            for (at += before_end; bytes[at] == 0xFF;) ++at;
            return count;
        }
    }
}

// A place between two codes: its bit, its block's number in the MCU, and the next coefficient in zigzag order.
struct Cursor {
    int bit, slot, next;
};

struct Codes {
    const u32* words;
    const Huffman* tables;
    int luma_blocks;
    int period;  // the blocks after which the same tables come again
};

// Moves the cursor to the first code from `stop` on, and counts in `block` the blocks that end on the way.
// If it WRITES, it also stops at `blocks`, and says whether every code was valid. It reads up to 3 words ahead.
template <bool WRITES>
__device__ __forceinline__ bool decode(const Codes& codes, Cursor& at, int stop, int& block, int blocks, i16* coefficients) {
    bool is_valid = true;
    if (at.bit >= stop) return is_valid;
    const u32* word = codes.words + at.bit / 32;
    u32 high = word[0], low = word[1], ahead = word[2];
    while (at.bit < stop && (!WRITES || block < blocks)) {
        const u32 window = __funnelshift_l(low, high, at.bit);
        const Huffman& table = codes.tables[2 * max(at.slot - codes.luma_blocks + 1, 0) + (at.next > 0)];
        int entry = table.quick[window >> (32 - QUICK_BITS)];
        if (!entry) entry = find_code(table, window >> 16, QUICK_BITS + 1, LONGEST_CODE, NO_CODE | 1 << 8);
        const int length = entry >> 8 & 31, zeros = entry >> 4 & 15, size = entry & 15;
        const bool ends_block = at.next && !size && zeros != 15;
        at.next += zeros;
        if (WRITES) {
            is_valid &= entry < NO_CODE && (ends_block || at.next < BLOCK);
            if (size && at.next < BLOCK) {
                const int value = window << length >> (32 - size);
                coefficients[block * BLOCK + at.next] = value >> (size - 1) ? value : value + 1 - (1 << size);
            }
        }
        if ((at.bit & 31) + length + size >= 32) high = low, low = ahead, ahead = (++word)[2];
        at.bit += length + size;
        if (++at.next >= BLOCK || ends_block) {
            at.next = 0, ++block;
            if (++at.slot == codes.period) at.slot = 0;
        }
    }
    return is_valid;
}

// The sum over this lane and those before it.
__device__ __forceinline__ int running_sum(int value) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const int earlier = __shfl_up_sync(FULL_WARP, value, step);
        if ((int)threadIdx.x >= step) value += earlier;
    }
    return value;
}

// Decodes `blocks` blocks from `bits` bits, and says whether they are valid and leave only the padding.
//
// Each lane takes one piece of the bits, and at first guesses that a block starts there. It then starts again from
// where the lane before has ended, until no start moves. That ends with the true starts, after at most WARP rounds.
// It takes only a few, since a decoder that starts in the wrong place soon falls into step.
__device__ __forceinline__ bool decode_interval(const Codes& codes, int bits, int blocks, i16* coefficients) {
    const int lane = threadIdx.x, piece = max((bits + WARP - 1) / WARP, LEAST_PIECE_BITS);
    const int stop = min((lane + 1) * piece, bits);
    const bool follows = lane && lane * piece < bits;
    Cursor start = {lane * piece, 0, 0}, end = start;
    int count = 0;
    for (bool has_moved = bits > piece; __any_sync(FULL_WARP, has_moved);) {
        if (has_moved) decode<false>(codes, end = start, stop, count = 0, 0, nullptr);
        const Cursor before = {__shfl_up_sync(FULL_WARP, end.bit, 1), __shfl_up_sync(FULL_WARP, end.slot, 1),
                               __shfl_up_sync(FULL_WARP, end.next, 1)};
        has_moved = follows && (before.bit != start.bit || before.slot != start.slot || before.next != start.next);
        if (has_moved) start = before;
    }
    const int first = running_sum(count) - count;
    int block = first;
    const bool is_valid = decode<true>(codes, start, stop, block, blocks, coefficients);
    const bool is_last = first < blocks && block == blocks && start.bit <= bits && start.bit > bits - 8;
    return __all_sync(FULL_WARP, is_valid) & __any_sync(FULL_WARP, is_last);
}

// Each block's first coefficient is coded as a difference. Says whether the sums fit their type.
__device__ __forceinline__ bool add_up_dc(i16* coefficients, int mcus, int luma_blocks) {
    const int per_mcu = luma_blocks + 2;
#pragma unroll 1
    for (int c = 0; c < COMPONENTS; ++c) {
        const int own = c ? 1 : luma_blocks, first = c ? luma_blocks + c - 1 : 0;
        for (int done = 0, before = 0; done < mcus * own; done += WARP) {
            const int i = done + threadIdx.x, at = (i / own * per_mcu + first + i % own) * BLOCK;
            const int value = before + running_sum(i < mcus * own ? coefficients[at] : 0);
            if (__any_sync(FULL_WARP, value != (i16)value)) return false;
            if (i < mcus * own) coefficients[at] = value;
            before = __shfl_sync(FULL_WARP, value, WARP - 1);
        }
    }
    return true;
}

// A tile that `is_interval` may end with any restart marker in place of its end marker.
__device__ __forceinline__ bool read_scan(const Bytes& bytes, const Header& header, const Codes& codes, u32* words,
                                          int mcus, bool is_interval, i16* coefficients) {
    const int per_mcu = codes.luma_blocks + 2, step = header.restart_mcus ? header.restart_mcus : mcus;
    for (int i = threadIdx.x; i < mcus * per_mcu * BLOCK / 8; i += WARP) ((int4*)coefficients)[i] = make_int4(0, 0, 0, 0);
    for (int done = 0, at = header.scan, number = 0; done < mcus; done += step, ++at, ++number) {
        const int bits = 8 * unstuff(bytes, at, words), marker = bytes[at], own = min(step, mcus - done);
        const bool ends_tile = is_interval ? at + 1 == bytes.size && (marker == END || (marker & ~7) == RESTART) : marker == END;
        if (done + own < mcus ? marker != RESTART + number % 8 : !ends_tile) return false;
        i16* first = coefficients + done * per_mcu * BLOCK;
        __syncwarp();
        if (!decode_interval(codes, bits, own * per_mcu, first)) return false;
        __syncwarp();
        if (!add_up_dc(first, own, codes.luma_blocks)) return false;
    }
    return true;
}

// `data` starts with the prefix. It stands for a tile's start marker, or for all of an interval's header.
extern "C" __global__ void __launch_bounds__(WARP)
read_coefficients(const u8* __restrict__ data, const Span* __restrict__ spans, int prefix_size, bool are_intervals,
                  int height, int width, int most_blocks, u32* all_words, i16* coefficients, Frame* frames,
                  bool* refused) {
    __shared__ Header header;
    __shared__ Huffman tables[2 * COMPONENTS];
    const int tile = blockIdx.x, lane = threadIdx.x, skipped = are_intervals ? 0 : 2;
    const Span span = spans[tile];
    const u8* own = data + span.start;
    const Bytes bytes = {data, own + skipped, prefix_size, prefix_size + (int)span.size - skipped};
    if (lane == 0) {
        const bool starts_well = span.size > 2 && (are_intervals || (own[0] == 0xFF && own[1] == START));
        header.is_sound = starts_well && parse_header(bytes, height, width, header) && header.scan >= prefix_size;
    }
    __syncwarp();
    Frame& frame = frames[tile];
    bool are_alike, is_decoded = header.is_sound && build_tables(bytes, header, tables, are_alike);
    if (is_decoded) {
        const int luma_blocks = 1 << (header.wide + header.tall);
        const int mcus = mcus_along(width, header.wide) * mcus_along(height, header.tall);
        u32* words = all_words + span.first_word;
        const Codes codes = {words, tables, luma_blocks, are_alike ? 1 : luma_blocks + 2};
        is_decoded = read_scan(bytes, header, codes, words, mcus, are_intervals, coefficients + (i64)tile * most_blocks * BLOCK);
        for (int i = lane; i < COMPONENTS * BLOCK; i += WARP) {
            const int table = header.steps[i / BLOCK], k = i % BLOCK;
            frame.steps[i / BLOCK][k] = bytes[table] >> 4 ? bytes.pair(table + 1 + 2 * k) : bytes[table + 1 + k];
        }
        if (lane == 0) frame.wide = header.wide, frame.tall = header.tall, frame.is_rgb = header.is_rgb;
    }
    if (lane == 0) frame.is_decoded = is_decoded, refused[tile] = !is_decoded && span.size;
}

__device__ __forceinline__ constexpr int zigzag(int row, int column) {
    const bool is_late = row + column > 7;
    const int y = is_late ? 7 - row : row, x = is_late ? 7 - column : column;
    const int place = (x + y) * (x + y + 1) / 2 + ((x + y) % 2 ? y : x);
    return is_late ? BLOCK - 1 - place : place;
}

// One pass, in place, over 8 values that lie STRIDE apart. It gives SIDE values: 4 make the halved image.
// The constants are cosines with 13 bits after the point.
template <int SIDE, int STRIDE, int DROPPED_BITS>
__device__ __forceinline__ void transform(int* v) {
    const int v0 = v[0], v1 = v[STRIDE], v2 = v[2 * STRIDE], v3 = v[3 * STRIDE], v4 = v[4 * STRIDE];
    const int v5 = v[5 * STRIDE], v6 = v[6 * STRIDE], v7 = v[7 * STRIDE];
    constexpr int SHIFT = DROPPED_BITS + (SIDE == 4), HALF = 1 << (SHIFT - 1);
    const auto put = [&](int i, int even, int odd) {
        v[i * STRIDE] = (even + odd) >> SHIFT, v[(SIDE - 1 - i) * STRIDE] = (even - odd) >> SHIFT;
    };
    if (SIDE == 4) {
        const int flat = v0 * 16384 + HALF, bent = v2 * 15137 - v6 * 6270;
        put(0, flat + bent, v1 * 20995 + v3 * 7373 - v5 * 4926 - v7 * 4176);
        put(1, flat - bent, v1 * 8697 - v3 * 17799 + v5 * 11893 - v7 * 1730);
    } else {
        const int outer = (v0 + v4) * 8192 + HALF, outer_bend = v2 * 10703 + v6 * 4433;
        const int inner = (v0 - v4) * 8192 + HALF, inner_bend = v2 * 4433 - v6 * 10704;
        put(0, outer + outer_bend, v1 * 11363 + v3 * 9633 + v5 * 6437 + v7 * 2260);
        put(1, inner + inner_bend, v1 * 9633 - v3 * 2259 - v5 * 11362 - v7 * 6436);
        put(2, inner - inner_bend, v1 * 6437 - v3 * 11362 + v5 * 2261 + v7 * 9633);
        put(3, outer - outer_bend, v1 * 2260 - v3 * 6436 + v5 * 9633 - v7 * 11363);
    }
}

// Writes SIDE rows of 8 bytes, and says whether no value overflowed. libjpeg's vector code adds two values in 16
// bits and saturates at the end, where its plain code wraps at 10 bits, so beyond that its pixels depend on the CPU.
template <int SIDE>
__device__ __forceinline__ bool block_to_samples(i16* block, const int* steps) {
    constexpr int MOST = 1 << 14, MOST_SAMPLE = 512;
    int coded[BLOCK / 2], values[BLOCK];
    u32 spread = 0, sample_spread = 0;
#pragma unroll
    for (int i = 0; i < BLOCK / 8; ++i) {
        const int4 eight = ((const int4*)block)[i];
        coded[4 * i] = eight.x, coded[4 * i + 1] = eight.y, coded[4 * i + 2] = eight.z, coded[4 * i + 3] = eight.w;
    }
#pragma unroll
    for (int i = 0; i < BLOCK; ++i) {
        const int k = zigzag(i / 8, i % 8);
        values[i] = (i16)(coded[k / 2] >> k % 2 * 16) * steps[k];
        spread |= values[i] + MOST;
    }
    if (spread >= 2 * MOST) return false;
#pragma unroll
    for (int column = 0; column < 8; ++column) transform<SIDE, 8, 11>(values + column);
#pragma unroll
    for (int i = 0; i < SIDE * 8; ++i) spread |= values[i] + MOST;
    if (spread >= 2 * MOST) return false;
#pragma unroll
    for (int row = 0; row < SIDE; ++row) {
        transform<SIDE, 1, 18>(values + 8 * row);
        u64 samples = 0;
#pragma unroll
        for (int x = 0; x < SIDE; ++x) {
            sample_spread |= values[8 * row + x] + MOST_SAMPLE;
            samples |= (u64)clamp(values[8 * row + x] + 128, 0, 255) << 8 * x;
        }
        ((u64*)block)[row] = samples;
    }
    return sample_spread < 2 * MOST_SAMPLE;
}

// In a halved image, chroma that was halved both ways keeps its size.
extern "C" __global__ void inverse_dct(const Frame* __restrict__ frames, int height, int width, int most_blocks,
                                       bool halves, i16* coefficients, bool* refused) {
    const int tile = blockIdx.x, block = blockIdx.y * blockDim.x + threadIdx.x;
    const Frame& frame = frames[tile];
    if (!frame.is_decoded) return;
    const int luma_blocks = 1 << (frame.wide + frame.tall), per_mcu = luma_blocks + 2;
    if (block >= mcus_along(width, frame.wide) * mcus_along(height, frame.tall) * per_mcu) return;
    const int component = max(block % per_mcu - luma_blocks + 1, 0);
    i16* own = coefficients + ((i64)tile * most_blocks + block) * BLOCK;
    const int* steps = frame.steps[component];
    if (!(halves && !(component && frame.tall) ? block_to_samples<4>(own, steps) : block_to_samples<8>(own, steps)))
        refused[tile] = true;
}

// Along one axis of one component: how far a sample lies from the tile's first, in bytes.
struct Axis {
    int block_bits, mcu_bits, mcu_step, block_step, step;

    __device__ int operator()(int at) const {
        const int in_mcu = at & ((1 << mcu_bits) - 1), in_block = at & ((1 << block_bits) - 1);
        return (at >> mcu_bits) * mcu_step + (in_mcu >> block_bits) * block_step + in_block * step;
    }
};

// A chroma sample's neighbor on the side of a pixel. Edges are repeated.
__device__ __forceinline__ int beside(int pixel, int pixels) { return clamp(pixel / 2 + (pixel & 1) * 2 - 1, 0, (pixels - 1) / 2); }

extern "C" __global__ void to_rgb(const Frame* __restrict__ frames, const i16* __restrict__ coefficients, int coded_width,
                                  int most_blocks, bool halves, int height, int width, u8* __restrict__ rgb) {
    const int bands = (height + blockDim.y - 1) / blockDim.y, tile = blockIdx.x / bands;
    const int y = blockIdx.x % bands * blockDim.y + threadIdx.y;
    if (y >= height) return;
    u8* line = rgb + ((i64)tile * height + y) * width * 3;
    const Frame& frame = frames[tile];
    if (!frame.is_decoded) {
        for (int i = threadIdx.x; i < 3 * width; i += WARP) line[i] = 255;
        return;
    }
    constexpr int BYTES = 2 * BLOCK;
    const int wide = frame.wide, tall = frame.tall, luma_blocks = 1 << (wide + tall), is_rgb = frame.is_rgb;
    const int mcu = (luma_blocks + 2) * BYTES, mcu_row = mcus_along(coded_width, wide) * mcu;
    const int luma_bits = 3 - halves, chroma_bits = tall ? 3 : luma_bits;
    const bool widens = luma_bits + wide > chroma_bits, heightens = luma_bits + tall > chroma_bits;
    const Axis luma_x = {luma_bits, luma_bits + wide, mcu, BYTES, 1}, chroma_x = {chroma_bits, chroma_bits, mcu, 0, 1};
    const Axis luma_y = {luma_bits, luma_bits + tall, mcu_row, BYTES << wide, 8};
    const Axis chroma_y = {chroma_bits, chroma_bits, mcu_row, 0, 8};
    const u8 *samples = (const u8*)coefficients + (i64)tile * most_blocks * BYTES, *luma = samples + luma_y(y);
    const u8* near = samples + luma_blocks * BYTES + chroma_y(y >> heightens);
    const u8* far = heightens ? samples + luma_blocks * BYTES + chroma_y(beside(y, height)) : near;
    for (int x = threadIdx.x; x < width; x += WARP) {
        const int at = chroma_x(x >> widens);
        int first = luma[luma_x(x)], second = near[at], third = near[at + BYTES];
        if (widens && width > 4) {  // libjpeg only repeats a row of two samples.
            const int next = chroma_x(beside(x, width)), bias = heightens ? 8 - (x & 1) : 4 + 4 * (x & 1);
            second = (9 * second + 3 * (far[at] + near[next]) + far[next] + bias) >> 4;
            third = (9 * third + 3 * (far[at + BYTES] + near[next + BYTES]) + far[next + BYTES] + bias) >> 4;
        }
        if (!is_rgb) {
            const int brightness = first, blue = second - 128, red = third - 128;
            first = clamp(brightness + ((91881 * red + 32768) >> 16), 0, 255);
            second = clamp(brightness + ((32768 - 22554 * blue - 46802 * red) >> 16), 0, 255);
            third = clamp(brightness + ((116130 * blue + 32768) >> 16), 0, 255);
        }
        line[3 * x] = first, line[3 * x + 1] = second, line[3 * x + 2] = third;
    }
}
