//! Gives a match numbers for its sizes, dtypes and elements, and builds it in a graph.

use super::super::sample::Sampler;
use super::algebra::{Atom, Poly, Values};
use super::symbolic::{Match, Node, Tensor, Type, Value};
use super::{has_op, is_loose, numbers};
use crate::analysis::FloatBounds;
use crate::print;
use crate::{DType, DTypes, Facts, Graph, Id, Math, Number, Op, Role, Slot, eval};
use fastrand::Rng;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use upat_ops::rule::{Case, Kind, Term};

const LARGEST_TENSOR: i128 = 1 << 14;
/// How often sizes are drawn to meet what a match assumes, and how far one of them is then varied.
const DRAWS: usize = 6;
const GREATEST_REPAIR: i128 = 24;

/// What elements are chosen among.
#[derive(Clone, Copy, PartialEq)]
enum Elements {
    /// Small multiples of a quarter, whose sums are exact in any order.
    Tame,
    /// Of those, the ones above 0.
    Positive,
    /// Only 0 and 1.
    Tied,
    /// Floats from a range, of which no two are likely to be close.
    Untied,
    /// The tame ones, with NaN, the infinities and -0.
    Special,
    /// All that a rule on scalars is tried on.
    Any,
}

pub struct Example<'a> {
    pub graph: Graph,
    pub params: Vec<Id>,
    /// The bytes of each parameter.
    pub inputs: Vec<Vec<u8>>,
    found: &'a Match,
    rng: Rng,
    sampler: Sampler,
    elements: Elements,
    /// What sizes are chosen among.
    palette: Vec<i128>,
    values: Values,
    dtypes: HashMap<Type, DType>,
    /// The dtype that each tensor has if it can.
    favourite: Option<DType>,
    built: HashMap<*const Tensor, Id>,
    constants: BTreeMap<Rc<Atom>, u64>,
    /// The float constants so far.
    floats: Vec<f64>,
    reads_facts: bool,
}

impl<'a> Example<'a> {
    /// Some unknowns may have `values` already. None if the others cannot be chosen to suit the match.
    pub fn new(found: &'a Match, case: &Case, math: Math, values: &Values, seed: u64) -> Option<Self> {
        let mut rng = Rng::with_seed(seed);
        let mut literals = vec![1, 2];
        for root in case.terms() {
            root.walk(&mut |term| {
                literals.extend(if let Kind::Int(size @ 2..=256) = term.kind {
                    vec![size, size - 1, size + 1]
                } else {
                    vec![]
                })
            });
        }
        let palettes = [&[2][..], &[1, 2], &[1, 2, 3], &[0, 1, 2], &[0, 0, 0, 1, 3], &[0, 1, 2, 3, 4, 5, 6], &literals];
        let is_loose = math == Math::Fast || has_op(case, |op| is_loose(op, math));
        let palette = rng.choice(palettes)?.to_vec();
        let elements =
            match rng.choice([Elements::Tame, Elements::Positive, Elements::Tied, Elements::Special, Elements::Any])? {
                _ if is_loose && shows_rounding(case) => Elements::Untied,
                Elements::Special | Elements::Any if math == Math::Fast => Elements::Tame,
                Elements::Any if is_loose => Elements::Special,
                elements => elements,
            };
        let mut example = Example {
            graph: Graph::default(),
            params: Vec::new(),
            inputs: Vec::new(),
            found,
            sampler: Sampler::of_numbers(case, rng.u64(..)),
            elements,
            palette,
            values: Values::new(),
            dtypes: HashMap::new(),
            favourite: rng.choice(DTypes::VALUE.iter().chain([DType::F32; 4]).collect::<Vec<_>>()),
            built: HashMap::new(),
            constants: BTreeMap::new(),
            floats: vec![1.0],
            reads_facts: case.any(|term| matches!(term.kind, Kind::Call(function) if function.reads_value())),
            rng,
        };
        (0..DRAWS).find(|_| example.draw(values))?;
        // Over the reals, what is needed of the data is taken to hold even where a tensor is empty.
        let tensors = found.named.iter().filter_map(|named| named.1.tensor().ok());
        let sizes: Vec<Option<i128>> =
            tensors.flat_map(|tensor| &tensor.dims).map(|size| example.number(size)).collect();
        if math == Math::Fast && sizes.contains(&Some(0)) && !shows_rounding(case) {
            example.elements = Elements::Positive;
        }
        Some(example)
    }

    /// Chooses the unknowns of which something is assumed, and says whether that then holds.
    fn draw(&mut self, given: &Values) -> bool {
        self.values = given.clone();
        let is_about_sizes = |zero: &&Poly| !zero.any(&|atom| matches!(atom, Atom::Apply(..) | Atom::Counter(..)));
        let zeros: Vec<&Poly> = self.found.sizes.zeros().iter().filter(is_about_sizes).collect();
        for zero in &zeros {
            if self.number(zero) == Some(0) {
                continue;
            }
            let mut unknowns = unknowns(zero);
            unknowns.retain(|unknown| !given.contains_key(unknown));
            let Some(unknown) = self.rng.choice(unknowns) else { return false };
            self.values.remove(&unknown);
            let rest = zero.substitute(&self.values);
            let root =
                rest.as_line(&unknown).map(|(slope, offset)| (-&offset).divide(&slope).0).filter(Poly::is_natural);
            let mut candidates = root.into_iter().chain((0..=GREATEST_REPAIR).map(Poly::from));
            let repair = candidates.find(|value| rest.substitute_one(&unknown, value).vanishes());
            self.values.extend(repair.map(|value| (unknown, value)));
        }
        zeros.iter().all(|zero| self.number(zero) == Some(0))
    }

    fn number(&mut self, size: &Poly) -> Option<i128> {
        let size = self.found.sizes.substitute(size);
        for unknown in unknowns(&size) {
            let is_negative = matches!(*unknown, Atom::Integer(_)) && self.rng.u8(..4) == 0;
            let value = self.palette[self.rng.usize(..self.palette.len())] * if is_negative { -1 } else { 1 };
            self.values.entry(unknown).or_insert_with(|| value.into());
        }
        size.substitute(&self.values).as_int()
    }

    fn dtype(&mut self, ty: Type) -> Option<DType> {
        let types = &self.found.types;
        let dtypes = types.dtypes(ty);
        if let Some(dtype) = self.dtypes.get(&types.find(ty)) {
            return Some(*dtype);
        }
        let dtype = match types.source(ty).filter(|source| types.find(source.1) != types.find(ty)) {
            Some((function, from)) => function.apply(self.dtype(from)?)?,
            None => match self.favourite.filter(|dtype| dtypes.has(*dtype) && self.rng.u8(..4) > 0) {
                Some(dtype) => dtype,
                None => self.rng.choice(dtypes.iter().collect::<Vec<_>>())?,
            },
        };
        self.dtypes.insert(types.find(ty), dtype);
        Some(dtype)
    }

    /// The bits of an element.
    fn element(&mut self, dtype: DType, is_constant: bool) -> u64 {
        let small = match self.elements {
            Elements::Positive => self.rng.i8(1..=3),
            Elements::Tied => self.rng.i8(0..=1),
            _ => self.rng.i8(-3..=3),
        };
        let is_edge = matches!(self.elements, Elements::Special | Elements::Any);
        if dtype == DType::Index || !dtype.is_float() && !is_edge {
            return if dtype == DType::Bool { small as u64 & 1 } else { dtype.wrap(small.into()) as u64 };
        }
        if !dtype.is_float() {
            // Integers wrap alike in any order.
            return self.sampler.integer(dtype, self.rng.bool(), is_constant, &[1]) as u64;
        }
        let bits = match self.elements {
            Elements::Any => self.sampler.float(dtype, &self.floats),
            Elements::Special if self.rng.u8(..3) == 0 => {
                eval::from_f64(dtype, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0][self.rng.usize(..5)])
            }
            Elements::Tied => eval::from_f64(dtype, small.into()),
            Elements::Untied => eval::from_f64(dtype, self.rng.f64() * 3.0 - f64::from(small.signum() + 1)),
            _ => eval::from_f64(dtype, f64::from(small) * if self.rng.bool() { 0.25 } else { 1.0 }),
        };
        self.floats.extend(is_constant.then(|| eval::to_f64(dtype, bits)));
        bits
    }

    /// The roots of the pattern.
    pub fn build(&mut self) -> Option<Vec<Id>> {
        let roots = self.found.roots.iter().map(|root| self.tensor(root)).collect::<Option<Vec<_>>>()?;
        for (tensor, is_constant) in &self.found.constants {
            let answer = self.built.get(&Rc::as_ptr(tensor)).map(|id| (*id, *is_constant));
            self.graph.answers.is_constant.extend(answer);
        }
        Some(roots)
    }

    fn value(&mut self, value: &Value) -> Option<Id> {
        match value {
            Value::Int(size) | Value::Real(size) => {
                self.number(size).and_then(|size| self.graph.constant(DType::Index, size))
            }
            Value::List(items) => self.values(items).map(|items| self.graph.list(&items)),
            Value::Tensor(tensor) => self.tensor(tensor),
        }
    }

    fn values(&mut self, values: &[Value]) -> Option<Vec<Id>> {
        values.iter().map(|value| self.value(value)).collect()
    }

    fn tensor(&mut self, tensor: &Rc<Tensor>) -> Option<Id> {
        if let Some(id) = self.built.get(&Rc::as_ptr(tensor)) {
            return Some(*id);
        }
        let sizes: Vec<i128> = tensor.dims.iter().map(|size| self.number(size)).collect::<Option<_>>()?;
        let count =
            sizes.iter().try_fold(1i128, |count, size| count.checked_mul((*size >= 0).then_some(*size.max(&1))?));
        count.filter(|count| *count <= LARGEST_TENSOR)?;
        let is_coarse = |dtype: DType| dtype.is_float() && dtype.bits() < 32;
        let dtype = self.dtype(tensor.ty).filter(|dtype| self.elements != Elements::Untied || !is_coarse(*dtype))?;
        let id = match &tensor.node {
            Node::Leaf(number) => self.leaf(*number, dtype, &sizes)?,
            Node::Op(op, operands) => {
                let operands = self.values(operands)?;
                // A pattern that is not well formed would refute any rule.
                if op.is_on_tensors() {
                    self.graph.tensor_op(*op, &operands).ok()?;
                }
                self.graph.build(*op, &operands, Some(dtype), 0, 1)?
            }
            Node::Own(op, operands, _) => self.values(operands).and_then(|operands| self.graph.own(op, &operands))?,
            Node::AnyOp(_, operands) => {
                let operands = self.values(operands)?;
                let mut ops: Vec<Op> = Op::ALL.iter().copied().filter(|op| (Op::Add..=Op::Fma).contains(op)).collect();
                ops.retain(|op| {
                    op.info().operands.len() == operands.len()
                        && (op.info().result != Slot::Bool || dtype == DType::Bool)
                });
                self.rng.shuffle(&mut ops);
                ops.into_iter().find_map(|op| self.graph.build(op, &operands, Some(dtype), 0, 1))?
            }
            constant => {
                let bits = self.constant(constant, dtype)?;
                let ty = self.ty(dtype, &sizes);
                self.graph.bits(ty, bits)
            }
        };
        self.built.insert(Rc::as_ptr(tensor), id);
        Some(id)
    }

    fn ty(&mut self, dtype: DType, sizes: &[i128]) -> crate::Type {
        let dims: Vec<Id> = sizes.iter().map(|size| self.graph.index(*size as i64)).collect();
        crate::Type { shape: self.graph.shape(&dims), ..dtype.into() }
    }

    fn constant(&mut self, node: &Node, dtype: DType) -> Option<u64> {
        match node {
            Node::Literal(number) => number.to_bits(dtype),
            Node::Computed(value) => Number::Int(self.number(value)?).to_bits(dtype),
            Node::Constant(unknown) => {
                let value = Poly::from(unknown.clone());
                if dtype.is_int() && (self.values.contains_key(unknown) || self.found.sizes.substitute(&value) != value)
                {
                    return Number::Int(self.number(&value)?).to_bits(dtype);
                }
                let bits = self.element(dtype, true);
                Some(*self.constants.entry(unknown.clone()).or_insert(bits))
            }
            _ => None,
        }
    }

    fn leaf(&mut self, number: usize, dtype: DType, sizes: &[i128]) -> Option<Id> {
        let range = match self.found.bounds.get(&number).filter(|_| dtype.is_int()) {
            Some([least, greatest]) => {
                let range = self.number(least)?.max(dtype.limits().0)..=self.number(greatest)?.min(dtype.limits().1);
                Some((!range.is_empty()).then_some(range)?)
            }
            None => None,
        };
        let count = sizes.iter().product::<i128>() as usize;
        let mut bytes = vec![0; count * dtype.bytes()];
        for at in 0..count {
            let bits = range.clone().map(|range| self.rng.i128(range) as u64);
            eval::write(dtype, &mut bytes, at, bits.unwrap_or_else(|| self.element(dtype, false)));
        }
        let elements = numbers(dtype, &bytes);
        self.inputs.push(bytes);
        let ty = self.ty(dtype, sizes);
        let usual = (dtype == DType::Index).then_some(-3..=3);
        let facts =
            range.clone().or(usual).map_or(Facts::stored(dtype), |range| Facts::between(*range.start(), *range.end()));
        let id = self.graph.declare(&format!("t{}", self.inputs.len()), ty, Role::Param(self.params.len()), facts);
        self.params.push(id);
        if range.is_none() && self.reads_facts {
            self.tell_bounds(id, &elements);
        }
        Some(id)
    }

    /// Lets a guard know as much of a leaf as it could.
    fn tell_bounds(&mut self, leaf: Id, elements: &[Number]) {
        let graph = &mut self.graph;
        let integers = || elements.iter().filter_map(|element| element.as_int());
        if let Some((least, greatest)) = integers().min().zip(integers().max()) {
            graph.facts[leaf.index()] = Facts::between(least, greatest);
        } else if graph.dtype(leaf).is_float() {
            let floats = elements.iter().map(|element| FloatBounds::exactly(element.as_f64()));
            graph.answers.floats.extend(floats.reduce(FloatBounds::either).map(|bounds| (leaf, bounds)));
        }
    }

    /// What each name stands for.
    pub fn describe(&mut self) -> String {
        let mut parts = Vec::new();
        for (name, value) in self.found.named.iter().filter(|named| !named.0.contains('\'')) {
            if let Some(items) = value.items().ok().filter(|items| items.iter().any(|item| item.tensor().is_ok())) {
                parts.extend(
                    items.iter().enumerate().filter_map(|(place, item)| self.text(&format!("{name}[{place}]"), item)),
                );
            } else {
                parts.extend(self.text(name, value));
            }
        }
        parts.join(", ")
    }

    fn text(&mut self, name: &str, value: &Value) -> Option<String> {
        let id = self.value(value)?;
        let graph = &self.graph;
        let dtype = graph.dtype(id);
        match (graph.op(id), graph.variable(id).role) {
            (Op::Var, Role::Param(number)) => {
                let elements: Vec<String> =
                    numbers(dtype, &self.inputs[number]).iter().map(|own| own.text(dtype)).collect();
                Some(format!("{name}: {} = [{}]", print::type_text(graph, id), elements.join(", ")))
            }
            (Op::Const, _) => Some(format!("{name} = {}", graph.number(id)?.text(dtype))),
            (Op::List, _) => Some(format!("{name} = {}", print::excerpt(graph, id))),
            _ => matches!(value.tensor().ok()?.node, Node::AnyOp(..))
                .then(|| format!("{name} = `{}`", graph.op(id).label())),
        }
    }
}

/// Whether it rounds even tame floats, and has an op at which the least difference may make a jump.
fn shows_rounding(case: &Case) -> bool {
    use Op::*;
    let rounds = |op: Op| op == Div || (Exp..=Pow).contains(&op);
    let jumps = |op: Op| matches!(op, Lt | Le | Eq | Ne | Floor | Ceil | Round | Trunc | Rem | ArgMax | ArgMin);
    let is_cast_to_integer =
        |term: &Term| term.kind == Kind::Op(Cast) && !case.classes[term.class].dtypes.within(DTypes::FLOAT);
    case.pattern.any(&|term| matches!(term.kind, Kind::Op(op) if rounds(op)))
        && case.pattern.any(&|term| is_cast_to_integer(term) || matches!(term.kind, Kind::Op(op) if jumps(op)))
}

fn unknowns(size: &Poly) -> Vec<Rc<Atom>> {
    let mut found = Vec::new();
    size.find_all(&|atom| matches!(atom, Atom::Size(_) | Atom::Integer(_)), &mut found);
    found
}
