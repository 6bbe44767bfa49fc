#include "tests/emulator/warp.h"

#include <cstring>

#include "tests/emulator/shared_memory.h"

namespace emulator {
namespace {

struct Shuffle {
    uint64_t given, taken;
    int source;
};

void shuffle(void *const operands[LANES]) {
    for (int lane = 0; lane < LANES; lane++) {
        auto *self = static_cast<Shuffle *>(operands[lane]);
        if (!self) continue;
        const auto *source = static_cast<const Shuffle *>(operands[self->source]);
        if (!source)
            fault("lane %d shuffles from lane %d, which takes no part", lane, self->source);
        self->taken = source->given;
    }
}

/* Each operand is a vote on the way in, and all the votes on the way out. */
void ballot(void *const operands[LANES]) {
    uint32_t votes = 0;
    for (int lane = 0; lane < LANES; lane++)
        if (operands[lane]) votes |= *static_cast<uint32_t *>(operands[lane]) << lane;
    for (int lane = 0; lane < LANES; lane++)
        if (operands[lane]) *static_cast<uint32_t *>(operands[lane]) = votes;
}

void require_whole_warp(const char *name, void *const operands[LANES]) {
    for (int lane = 0; lane < LANES; lane++)
        if (!operands[lane]) fault("%s needs all 32 lanes, but lane %d has returned", name, lane);
}

struct Mma {
    float *c;
    const uint32_t *a;
    uint32_t b[2];
};

/* Half 0 or 1 of a register of two bf16 values. */
float widen(uint32_t pair, int half) {
    uint32_t bits = half ? pair & 0xffff0000U : pair << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

void mma(void *const operands[LANES]) {
    require_whole_warp("mma", operands);
    float a[16][16], b[16][8], product[16][8] = {};
    for (int lane = 0; lane < LANES; lane++) {
        const Mma &self = *static_cast<const Mma *>(operands[lane]);
        int g = lane / 4, t = lane % 4;
        for (int half = 0; half < 2; half++) {
            int k = 2 * t + half;
            a[g][k] = widen(self.a[0], half);
            a[g + 8][k] = widen(self.a[1], half);
            a[g][k + 8] = widen(self.a[2], half);
            a[g + 8][k + 8] = widen(self.a[3], half);
            b[k][g] = widen(self.b[0], half);
            b[k + 8][g] = widen(self.b[1], half);
        }
    }
    for (int k = 0; k < 16; k++)
        for (int m = 0; m < 16; m++)
            for (int n = 0; n < 8; n++) product[m][n] += a[m][k] * b[k][n];
    for (int lane = 0; lane < LANES; lane++) {
        float *c = static_cast<Mma *>(operands[lane])->c;
        for (int i = 0; i < 4; i++) c[i] += product[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
    }
}

struct LoadMatrix {
    uint32_t *out;
    const void *row;
};

/* A matrix loads in one pass if its distinct rows lie in distinct eighths of the 128-byte banks. */
void read_matrix(uint16_t (&matrix)[8][8], void *const operands[8]) {
    const void *row_in_banks[8] = {};
    for (int r = 0; r < 8; r++) {
        const void *row = static_cast<const LoadMatrix *>(operands[r])->row;
        const void *&rival = row_in_banks[reinterpret_cast<uintptr_t>(row) / 16 % 8];
        if (rival && rival != row) fault("ldmatrix: bank conflict between %p and %p", rival, row);
        rival = row;
        memcpy(matrix[r], row, sizeof matrix[r]);
    }
}

template <bool TRANSPOSE> void ldmatrix(void *const operands[LANES]) {
    require_whole_warp("ldmatrix", operands);
    for (ptrdiff_t j = 0; j < 4; j++) {
        uint16_t matrix[8][8];
        read_matrix(matrix, operands + 8 * j);
        for (int lane = 0; lane < LANES; lane++) {
            int g = lane / 4, k = 2 * (lane % 4);
            uint32_t low = TRANSPOSE ? matrix[k][g] : matrix[g][k];
            uint32_t high = TRANSPOSE ? matrix[k + 1][g] : matrix[g][k + 1];
            static_cast<LoadMatrix *>(operands[lane])->out[j] = low | high << 16;
        }
    }
}

} // namespace

uint64_t warp_shuffle(Site site, uint32_t mask, uint64_t bits, int source) {
    Shuffle operands = {bits, 0, source};
    warp_meet(site, mask, shuffle, &operands);
    return operands.taken;
}

uint32_t warp_ballot(Site site, uint32_t mask, bool vote) {
    uint32_t votes = vote;
    warp_meet(site, mask, ballot, &votes);
    return votes;
}

void warp_mma(int line, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    Mma operands = {c, a, {b0, b1}};
    warp_meet({"mma", line}, ALL_LANES, mma, &operands);
}

void warp_ldmatrix(int line, uint32_t (&out)[4], const void *row, bool transpose) {
    shared_check_row("ldmatrix", row);
    LoadMatrix operands = {out, row};
    warp_meet({"ldmatrix", line}, ALL_LANES, transpose ? ldmatrix<true> : ldmatrix<false>,
              &operands);
}

} // namespace emulator
