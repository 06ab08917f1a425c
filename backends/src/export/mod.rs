//! A program as C++ that needs nothing of ours: its kernels, a wrapper that calls them, a header and a CMake file.

mod folder;
mod interface;
mod rules;
mod steps;
mod weights;
mod wrapper;

use crate::cpu::{C_FLAGS, Level};
use crate::runtime::{Artifact, Backend, Rendered, Settings};
pub use folder::write;
pub use interface::Abi;
use interface::{Interface, literal};
use std::ops::Range;
use std::sync::Arc;
use upat_engine::render::Renderer;
use upat_engine::rewrite::Rewriter;
use upat_engine::{Math, Op, Program, Result, bail, order};
use upat_planner::{Lowered, Options, Stage};
use upat_rules::lower;
use weights::Weights;

#[derive(Clone)]
pub struct Export {
    pub backend: Arc<dyn Backend>,
    pub options: Options,
    pub abi: Abi,
    pub name: Option<String>,
    /// The functions whose calls run on the CPU, and its level.
    pub on_cpu: Vec<String>,
    pub level: String,
    /// The kernels whose arguments are printed; all, if the list is empty.
    pub prints: Option<Vec<String>>,
}

/// A part of the program, as source code.
struct Built {
    part: steps::Part,
    lowered: Lowered,
    rendered: Rendered,
    most_groups: [usize; 3],
    /// Where each of its inputs beyond the part's parameters lies among the weights.
    constants: Vec<Range<usize>>,
}

impl Export {
    pub fn is_metal(&self) -> bool {
        self.backend.target().name == "metal"
    }

    /// Whether it calls Metal itself, and not through PyTorch.
    fn calls_metal(&self) -> bool {
        self.is_metal() && self.abi == Abi::C
    }

    fn is_cuda(&self) -> bool {
        self.backend.target().name.starts_with("cuda:")
    }

    fn is_gpu(&self) -> bool {
        self.is_metal() || self.is_cuda()
    }

    fn level(&self) -> Result<Level> {
        let (name, for_steps) = (&self.backend.target().name, Level::named(&self.level)?);
        match name.strip_prefix("cpu:") {
            Some(level) => Level::named(level),
            None if self.is_gpu() => Ok(for_steps),
            None => bail!("`{name}` cannot be exported; choose cpu, cuda or metal"),
        }
    }

    fn build(&self, program: &Program, stem: &str, weights: &mut Weights) -> Result<Vec<Built>> {
        let cpu = crate::open(&format!("cpu:{}", self.level()?.name()), &Settings::default(), false)?;
        let parts = steps::split(program, if self.is_gpu() { &self.on_cpu } else { &[] })?;
        if parts.len() > 1 && self.options.schedule.is_some() {
            bail!("a schedule is for one device, so a program with steps on the CPU cannot take one");
        }
        let build = |(number, mut part): (usize, steps::Part)| {
            let backend = if part.on_cpu { &cpu } else { &self.backend };
            let mut target = backend.target().clone();
            // The shim passes each scalar at an index of its own.
            if let Some(gpu) = target.machine.gpu.as_mut().filter(|_| self.is_metal()) {
                let scalars = program.params.iter().filter(|param| program.graph.dims(**param).is_empty()).count()
                    + program.graph.scalar_constants().count();
                gpu.buffers = gpu.buffers.saturating_sub(scalars + wrapper::dimensions(program).len()).max(8);
            }
            part.program.name = if number == 0 { stem.into() } else { format!("{stem}_part{number}") };
            let mut lowered = upat_planner::lower(&part.program, &target, &self.options, Stage::Lower, false)?;
            let rendered = backend.render(&mut lowered, &self.options)?;
            let constants = weights.add(&part.program, &lowered)?;
            Ok(Built {
                part,
                lowered,
                rendered,
                constants,
                most_groups: target.machine.gpu.map_or([1; 3], |gpu| gpu.groups),
            })
        };
        parts.into_iter().enumerate().map(build).collect()
    }

    /// The statements of the wrapper's function `run`.
    fn wrapper(&self, program: &Program, interface: &Interface, parts: &[Built]) -> Result<(String, String)> {
        let (mut graph, body) = wrapper::Wrapper::build(program, self, &interface.names(), parts)?;
        let expansions = rules::sizes() + lower::machine_ops();
        let (body, zero) = (Rewriter::new(&expansions, Math::Strict).rewrite(&mut graph, body)?, graph.index(0));
        let command = graph.make(Op::Exec, &[zero, zero, body]);
        let commands = graph.make(Op::Seq, &[command]);
        let ordered = order(&mut graph, commands);
        let (body, rules) = (
            graph.operands(graph.operands(ordered)[0])[2],
            if self.is_metal() && !self.calls_metal() { rules::mps() } else { rules::direct() },
        );
        rules.validate()?;
        let mut renderer = Renderer::new(&mut graph, &rules, "export", Math::Strict);
        let text = renderer.text(body)?;
        let text = renderer.name(&text, |name| crate::runtime::legal(name).trim_end_matches('_').to_string());
        Ok((
            renderer.needs().iter().filter(|need| !need.starts_with('#')).map(|need| format!("{need}\n")).collect(),
            text,
        ))
    }

    /// What the wrapper knows of a part's kernels, and the file that has their source.
    fn kernels(&self, Built { part, rendered, .. }: &Built) -> Result<(String, (String, String))> {
        let (name, source) = (&part.program.name, rendered.source.text());
        let each = |line: &dyn Fn(&str) -> String| {
            rendered.source.kernels.iter().map(|kernel| line(&kernel.name)).collect::<String>()
        };
        let function = |kernel: &crate::runtime::Kernel| match (&kernel.name, kernel.shared_bytes) {
            (kernel, 0) => format!("Function {kernel}{{{name}_code, \"{kernel}\"}};\n"),
            (kernel, shared_bytes) => format!("Function {kernel}{{{name}_code, \"{kernel}\", {shared_bytes}}};\n"),
        };
        let kernels: String = rendered.source.kernels.iter().map(function).collect();
        let line = |line: &str| format!("\n        {}", literal(&format!("{line}\n")).replace("\\012", "\\n"));
        let lines: String = source.lines().filter(|_| self.is_metal()).map(line).collect();
        let (declarations, extension) = if part.on_cpu || !self.is_gpu() {
            (each(&|kernel| format!("extern \"C\" Kernel {kernel};\n")), "c")
        } else if self.is_cuda() {
            let array = |artifact| -> Result<String> {
                let bytes = self.backend.artifact(&source, artifact)?;
                Ok(bytes
                    .chunks(32)
                    .map(|row| row.iter().fold("\n    ".to_string(), |line, byte| line + &format!("{byte},")))
                    .collect())
            };
            let (cubin, ptx) = (array(Artifact::Cubin)?, array(Artifact::Ptx)?);
            let arrays = format!(
                "alignas(8) const unsigned char {name}_cubin[] = {{{cubin}}};\nconst unsigned char {name}_ptx[] = {{{ptx}0}};"
            );
            (format!("{arrays}\nModule {name}_code{{{name}_cubin, {name}_ptx}};\n{kernels}"), "cu")
        } else if self.calls_metal() {
            (format!("Module {name}_code{{{lines}}};\n{kernels}"), "metal")
        } else {
            let handle = |kernel: &str| {
                format!(
                    "\nAOTIMetalKernelFunctionHandle {kernel}() {{\n    static auto handle = {name}_shaders().function(\"{kernel}\");\n    return handle;\n}}\n"
                )
            };
            (
                format!(
                    "Shaders &{name}_shaders() {{\n    static Shaders shaders({lines});\n    return shaders;\n}}\n{}",
                    each(&handle)
                ),
                "metal",
            )
        };
        Ok((declarations + "\n", (format!("{name}_kernels.{extension}"), source)))
    }

    /// The name and the content of each file.
    pub fn files(&self, program: &Program) -> Result<Vec<(String, Vec<u8>)>> {
        let (stem, level) = (interface::stem(self.name.as_ref().unwrap_or(&program.name)), self.level()?);
        let mut weights = Weights::new(&stem);
        let parts = self.build(program, &stem, &mut weights)?;
        let known: Vec<&str> =
            parts.iter().flat_map(|part| &part.rendered.source.kernels).map(|kernel| kernel.name.as_str()).collect();
        if let Some(name) = self.prints.iter().flatten().find(|name| !known.contains(&name.as_str())) {
            bail!("there is no kernel `{name}` to print; choose among {}", known.join(", "));
        }
        let has_tasks = !self.is_gpu() || parts.iter().any(|built| built.part.on_cpu);
        let interface = Interface::new(program, self, &stem, has_tasks);
        let (helpers, body) = self.wrapper(program, &interface, &parts).map_err(|error| error.at(&program.place))?;
        let with_kernels = parts.iter().filter(|built| !built.rendered.kernels.is_empty());
        let (declarations, mut files): (String, Vec<_>) =
            with_kernels.map(|built| self.kernels(built)).collect::<Result<_>>()?;

        // Only the kernels are built for the level, so the wrapper can say that a processor lacks it.
        let features =
            level.flags().into_iter().filter(|flag| has_tasks && flag.contains("avx")).map(|flag| &flag[2..]);
        let checks: String = features
            .map(|name| format!("    need(__builtin_cpu_supports(\"{name}\"), \"this processor lacks {name}\");\n"))
            .collect();
        let embedding = weights.embedding();
        let wrapper = format!(
            "#include \"{stem}.h\"\n#include \"{stem}_support.h\"\n{embedding}\nnamespace {{\n\n{declarations}{helpers}\
             void run(Call &call{}) {{\n{checks}    {}\n}}\n\n}}  // namespace\n{}",
            interface.params(),
            body.replace('\n', "\n    "),
            interface.definitions()
        );
        let is_aoti = self.abi == Abi::Aoti;
        let support = [
            (true, include_str!("support/common.h")),
            (has_tasks, include_str!("support/tasks.h")),
            (is_aoti, include_str!("support/tensors.h")),
            (!is_aoti, include_str!("support/pointers.h")),
            (!self.is_gpu(), include_str!("support/cpu.h")),
            (self.is_cuda(), include_str!("support/cuda.h")),
            (self.is_metal() && is_aoti, include_str!("support/mps.h")),
            (self.calls_metal(), include_str!("support/metal.h")),
        ];
        let support: Vec<&str> = support.iter().filter(|part| part.0).map(|part| part.1).collect();
        let c_files: Vec<String> =
            files.iter().map(|file| file.0.clone()).filter(|name| name.ends_with(".c")).collect();
        files.extend([
            (format!("{stem}.h"), interface.header()),
            (format!("{stem}.cpp"), wrapper),
            (format!("{stem}_support.h"), support.join("\n")),
            (
                "CMakeLists.txt".into(),
                interface.cmake(&c_files, &[&C_FLAGS[..], &level.flags()].concat()) + &weights.cmake(),
            ),
        ]);
        Ok(files.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(weights.file()).collect())
    }
}
