//! How GNU C spells vectors of any width. A vector of truths has 32-bit lanes that are all ones or all zeros.

use super::scalars::scalars;
use upat_engine::shipped::upat;

upat! {
    pub spell vectors extends scalars {
        mask_type: type bool<N> => "maskx{N}" needs "typedef {lane(i32)} maskx{N} __attribute__((vector_size({N * 4})));" if N > 1;
        vector_type: type T<N> => "{T:name}x{N}"
            needs "typedef {lane(T)} {T:name}x{N} __attribute__((vector_size({N * bits(T) / 8})));" if N > 1;

        constant_mask: C: bool<N> => "splat_{bool}({bool(C)})"
            needs "static inline {bool} splat_{bool}(_Bool x) {{ return ({bool}){{0}} - (int32_t)x; }}" if N > 1;
        splat_mask: splat(x: bool) => "splat_{bool}({x})"
            needs "static inline {bool} splat_{bool}(_Bool x) {{ return ({bool}){{0}} - (int32_t)x; }}";
        constant_vector: C: T<N> => "splat_{T}({T(C)})" needs "static inline {T} splat_{T}({lane(T)} x) {{ return x - ({T}){{0}}; }}" if N > 1;
        splat: splat(x: T) => "splat_{T}({x})" needs "static inline {T} splat_{T}({lane(T)} x) {{ return x - ({T}){{0}}; }}";
        ramp: ramp(base, step): T<N> => "ramp_{T}({base}, {step})" needs "
            static inline {T} ramp_{T}({lane(unsigned(T))} base, {lane(unsigned(T))} step) {{
                return ({T})(base + step * {vector(unsigned(T)(I) for I in 0..N):unary});
            }}";
        lanes: vector(xs..): T => unary "({T}){{{xs..}}}";
        lane: lane(v, i) => "{v}[{i}]";
        shuffle: shuffle(xs..) => "__builtin_shufflevector({xs..})";

        // A comparison gives lanes as wide as its operands.
        less_masked: (a: T<N>) < b => "__builtin_convertvector({a:shift} < {b:shift}, {bool})" if N > 1 && bits(T) != 32;
        at_most_masked: (a: T<N>) <= b => "__builtin_convertvector({a:shift} <= {b:shift}, {bool})" if N > 1 && bits(T) != 32;
        equal_masked: (a: T<N>) == b => "__builtin_convertvector({a:shift} == {b:shift}, {bool})" if N > 1 && bits(T) != 32;
        unequal_masked: (a: T<N>) != b => "__builtin_convertvector({a:shift} != {b:shift}, {bool})" if N > 1 && bits(T) != 32;
        // An intrinsic gives its vendor's vector type, which gcc does not take for ours in the other arm.
        pick_vector: select(splat(c), a: T, b) => choice "{c} ? ({T}){a:unary} : ({T}){b:unary}";
        blend: select(c, a: T<N>, b) => "select_{T}({c}, {a}, {b})" needs "
            static inline {T} select_{T}({bool} c, {T} a, {T} b) {{
                {signed(T)} m = __builtin_convertvector(c, {signed(T)});
                return ({T})((m & ({signed(T)})a) | (~m & ({signed(T)})b));
            }}" if N > 1;
        greater_lanes: raw_max(a: T<N>, b) => "max_{T}({a}, {b})" needs "
            static inline {T} max_{T}({T} a, {T} b) {{
                {signed(T)} m = ({signed(T)})(b < a);
                return ({T})((m & ({signed(T)})a) | (~m & ({signed(T)})b));
            }}" if N > 1;
        lesser_lanes: raw_min(a: T<N>, b) => "min_{T}({a}, {b})" needs "
            static inline {T} min_{T}({T} a, {T} b) {{
                {signed(T)} m = ({signed(T)})(a < b);
                return ({T})((m & ({signed(T)})a) | (~m & ({signed(T)})b));
            }}" if N > 1;
        abs_lanes: abs(x: T<N>) => unary "({T})(({signed(T)}){x:unary} & {splat(signed(T)(max(signed(T))))})" if N > 1;
        float_lanes: f @ (sqrt or floor or trunc)(x: T<N>) => "{f:name}_{T}({x})" needs "
            static inline {T} {f:name}_{T}({T} x) {{
                for (int i = 0; i < {N}; i++) x[i] = __builtin_{f:name}(x[i]);
                return x;
            }}" if N > 1;
        far_lanes: f @ (far_sin or far_cos)(near: T<N>, x) => "{f:name}_{T}({near}, {x})"
            needs "static double far_sin(double x) {{ return __builtin_sin(x); }}"
            needs "static double far_cos(double x) {{ return __builtin_cos(x); }}" needs "
            static inline {T} {f:name}_{T}({T} near, {T} x) {{
                {signed(T)} far = ({signed(T)})((x > 5e5f) | (x < -5e5f));
                int any = 0;
                for (int i = 0; i < {N}; i++) any |= far[i];
                if (__builtin_expect(any, 0)) for (int i = 0; i < {N}; i++) if (far[i]) near[i] = {f:name}(x[i]);
                return near;
            }}" if N > 1;
        fma_lanes: fma(a: T<N>, b, c) => "fma_{T}({a}, {b}, {c})" needs "
            static inline {T} fma_{T}({T} a, {T} b, {T} c) {{
                for (int i = 0; i < {N}; i++) c[i] = _Generic(c[i], float: __builtin_fmaf(a[i], b[i], c[i]), default: __builtin_fma(a[i], b[i], c[i]));
                return c;
            }}" if N > 1;
        // gcc converts lane by lane where the width more than doubles or halves.
        widen_to_float: f32(x: i8 or u8 or i16 or u16<N>) => "{f32(i32(x))}" if N > 1;
        narrow_float: raw_cast(x: f32<N>): T @ i8 or u8 or i16 or u16 => "{T(raw_cast(x, i32))}" if N > 1;
        widen_bytes: cast(x: i8 or u8<N>): T @ i32 or u32 => "{T(i16(x))}" if N > 1;
        narrow_to_bytes: cast(x: i32 or u32<N>): T @ i8 or u8 => "{T(i16(x))}" if N > 1;
        convert_lanes: (cast or raw_cast)(x): T<N> => "__builtin_convertvector({x}, {T})" if N > 1;
        reinterpret_lanes: bitcast(x, T<N>) => unary "({T}){x}" if N > 1;

        read_run: load(p: T, ramp(i, 1), true, _) => "load_{T}(&{p}[{i}])"
            needs "static inline {T} load_{T}(const {lane(T)} *p) {{ {T} v; __builtin_memcpy(&v, p, sizeof v); return v; }}";
        read_run_if: load(p: T, ramp(i, 1), splat(m), fill) => choice "{m} ? load_{T}(&{p}[{i}]) : ({T}){fill:unary}"
            needs "static inline {T} load_{T}(const {lane(T)} *p) {{ {T} v; __builtin_memcpy(&v, p, sizeof v); return v; }}";
        read_strided: load(p: T, ramp(i, step): i64<N>, m, fill) => "load_lanes_{T}({p}, {i}, {step}, {m}, {fill})" needs "
            static inline {T} load_lanes_{T}(const {lane(T)} *p, uint64_t start, uint64_t step, {bool} m, {T} v) {{
                for (int i = 0; i < {N}; i++) if (m[i]) v[i] = p[(int64_t)(start + i * step)];
                return v;
            }}";
        gather: load(p: T, at: U<N>, m, fill) => "gather_{T}_{U}({p}, {at}, {m}, {fill})" needs "
            static inline {T} gather_{T}_{U}(const {lane(T)} *p, {U} at, {bool} m, {T} v) {{
                for (int i = 0; i < {N}; i++) if (m[i]) v[i] = p[at[i]];
                return v;
            }}" if N > 1;
        write_run: store(p: T, ramp(i, 1), v, true) => statement "store_{T}(&{p}[{i}], {v});"
            needs "static inline void store_{T}({lane(T)} *p, {T} v) {{ __builtin_memcpy(p, &v, sizeof v); }}";
        write_run_if: store(p: T, ramp(i, 1), v, splat(m)) => statement "if ({m}) store_{T}(&{p}[{i}], {v});"
            needs "static inline void store_{T}({lane(T)} *p, {T} v) {{ __builtin_memcpy(p, &v, sizeof v); }}";
        write_strided: store(p: T, ramp(i, step): i64<N>, v, m) => statement "store_lanes_{T}({p}, {i}, {step}, {v}, {m});" needs "
            static inline void store_lanes_{T}({lane(T)} *p, uint64_t start, uint64_t step, {T} v, {bool} m) {{
                for (int i = 0; i < {N}; i++) if (m[i]) p[(int64_t)(start + i * step)] = v[i];
            }}";
        scatter: store(p: T, at: U<N>, v, m) => statement "scatter_{T}_{U}({p}, {at}, {v}, {m});" needs "
            static inline void scatter_{T}_{U}({lane(T)} *p, {U} at, {T} v, {bool} m) {{
                for (int i = 0; i < {N}; i++) if (m[i]) p[at[i]] = v[i];
            }}" if N > 1;
    }
}
