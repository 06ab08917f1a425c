//! Builds a term that a pattern on tensors matches, with random shapes, axes and values.

use super::super::sample::Sampler;
use super::{check, has_op, is_on_tensors, is_ordered, numbers};
use crate::notation::{self, Size, Typer};
use crate::rewrite::RuleRef;
use crate::{DType, DTypes, Id, Math, Number, Op, Role, Slot, Type, eval};
use fastrand::Rng;
use upat_ops::rule::{Case, Kind, Term};

const MOST_RANK: usize = 7;
const MOST_ELEMENTS: i64 = 4096;

/// A size, an axis, or a list of those.
#[derive(Clone)]
enum Argument {
    Number(i64),
    List(Vec<Argument>),
}

fn list(numbers: impl IntoIterator<Item = i64>) -> Argument {
    Argument::List(numbers.into_iter().map(Argument::Number).collect())
}

/// What elements are chosen among.
#[derive(Clone, Copy, PartialEq)]
enum Values {
    /// Small multiples of a quarter, whose sums are exact in any order.
    Tame,
    /// Those, with NaN, the infinities and -0.
    Special,
    /// All that a rule on scalars is tried on.
    Any,
}

pub struct Maker {
    pub typer: Typer,
    /// The bytes of each parameter.
    pub inputs: Vec<Vec<u8>>,
    rule: RuleRef,
    rng: Rng,
    /// That of each class.
    dtypes: Vec<DType>,
    /// That of each tensor whose neighbours do not decide it.
    shape: Vec<i64>,
    sampler: Sampler,
    values: Values,
    /// The float constants so far.
    constants: Vec<f64>,
    names: Vec<(String, Id)>,
}

impl Maker {
    pub fn new(rule: RuleRef, case: &Case, seed: u64) -> Option<Maker> {
        let mut rng = Rng::with_seed(seed);
        let choose = |dtypes: DTypes| rng.choice((dtypes & DTypes::VALUE).iter().collect::<Vec<_>>());
        let mut dtypes: Vec<DType> = case
            .classes
            .iter()
            .map(|class| class.dtypes)
            .map(choose)
            .map(|dtype| dtype.unwrap_or(DType::Void))
            .collect();
        for (place, class) in case.classes.iter().enumerate() {
            if let Some((function, from)) = class.from {
                dtypes[place] = function.apply(dtypes[from])?;
            }
        }
        // A list may have an item for each axis, and a number in it may be an axis.
        let mut ranks = vec![1, 2, 3];
        case.pattern.walk(&mut |term| match term.kind {
            Kind::Op(Op::List) => ranks.push(term.args.len()),
            Kind::Int(axis) => ranks.extend(usize::try_from(axis + 1)),
            _ => {}
        });
        let rank = rng.choice(ranks).filter(|rank| *rank <= MOST_RANK)?;
        let sizes: &[i64] = rng.choice([&[2][..], &[3], &[1, 2, 3, 4], &[2, 3], &[0, 1, 2, 3, 6]])?;
        let shape = (0..rank).map(|_| sizes[rng.usize(..sizes.len())]).collect();
        let values = match rng.choice([Values::Tame, Values::Special, Values::Any])? {
            _ if rule.math == Math::Fast => Values::Tame,
            Values::Any if has_op(case, is_ordered) => Values::Special,
            values => values,
        };
        Some(Maker {
            typer: Typer::new(&[]),
            inputs: Vec::new(),
            rule,
            sampler: Sampler::of_numbers(case, rng.u64(..)),
            rng,
            dtypes,
            shape,
            values,
            constants: vec![1.0],
            names: Vec::new(),
        })
    }

    /// What each name stands for.
    pub fn describe(&self) -> String {
        let graph = &self.typer.graph;
        let describe = |(name, id): &(String, Id)| match (graph.op(*id), graph.variable(*id).role) {
            (Op::Var, Role::Param(number)) => {
                let dtype = graph.dtype(*id);
                let elements: Vec<String> =
                    numbers(dtype, &self.inputs[number]).iter().map(|own| own.text(dtype)).collect();
                Some(format!("{name}: {} = [{}]", notation::type_text(graph, *id), elements.join(", ")))
            }
            (Op::Const, _) => Some(format!("{name} = {}", graph.number(*id)?.text(graph.dtype(*id)))),
            (Op::List, _) => Some(format!("{name} = {}", notation::excerpt(graph, *id))),
            _ => None,
        };
        self.names.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
    }

    fn named(&self, term: &Term) -> Option<Id> {
        let (Kind::Name(name) | Kind::Constant(name) | Kind::Spread(name)) = &term.kind else { return None };
        self.names.iter().find(|known| known.0 == *name && name != "_").map(|known| known.1)
    }

    fn bind(&mut self, term: &Term, id: Id) -> Id {
        match &term.kind {
            Kind::Name(name) | Kind::Constant(name) | Kind::Spread(name) | Kind::Bind(name) => {
                self.names.push((name.clone(), id))
            }
            _ => self.names.push(("_".into(), id)),
        }
        id
    }

    fn dims(&self, id: Id) -> Vec<i64> {
        self.typer.graph.dims(id).iter().map(|dim| self.typer.graph.int(*dim).unwrap_or(0) as i64).collect()
    }

    fn element(&mut self, dtype: DType, is_constant: bool) -> u64 {
        let small = self.rng.i8(-3..=3);
        let is_edge = self.values != Values::Tame && self.rng.u8(..3) == 0;
        if dtype == DType::Index {
            return small as u64;
        }
        if !dtype.is_float() {
            // Integers wrap alike in any order.
            return self.sampler.integer(dtype, self.rng.bool(), is_constant, &[1]) as u64;
        }
        let bits = match self.values {
            Values::Any => self.sampler.float(dtype, &self.constants),
            _ if is_edge => {
                eval::from_f64(dtype, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0][self.rng.usize(..5)])
            }
            _ => eval::from_f64(dtype, f64::from(small) * if self.rng.bool() { 0.25 } else { 1.0 }),
        };
        self.constants.extend(is_constant.then(|| eval::to_f64(dtype, bits)));
        bits
    }

    fn tensor(&mut self, dtype: DType, shape: &[i64]) -> Option<Id> {
        let count =
            Some(shape.iter().product::<i64>()).filter(|count| *count <= MOST_ELEMENTS && dtype != DType::Void)?;
        let mut bytes = vec![0; count as usize * dtype.bytes()];
        (0..count as usize).for_each(|at| eval::write(dtype, &mut bytes, at, self.element(dtype, false)));
        let sizes: Vec<Size> = shape.iter().map(|size| Size::Fixed((*size).into())).collect();
        let range = (dtype == DType::Index).then_some(-3..=3);
        self.inputs.push(bytes);
        self.typer.param(&format!("t{}", self.inputs.len()), dtype, &sizes, range).ok()
    }

    /// A value for a part of the pattern, if possible with the shape `like`.
    pub fn value(&mut self, term: &Term, like: Option<&[i64]>) -> Option<Id> {
        let dtype = self.dtypes[term.class];
        let shape = like.unwrap_or(&self.shape).to_vec();
        let bits = match (&term.kind, self.named(term)) {
            (Kind::Limit(_), _) => return self.value(&term.args[0], like),
            (Kind::Bind(_), _) => return self.value(&term.args[0], like).map(|id| self.bind(term, id)),
            (Kind::Name(_), Some(known)) => return Some(known),
            (Kind::Name(_) | Kind::Any | Kind::Spread(_), _) => {
                return self.tensor(dtype, &shape).map(|id| self.bind(term, id));
            }
            (Kind::Op(op), _) if is_on_tensors(*op) => return self.tensor_op(*op, term, like),
            (Kind::Op(_) | Kind::Own(_) | Kind::Elementwise, _) => return self.elementwise(term, like),
            (Kind::Constant(_), Some(known)) => self.typer.graph.node(known).arg,
            (Kind::Constant(_), None) if dtype != DType::Void => self.element(dtype, true),
            _ => Number::of_literal(term)?.to_bits(dtype)?,
        };
        let dims: Vec<Id> = shape.iter().map(|size| self.typer.graph.index(*size)).collect();
        let ty = Type { shape: self.typer.graph.shape(&dims), ..dtype.into() };
        let constant = self.typer.graph.bits(ty, bits);
        Some(if term.is_literal() || self.named(term).is_some() { constant } else { self.bind(term, constant) })
    }

    /// The operands that have a shape of their own are built first, and the others take it.
    fn elementwise(&mut self, term: &Term, like: Option<&[i64]>) -> Option<Id> {
        let mut order: Vec<usize> = (0..term.args.len()).collect();
        order.sort_by_key(|place| {
            let arg = term.args[*place].core();
            let is_shaped = arg.any(&|part| matches!(part.kind, Kind::Op(op) if is_on_tensors(op)));
            (!is_shaped, self.named(arg).is_none() || !matches!(arg.kind, Kind::Name(_)))
        });
        let mut like = like.map(<[i64]>::to_vec);
        let mut operands = vec![Id::NONE; order.len()];
        for place in order {
            operands[place] = self.value(&term.args[place], like.as_deref())?;
            like = Some(self.dims(operands[place]));
        }
        let op = match term.kind {
            Kind::Own(number) => return self.typer.graph.own((self.rule.set.own_ops)()[number], &operands),
            Kind::Op(op) => op,
            _ => self.rng.choice([Op::Neg, Op::Abs, Op::Exp, Op::Add, Op::Mul, Op::Max, Op::Sub])?,
        };
        if term.args.last().is_some_and(|last| matches!(last.kind, Kind::Spread(_))) {
            let dtype = self.typer.graph.dtype(*operands.last()?);
            while operands.len() < op.info().operands.len() {
                operands.push(self.tensor(dtype, like.as_deref()?)?);
            }
        }
        self.typer.graph.build(op, &operands, Some(self.dtypes[term.class]), 0, 1)
    }

    fn tensor_op(&mut self, op: Op, term: &Term, like: Option<&[i64]>) -> Option<Id> {
        let mut operands: Vec<Id> = Vec::new();
        for (place, slot) in op.info().operands.iter().enumerate() {
            let class = if *slot == Slot::T { term.class } else { self.dtypes.len() };
            let any = Term { kind: Kind::Any, args: Vec::new(), class, at: 0 };
            let arg = term.args.get(place).filter(|arg| !matches!(arg.kind, Kind::Spread(_))).unwrap_or(&any);
            let dims = operands.first().map_or(Vec::new(), |first| self.dims(*first));
            operands.push(match slot {
                Slot::T if place == 0 => self.value(arg, like.filter(|_| op == Op::Flip))?,
                Slot::T => self.value(arg, Some(if op == Op::Pad { &[] } else { &dims }))?,
                Slot::Int if arg.class == self.dtypes.len() => self.tensor(DType::I32, &[3])?,
                Slot::Int => self.value(arg, Some(&[3]))?,
                _ => {
                    let suggestion = self.suggest(op, place, &dims)?;
                    self.argument(arg, suggestion)?
                }
            });
        }
        check(&mut self.typer, op, &operands).ok()?;
        let id = self.typer.graph.apply(op, &operands)?;
        (self.dims(id).iter().product::<i64>() <= MOST_ELEMENTS).then_some(id)
    }

    /// An argument that suits an operand with these sizes.
    fn suggest(&mut self, op: Op, place: usize, dims: &[i64]) -> Option<Argument> {
        let rng = &mut self.rng;
        let mut axes: Vec<i64> = (0..dims.len() as i64).collect();
        rng.shuffle(&mut axes);
        Some(match (op, place) {
            (Op::Iota, _) | (Op::Unfold, 2 | 3) => Argument::Number(rng.i64(1..=3)),
            (Op::Unfold | Op::Concat | Op::Take, _) => Argument::Number(*axes.first()?),
            (Op::Permute, _) => list(axes),
            (Op::Reshape, _) => {
                let mut sizes = vec![1; rng.usize(1..=3)];
                dims.iter().for_each(|dim| *rng.choice(&mut sizes).expect("there is one") *= dim);
                list(sizes)
            }
            (Op::Expand, _) => {
                let leading = rng.bool().then_some(2);
                list(leading.into_iter().chain(dims.iter().map(|dim| if *dim == 1 { rng.i64(1..=3) } else { *dim })))
            }
            (Op::Pad, _) => Argument::List(dims.iter().map(|_| list([rng.i64(0..=2), rng.i64(0..=1)])).collect()),
            (Op::Shrink, _) => {
                Argument::List(dims.iter().map(|dim| list([rng.i64(0..=dim / 2), rng.i64(dim / 2..=*dim)])).collect())
            }
            _ => {
                axes.truncate(rng.usize(1..=dims.len().max(1)));
                axes.sort();
                list(axes)
            }
        })
    }

    /// What the pattern says of an argument, and the suggestion where it says nothing.
    fn argument(&mut self, term: &Term, suggestion: Argument) -> Option<Id> {
        let term = term.core();
        match (&term.kind, self.named(term)) {
            (_, Some(known)) => Some(known),
            (Kind::Int(number), _) => self.typer.graph.constant(DType::Index, *number),
            (Kind::Op(Op::List), _) => {
                let Argument::List(mut suggested) = suggestion else { return None };
                let mut items = Vec::new();
                for arg in &term.args {
                    if let Kind::Spread(_) = arg.kind {
                        let rest = self.argument(arg, Argument::List(std::mem::take(&mut suggested)))?;
                        items.extend(self.typer.graph.operands(rest));
                    } else {
                        let next = (!suggested.is_empty()).then(|| suggested.remove(0))?;
                        items.push(self.argument(arg, next)?);
                    }
                }
                Some(self.typer.graph.list(&items))
            }
            (Kind::Name(_) | Kind::Constant(_) | Kind::Spread(_) | Kind::Any, _) => {
                let id = self.written(&suggestion);
                Some(self.bind(term, id))
            }
            _ => None,
        }
    }

    fn written(&mut self, argument: &Argument) -> Id {
        match argument {
            Argument::Number(number) => self.typer.graph.index(*number),
            Argument::List(items) => {
                let items: Vec<Id> = items.iter().map(|item| self.written(item)).collect();
                self.typer.graph.list(&items)
            }
        }
    }
}
