// clang's builtins for AMD's GPUs, as AMD documents their instructions. WAVE is the size of a wave.
#include "grid.h"

#define __builtin_amdgcn_workgroup_id_x() blockIdx.x
#define __builtin_amdgcn_workgroup_id_y() blockIdx.y
#define __builtin_amdgcn_workgroup_id_z() blockIdx.z
#define __builtin_amdgcn_workitem_id_x() threadIdx.x
#define __builtin_amdgcn_workitem_id_y() threadIdx.y
#define __builtin_amdgcn_workitem_id_z() threadIdx.z
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_s_barrier grid::meet
#define __builtin_amdgcn_ds_bpermute permute
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) wmma(__VA_ARGS__, grid::from_f16)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(...) wmma(__VA_ARGS__, grid::from_bf16)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(...) in_runs<8>(__VA_ARGS__, grid::from_f16)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(...) in_runs<8>(__VA_ARGS__, grid::from_bf16)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) in_runs<4>(a, b, c, grid::from_f16)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) in_runs<4>(a, b, c, grid::from_bf16)

inline int permute(unsigned address, int x) {
    return grid::share(x, WAVE, [=](int *wave, unsigned) { return wave[address / 4 % WAVE]; });
}

// A lane has a row of A and a column of B, which both halves of the wave must hold. The halves have alternate rows of C.
template <class In, class Out> Out wmma(In a, In b, Out c, float (*widen)(unsigned short)) {
    struct Row { unsigned short at[16]; };
    struct Both { Row a, b; };
    return grid::share(Both{__builtin_bit_cast(Row, a), __builtin_bit_cast(Row, b)}, 32, [&](Both *wave, unsigned lane) {
        if (__builtin_memcmp(&wave[lane], &wave[lane ^ 16], sizeof *wave)) __builtin_trap();
        for (int i = 0; i < 8; i++)
            for (int k = 0; k < 16; k++) c[i] += widen(wave[2 * i + lane / 16].a.at[k]) * widen(wave[lane % 16].b.at[k]);
        return c;
    });
}

// Each 16 lanes have one run of the terms of A's rows and of B's columns, and the same run of the rows of C.
template <int RUN, class In, class Out> Out in_runs(In a, In b, Out c, float (*widen)(unsigned short)) {
    struct Run { unsigned short at[RUN]; };
    struct Both { Run a, b; };
    return grid::share(Both{__builtin_bit_cast(Run, a), __builtin_bit_cast(Run, b)}, WAVE, [&](Both *wave, unsigned lane) {
        for (int i = 0; i < RUN; i++) {
            int row = lane / 16 * RUN + i, column = lane % 16;
            for (int k = 0; k < 16; k++)
                c[i] += widen(wave[k / RUN * 16 + row].a.at[k % RUN]) * widen(wave[k / RUN * 16 + column].b.at[k % RUN]);
        }
        return c;
    });
}
