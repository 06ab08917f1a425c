//! The `x86` backend: machine code for AVX2 and AVX-512 straight from rules, with no C compiler.

mod assemble;
mod isa;
mod library;
mod parse;
mod rules;
#[cfg(test)]
mod tests;

use crate::cpu::{self, Cpu, Level, Loaded};
use crate::machine;
use crate::runtime::{Artifact, Backend, Cache, Executable, Rendered, Settings, Source};
use iced_x86::CpuidFeature;
pub use rules::shipped;
use std::sync::Arc;
use upat_engine::{Graph, Program, Result, bail};
use upat_planner::{Lowered, Options, Target};
use upat_rules::lower;

/// What each level adds to those before it.
const LEVELS: [(Level, &[CpuidFeature]); 4] = {
    use CpuidFeature::*;
    [
        (Level::Avx2, &[INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, BMI2, AVX, AVX2, FMA, F16C]),
        (Level::Avx512, &[AVX512F, AVX512VL, AVX512BW, AVX512DQ]),
        (Level::Avx512Vnni, &[AVX512_VNNI]),
        (Level::Avx512Bf16, &[AVX512_BF16]),
    ]
};

pub struct X86 {
    level: Level,
    features: Vec<CpuidFeature>,
    target: Target,
    settings: Settings,
    /// If it was our choice and not the user's, `cpu` at the same level.
    in_c: Option<Arc<dyn Backend>>,
}

fn has_shifts_without_flags() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl X86 {
    pub fn open(name: Option<&str>, settings: &Settings, runs: bool) -> Result<X86> {
        let names = LEVELS.map(|own| own.0.name());
        let level = name.map_or(Some(Level::host()), |name| Level::named(name).ok());
        let Some(place) = LEVELS.iter().position(|own| Some(own.0) == level) else {
            match name {
                Some(name) => bail!("unknown level `x86:{name}`; choose {}", names.join(", ")),
                None => bail!("`x86` needs a processor with AVX2, and this one has none; use the device `cpu`"),
            }
        };
        let level = LEVELS[place].0;
        if runs && !(level.runs_here() && has_shifts_without_flags()) {
            bail!("this processor cannot run `x86:{}`; its best is `cpu:{}`", level.name(), Level::host().name());
        }
        if runs {
            machine::Executable::new(&[])?;
        }
        let features: Vec<CpuidFeature> = LEVELS[..=place].iter().flat_map(|own| own.1).copied().collect();
        let has_avx512 = features.contains(&CpuidFeature::AVX512F);
        let of_cpu = cpu::target(level, settings, runs || name.is_none());
        let target = Target {
            name: format!("x86:{}", level.name()),
            lower: of_cpu.lower.except(&(lower::lane_by_lane() + crate::c::lower())) + rules::division(),
            selection: Some(rules::selection(has_avx512)),
            spell: rules::spellings(has_avx512, features.contains(&CpuidFeature::AVX512_VNNI)),
            ..of_cpu
        };
        Ok(X86 { level, features, target, settings: settings.clone(), in_c: None })
    }

    /// The name and the backend of the best device for this processor.
    pub fn or_cpu(settings: &Settings) -> Result<(&'static str, Arc<dyn Backend>)> {
        let in_c = Arc::new(Cpu::open(None, settings, true)?);
        Ok(match X86::open(None, settings, true).ok().filter(|_| settings.c_compiler.is_none()) {
            Some(x86) => ("x86", Arc::new(X86 { in_c: Some(in_c), ..x86 })),
            None => ("cpu", in_c),
        })
    }

    fn has_avx512(&self) -> bool {
        self.features.contains(&CpuidFeature::AVX512F)
    }

    /// The code of one of a program's files, and where each of these kernels starts in it.
    fn load_file(&self, text: &str, kernels: &[&str]) -> Result<(machine::Executable, Vec<usize>)> {
        let assembled = assemble::assemble(text, &self.features)?;
        let code = machine::Executable::new(&assembled.code)?;
        let starts: Vec<usize> = kernels.iter().map(|name| assembled.labels[name]).collect();
        if self.settings.tells_perf {
            let ends = starts.iter().skip(1).copied().chain([assembled.code.len()]);
            kernels
                .iter()
                .zip(&starts)
                .zip(ends)
                .try_for_each(|((name, start), end)| code.tell_perf(name, &(*start..end)))?;
        }
        Ok((code, starts))
    }
}

impl Backend for X86 {
    fn describe(&self) -> Result<String> {
        let threads = self.target.machine.threads;
        Ok(format!(
            "{}, {threads} thread{}, with no C compiler",
            self.level.name(),
            if threads == 1 { "" } else { "s" }
        ))
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn in_place(&self) -> bool {
        true
    }

    fn cache(&self) -> Option<Cache> {
        self.settings.cache()
    }

    fn for_own_spellings(&self) -> Option<Arc<dyn Backend>> {
        self.in_c.clone()
    }

    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered> {
        if options.has_spellings() {
            bail!("`x86` makes machine code, and so takes no `spell` rules; use the device `cpu`, whose source is C");
        }
        let has_avx512 = self.has_avx512();
        let mut rendered = machine::render(lowered, &self.target, &isa::X86 { has_avx512 }, options)?;
        let Source { head, kernels } = &mut rendered.source;
        head.push_str(".intel_syntax noprefix\n");
        if kernels.iter().any(|kernel| kernel.text.contains("call upat_library")) {
            head.push_str(&library::routine(has_avx512));
        }
        Ok(rendered)
    }

    fn artifact(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        if artifact != Artifact::Asm {
            bail!("`x86` makes its code in memory, and has no `{}`; choose asm", artifact.name());
        }
        assemble::assemble(source, &self.features).map(|_| source.into())
    }

    fn load(&self, _: &Program, graph: Graph, rendered: Rendered, _: bool) -> Result<Box<dyn Executable>> {
        let source = &rendered.source;
        let texts = source.files(cpu::cores());
        let count = texts.len();
        let load = |(): &mut (), (first, text): (usize, String)| {
            let names: Vec<&str> =
                source.kernels.iter().skip(first).step_by(count).map(|own| own.name.as_str()).collect();
            self.load_file(&text, &names)
        };
        let files = upat_engine::parallel::map(texts.into_iter().enumerate().collect(), || (), load);
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        let entry = |number: &usize| {
            let (code, starts) = &files[number % count];
            // SAFETY: a kernel starts there, which is a function with this signature.
            unsafe { std::mem::transmute::<*const u8, cpu::Entry>(code.address(starts[number / count])) }
        };
        let entries = rendered.kernels.iter().map(entry).collect();
        Ok(Box::new(Loaded::new(graph, rendered, entries, Box::new(files), self.target.machine.threads)))
    }
}
