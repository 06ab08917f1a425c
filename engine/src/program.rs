//! A typed tensor program, and the checks that bind it to the arguments of one call.

use crate::constant::check_range;
use crate::print::{excerpt, type_text};
use crate::{DType, Facts, Graph, Id, Op, Place, Result, Role, bail, eval};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Debug)]
pub struct Program {
    pub graph: Graph,
    pub name: String,
    pub place: Place,
    /// Those that each call gives. The `const` ones are among the graph's constants.
    pub params: Vec<Id>,
    /// Empty unless a model names its results.
    pub result_names: Vec<String>,
    /// The list of results; of a `kernel` function, the sequence of its functions and its launch.
    pub root: Id,
    pub requirements: Vec<Requirement>,
    /// The accesses and barriers of a `kernel` function: the place of each, and its array's name.
    pub sites: Vec<(Place, String)>,
    pub calls: Vec<Inlined>,
    pub overwrites: Vec<Overwrite>,
}

/// A result that takes over an argument's buffer. Its own buffer holds that argument when the kernels start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overwrite {
    pub param: usize,
    pub result: usize,
}

/// One call of a function in a program's text, and the values that went in and came out.
#[derive(Clone, Debug)]
pub struct Inlined {
    pub name: String,
    pub args: Vec<Id>,
    pub results: Vec<Id>,
}

/// A condition on sizes that could not be decided when compiling.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub condition: Id,
    pub failure: String,
    pub place: Option<Place>,
    /// It must hold in each iteration of these `repeat`s, the outermost first.
    pub loops: Vec<Id>,
}

/// The values of the dimensions and scalar parameters in one call.
#[derive(Clone, Default)]
pub struct Bindings {
    /// By the variable's number, which it keeps when its type is narrowed.
    values: SmallVec<[(u64, u64); 8]>,
}

impl Program {
    pub fn results(&self) -> &[Id] {
        self.graph.operands(self.root)
    }

    pub fn result_name(&self, number: usize) -> String {
        match self.result_names.get(number) {
            Some(name) => name.clone(),
            None if number == 0 => "out".into(),
            None => format!("out{number}"),
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.graph.op(self.root) == Op::Seq
    }

    /// Whether its kernels write all of a result's buffer, and read nothing that it held before.
    pub fn writes_whole(&self, result: usize) -> bool {
        !self.is_kernel() && self.overwrites.iter().all(|own| own.result != result)
    }

    /// Whether [`Program::bind`] reads this parameter's elements.
    pub fn reads_elements(&self, number: usize) -> bool {
        let (graph, param) = (&self.graph, self.params[number]);
        let Facts { lo, hi, .. } = *graph.facts(param);
        graph.dims(param).is_empty() || graph.dtype(param).is_int() && (lo, hi) != graph.dtype(param).limits()
    }

    pub fn param_name(&self, number: usize) -> &str {
        &self.graph.variable(self.params[number]).name
    }

    /// Checks the dtype, shape and bytes of each argument against the parameters and the requirements.
    pub fn bind<'a>(&self, args: impl Iterator<Item = (DType, &'a [usize], &'a [u8])>) -> Result<Bindings> {
        let graph = &self.graph;
        let mut bindings = Bindings::of_constants(graph)?;
        // The sizes that are expressions, which wait for all dimensions to be bound.
        let mut computed = Vec::new();
        for (&param, (dtype, shape, bytes)) in self.params.iter().zip(args) {
            let (name, wanted, dims) = (&graph.variable(param).name, graph.dtype(param), graph.dims(param));
            let mismatch = |advice: String| {
                bail!("`{name}` takes {}, but is given {dtype}{shape:?}{advice}", type_text(graph, param))
            };
            if dtype != wanted && (dtype, wanted) != (DType::I64, DType::Index) || shape.len() != dims.len() {
                return mismatch(String::new());
            }
            for (&dim, &size) in dims.iter().zip(shape) {
                if graph.op(dim) != Op::Const && graph.variable(dim).role != Role::Dim
                    || !graph.operands(dim).is_empty()
                {
                    computed.push((param, shape, dim, size));
                    continue;
                }
                let Facts { lo, hi, .. } = *graph.facts(dim);
                match bindings.leaf(graph, dim) {
                    Some(known) if known == size as u64 => {}
                    Some(_) if graph.op(dim) == Op::Const => return mismatch(String::new()),
                    Some(known) => return mismatch(format!(", and `{}` is already {known}", excerpt(graph, dim))),
                    None if (lo..=hi).contains(&(size as i128)) => {
                        bindings.values.push((graph.node(dim).arg, size as u64))
                    }
                    None => return mismatch(format!(", and `{}` must lie in {lo}..={hi}", excerpt(graph, dim))),
                }
            }
            check_range(graph, param, bytes)?;
            if dims.is_empty() {
                bindings.values.push((graph.node(param).arg, eval::read(wanted, bytes, 0)));
            }
        }
        for (param, shape, dim, size) in computed {
            let wanted = bindings.size(graph, dim)?;
            if wanted != size {
                let name = &graph.variable(param).name;
                let given = format!("{}{shape:?}", graph.dtype(param));
                bail!(
                    "`{name}` takes {}, but is given {given}, and `{}` is {wanted}",
                    type_text(graph, param),
                    excerpt(graph, dim)
                );
            }
        }
        for requirement in &self.requirements {
            let checked = bindings.each_iteration(graph, &requirement.loops, &mut |own| requirement.check(graph, own));
            checked.map_err(|error| error.at(requirement.place.as_ref().unwrap_or(&self.place)))?;
        }
        Ok(bindings)
    }
}

impl Requirement {
    fn check(&self, graph: &Graph, bindings: &Bindings) -> Result<()> {
        if bindings.value(graph, self.condition) == Some(1) {
            return Ok(());
        }
        let stated = |id: Id| {
            let value = crate::Number::from_bits(graph.dtype(id), bindings.leaf(graph, id)?);
            Some(format!("{} = {value}", graph.variable(id).name))
        };
        let variables: Vec<String> = graph.find(self.condition, Op::Var).into_iter().filter_map(stated).collect();
        if variables.is_empty() {
            bail!("{}", self.failure)
        } else {
            bail!("{}, with {}", self.failure, variables.join(" and "))
        }
    }
}

impl Bindings {
    /// Those that hold in each call: the scalar constants.
    pub fn of_constants(graph: &Graph) -> Result<Bindings> {
        let mut bindings = Bindings::default();
        for constant in graph.scalar_constants() {
            let (variable, bits) = constant?;
            bindings.set(graph, variable, bits);
        }
        Ok(bindings)
    }

    pub fn set(&mut self, graph: &Graph, variable: Id, bits: u64) {
        let number = graph.node(variable).arg;
        match self.values.iter_mut().find(|known| known.0 == number) {
            Some(known) => known.1 = bits,
            None => self.values.push((number, bits)),
        }
    }

    #[inline]
    fn leaf(&self, graph: &Graph, id: Id) -> Option<u64> {
        match graph.node(id) {
            node if node.op == Op::Const => Some(node.arg),
            node => self.values.iter().find(|known| known.0 == node.arg).map(|known| known.1),
        }
    }

    /// The value of an expression of dimensions and scalar parameters; none if it overflows.
    pub fn value(&self, graph: &Graph, id: Id) -> Option<u64> {
        if graph.operands(id).is_empty() {
            return self.leaf(graph, id);
        }
        let mut values = FxHashMap::default();
        for part in graph.postorder(&[id]) {
            let operands: SmallVec<[u64; 4]> = graph.operands(part).iter().map(|src| values[src]).collect();
            values.insert(
                part,
                if operands.is_empty() { self.leaf(graph, part) } else { graph.evaluate(graph.node(part), &operands) }?,
            );
        }
        Some(values[&id])
    }

    #[inline]
    pub fn size(&self, graph: &Graph, id: Id) -> Result<usize> {
        match self.value(graph, id).filter(|size| *size as i64 >= 0) {
            Some(size) => Ok(size as usize),
            None => bail!("the size `{}` is negative or too large", excerpt(graph, id)),
        }
    }

    pub fn shape(&self, graph: &Graph, tensor: Id) -> Result<SmallVec<[usize; 6]>> {
        graph.dims(tensor).iter().map(|dim| self.size(graph, *dim)).collect()
    }

    /// The bytes that a tensor takes.
    pub fn bytes(&self, graph: &Graph, tensor: Id) -> Result<usize> {
        let bytes = graph
            .dims(tensor)
            .iter()
            .try_fold(graph.dtype(tensor).bytes(), |bytes, dim| Ok(bytes.saturating_mul(self.size(graph, *dim)?)));
        bytes.map(|bytes: usize| bytes.min(isize::MAX as usize))
    }
}
