//! LLVM IR, which clang builds for this machine's CPU or for a GPU.

mod form;
mod rules;

use crate::cuda::{self, Nvidia};
use crate::gpu::{self, GpuBackend};
use crate::runtime::{Arg, Artifact, Clang, Dialect, Settings, Signature, Toolchain, legal};
pub use rules::selects;
use std::sync::Arc;
use upat_engine::render::Renderer;
use upat_engine::{Result, RuleSet, Space, bail};
use upat_planner::{Gpu, Target};
use upat_rules::lower;

pub const FOR_CPU: Dialect = dialect(on_cpu);

const fn dialect(kernel: fn(&mut Renderer, &Signature) -> Result<String>) -> Dialect {
    Dialect {
        comment: ";",
        legal: |name| format!("%{}", legal(name)),
        prepare: form::prepare,
        finish,
        ..Dialect::new("", kernel)
    }
}

/// Where a label is defined it has no `%`.
fn finish(text: String) -> String {
    let lines = text
        .lines()
        .map(|line| line.trim_start().strip_prefix('%').filter(|label| label.ends_with(':')).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

fn expansions() -> RuleSet {
    gpu::exponentials() + lower::circular_by_table() + selects() + lower::unlinked()
}

pub fn for_cpu(c: Target) -> Target {
    let unfused = if c.machine.has_fma { RuleSet::default() } else { lower::unfused() };
    let lower = expansions() + lower::machine_ops() + unfused;
    Target { name: c.name.replace("cpu", "llvm"), lower, spell: rules::ir(), has_library: false, ..c }
}

/// A function of one task, and an entry that unpacks its arguments and runs some tasks.
fn on_cpu(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let (mut params, mut values, mut loads, name) = (String::new(), String::new(), String::new(), Signature::NAME);
    for (place, param) in signature.params.iter().enumerate() {
        loads += &format!(
            "    %place{place} = getelementptr ptr, ptr %args, i64 {place}\n    %address{place} = load ptr, ptr %place{place}\n"
        );
        if let (Arg::Scalar, ty) = (param.arg, &param.ty) {
            loads += &format!("    %value{place} = load {ty}, ptr %address{place}\n");
            (params, values) = (params + &format!("{ty} {}, ", param.name), values + &format!("{ty} %value{place}, "));
        } else {
            (params, values) =
                (params + &format!("ptr noalias {}, ", param.name), values + &format!("ptr %address{place}, "));
        }
    }
    let task = renderer.graph().operands(signature.command)[0];
    let (task, body) = (renderer.text(task)?, renderer.text(signature.body)?.replace('\n', "\n    "));
    Ok(format!(
        "define internal void @{name}_task({params}i64 {task}) noinline {{\n    {body}\n    ret void\n}}\n\n\
         define void @{name}(ptr %args, i64 %first, i64 %last) {{\nstart:\n{loads}    br label %test\ntest:\n    \
         %task = phi i64 [%first, %start], [%next, %turn]\n    %more = icmp slt i64 %task, %last\n    br i1 %more, label %turn, label %end\nturn:\n    \
         call void @{name}_task({values}i64 %task)\n    %next = add i64 %task, 1\n    br label %test\nend:\n    ret void\n}}"
    ))
}

/// `private` is the address space of a thread's own memory.
fn on_gpu(renderer: &mut Renderer, signature: &Signature, convention: &str, private: u32) -> Result<String> {
    let (mut params, mut outside, mut lines, kernel) = (Vec::new(), String::new(), Vec::new(), Signature::NAME);
    for (place, param) in signature.params.iter().enumerate() {
        let (name, array) = (&param.name, format!("[{} x {}]", param.length.unwrap_or(0), param.ty));
        match param.arg {
            Arg::Own(Space::Group) => {
                outside += &format!("@{kernel}_{place} = internal addrspace(3) global {array} undef, align 16\n");
                lines.push(format!("{name} = addrspacecast ptr addrspace(3) @{kernel}_{place} to ptr"));
            }
            Arg::Own(_) if private == 0 => lines.push(format!("{name} = alloca {array}")),
            Arg::Own(_) => lines.push(format!("{name}.own = alloca {array}, addrspace({private})\n{name} = addrspacecast ptr addrspace({private}) {name}.own to ptr")),
            Arg::Scalar | Arg::FirstGroup(_) => params.push(format!("{} {name}", param.ty)),
            _ if param.is_shared => params.push(format!("ptr {name}")),
            _ => params.push(format!("ptr noalias {name}")),
        }
    }
    lines.push(renderer.text(signature.body)?);
    Ok(format!(
        "{outside}define {convention} void @{kernel}({}) {{\n    {}\n    ret void\n}}",
        params.join(", "),
        lines.join("\n").replace('\n', "\n    ")
    ))
}

pub fn is_gpu(variant: &str) -> bool {
    variant.starts_with("gfx") || variant.starts_with("sm_")
}

/// clang makes PTX, of which NVIDIA's tools make the other forms.
struct Nvptx(Clang, Nvidia);

impl Toolchain for Nvptx {
    fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        self.1.assemble(String::from_utf8_lossy(&self.0.build(source, Artifact::Asm)?).into(), artifact)
    }

    fn identity(&self) -> Result<String> {
        Ok(self.0.identity()? + &self.1.identity()?)
    }
}

pub fn for_gpu(processor: &str, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    if runs {
        bail!("`llvm:{processor}` is only a target; `cuda` and `amd` run on cards");
    }
    let clang = |flags: String| Clang {
        settings: settings.clone(),
        file: "kernels.ll",
        flags: format!("-O2 -w -nogpulib -ffp-contract=off {flags}").split(' ').map(Into::into).collect(),
    };
    let (limits, spell, dialect, toolchain): (_, _, _, Arc<dyn Toolchain>) = if processor.starts_with("gfx") {
        let limits = crate::amd::limits(processor)?;
        let clang = clang(format!("--target=amdgcn-amd-amdhsa -mcpu={processor} {}", crate::amd::CODE_OBJECT));
        (
            limits,
            rules::amdgcn(),
            dialect(|renderer, signature| on_gpu(renderer, signature, "amdgpu_kernel", 5)),
            Arc::new(clang),
        )
    } else {
        let (nvidia, clang) = (
            Nvidia::new(settings, processor.parse()?),
            clang(format!("--target=nvptx64-nvidia-cuda -march={processor} -Xclang -target-feature -Xclang +ptx80")),
        );
        (
            cuda::LIMITS,
            rules::nvptx(),
            dialect(|renderer, signature| on_gpu(renderer, signature, "ptx_kernel", 0)),
            Arc::new(Nvptx(clang, nvidia)),
        )
    };
    let mut target =
        gpu::target(format!("llvm:{processor}"), Gpu { subgroup: 1, ..limits }, gpu::USUAL_UNITS, expansions(), spell);
    target.machine.vector_bytes = 4;
    Ok(GpuBackend { target, dialect, toolchain: Some(toolchain), driver: None, settings: settings.clone() })
}
