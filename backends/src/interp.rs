//! The interpreter as a device: of the program as written, or of the kernels that a stage has made of it.

use crate::runtime::{Backend, Built, Call, Executable, Preparation, Rendered, Settings};
use std::sync::Arc;
use std::time::{Duration, Instant};
use upat_engine::interp::{self, Traffic};
use upat_engine::rewrite::Rewriter;
use upat_engine::{Graph, Id, Math, Program, Result, bail, order};
use upat_planner::{Lowered, Options, Stage, Target};
use upat_rules::lower;

pub struct Interp {
    stage: Option<Stage>,
    target: Target,
}

impl Interp {
    /// `variant` is a stage, which a target or a CPU's level may follow.
    pub fn open(variant: Option<&str>, settings: &Settings) -> Result<Interp> {
        let (variant, target) = variant
            .and_then(|variant| variant.split_once(':'))
            .map_or((variant, "cpu"), |(stage, target)| (Some(stage), target));
        let stage = match variant {
            None => None,
            Some("loops") => Some(Stage::Loops),
            Some("schedule") => Some(Stage::Schedule),
            Some("lower") => Some(Stage::Lower),
            Some(other) => {
                bail!("unknown device `interp:{other}`; choose interp, interp:loops, interp:schedule or interp:lower")
            }
        };
        let backend =
            crate::open(&format!("cpu:{target}"), settings, false).or_else(|_| crate::open(target, settings, false))?;
        Ok(Interp { stage, target: backend.target().clone() })
    }
}

impl Backend for Interp {
    fn describe(&self) -> Result<String> {
        Ok("evaluates a program as it is written, with no rule applied".into())
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn render(&self, _: &mut Lowered, _: &Options) -> Result<Rendered> {
        bail!("the target `interp` has no source code; choose `cpu`, or an earlier stage")
    }

    fn load(&self, _: &Program, _: Graph, _: Rendered, _: bool) -> Result<Box<dyn Executable>> {
        bail!("the interpreter loads no code")
    }

    fn build(&self, program: &Arc<Program>, options: &Options, _: bool) -> Result<Built> {
        let start = Instant::now();
        let mut preparation = Preparation::default();
        let stage = match self.stage {
            Some(stage) => {
                let mut lowered = upat_planner::lower(program, &self.target, options, stage, false)?;
                preparation = Preparation::new(program, &lowered.graph, &lowered.constants)?;
                let mut root = lowered.written_out(lowered.root());
                if stage == Stage::Lower && self.target.selection.is_some() {
                    root = Rewriter::new(&lower::meanings(), Math::Strict).rewrite(&mut lowered.graph, root)?;
                    root = lowered.graph.with_own_ops_expanded(root);
                }
                Some((root, lowered.graph))
            }
            None => program.is_kernel().then(|| (program.root, program.graph.clone())),
        };
        let kernels = stage.as_ref().map_or(0, |(root, graph)| graph.operands(*root).len());
        let has_loops = self.stage == Some(Stage::Loops) && !program.is_kernel();
        let ordered = |(root, mut graph)| (if has_loops { root } else { order(&mut graph, root) }, graph);
        let executable = Box::new(Interpreted { program: program.clone(), kernels: stage.map(ordered), has_loops });
        Ok(Built { executable, preparation, kernels, times: vec![start.elapsed()], toolchain_time: Duration::ZERO })
    }
}

struct Interpreted {
    program: Arc<Program>,
    kernels: Option<(Id, Graph)>,
    /// Whether those are in the form of loops.
    has_loops: bool,
}

impl Executable for Interpreted {
    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        let (start, recorder) = (Instant::now(), call.recorder);
        let traffic = call.on_host(|Call { bindings, inputs, outputs, .. }| {
            let mut inputs: Vec<&[u8]> = inputs.iter().map(|input| input.bytes()).collect();
            let overwrites = &self.program.overwrites;
            let given: Vec<Vec<u8>> = overwrites.iter().map(|own| outputs[own.result].bytes().to_vec()).collect();
            overwrites.iter().zip(&given).for_each(|(own, bytes)| inputs[own.param] = bytes);
            let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(|output| output.bytes()).collect();
            match &self.kernels {
                Some((root, graph)) if self.has_loops => {
                    interp::run_loops(&self.program, (graph, *root), bindings, &inputs, &mut outputs).map(|()| None)
                }
                Some((root, graph)) => {
                    interp::run_kernels(&self.program, (graph, *root), bindings, &inputs, &mut outputs).map(Some)
                }
                None => interp::run(&self.program, bindings, &inputs, &mut outputs).map(|()| None),
            }
        });
        recorder.inspect(|recorder| recorder.span("compute", &self.program.name, start, start.elapsed()));
        traffic
    }
}
