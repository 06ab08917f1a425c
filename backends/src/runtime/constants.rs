//! Puts a program's constants on its device, computes what depends only on them, and hands all that to each call.

use super::Allocation;
use super::{Backend, Built, Call, Data, DataMut, Executable, Memory, Storage};
use super::{Listing, Operand};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use upat_engine::interp::Traffic;
use upat_engine::print::function;
use upat_engine::{Bindings, Elements, Graph, Id, Op, Program, Result, Role};
use upat_planner::Options;

/// A larger value has a program of its own, which serves all that are like it.
const LARGE_BYTES: usize = 1 << 20;
/// Smaller ones share a program until they have so many bytes. That bounds how much lies in memory twice.
const BATCH_BYTES: usize = 16 << 20;

/// How to make the inputs that a lowered program has beyond its parameters.
#[derive(Default)]
pub struct Preparation {
    /// The size of each input.
    bytes: Vec<usize>,
    /// The inputs that are constants as they stand, each with the constant in the program's graph.
    plain: Vec<(usize, Id)>,
    folds: Vec<Fold>,
}

/// A program that computes some of the inputs.
struct Fold {
    program: Arc<Program>,
    /// The constant for each of its parameters.
    constants: Vec<Id>,
    /// The input that each of its results is.
    inputs: Vec<usize>,
}

/// An input that is the same in each call.
pub enum Held {
    /// Where it was given, such as in a mapped file.
    InPlace(Arc<dyn Elements>),
    Own(Storage),
}

impl Held {
    pub fn data(&self) -> Data<'_> {
        match self {
            Held::InPlace(elements) => Data::Host(elements.bytes()),
            Held::Own(storage) => storage.data(),
        }
    }

    fn of_constant(backend: &dyn Backend, graph: &Graph, constant: Id) -> Result<Held> {
        let elements = graph.elements(constant)?;
        let bytes = elements.bytes();
        let storage = match backend.driver() {
            Some(driver) => Storage::Device(Allocation::with(driver, bytes)?),
            None if bytes.as_ptr().addr().is_multiple_of(graph.dtype(constant).bytes()) => {
                return Ok(Held::InPlace(elements.clone()));
            }
            None => {
                let mut memory = Memory::zeroed(bytes.len())?;
                memory.copy_from_slice(bytes);
                Storage::Host(memory)
            }
        };
        elements.release();
        Ok(Held::Own(storage))
    }
}

fn allocate(backend: &dyn Backend, bytes: usize) -> Result<Storage> {
    match backend.driver() {
        Some(driver) => Allocation::new(driver, bytes).map(Storage::Device),
        None => Memory::zeroed(bytes).map(Storage::Host),
    }
}

/// The constant of `program` that a variable of its lowered graph is.
fn constant_of(program: &Program, lowered: &Graph, variable: Id) -> Option<Id> {
    match lowered.variable(variable).role {
        Role::Constant(number) if lowered.op(variable) == Op::Var => Some(program.graph.constants()[number].variable),
        _ => None,
    }
}

impl Fold {
    /// The program has a graph of its own and numbers for names, so that those of equal layers are equal.
    fn new(whole: &Program, lowered: &Graph, values: &[Id], inputs: Vec<usize>) -> Fold {
        let values: Vec<Id> = inputs.iter().map(|input| values[*input]).collect();
        let mut graph = Graph::default();
        let mut copies = FxHashMap::default();
        let mut params = Vec::new();
        let mut constants = Vec::new();
        for variable in lowered.postorder(&values) {
            let Some(constant) = constant_of(whole, lowered, variable) else { continue };
            let dims: Vec<Id> =
                lowered.dims(variable).iter().map(|dim| graph.import(lowered, *dim, &mut copies)).collect();
            let ty = upat_engine::Type { shape: graph.shape(&dims), ..lowered.ty(variable) };
            let facts = *whole.graph.facts(constant);
            let param = graph.declare(&format!("c{}", params.len()), ty, Role::Param(params.len()), facts);
            copies.insert(variable, param);
            params.push(param);
            constants.push(constant);
        }
        let results: Vec<Id> = values.iter().map(|value| graph.import(lowered, *value, &mut copies)).collect();
        let program = Program {
            root: graph.list(&results),
            graph,
            name: "constants".into(),
            place: whole.place.clone(),
            params,
            result_names: Vec::new(),
            requirements: Vec::new(),
            sites: Vec::new(),
            calls: Vec::new(),
            overwrites: Vec::new(),
        };
        Fold { program: Arc::new(program), constants, inputs }
    }

    /// The values of its scalar parameters.
    fn bindings(&self, whole: &Graph) -> Result<Bindings> {
        let graph = &self.program.graph;
        let mut bindings = Bindings::default();
        for (&param, &constant) in self.program.params.iter().zip(&self.constants) {
            if graph.dims(param).is_empty() {
                bindings.set(
                    graph,
                    param,
                    upat_engine::eval::read(graph.dtype(param), whole.elements(constant)?.bytes(), 0),
                );
            }
        }
        Ok(bindings)
    }
}

impl Preparation {
    /// `values` are the inputs, as terms of `lowered`.
    pub fn new(program: &Program, lowered: &Graph, values: &[Id]) -> Result<Preparation> {
        let mut preparation = Preparation::default();
        let mut batches = Vec::new();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        for (input, &value) in values.iter().enumerate() {
            let bytes = Bindings::default().bytes(lowered, value)?;
            preparation.bytes.push(bytes);
            if let Some(constant) = constant_of(program, lowered, value) {
                preparation.plain.push((input, constant));
            } else if bytes > LARGE_BYTES {
                batches.push(vec![input]);
            } else {
                batch.push(input);
                batch_bytes += bytes;
            }
            if batch_bytes > BATCH_BYTES {
                batches.push(std::mem::take(&mut batch));
                batch_bytes = 0;
            }
        }
        batches.extend((!batch.is_empty()).then_some(batch));
        preparation.folds = batches.into_iter().map(|inputs| Fold::new(program, lowered, values, inputs)).collect();
        Ok(preparation)
    }

    /// The inputs, on the device of `backend`.
    pub fn run(
        &self,
        backend: &dyn Backend,
        program: &Program,
        options: &Options,
        uses_cache: bool,
    ) -> Result<Vec<Held>> {
        if backend.is_null() {
            return self.bytes.iter().map(|bytes| allocate(backend, *bytes).map(Held::Own)).collect();
        }
        let graph = &program.graph;
        let own_options = Options { schedule: None, progress: None, ..options.clone() };
        let texts: Vec<String> = self
            .folds
            .iter()
            .map(|fold| function(&fold.program, &fold.program.graph, fold.program.root).text)
            .collect();
        let distinct: BTreeMap<&String, &Fold> = texts.iter().zip(&self.folds).collect();
        let build =
            |(): &mut (), (text, fold): (_, &Fold)| Ok((text, backend.build(&fold.program, &own_options, uses_cache)?));
        if !distinct.is_empty() {
            options.report(format_args!("compiling {} program(s) for the constants", distinct.len()));
        }
        let built = upat_engine::parallel::map(distinct.into_iter().collect(), || (), build);
        let built: BTreeMap<&String, Built> = built.into_iter().collect::<Result<_>>()?;
        let mut held = Vec::new();
        for (number, fold) in self.folds.iter().enumerate() {
            options.report(format_args!("computing constants: {} of {}", number + 1, self.folds.len()));
            let code = &built[&texts[number]];
            let sources = fold.constants.iter().map(|constant| Held::of_constant(backend, graph, *constant));
            let sources = sources.collect::<Result<Vec<_>>>()?;
            let results = fold.inputs.iter().map(|input| allocate(backend, self.bytes[*input]));
            let mut results = results.collect::<Result<Vec<_>>>()?;
            code.executable.run(Call {
                bindings: &fold.bindings(graph)?,
                inputs: &sources.iter().map(Held::data).collect::<Vec<_>>(),
                outputs: &mut results.iter_mut().map(Storage::data_mut).collect::<Vec<_>>(),
                queue: None,
                recorder: None,
            })?;
            fold.constants.iter().try_for_each(|constant| graph.elements(*constant).map(|own| own.release()))?;
            held.extend(fold.inputs.iter().copied().zip(results.into_iter().map(Held::Own)));
        }
        for &(input, constant) in &self.plain {
            let in_context = |error: upat_engine::Error| {
                error.note(format_args!("for the constant `{}`", graph.variable(constant).name))
            };
            held.push((input, Held::of_constant(backend, graph, constant).map_err(in_context)?));
        }
        held.sort_by_key(|(input, _)| *input);
        Ok(held.into_iter().map(|(_, value)| value).collect())
    }
}

/// Code, and the inputs that follow the arguments of each call.
struct WithConstants {
    code: Box<dyn Executable>,
    params: usize,
    held: Vec<Held>,
}

impl Executable for WithConstants {
    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        let inputs: Vec<Data> = call.inputs.iter().copied().chain(self.held.iter().map(Held::data)).collect();
        let mut outputs: Vec<DataMut> = call.outputs.iter_mut().map(DataMut::reborrow).collect();
        self.code.run(Call { inputs: &inputs, outputs: &mut outputs, ..call })
    }

    fn listing(&self, bindings: &Bindings) -> Result<Listing> {
        let mut listing = self.code.listing(bindings)?;
        for operand in listing.kernels.iter_mut().flat_map(|kernel| &mut kernel.1) {
            if let Operand::Input(number) = *operand
                && number >= self.params
            {
                *operand = Operand::Bits(self.held[number - self.params].data().virtual_address().unwrap_or(0));
            }
        }
        Ok(listing)
    }
}

/// Builds a program, and prepares its constants.
pub fn compile(backend: &dyn Backend, program: &Arc<Program>, options: &Options, uses_cache: bool) -> Result<Built> {
    if !backend.is_null() {
        program
            .graph
            .constants()
            .iter()
            .try_for_each(|constant| program.graph.elements(constant.variable).map(drop))?;
    }
    let mut built = backend.build(program, options, uses_cache)?;
    let start = Instant::now();
    let held = std::mem::take(&mut built.preparation).run(backend, program, options, uses_cache)?;
    if let Some(last) = held.last() {
        last.data().settle()?;
        built.executable = Box::new(WithConstants { code: built.executable, params: program.params.len(), held });
        built.toolchain_time += start.elapsed();
    }
    Ok(built)
}
