//! Runs each instruction on this processor, at each type and width that is spelled, against the meaning that it states.

use super::{LEVELS, X86, isa, library};
use crate::cpu::{Entry, rules::dot_of_bf16};
use crate::machine::Compiler;
use crate::runtime::{Commands, Settings, Signature};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use upat_engine::rewrite::Rewriter;
use upat_engine::{DType, Facts, Graph, Id, Math, Number, Op, OwnOp, Role, Type, eval};
use upat_planner::Repeat;
use upat_rules::lower;

const SAMPLES: usize = 512;

/// An op at one choice of types, with a constant for some operands.
struct Case {
    op: &'static OwnOp,
    operands: Vec<(DType, Option<u64>)>,
}

fn edges(dtype: DType) -> Vec<u64> {
    if dtype.is_float() {
        let sizes =
            [0.0, 0.5, 1.0, 2.5, 3.0, 65520.0, 2147483520.0, 4e9, 1e19, f64::INFINITY].map(|size| [size, -size]);
        let infinity = eval::from_f64(dtype, f64::INFINITY);
        return sizes
            .concat()
            .into_iter()
            .map(|value| eval::from_f64(dtype, value))
            .chain([1, infinity - 1, infinity + 1])
            .collect();
    }
    let (least, greatest) = dtype.limits();
    let width = i128::from(dtype.bits());
    let values = [0, 1, -1, 2, 7, width - 1, width, least, least + 1, greatest, greatest / 2 + 1];
    values.map(|value| if dtype == DType::Bool { value as u64 & 1 } else { dtype.wrap(value) as u64 }).into()
}

fn random(dtype: DType, rng: &mut fastrand::Rng) -> u64 {
    match dtype {
        DType::Bool => rng.bool().into(),
        _ if dtype.is_float() && rng.bool() => eval::from_f64(dtype, rng.i32(-200..200).into()),
        _ if dtype.is_float() => rng.u64(..) >> (64 - dtype.bits()),
        _ => dtype.wrap((rng.i64(..) >> rng.u32(..64)).into()) as u64,
    }
}

impl Case {
    fn all(op: &'static OwnOp) -> Vec<Case> {
        let mut choices = vec![Vec::<DType>::new()];
        for (place, slot) in op.operands().iter().enumerate() {
            let earlier = op.operands()[..place].iter().position(|other| other.class == slot.class);
            let longer = |chosen: &Vec<DType>| {
                let dtypes = slot.dtypes.iter().filter(|dtype| earlier.is_none_or(|other| chosen[other] == *dtype));
                dtypes.map(|dtype| [&chosen[..], &[dtype]].concat()).collect::<Vec<_>>()
            };
            choices = choices.iter().flat_map(longer).collect();
        }
        let mut cases = Vec::new();
        for dtypes in choices {
            let last = dtypes.len() - 1;
            // A last operand of its own type is a mode or a predicate.
            let is_mode = last > 0 && dtypes[last] == DType::U8 && op.operands()[last].dtypes.only().is_some();
            let three = Number::Int(3).to_bits(dtypes[last]).filter(|_| last > 0);
            let constants: Vec<Option<u64>> = if is_mode { (0..5).map(Some).collect() } else { vec![None, three] };
            for constant in constants.into_iter().collect::<std::collections::BTreeSet<_>>() {
                let mut operands: Vec<_> = dtypes.iter().map(|dtype| (*dtype, None)).collect();
                operands[last].1 = constant;
                cases.push(Case { op, operands });
            }
        }
        cases
    }

    /// Each pair of edge values for the last two operands that vary, and then random ones. All meet the preconditions.
    fn samples(&self) -> (Vec<Vec<u64>>, Vec<u64>) {
        let mut graph = Graph::default();
        let declare = |(dtype, _): &(DType, _)| graph.declare("x", (*dtype).into(), Role::Local, Facts::stored(*dtype));
        let leaves: Vec<Id> = self.operands.iter().map(declare).collect();
        let call = graph.own(self.op, &leaves).expect("the types suit the op");
        let meaning = graph.with_own_ops_expanded(call);
        let order = graph.postorder(&[meaning]);
        let evaluate = |sample: &[u64]| {
            let mut values: FxHashMap<Id, u64> = leaves.iter().copied().zip(sample.iter().copied()).collect();
            for id in order.iter().filter(|id| graph.op(**id) != Op::Var) {
                let node = graph.node(*id);
                let operands: Vec<u64> = node.srcs.iter().map(|src| values[src]).collect();
                values.insert(*id, if node.op == Op::Const { node.arg } else { graph.evaluate(node, &operands)? });
            }
            Some(values[&meaning])
        };
        let all_edges: Vec<Vec<u64>> = self.operands.iter().map(|own| edges(own.0)).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        let sample = |mut number: usize| {
            let is_edge = number < SAMPLES;
            let mut sample = vec![0; leaves.len()];
            for (place, (dtype, constant)) in self.operands.iter().enumerate().rev() {
                sample[place] = match constant {
                    Some(constant) => *constant,
                    // It drops subnormals and rounds once less, so it is held to its meaning only where that is exact.
                    None if std::ptr::eq(self.op, &dot_of_bf16) => match dtype {
                        DType::F32 => eval::from_f64(*dtype, rng.i32(1..99).into()),
                        _ => (0..2).fold(0, |word, _| word << 16 | eval::from_f64(DType::BF16, rng.i32(-9..9).into())),
                    },
                    None if is_edge && number > 0 => {
                        let edges = &all_edges[place];
                        let edge = edges[number % edges.len()];
                        number /= edges.len();
                        edge
                    }
                    None => random(*dtype, &mut rng),
                };
            }
            evaluate(&sample).map(|value| (sample, value))
        };
        (0..).filter_map(sample).take(2 * SAMPLES).unzip()
    }

    /// A kernel that applies the op to each element of its arguments, and the type of its result.
    fn kernel(&self, graph: &mut Graph, lanes: u16) -> (Id, DType) {
        let task = graph.declare("task", DType::I64.into(), Role::Local, Facts::between(0, 1 << 20));
        let [count, one] = [lanes.into(), 1].map(|number| graph.bits(DType::I64.into(), number));
        let first = graph.make(Op::Mul, &[task, count]);
        let position = graph.build(Op::Ramp, &[first, one], None, 0, lanes).unwrap();
        let yes = graph.truth(true);
        let in_memory = |dtype: DType| if dtype == DType::Bool { DType::U8 } else { dtype };
        let buffer = |graph: &mut Graph, dtype: DType, role: Role| {
            let size = graph.index(2 * SAMPLES as i64);
            let ty = Type { shape: graph.shape(&[size]), ..in_memory(dtype).into() };
            graph.declare("buffer", ty, role, Facts::stored(ty.dtype))
        };
        let mut operands = Vec::new();
        for (number, &(dtype, constant)) in self.operands.iter().enumerate() {
            let source = buffer(graph, dtype, Role::Param(number));
            let zero = graph.bits(in_memory(dtype).into(), 0);
            let loaded = graph.make(Op::Load, &[source, position, yes, zero]);
            operands.push(match constant {
                Some(bits) => graph.bits(Type { lanes, ..dtype.into() }, bits),
                None if dtype == DType::Bool => graph.make(Op::Ne, &[loaded, zero]),
                None => loaded,
            });
        }
        let mut value = graph.own(self.op, &operands).unwrap();
        let dtype = graph.dtype(value);
        if dtype == DType::Bool {
            let [one, zero] = [1, 0].map(|bits| graph.bits(DType::U8.into(), bits));
            value = graph.make(Op::Select, &[value, one, zero]);
        }
        let result = buffer(graph, dtype, Role::Result(0));
        let body = graph.make(Op::Store, &[result, position, value, yes]);
        (graph.make(Op::Exec, &[task, count, body]), dtype)
    }

    /// What the processor gives, unless this level has no such instruction.
    fn run(&self, x86: &X86, lanes: u16, samples: &[Vec<u64>]) -> Option<(DType, Vec<u64>)> {
        let mut graph = Graph::default();
        let (kernel, dtype) = self.kernel(&mut graph, lanes);
        let widest = self.operands.iter().map(|own| own.0.bytes()).fold(dtype.bytes().max(4), usize::max);
        if widest * usize::from(lanes) > x86.target.machine.vector_bytes {
            return None;
        }
        let kernel = Rewriter::new(x86.target.selection.as_ref()?, Math::Strict).rewrite(&mut graph, kernel).unwrap();
        let root = graph.make(Op::Seq, &[kernel]);
        let command = Commands::new(&mut graph, root, &[Repeat::default()]).kernels.remove(0);
        let isa = isa::X86 { has_avx512: x86.has_avx512() };
        let compiler =
            Compiler { source: &graph, functions: &[], rules: &x86.target.spell, target: &x86.target, isa: &isa };
        let mut text = compiler.kernel(&command, &mut Default::default()).ok()?.replace(Signature::NAME, "kernel");
        text.extend(text.contains("call").then(|| library::routine(isa.has_avx512)));
        let (code, starts) = x86.load_file(&text, &["kernel"]).ok()?;

        let mut buffers = Vec::new();
        for (variable, _) in &command.args {
            let mut bytes = vec![0u8; 8 * samples.len()];
            if let Role::Param(place) = graph.variable(*variable).role {
                (0..samples.len())
                    .for_each(|at| eval::write(graph.dtype(*variable), &mut bytes, at, samples[at][place]));
            }
            buffers.push(bytes);
        }
        let pointers: Vec<*mut u8> = buffers.iter_mut().map(|bytes| bytes.as_mut_ptr()).collect();
        // SAFETY: the kernel has this signature, and each buffer has an element for each sample.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(code.address(starts[0]));
            entry(pointers.as_ptr(), 0, samples.len() as i64 / i64::from(lanes));
        }
        Some((dtype, (0..samples.len()).map(|at| eval::read(dtype, buffers.last().unwrap(), at)).collect()))
    }
}

#[test]
fn each_instruction_does_what_it_says() {
    let open =
        |name: &str| X86::open(Some(name), &Settings::default(), true).inspect_err(|why| eprintln!("skipped: {why}"));
    let names = [LEVELS[0], LEVELS[1], LEVELS[3]].map(|level| level.0.name());
    let levels: Vec<X86> = names.into_iter().filter_map(|name| open(name).ok()).collect();
    let ops =
        levels.iter().flat_map(|level| level.target.spell.own_ops()).filter(|op| !std::ptr::eq(*op, &lower::place));
    let ops: BTreeMap<&str, &OwnOp> = ops.map(|op| (op.name(), op)).collect();

    let check = |(): &mut (), op: &'static OwnOp| {
        let mut forms = 0;
        for case in Case::all(op) {
            let (samples, wanted) = case.samples();
            for (level, lanes) in levels.iter().flat_map(|level| [1, 2, 4, 8, 16].map(|lanes| (level, lanes))) {
                let Some((dtype, found)) = case.run(level, lanes, &samples) else { continue };
                let is_nan = |bits: u64| dtype.is_float() && eval::to_f64(dtype, bits).is_nan();
                for ((sample, wanted), found) in samples.iter().zip(&wanted).zip(found) {
                    assert!(
                        *wanted == found || is_nan(*wanted) && is_nan(found),
                        "{op:?} of {:?} in {lanes} lanes on {}: {sample:x?} gives {found:x}, not {wanted:x}",
                        case.operands,
                        level.target.name
                    );
                }
                forms += 1;
            }
        }
        assert!(forms > 0 || levels.len() < names.len(), "no form of {op:?} has run");
        forms
    };
    let forms: usize = upat_engine::parallel::map(ops.values().copied().collect(), || (), check).into_iter().sum();
    eprintln!("{} instructions in {forms} forms", ops.len());
}
