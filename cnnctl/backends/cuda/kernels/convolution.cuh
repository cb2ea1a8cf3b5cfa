// Multiplies the matrices of passes.cuh. A result with too few tiles to fill the card is split
// along its terms, and `convolution_total` adds up the parts.
#pragma once

#include "passes.cuh"
#include "reduce.cuh"

constexpr int DEPTH = 16; // the terms that are in shared memory at once
constexpr int PATCH = 4;  // a thread keeps PATCH × PATCH results
constexpr int TILE_VALUES = THREADS * PATCH * PATCH;
constexpr int LOADERS = THREADS / DEPTH;

// A value as a product takes it: as it is, or the nearest bfloat16.
INLINE float factor(const Call &call, float value) {
    uint32_t bits = __float_as_uint(value);
    bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    return call.bfloat16 && value == value ? __uint_as_float(bits) : value;
}

// The scale is in the weights already.
INLINE void finish(const Call &call, int index, int channel, float value) {
    float bias = call.bias ? call.bias[channel] : 0;
    produce(call, index, value + scale_and_shift(call, channel, bias));
}

INLINE void deliver(const Call &call, int part, int row, int channel, float value) {
    int index = row * call.channels + channel;
    if (call.parts > 1)
        static_cast<float *>(call.partial)[part * call.count + index] = value;
    else
        finish(call, index, channel, value);
}

struct Share {
    int begin, end;

    INLINE Share(int terms, int part, int parts) {
        int length = divide_up(terms, parts * DEPTH) * DEPTH;
        begin = part * length;
        end = min(begin + length, terms);
    }
};

// DEPTH terms of WIDTH rows or columns, on their way from the card's memory to shared memory.
// A thread carries one term, so it finds that term's place once.
template <int WIDTH, bool ALONG_TERMS> struct Cargo {
    using Tile = float[DEPTH][WIDTH + 4]; // the margin spreads a column over the banks
    float values[WIDTH / LOADERS];

    INLINE int term() const { return ALONG_TERMS ? threadIdx.x % DEPTH : threadIdx.x / LOADERS; }
    INLINE int lane() const { return ALONG_TERMS ? threadIdx.x / DEPTH : threadIdx.x % LOADERS; }

    template <typename Read> INLINE void load(Read read) {
#pragma unroll
        for (int i = 0; i < WIDTH / LOADERS; i++)
            values[i] = read(lane() + i * LOADERS);
    }

    INLINE void store(Tile &tile) const {
#pragma unroll
        for (int i = 0; i < WIDTH / LOADERS; i++)
            tile[term()][lane() + i * LOADERS] = values[i];
    }
};

INLINE void add_products(float (&sums)[PATCH][PATCH], const float *left, const float *right) {
#pragma unroll
    for (int i = 0; i < PATCH; i++)
#pragma unroll
        for (int j = 0; j < PATCH; j++)
            sums[i][j] += left[i] * right[j];
}

// Deals a tile's patches out anew, so that neighbouring threads store neighbouring values.
template <int WIDTH, typename Visit>
INLINE void each_result(const float (&sums)[PATCH][PATCH], int y, int x, Visit visit) {
    __shared__ __align__(16) float results[TILE_VALUES];
#pragma unroll
    for (int i = 0; i < PATCH * PATCH; i++)
        results[(y + i / PATCH) * WIDTH + x + i % PATCH] = sums[i / PATCH][i % PATCH];
    __syncthreads();
#pragma unroll 1
    for (int index = threadIdx.x; index < TILE_VALUES; index += THREADS)
        visit(index / WIDTH, index % WIDTH, results[index]);
}

// One block makes one part of one tile. The blocks count [groups, parts, tiles down, tiles across].
template <typename Pass, int WIDTH> INLINE void multiply_tiles(const Call &call) {
    constexpr int HEIGHT = TILE_VALUES / WIDTH;
    Cargo<HEIGHT, Pass::LEFT_ALONG_TERMS> next_left;
    Cargo<WIDTH, Pass::RIGHT_ALONG_TERMS> next_right;
    __shared__ __align__(16) typename decltype(next_left)::Tile left;
    __shared__ __align__(16) typename decltype(next_right)::Tile right;
    __shared__ Place places[HEIGHT];

    int thread = threadIdx.x, block = blockIdx.x;
    int rows = Pass(call, 0).rows(), columns = Pass(call, 0).columns();
    int across = divide_up(columns, WIDTH), tiles = across * divide_up(rows, HEIGHT);
    int top = block % tiles / across * HEIGHT, side = block % across * WIDTH;
    int part = block / tiles % call.parts, group = block / tiles / call.parts;
    Pass pass(call, group);
    Share share(pass.terms(), part, call.parts);
    if (thread < HEIGHT)
        places[thread] = top + thread < rows ? pass.row_place(top + thread) : nowhere();
    __syncthreads();

    auto load = [&](int start) {
        int term = start + next_left.term();
        Place place = term < share.end ? pass.term_place(term) : nowhere();
        next_left.load([&](int row) { return factor(call, pass.left(places[row], place)); });
        term = start + next_right.term();
        next_right.load([&](int column) {
            return term < share.end && side + column < columns
                       ? factor(call, pass.right(term, side + column))
                       : 0;
        });
    };
    int y = thread / (WIDTH / PATCH) * PATCH, x = thread % (WIDTH / PATCH) * PATCH;
    float sums[PATCH][PATCH] = {};
    load(share.begin);
    for (int start = share.begin; start < share.end; start += DEPTH) {
        next_left.store(left);
        next_right.store(right);
        __syncthreads();
        if (start + DEPTH < share.end)
            load(start + DEPTH); // arrives while this tile is multiplied
#pragma unroll
        for (int term = 0; term < DEPTH; term++)
            add_products(sums, &left[term][y], &right[term][x]);
        __syncthreads();
    }
    each_result<WIDTH>(sums, y, x, [&](int row, int column, float value) {
        if (top + row < rows && side + column < columns)
            deliver(call, part, top + row, group * columns + side + column, value);
    });
}

// One thread makes one part of one result: for groups too narrow for a tile, as in depthwise.
template <typename Pass> INLINE void multiply_directly(const Call &call) {
    int part = thread_index() / call.count, index = thread_index() % call.count;
    if (part >= call.parts)
        return;
    int row = index / call.channels, channel = index % call.channels;
    int columns = call.channels / call.groups;
    Pass pass(call, channel / columns);
    Share share(pass.terms(), part, call.parts);
    Place place = pass.row_place(row);
    float sum = 0;
    for (int term = share.begin; term < share.end; term++)
        sum += factor(call, pass.left(place, pass.term_place(term))) *
               factor(call, pass.right(term, channel % columns));
    deliver(call, part, row, channel, sum);
}

KERNEL convolution_total(const Call call) {
    Strand strand(call.lanes, blockIdx.x);
    float sum = 0;
    if (strand.lane < call.count)
        for (int part = strand.first; part < call.parts; part += strand.stride)
            sum += static_cast<float *>(call.partial)[part * call.count + strand.lane];
    sum = reduce<Add>(sum, call.lanes);
    if (strand.first == 0 && strand.lane < call.count)
        finish(call, strand.lane, strand.lane % call.channels, sum);
}

KERNEL forward_16(const Call call) { multiply_tiles<Forward, 16>(call); }
KERNEL forward_32(const Call call) { multiply_tiles<Forward, 32>(call); }
KERNEL forward_64(const Call call) { multiply_tiles<Forward, 64>(call); }
KERNEL forward_direct(const Call call) { multiply_directly<Forward>(call); }

KERNEL to_input_16(const Call call) { multiply_tiles<ToInput, 16>(call); }
KERNEL to_input_32(const Call call) { multiply_tiles<ToInput, 32>(call); }
KERNEL to_input_64(const Call call) { multiply_tiles<ToInput, 64>(call); }
KERNEL to_input_direct(const Call call) { multiply_directly<ToInput>(call); }

KERNEL to_weight_16(const Call call) { multiply_tiles<ToWeight, 16>(call); }
KERNEL to_weight_32(const Call call) { multiply_tiles<ToWeight, 32>(call); }
KERNEL to_weight_64(const Call call) { multiply_tiles<ToWeight, 64>(call); }
KERNEL to_weight_direct(const Call call) { multiply_directly<ToWeight>(call); }
