//! The WebGPU backend: WGSL, run by wgpu.
//!
//! Each kernel is an entry point with bindings of its own. Its scalars are one uniform at binding 0, after a word that is
//! always 0, and its buffers follow.

#[cfg(feature = "webgpu")]
mod device;
mod portable;
mod rules;

use crate::gpu::{self, GpuBackend};
use crate::runtime::{Arg, Dialect, Settings, Signature};
use upat_engine::render::Renderer;
use upat_engine::{DType, Result, Space};
use upat_planner::{Gpu, Target};
use upat_rules::lower;

const DIALECT: Dialect = Dialect::new(HEAD, kernel);
/// The groups of a hand-written kernel get their size when its pipeline is made.
const HEAD: &str = "var<private> zero_t: u32;\noverride size_x = 1u;\noverride size_y = 1u;\noverride size_z = 1u;\n";

fn kernel(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let kernel = Signature::NAME;
    let mut fields = String::new();
    let mut outside = String::new();
    // A driver may compile a kernel again for the values of its uniform, so that alone would not hide the 0.
    // A group's number is always below the number of groups, but no value of a uniform shows that.
    let mut inside = vec![format!("zero_t = {kernel}_args.zero | u32(any(groups_t <= group));")];
    let mut binding = 0;
    let mut body = renderer.text(signature.body)?;
    for param in &signature.params {
        let graph = &*renderer.graph();
        let name = &param.name;
        let mut ty = param.ty.clone();
        if rules::is_atomic(graph, param.id) {
            ty = format!("atomic<{}>", if graph.dtype(param.id) == DType::I32 { "i32" } else { "u32" });
        } else if rules::is_packed(graph, param.id) {
            ty = "u32".into();
        }
        // All kernels of a file share its names.
        let mut declare = |attributes: String, space: &str, ty: String| {
            outside += &format!("{attributes}var<{space}> {kernel}_{name}: {ty};\n");
            body = body.replace(name, &format!("{kernel}_{name}"));
        };
        match (param.arg, param.length) {
            (Arg::Own(Space::Group), Some(length)) => {
                declare(String::new(), "workgroup", format!("array<{ty}, {length}>"))
            }
            (Arg::Own(_), Some(length)) => inside.push(format!("var {name}: array<{ty}, {length}>;")),
            (Arg::Scalar | Arg::FirstGroup(_), _) => {
                fields += &format!(", {name}: {ty}");
                inside.push(format!("let {name} = {kernel}_args.{name};"));
            }
            (arg, _) => {
                let space = if matches!(arg, Arg::Input(_)) { "storage, read" } else { "storage, read_write" };
                binding += 1;
                declare(format!("@group(0) @binding({binding}) "), space, format!("array<{ty}>"));
            }
        }
    }
    let size = signature.threads.map_or_else(|| "size_x, size_y, size_z".into(), |threads| threads.to_string());
    inside.push(body);
    Ok(format!(
        "struct {kernel}_Args {{ zero: u32{fields} }}\n@group(0) @binding(0) var<uniform> {kernel}_args: {kernel}_Args;\n{outside}\n\
         @compute @workgroup_size({size})\n\
         fn {kernel}(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups_t: vec3u, \
         @builtin(local_invocation_id) thread: vec3u) {{\n    {}\n}}",
        inside.join("\n").replace('\n', "\n    ")
    ))
}

/// The limits that each browser meets.
const PORTABLE: Gpu = Gpu { local_bytes: 16 << 10, buffers: 8, ..gpu::USUAL };

fn target(limits: Gpu, has_doubles: bool, is_portable: bool) -> Target {
    let checks = if has_doubles { rules::limits() } else { rules::no_doubles() + rules::limits() };
    let lower = gpu::exponentials() + lower::circular_by_table() + lower::words() + checks + lower::unlinked();
    let (name, spell) = if is_portable { ("webgpu:portable", portable::portable()) } else { ("webgpu", rules::wgsl()) };
    let mut target = gpu::target(name.into(), limits, gpu::USUAL_UNITS, lower, spell);
    // A buffer has one type of element, so it cannot be read as both scalars and vectors.
    target.machine.vector_bytes = 4;
    target
}

pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let is_portable = variant == Some("portable");
    let ordinal = gpu::ordinal("webgpu", variant.filter(|_| !is_portable))?;
    let (target, driver) = match runs {
        false => (Target { name: "webgpu".into(), ..target(PORTABLE, true, true) }, None),
        #[cfg(feature = "webgpu")]
        true => {
            let name = if is_portable { "webgpu:portable" } else { "webgpu" };
            let (target, driver) =
                gpu::opened((name, ordinal), || device::open(ordinal, is_portable).inspect(gpu::keep_open))?;
            (target, Some(driver))
        }
        #[cfg(not(feature = "webgpu"))]
        true => return gpu::left_out("webgpu", ordinal),
    };
    Ok(GpuBackend { target, dialect: DIALECT, toolchain: None, driver, settings: settings.clone() })
}
