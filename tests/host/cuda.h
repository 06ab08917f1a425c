// CUDA's built-in functions, and the prelude's functions of inline PTX, as NVIDIA documents them.
#include "grid.h"

#define FUNCTION(name) \
    template <class... T> auto name(float x, T... rest) { return __builtin_##name##f(x, rest...); } \
    template <class... T> auto name(double x, T... rest) { return __builtin_##name(x, rest...); }
FUNCTION(log1p) FUNCTION(expm1) FUNCTION(tan) FUNCTION(asin) FUNCTION(acos) FUNCTION(atan) FUNCTION(atan2)
FUNCTION(exp) FUNCTION(exp2) FUNCTION(log) FUNCTION(log2) FUNCTION(sin) FUNCTION(cos) FUNCTION(tanh) FUNCTION(erf)
FUNCTION(sqrt) FUNCTION(floor) FUNCTION(trunc) FUNCTION(pow) FUNCTION(fma) FUNCTION(fabs) FUNCTION(fmod)

#define ATOMIC(name, next) template <class T, class U> T name(T *p, U v) { T old = *p; return *p = next, old; }
ATOMIC(atomicAdd, old + v) ATOMIC(atomicMax, old < v ? v : old) ATOMIC(atomicMin, v < old ? v : old)
template <class T> T atomicCAS(T *p, T expected, T v) { T old = *p; return *p = old == expected ? v : old, old; }

inline void __syncthreads() { grid::meet(); }

template <class T> T __shfl_xor_sync(unsigned, T x, int bits) {
    return grid::share(x, 32, [=](T *warp, unsigned lane) { return warp[lane ^ bits]; });
}

inline float widen_f16(unsigned short x) { return grid::from_f16(x); }
inline unsigned short round_f16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
inline unsigned short round_bf16(float x) {
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return x == x ? bits + 0x7fff + (bits >> 16 & 1) >> 16 : 0x7fff;
}

// Four neighbouring lanes have one row of A and C, and one column of B. Each has two neighbours of every eight terms.
template <class A, class B, class C> C mma(A a, B b, C c, int terms, float (*widen)(unsigned short)) {
    struct Both { A a; B b; };
    return grid::share(Both{a, b}, 32, [&](Both *warp, unsigned lane) {
        for (int i = 0; i < 4; i++) {
            int row = lane / 4 + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + i % 2;
            double sum = c.at[i];
            for (int k = 0; k < terms; k++) {
                float left = widen(warp[row % 8 * 4 + k % 8 / 2].a.at[k % 2 + (row >= 8 ? 2 : 0) + (k >= 8 ? 4 : 0)]);
                sum += (double)left * widen(warp[column * 4 + k % 8 / 2].b.at[k % 2 + (k >= 8 ? 2 : 0)]);
            }
            // Tensor cores cut a sum off, and do not round it.
            c.at[i] = __builtin_fabs((float)sum) > __builtin_fabs(sum) ? __builtin_nextafterf(sum, 0) : sum;
        }
        return c;
    });
}

#define mma_k16_f16(...) mma(__VA_ARGS__, 16, grid::from_f16)
#define mma_k16_bf16(...) mma(__VA_ARGS__, 16, grid::from_bf16)
#define mma_k8_f16(...) mma(__VA_ARGS__, 8, grid::from_f16)

// Four neighbouring lanes have one row of A and C, and one column of B. Each has a word of every 16 bytes of terms.
template <class A, class B, class C, class Term> C mma_of_words(A a, B b, C c, Term term) {
    const int WORD = 4 / sizeof a.at[0];
    struct Both { A a; B b; };
    return grid::share(Both{a, b}, 32, [&](Both *warp, unsigned lane) {
        for (int i = 0; i < 4; i++) {
            int row = lane / 4 + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + i % 2;
            for (int k = 0; k < 8 * WORD; k++) {
                int thread = k / WORD % 4, half = k / WORD / 4;
                auto left = warp[row % 8 * 4 + thread].a.at[(2 * half + row / 8) * WORD + k % WORD];
                c.at[i] = term(c.at[i], left, warp[column * 4 + thread].b.at[half * WORD + k % WORD]);
            }
        }
        return c;
    });
}

inline int byte_term(unsigned total, int a, int b) { return total + a * b; }
inline float to_tf32(float x) { return x == x ? __builtin_bit_cast(float, __builtin_bit_cast(unsigned, x) + 0x1000 & ~0x1fffu) : x; }
inline float tf32_term(float total, float a, float b) { return total + to_tf32(a) * to_tf32(b); }

#define mma_k32_i8_i8(...) mma_of_words(__VA_ARGS__, byte_term)
#define mma_k32_i8_u8(...) mma_of_words(__VA_ARGS__, byte_term)
#define mma_k32_u8_i8(...) mma_of_words(__VA_ARGS__, byte_term)
#define mma_k32_u8_u8(...) mma_of_words(__VA_ARGS__, byte_term)
#define mma_k8_tf32(...) mma_of_words(__VA_ARGS__, tf32_term)

// Eight lanes give the rows of each matrix, which has 8 by 8 elements of 16 bits.
template <class T> T ldmatrix(const void *row, bool is_turned) {
    return grid::share((const unsigned short *)row, 32, [=](const unsigned short **warp, unsigned lane) {
        unsigned short own[sizeof(T) / 2];
        for (int i = 0; i < sizeof(T) / 2; i++) {
            int first = i / 2 * 8, down = lane / 4, across = lane % 4 * 2 + i % 2;
            own[i] = is_turned ? warp[first + across][down] : warp[first + down][across];
        }
        return __builtin_bit_cast(T, own);
    });
}

#define load_f16x2 ldmatrix<f16x2>
#define load_f16x4 ldmatrix<f16x4>
#define load_f16x8 ldmatrix<f16x8>
#define load_bf16x4 ldmatrix<bf16x4>
#define load_bf16x8 ldmatrix<bf16x8>
#define load_f32x2 ldmatrix<f32x2>
#define load_f32x4 ldmatrix<f32x4>
#define load_i8x8 ldmatrix<i8x8>
#define load_i8x16 ldmatrix<i8x16>
#define load_u8x8 ldmatrix<u8x8>
#define load_u8x16 ldmatrix<u8x16>

// Here a copy lands at once.
inline void copy(void *to, const void *from, bool is_read, int bytes) {
    is_read ? __builtin_memcpy(to, from, bytes) : __builtin_memset(to, 0, bytes);
}

#define copy_4(...) copy(__VA_ARGS__, 4)
#define copy_8(...) copy(__VA_ARGS__, 8)
#define copy_16(...) copy(__VA_ARGS__, 16)
#define commit_copies()
#define await_copies_0()
#define await_copies_1()
#define await_copies_2()
