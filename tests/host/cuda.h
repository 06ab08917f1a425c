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
