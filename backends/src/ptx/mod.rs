//! The PTX backend: the kernels of `cuda`, spelled in the assembly that NVIDIA's driver compiles. It needs no toolkit.

mod form;
mod rules;

use crate::cuda::{Capability, Nvidia, capability_of};
use crate::gpu::{self, GpuBackend};
use crate::runtime::{Arg, Artifact, Cache, Dialect, Param, Signature, Toolchain, legal};
use std::sync::Arc;
use upat_engine::render::Renderer;
use upat_engine::{Op, Result, Space};
use upat_planner::Target;
use upat_rules::lower;

macro_rules! heads {
    ($($number:literal: $version:literal),*) => {
        [$((Capability($number), concat!(".version ", $version, "\n.target sm_", $number, "\n.address_size 64\n"))),*]
    };
}

/// What a file starts with, from each capability on. The oldest driver that such a card may have reads that version.
const HEADS: [(Capability, &str); 10] = heads!(50: "8.0", 60: "8.0", 70: "8.0", 75: "8.0", 80: "8.0", 86: "8.0", 89: "8.0", 90: "8.0", 100: "8.6", 120: "8.7");

/// The backend of a card keeps CUDA C only if there is an NVRTC that knows the card, and whose code its driver loads.
pub fn unless_nvrtc_serves(cuda: GpuBackend) -> Result<GpuBackend> {
    let mut nvrtc = Nvidia::new(&cuda.settings, capability_of(&cuda.target)?);
    nvrtc.is_for_this_driver = true;
    if cuda.driver.is_none() || nvrtc.serves() { Ok(cuda) } else { instead_of(cuda) }
}

/// The same card, limits and instructions as a backend of CUDA C has.
pub fn instead_of(cuda: GpuBackend) -> Result<GpuBackend> {
    let capability = capability_of(&cuda.target)?;
    // PTX has no library of functions, and no arithmetic on bytes.
    let expansions = gpu::exponentials() + lower::circular_by_table() + lower::words() + lower::unlinked();
    let target = Target {
        name: format!("ptx:{capability}"),
        lower: expansions + cuda.target.lower,
        spell: rules::ptx(),
        has_library: false,
        ..cuda.target
    };
    let (_, head) = HEADS.into_iter().rfind(|(first, _)| *first <= capability).unwrap_or(HEADS[0]);
    let dialect = Dialect {
        legal: |name| format!("%{}", legal(name)),
        prepare: form::prepare,
        finish: floats_in_hexadecimal,
        static_local_bytes: cuda.dialect.static_local_bytes,
        ..Dialect::new(head, kernel)
    };
    let toolchain = Arc::new(Assembler(Nvidia::new(&cuda.settings, capability)));
    Ok(GpuBackend { target, dialect, toolchain: Some(toolchain), ..cuda })
}

/// The driver takes the text as it is. NVIDIA's tools are needed only to see what it would make of that.
struct Assembler(Nvidia);

impl Toolchain for Assembler {
    fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        self.0.assemble(source.into(), artifact)
    }

    fn identity(&self) -> Result<String> {
        Ok("the driver".into())
    }

    fn object(&self, source: &str, _: Option<Cache>) -> Result<Vec<u8>> {
        Ok(source.into())
    }
}

/// A float is exact only as hexadecimal bits, and a rule gives numbers in decimal: `0f#1065353216` becomes `0f3F800000`.
fn floats_in_hexadecimal(text: String) -> String {
    let mut parts = text.split('#');
    let mut finished = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let (digits, rest) = part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
        finished += &match digits.parse::<u64>() {
            Ok(bits) if finished.ends_with("0f") => format!("{bits:08X}{rest}"),
            Ok(bits) if finished.ends_with("0d") => format!("{bits:016X}{rest}"),
            _ => format!("#{part}"),
        };
    }
    finished
}

/// A buffer's name is a register that holds its address. What lies behind a name has a suffix, after a `$`.
fn kernel(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let kernel = Signature::NAME;
    let mut pool = String::new();
    let mut parameters = Vec::new();
    let mut lines = vec![".reg .b64 %address;\n.reg .b32 %word;\n.reg .pred %truth;".to_string()];
    for Param { id, arg, name, length, offset, .. } in &signature.params {
        if let Some(offset) = offset {
            pool = format!(".extern .shared .align 128 .b8 {kernel}$pool[];\n");
            lines.push(format!(".reg .b64 {name};\nmov.u64 {name}, {kernel}$pool;\nadd.s64 {name}, {name}, {offset};"));
            continue;
        }
        let graph = renderer.graph();
        match arg {
            Arg::Scalar | Arg::FirstGroup(_) => {
                let parameter = graph.make(Op::Parameter, &[*id]);
                let receipt = graph.make(Op::Declare, &[*id, parameter]);
                parameters.push(renderer.text(parameter)?);
                lines.push(renderer.text(receipt)?);
            }
            Arg::Own(space) => {
                let space = if *space == Space::Group { "shared" } else { "local" };
                let bytes = length.unwrap_or(0).max(1) * graph.dtype(*id).bytes() as i128;
                lines.push(format!(".{space} .align 32 .b8 {name}$room[{bytes}];"));
                lines.push(format!(".reg .b64 {name};\nmov.u64 {name}, {name}$room;"));
            }
            Arg::Input(_) | Arg::Output(_) | Arg::Shared(_) => {
                parameters.push(format!(".param .b64 {name}$given"));
                lines.push(format!(".reg .b64 {name};\nld.param.b64 {name}, [{name}$given];"));
                lines.push(format!("cvta.to.global.u64 {name}, {name};"));
            }
        }
    }
    lines.push(renderer.text(signature.body)?);
    let parameters = parameters.join(",\n    ");
    let threads = signature.threads.unwrap_or(crate::cuda::LIMITS.group_threads);
    let body = lines.join("\n").replace('\n', "\n    ");
    Ok(format!("{pool}.visible .entry {kernel}(\n    {parameters}\n) .maxntid {threads}\n{{\n    {body}\n    ret;\n}}"))
}
