//! The instructions that each family of processors has beyond GNU C's portable vectors.

use crate::c::vectors;
use upat_engine::shipped::upat;
use upat_engine::{Graph, Id, Op};

upat! {
    fn low_half(word) { i32(word << 16) >> 16 }

    fn high_half(word) { i32(word) >> 16 }

    /// The dot product of two pairs of `i16`, which each x86 processor has.
    pub op dot_of_pairs(total: i32, a: u32, b: u32) -> i32 { total + low_half(a) * low_half(b) + high_half(a) * high_half(b) }

    fn byte_product(a, b, byte) { i32(a >> 8 * byte & 255) * signed_byte(b, byte) }

    /// The dot product of four `u8` and four `i8`.
    pub op dot_of_bytes(total: i32, a: u32, b: u32) -> i32 {
        total + byte_product(a, b, 0) + byte_product(a, b, 1) + byte_product(a, b, 2) + byte_product(a, b, 3)
    }

    fn signed_byte(word, byte) { i32(word << 24 - 8 * byte) >> 24 }

    pub op dot_of_signed_bytes(total: i32, a: u32, b: u32) -> i32 {
        total + signed_byte(a, 0) * signed_byte(b, 0) + signed_byte(a, 1) * signed_byte(b, 1)
            + signed_byte(a, 2) * signed_byte(b, 2) + signed_byte(a, 3) * signed_byte(b, 3)
    }

    pub op dot_of_bf16(total: f32, a: u32, b: u32) -> f32 {
        total + bitcast(a & 0xffff_0000, f32) * bitcast(b & 0xffff_0000, f32) + bitcast(a << 16, f32) * bitcast(b << 16, f32)
    }

    /// `near`, but for the rare lanes that the library has to compute.
    pub op far_rem(near: f32, is_far: bool, x: f32, y: f32) -> f32 { select(is_far, x % y, near) }

    pub lower remainders {
        // A quotient that fits the digits of a float is at most 1 too large, and what it leaves is exact.
        vector_remainder: (x: f32<N>) % y => {
            let quotient = abs(x) / abs(y);
            let left = fma(-trunc(quotient), abs(y), abs(x));
            let size = select(left < 0.0, left + abs(y), left);
            let near = bitcast(bitcast(size, u32) | bitcast(x, u32) & 0x8000_0000, f32);
            far_rem(near, !((quotient < 8388608.0) & (abs(y) < inf)), x, y)
        } if N > 1;
    }

    spell rare_lanes extends vectors {
        far_remainders: far_rem(near: T<N>, is_far, x, y) => "far_rem_{T}({near}, {is_far}, {x}, {y})" needs "
            static inline {T} far_rem_{T}({T} near, {bool} is_far, {T} x, {T} y) {{
                int any = 0;
                for (int i = 0; i < {N}; i++) any |= is_far[i];
                if (__builtin_expect(any, 0)) for (int i = 0; i < {N}; i++) if (is_far[i]) near[i] = __builtin_fmodf(x[i], y[i]);
                return near;
            }}" if N > 1;
    }

    pub spell sse2 extends rare_lanes {
        sse_pairs: dot_of_pairs(total: T<4>, a, b) => "dot_of_pairs_{T}({total}, {a}, {b})" needs "#include <emmintrin.h>" needs "
            static inline {T} dot_of_pairs_{T}({T} total, {unsigned(T)} a, {unsigned(T)} b) {{
                return ({T})_mm_add_epi32((__m128i)total, _mm_madd_epi16((__m128i)a, (__m128i)b));
            }}";
        sse_max: raw_max(a: f32<4>, b) => "_mm_max_ps({a}, {b})" needs "#include <emmintrin.h>";
        sse_min: raw_min(a: f32<4>, b) => "_mm_min_ps({a}, {b})" needs "#include <emmintrin.h>";
        sse_sqrt: sqrt(x: f32<4>) => "_mm_sqrt_ps({x})" needs "#include <emmintrin.h>";
        sse_sqrt_double: sqrt(x: f64<2>) => "_mm_sqrt_pd({x})" needs "#include <emmintrin.h>";
    }

    pub spell avx2 extends sse2 {
        avx_pairs: dot_of_pairs(total: T<N>, a, b) => "dot_of_pairs_{T}({total}, {a}, {b})" needs "#include <immintrin.h>" needs "
            static inline {T} dot_of_pairs_{T}({T} total, {unsigned(T)} a, {unsigned(T)} b) {{
                return ({T})_mm{N * 32}_add_epi32((__m{N * 32}i)total, _mm{N * 32}_madd_epi16((__m{N * 32}i)a, (__m{N * 32}i)b));
            }}" if N >= 8;
        fma_narrow: fma(a: f32<4>, b, c) => "_mm_fmadd_ps({a}, {b}, {c})" needs "#include <immintrin.h>";
        fma_float: fma(a: f32<N>, b, c) => "_mm{N * 32}_fmadd_ps({a}, {b}, {c})" needs "#include <immintrin.h>" if N >= 8;
        fma_double: fma(a: f64<N>, b, c) => "_mm{N * 64}_fmadd_pd({a}, {b}, {c})" needs "#include <immintrin.h>" if N >= 4;
        avx_max: raw_max(a: f32<N>, b) => "_mm{N * 32}_max_ps({a}, {b})" needs "#include <immintrin.h>" if N >= 8;
        avx_min: raw_min(a: f32<N>, b) => "_mm{N * 32}_min_ps({a}, {b})" needs "#include <immintrin.h>" if N >= 8;
        avx_float: f @ sqrt(x: f32<N>) or f @ floor(x: f32<N>) => "_mm{N * 32}_{f:name}_ps({x})" needs "#include <immintrin.h>" if N >= 8;
        avx_double: f @ sqrt(x: f64<N>) or f @ floor(x: f64<N>) => "_mm{N * 64}_{f:name}_pd({x})" needs "#include <immintrin.h>" if N >= 4;
        avx_trunc: trunc(x: f32<8>) => "_mm256_round_ps({x}, _MM_FROUND_TO_ZERO)" needs "#include <immintrin.h>";

        round_one: round(x: f32<1>) => "_mm_round_ss(_mm_setzero_ps(), _mm_set_ss({x}), _MM_FROUND_TO_NEAREST_INT)[0]" needs "#include <immintrin.h>";
        round_lanes: round(x: T @ f32<N>) => "round_{T}({x})" needs "#include <immintrin.h>" needs "
            static inline {T} round_{T}({T} x) {{
                for (int i = 0; i < {N}; i++) x[i] = _mm_round_ps(_mm_set1_ps(x[i]), _MM_FROUND_TO_NEAREST_INT)[0];
                return x;
            }}" if N > 1 && N < 8;
        avx_round: round(x: f32<8>) => "_mm256_round_ps({x}, _MM_FROUND_TO_NEAREST_INT)" needs "#include <immintrin.h>";
        widen_half: f32(x: f16<1>) => "_cvtsh_ss({x})" needs "#include <immintrin.h>";
        round_half: f16(x: f32<1>) => "_cvtss_sh({x}, 0)" needs "#include <immintrin.h>";
        widen_halves: f32(x: f16<N>) => "widen_f16x{N}({x})" needs "#include <immintrin.h>" needs "
            static inline {f32} widen_f16x{N}({f16} x) {{
                __m128i bits = _mm_setzero_si128();
                __builtin_memcpy(&bits, &x, sizeof x);
                union {{ __m256 all; {f32} own; }} wide = {{_mm256_cvtph_ps(bits)}};
                return wide.own;
            }}";
        round_halves: f16(x: f32<N>) => "narrow_f32x{N}({x})" needs "#include <immintrin.h>" needs "
            static inline {f16} narrow_f32x{N}({f32} x) {{
                __m256 wide = _mm256_setzero_ps();
                __builtin_memcpy(&wide, &x, sizeof x);
                union {{ __m128i all; {f16} own; }} bits = {{_mm256_cvtps_ph(wide, 0)}};
                return bits.own;
            }}";
        avx_widen_signed: cast(x: i8<8>): T @ i32 or u32 => unary "({T})_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((long long){x:unary}))"
            needs "#include <immintrin.h>";
        avx_widen_unsigned: cast(x: u8<8>): T @ i32 or u32 => unary "({T})_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long){x:unary}))"
            needs "#include <immintrin.h>";
        signed_shorts: cast(x: i16<N>): T @ i32 or u32 => unary "({T})_mm{N * 32}_cvtepi16_epi32((__m{N * 16}i){x:unary})"
            needs "#include <immintrin.h>" if N >= 8;
        unsigned_shorts: cast(x: u16<N>): T @ i32 or u32 => unary "({T})_mm{N * 32}_cvtepu16_epi32((__m{N * 16}i){x:unary})"
            needs "#include <immintrin.h>" if N >= 8;

        // A line that is written whole, and that no cache will still hold when it is read, need not be fetched first.
        stream: store(p: T, ramp(i, 1): i64<N>, v, true) => statement "stream_{T}(&{p}[{i}], {v});" needs "#include <immintrin.h>" needs "
            static inline void stream_{T}({lane(T)} *p, {T} v) {{
                if ((uintptr_t)p % sizeof v) __builtin_memcpy(p, &v, sizeof v);
                else _mm{N * bits(T)}_stream_si{N * bits(T)}((__m{N * bits(T)}i *)p, (__m{N * bits(T)}i)v);
            }}" if is_register(N * bits(T)) && rust { outgrows_caches(graph, p) };

        // The address of a masked access may lie outside its buffer, where C allows no pointer arithmetic.
        avx_read: load(p: T, ramp(i, 1): i64<8>, m, fill) => "load_some_{T}({p}, {i}, {m}, {fill})" needs "#include <immintrin.h>" needs "
            static inline {T} load_some_{T}(const {lane(T)} *p, uint64_t i, {bool} m, {T} fill) {{
                __m256 v = _mm256_maskload_ps((const float *)((uintptr_t)p + i * 4), (__m256i)m);
                return ({T})(({bool})v | (~m & ({bool})fill));
            }}" if bits(T) == 32 && rust { is_partial(graph, m) };
        avx_write: store(p: T, ramp(i, 1): i64<8>, v, m) => statement "_mm256_maskstore_ps((float *)((uintptr_t){p} + {i:unary} * 4), (__m256i){m:unary}, (__m256){v:unary});"
            needs "#include <immintrin.h>" if bits(T) == 32 && rust { is_partial(graph, m) };
    }

    pub spell avx512 extends avx2 {
        avx512_widen_halves: f32(x: f16<16>) => unary "({f32})_mm512_cvtph_ps((__m256i){x:unary})" needs "#include <immintrin.h>";
        avx512_round_halves: f16(x: f32<16>) => unary "({f16})_mm512_cvtps_ph({x}, 0)" needs "#include <immintrin.h>";
        avx512_widen_signed: cast(x: i8<16>): T @ i32 or u32 => unary "({T})_mm512_cvtepi8_epi32((__m128i){x:unary})" needs "#include <immintrin.h>";
        avx512_widen_unsigned: cast(x: u8<16>): T @ i32 or u32 => unary "({T})_mm512_cvtepu8_epi32((__m128i){x:unary})" needs "#include <immintrin.h>";
        avx512_narrow: cast(x: i32 or u32<16>): T @ i8 or u8 or i16 or u16 => unary "({T})_mm512_cvtepi32_epi{bits(T)}((__m512i){x:unary})"
            needs "#include <immintrin.h>";
        avx512_every_fourth: load(p: T @ i8 or u8, ramp(i, 4): i64<16>, true, _)
            => unary "({T})_mm512_cvtepi32_epi8(_mm512_maskz_loadu_epi8(0x1111111111111111, &{p}[{i}]))" needs "#include <immintrin.h>";
        avx512_round: round(x: f32<16>) => "_mm512_roundscale_ps({x}, _MM_FROUND_TO_NEAREST_INT)" needs "#include <immintrin.h>";
        avx512_trunc: trunc(x: f32<16>) => "_mm512_roundscale_ps({x}, _MM_FROUND_TO_ZERO)" needs "#include <immintrin.h>";
        avx512_scale: scale(x: f32<N>, n) => "_mm{N * 32}_scalef_ps({x}, {n})" needs "#include <immintrin.h>" if N >= 8;
        avx512_scale_one: scale(x: f32<1>, n) => "_mm_scalef_ss(_mm_set_ss({x}), _mm_set_ss({n}))[0]" needs "#include <immintrin.h>";
        avx512_read: load(p: T, ramp(i, 1): i64<N>, m, fill) => "load_some_{T}({p}, {i}, {m}, {fill})" needs "#include <immintrin.h>" needs "
            static inline {T} load_some_{T}(const {lane(T)} *p, uint64_t i, {bool} m, {T} fill) {{
                const void *at = (const void *)((uintptr_t)p + i * sizeof *p);
                return ({T})_mm{N * bits(T)}_mask_loadu_epi{bits(T)}((__m{N * bits(T)}i)fill, _mm{N * 32}_movepi32_mask((__m{N * 32}i)m), at);
            }}" if is_register(N * bits(T)) && rust { is_partial(graph, m) };
        avx512_gather: load(p: T, at: i32<16>, m, fill) => unary
            "({T})_mm512_mask_i32gather_ps((__m512){fill:unary}, _mm512_movepi32_mask((__m512i){m:unary}), (__m512i){at:unary}, {p}, 4)"
            needs "#include <immintrin.h>" if bits(T) == 32;
        avx512_write: store(p: T, ramp(i, 1): i64<N>, v, m) => statement "store_some_{T}({p}, {i}, {v}, {m});" needs "#include <immintrin.h>" needs "
            static inline void store_some_{T}({lane(T)} *p, uint64_t i, {T} v, {bool} m) {{
                void *at = (void *)((uintptr_t)p + i * sizeof *p);
                _mm{N * bits(T)}_mask_storeu_epi{bits(T)}(at, _mm{N * 32}_movepi32_mask((__m{N * 32}i)m), (__m{N * bits(T)}i)v);
            }}" if is_register(N * bits(T)) && rust { is_partial(graph, m) };
    }

    pub spell avx512vnni extends avx512 {
        vnni_bytes: dot_of_bytes(total: T<16>, a, b)
            => unary "({T})_mm512_dpbusd_epi32((__m512i){total:unary}, (__m512i){a:unary}, (__m512i){b:unary})" needs "#include <immintrin.h>";
        vnni_pairs: dot_of_pairs(total: T<16>, a, b)
            => unary "({T})_mm512_dpwssd_epi32((__m512i){total:unary}, (__m512i){a:unary}, (__m512i){b:unary})" needs "#include <immintrin.h>";
    }

    pub spell avx512bf16 extends avx512vnni {
        bf16_pairs: dot_of_bf16(total: T<16>, a, b)
            => unary "({T})_mm512_dpbf16_ps({total}, (__m512bh){a:unary}, (__m512bh){b:unary})" needs "#include <immintrin.h>";
    }

    fn is_register(bits) { bits == 256 || bits == 512 }

    pub spell neon extends rare_lanes {
        neon_fma: fma(a: T @ f32 or f64<N>, b, c) => "vfmaq_{T:name}({c}, {a}, {b})" needs "#include <arm_neon.h>" if N * bits(T) == 128;
        neon_sqrt: sqrt(x: T @ f32 or f64<N>) => "vsqrtq_{T:name}({x})" needs "#include <arm_neon.h>" if N * bits(T) == 128;
        neon_floor: floor(x: T @ f32 or f64<N>) => "vrndmq_{T:name}({x})" needs "#include <arm_neon.h>" if N * bits(T) == 128;
        neon_trunc: trunc(x: T @ f32 or f64<N>) => "vrndq_{T:name}({x})" needs "#include <arm_neon.h>" if N * bits(T) == 128;
    }

    pub spell neondot extends neon {
        neon_bytes: dot_of_signed_bytes(total: T<4>, a, b)
            => unary "({T})vdotq_s32((int32x4_t){total:unary}, (int8x16_t){a:unary}, (int8x16_t){b:unary})" needs "#include <arm_neon.h>";
    }
}

pub fn outgrows_caches(graph: &Graph, buffer: Id) -> bool {
    const STREAMED_BYTES: i128 = 64 << 20;
    let least = graph
        .dims(buffer)
        .iter()
        .fold(graph.dtype(buffer).bytes() as i128, |bytes, size| bytes.saturating_mul(graph.facts(*size).lo.max(0)));
    least >= STREAMED_BYTES
}

/// Whether a mask may differ from lane to lane.
fn is_partial(graph: &Graph, mask: Id) -> bool {
    !matches!(graph.op(mask), Op::Const | Op::Splat)
}
