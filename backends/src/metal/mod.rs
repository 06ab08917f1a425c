//! The Metal backend: Metal Shading Language 3.1, built by the driver on macOS.

#[cfg(target_os = "macos")]
mod device;
mod rules;

use crate::gpu::{self, GpuBackend, Handle, Value, pack};
use crate::runtime::{Arg, Dialect, Settings, Signature};
use upat_engine::matrix::SIMDGROUP;
use upat_engine::render::Renderer;
use upat_engine::{Result, Space};
use upat_planner::{Gpu, Target};
use upat_rules::lower;

/// How many arguments a kernel can have. One that would have more takes all its scalars in one struct, after its buffers.
pub const MOST_ARGUMENTS: usize = 31;

/// Metal's own fast math is never used: it would undo the exact steps of our functions, and it has no infinities. It is
/// on unless the compiler is told otherwise, so the source does.
const DIALECT: Dialect = Dialect::new(
    "#include <metal_stdlib>\nusing namespace metal;\n#pragma METAL fp math_mode(safe)\n#pragma METAL fp contract(off)\n\
     #pragma clang fp contract(off)\n#pragma clang fp reassociate(off)\n",
    kernel,
);

/// Those of Apple's own GPUs. A dispatch counts its threads along an axis in 32 bits.
const LIMITS: Gpu = Gpu {
    group_threads: 1024,
    group_size: [1024; 3],
    groups: [(1 << 22) - 1, 65535, 65535],
    local_bytes: 32 << 10,
    subgroup: 32,
    buffers: MOST_ARGUMENTS - 1,
};
const USUAL_UNITS: usize = 32;

fn kernel(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let is_packed = signature.params.iter().filter(|param| !matches!(param.arg, Arg::Own(_))).count() > MOST_ARGUMENTS;
    let (mut params, mut fields, mut lines, kernel) = (Vec::new(), String::new(), Vec::new(), Signature::NAME);
    for param in &signature.params {
        let (ty, name, constness) = (&param.ty, &param.name, if param.is_written { "" } else { "const " });
        match (param.arg, param.length) {
            (Arg::Own(Space::Group), Some(length)) => {
                lines.push(format!("alignas(32) threadgroup {ty} {name}[{length}];"))
            }
            (Arg::Own(_), Some(length)) => lines.push(format!("{ty} {name}[{length}];")),
            (Arg::Scalar | Arg::FirstGroup(_), _) if is_packed => {
                fields += &format!(" {ty} {name};");
                lines.push(format!("{ty} {name} = scalars.{name};"));
            }
            (Arg::Scalar | Arg::FirstGroup(_), _) => params.push(format!("constant {ty} &{name}")),
            _ => params.push(format!("{constness}device {ty} *{name}")),
        }
    }
    params.extend(is_packed.then(|| format!("constant {kernel}_scalars &scalars")));
    lines.push(renderer.text(signature.body)?);
    let params = params.iter().enumerate().map(|(number, param)| format!("    {param} [[buffer({number})]],\n"));
    Ok(format!(
        "{}[[max_total_threads_per_threadgroup({})]] kernel void {kernel}(\n{}    \
         uint3 group [[threadgroup_position_in_grid]],\n    uint3 place [[thread_position_in_threadgroup]]\n) {{\n    {}\n}}",
        if is_packed { format!("struct {kernel}_scalars {{{fields} }};\n\n") } else { String::new() },
        signature.threads.unwrap_or(LIMITS.group_threads),
        params.collect::<String>(),
        lines.join("\n").replace('\n', "\n    ")
    ))
}

/// What a kernel takes at one index.
pub enum Binding<'a> {
    Buffer(&'a Handle),
    Bytes(Vec<u8>),
}

pub fn bindings(args: &[Value]) -> Vec<Binding<'_>> {
    // Metal wants all of a struct, with the padding at its end.
    let bytes = |scalars: &mut dyn Iterator<Item = &Value>| {
        let mut bytes = pack(scalars.map(|scalar| scalar.packed(|_| 0))).0;
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        Binding::Bytes(bytes)
    };
    let is_packed = args.len() > MOST_ARGUMENTS;
    let own = args.iter().filter_map(|arg| match arg {
        Value::Buffer(memory) => Some(Binding::Buffer(memory)),
        scalar => (!is_packed).then(|| bytes(&mut [scalar].into_iter())),
    });
    own.chain(is_packed.then(|| bytes(&mut args.iter().filter(|arg| matches!(arg, Value::Scalar { .. }))))).collect()
}

/// `is_apples` says whether the GPU has Apple's groups of 32 threads, and their matrices.
fn target(is_apples: bool) -> Target {
    let limits = Gpu { subgroup: if is_apples { 32 } else { 1 }, ..LIMITS };
    let own = rules::limits() + lower::unlinked() + gpu::exponentials() + lower::circular_by_table();
    let mut target = gpu::target("metal".into(), limits, USUAL_UNITS, own, rules::metal());
    target.lower.retain(|rule| !matches!(rule.name, "widen_f16" | "round_f16" | "widen_bf16" | "round_bf16"));
    let terms = lower::matrix_terms() + lower::brain_matrix_terms();
    target.instructions.extend(is_apples.then_some(upat_planner::Instruction::Matrices { unit: &SIMDGROUP, terms }));
    target
}

pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let (target, driver) = match (runs, gpu::ordinal("metal", variant)?) {
        (false, _) => (target(true), None),
        #[cfg(target_os = "macos")]
        (true, ordinal) => gpu::opened(("metal", ordinal), || device::open(ordinal)).map(|own| (own.0, Some(own.1)))?,
        #[cfg(not(target_os = "macos"))]
        (true, _) => upat_engine::bail!("only macOS has Metal; here `metal` is a target for `emit` and `export`"),
    };
    Ok(GpuBackend { target, dialect: DIALECT, toolchain: None, driver, settings: settings.clone() })
}
