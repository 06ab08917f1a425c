//! The interpreter as a device: of the program as written, or of the kernels that a stage has made of it.

use crate::runtime::{Backend, Built, Executable, Settings};
use std::sync::Arc;
use std::time::{Duration, Instant};
use upat_engine::{Bindings, Graph, Id, Program, Result, bail, interp, order};
use upat_rules::{Lowered, Options, Stage, Target};

pub struct Interp {
    stage: Option<Stage>,
    target: Target,
}

impl Interp {
    pub fn open(variant: Option<&str>, settings: &Settings) -> Result<Interp> {
        let (variant, level) = variant
            .and_then(|variant| variant.split_once(':'))
            .map_or((variant, None), |(stage, level)| (Some(stage), Some(level)));
        let stage = match variant {
            None => None,
            Some("schedule") => Some(Stage::Schedule),
            Some("lower") => Some(Stage::Lower),
            Some(other) => bail!("unknown device `interp:{other}`; choose interp, interp:schedule or interp:lower"),
        };
        Ok(Interp { stage, target: crate::cpu::Cpu::open(level, settings, false)?.target().clone() })
    }
}

impl Backend for Interp {
    fn describe(&self) -> Result<String> {
        Ok("evaluates a program as it is written, with no rule applied".into())
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn source(&self, _: &mut Lowered, _: &Options) -> Result<String> {
        bail!("the target `interp` has no source code; choose `cpu`, or an earlier stage")
    }

    fn build(&self, program: &Arc<Program>, options: &Options, _: bool) -> Result<Built> {
        let start = Instant::now();
        let (executable, kernels): (Box<dyn Executable>, _) = match self.stage {
            None => (Box::new(program.clone()), 0),
            Some(stage) => {
                let mut lowered = upat_rules::lower(program, &self.target, options, stage, false)?;
                let (root, kernels) = (lowered.root(), lowered.graph.operands(lowered.root()).len());
                let root = order(&mut lowered.graph, root);
                (Box::new(Kernels(lowered.graph, root)), kernels)
            }
        };
        Ok(Built { executable, kernels, lower_time: start.elapsed(), toolchain_time: Duration::ZERO })
    }
}

impl Executable for Arc<Program> {
    fn run(&self, bindings: &Bindings, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        interp::run(self, bindings, inputs, outputs)
    }
}

struct Kernels(Graph, Id);

impl Executable for Kernels {
    fn run(&self, bindings: &Bindings, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        interp::run_kernels(&self.0, self.1, bindings, inputs, outputs)
    }
}
