//! What the C dialects of GPUs share. They have no standard headers, and vectors only in loads and stores.

use super::scalars::scalars;
use crate::runtime::{Arg, Signature};
use upat_engine::render::Renderer;
use upat_engine::shipped::upat;
use upat_engine::{Result, Space};

upat! {
    pub spell device extends scalars {
        override truth: type bool<1> => "bool";
        override signed_type: type T @ signed<1> => "int{bits(T)}_t";
        override unsigned_type: type T @ unsigned or f16 or bf16<1> => "uint{bits(T)}_t";
        override least: C: T @ i32 or i64<1> => sum "{T(C + 1)} - 1" if C == min(T);
        float_limit: C: f32<1> => "f32_from_u32({bitcast(C, u32)})"
            needs "static inline {f32} f32_from_u32({u32} x) {{ union {{ {u32} from; {f32} to; }} both; both.from = x; return both.to; }}"
            if !(abs(C) < inf);
        double_limit: C: f64<1> => unary "({f64}){f32(C):unary}" if !(abs(C) < inf);
        override reinterpret: bitcast(x: U<1>, T) => "{T:name}_from_{U:name}({x})"
            needs "static inline {T} {T:name}_from_{U:name}({U} x) {{ union {{ {U} from; {T} to; }} both; both.from = x; return both.to; }}";
        override float_function: f @ (exp or exp2 or log or log2 or sin or cos or tanh or erf or sqrt or floor or trunc or pow or fma
            or log1p or expm1 or tan or asin or acos or atan or atan2)(xs..): f32 or f64<1>
            => "{f:name}({xs..})";
        override float_abs: abs(x: f32 or f64<1>) => "fabs({x})";
        override float_rem: (a: f32 or f64<1>) % b => "fmod({a}, {b})";

        vector_type: type T<N> => "{T:name}x{N}"
            needs "typedef struct __attribute__((aligned({N * bits(T) / 8}))) {{ {lane(T)} at[{N}]; }} {T:name}x{N};" if N > 1;
        constant_vector: C: T<N> => "{vector(T(C) for I in 0..N)}" if N > 1;
        lanes: vector(xs..): T => "{T}{{{{{xs..}}}}}" if bits(T) >= 32;
        // C computes these as `int`, which C++ does not narrow between braces.
        narrow_lanes: vector(xs..): T => "make_{T}({xs..})"
            needs "template <class... Lanes> static inline {T} make_{T}(Lanes... lanes) {{ return {T}{{{{({lane(T)})lanes...}}}}; }}";
        lane: lane(v, I) => "{v}.at[{I}]";
        override external: external(f: T, params..) => statement "extern \"C\" __device__ {T} {f}({params..});";
        public_function: function(f: T, body, params..) => statement "extern \"C\" __device__ {T} {f}({params..}) {{\n    {body}\n}}"
            if rust { graph.variable(f).role == upat_engine::Role::Function { public: true } };
        anywhere: space(_) => "";
        read_run: load(p: T, ramp(i, 1), true, _) => unary "*(const {space(p)}{T} *)&{p}[{i}]";
        read_run_if: load(p: T, ramp(i, 1), splat(m), fill) => choice "{m} ? *(const {space(p)}{T} *)&{p}[{i}] : {fill}";
        write_run: store(p: T, ramp(i, 1), v, true) => statement "*({space(p)}{T} *)&{p}[{i}] = {v};";
        write_run_if: store(p: T, ramp(i, 1), v, splat(m)) => statement "if ({m}) *({space(p)}{T} *)&{p}[{i}] = {v};";
    }
}

/// The sized integers, for a dialect of C++ that has no header for them.
macro_rules! integer_types {
    () => {
        "typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;\n\
         typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t; typedef unsigned long long uint64_t;\n"
    };
}

pub(crate) use integer_types;

/// The words in which one dialect's kernels differ from another's.
pub struct Keywords {
    /// What stands before a kernel's name, given the size of its groups if that is fixed.
    pub kernel: fn(Option<usize>) -> String,
    pub global: &'static str,
    pub restrict: &'static str,
    pub local: &'static str,
}

impl Keywords {
    pub fn kernel(&self, renderer: &mut Renderer, signature: &Signature) -> Result<String> {
        let (mut params, mut lines) = (Vec::new(), Vec::new());
        for param in &signature.params {
            let (ty, name, constness) = (&param.ty, &param.name, if param.is_written { "" } else { "const " });
            if let Some(offset) = param.offset {
                lines.extend(
                    (offset == 0).then(|| format!("extern {} __attribute__((aligned(128))) char pool[];", self.local)),
                );
                lines.push(format!("{ty} *{name} = ({ty} *)(pool + {offset});"));
                continue;
            }
            match (param.arg, param.length) {
                (Arg::Own(Space::Group), Some(length)) => {
                    lines.push(format!("{} {ty} {name}[{length}] __attribute__((aligned(32)));", self.local))
                }
                (Arg::Own(_), Some(length)) => lines.push(format!("{ty} {name}[{length}];")),
                (Arg::Scalar | Arg::FirstGroup(_), _) => params.push(format!("{ty} {name}")),
                _ if param.is_shared => params.push(format!("{}{ty} *{name}", self.global)),
                _ => params.push(format!("{}{constness}{ty} *{} {name}", self.global, self.restrict)),
            }
        }
        lines.push(renderer.text(signature.body)?);
        let (head, body) = ((self.kernel)(signature.threads), lines.join("\n").replace('\n', "\n    "));
        Ok(format!("{head} {}({}) {{\n    {body}\n}}", Signature::NAME, params.join(", ")))
    }
}
