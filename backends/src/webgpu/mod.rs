//! The WebGPU backend: WGSL, run by wgpu.
//!
//! Each kernel is a module of its own. Its scalars are one uniform at binding 0, and its buffers follow.

#[cfg(feature = "webgpu")]
mod device;
mod rules;

use crate::gpu::{self, GpuBackend};
use crate::runtime::{Arg, Dialect, Settings, Signature};
pub use rules::words;
use upat_engine::render::Renderer;
use upat_engine::{DType, Result, Space};
use upat_rules::{Gpu, Target, lower};

const DIALECT: Dialect = Dialect::new("", kernel);

fn kernel(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let (mut fields, mut outside, mut inside, mut binding) = (String::new(), String::new(), Vec::new(), 0);
    for param in &signature.params {
        let (graph, name, mut ty) = (&*renderer.graph(), &param.name, param.ty.clone());
        if rules::is_atomic(graph, param.id) {
            ty = format!("atomic<{}>", if graph.dtype(param.id) == DType::I32 { "i32" } else { "u32" });
        } else if rules::is_packed(graph, param.id) {
            ty = "u32".into();
        }
        match (param.arg, param.length) {
            (Arg::Own(Space::Group), Some(length)) => {
                outside += &format!("var<workgroup> {name}: array<{ty}, {length}>;\n")
            }
            (Arg::Own(_), Some(length)) => inside.push(format!("var {name}: array<{ty}, {length}>;")),
            (Arg::Scalar | Arg::FirstGroup(_), _) => {
                fields += &format!(", {name}: {ty}");
                inside.push(format!("let {name} = args.{name};"));
            }
            (arg, _) => {
                let access = if matches!(arg, Arg::Input(_)) { "read" } else { "read_write" };
                binding += 1;
                outside += &format!("@group(0) @binding({binding}) var<storage, {access}> {name}: array<{ty}>;\n");
            }
        }
    }
    let size = signature.threads.map_or_else(|| "size_x, size_y, size_z".into(), |threads| threads.to_string());
    if signature.threads.is_none() {
        outside += "override size_x: u32;\noverride size_y: u32;\noverride size_z: u32;\n";
    }
    inside.push(renderer.text(signature.body)?);
    Ok(format!(
        "struct Args {{ zero: u32{fields} }}\n@group(0) @binding(0) var<uniform> args: Args;\n{outside}\n@compute @workgroup_size({size})\n\
         fn {}(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) thread: vec3u) {{\n    {}\n}}",
        Signature::NAME,
        inside.join("\n").replace('\n', "\n    ")
    ))
}

fn target(limits: Gpu, has_doubles: bool, has_longs: bool) -> Target {
    let mut checks = rules::limits();
    checks.retain(|rule| !(rule.name == "doubles" && has_doubles || rule.name == "longs" && has_longs));
    let functions = gpu::exponentials() + lower::circular_by_table();
    let mut target = gpu::target(
        "webgpu".into(),
        limits,
        gpu::USUAL_UNITS,
        functions + words() + checks + lower::unlinked(),
        rules::wgsl(),
    );
    // A buffer has one type of element, so it cannot be read as both scalars and vectors.
    target.machine.vector_bytes = 4;
    target
}

pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let ordinal = gpu::ordinal("webgpu", variant)?;
    let (target, driver) = match runs {
        false => (target(Gpu { local_bytes: 16 << 10, buffers: 8, ..gpu::USUAL }, true, true), None),
        #[cfg(feature = "webgpu")]
        true => gpu::opened(("webgpu", ordinal), || device::open(ordinal).inspect(gpu::keep_open))
            .map(|(target, driver)| (target, Some(driver)))?,
        #[cfg(not(feature = "webgpu"))]
        true => return gpu::left_out("webgpu", ordinal),
    };
    Ok(GpuBackend { target, dialect: DIALECT, toolchain: None, driver, settings: settings.clone() })
}
