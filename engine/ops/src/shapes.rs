//! Finds the mistakes in a rule's shapes that its text alone shows.
//!
//! ```text
//! swap: matmul(a: f32[m, k], b: f32[k, n]) => matmul(b, a);
//!                                             ^^^^^^ `matmul` cannot take [k, n] and [m, k]
//! ```
//!
//! What it cannot follow it leaves alone. A match on which the shapes turn out wrong does not fire.

use crate::rule::{Case, Kind, Term};
use crate::{Argument, Mistake, Op};
use std::collections::HashMap;

type Result<T> = std::result::Result<T, Mistake>;

#[derive(Clone, PartialEq)]
enum Size {
    Fixed(i128),
    Named(String),
    Unknown,
}

#[derive(Clone)]
struct Shape {
    /// Whether more axes may come before these.
    is_open: bool,
    sizes: Vec<Size>,
}

#[derive(Default)]
struct Checker {
    shapes: HashMap<String, Shape>,
    /// What the pattern says that a name equals.
    equal: HashMap<String, Size>,
    in_pattern: bool,
    /// Whether the guard or the pattern may tie sizes together in a way that is not followed here.
    is_loose: bool,
}

pub fn check_shapes(case: &Case) -> Result<()> {
    if !case.pattern.any(&|term| term.kind == Kind::Shaped) {
        return Ok(());
    }
    let mut checker = Checker { in_pattern: true, ..Checker::default() };
    case.pattern.walk(&mut |term| {
        if let (Kind::Shaped, Kind::Name(name)) = (&term.kind, &term.core().kind) {
            checker.shapes.entry(name.clone()).or_insert_with(|| stated(&term.args[1]));
        }
    });
    let wanted = case.roots().iter().map(|root| checker.shape(root)).collect::<Result<Vec<_>>>()?;
    checker.in_pattern = false;
    checker.is_loose |= case.guard.as_ref().is_some_and(may_tie_sizes);
    let mut result = &case.result;
    while let Kind::Let(name) = &result.kind {
        checker.bind(name, &result.args[0])?;
        result = &result.args[1];
    }
    let results = if result.kind == Kind::Roots { &result.args[..] } else { std::slice::from_ref(result) };
    for (result, wanted) in results.iter().zip(wanted) {
        let mut found = checker.shape(result)?;
        let is_spread = !found.is_open && found.sizes.is_empty() || case.broadcasts_result();
        let message = format!("the result is {found}, but its pattern is {wanted}");
        if is_spread {
            found = checker.broadcast(&found, &wanted).ok_or_else(|| mistake(result, &message))?;
        }
        if !checker.same_shapes(&found, &wanted) {
            return Err(mistake(result, &message));
        }
    }
    Ok(())
}

/// One inequality cannot make two sizes equal, but two can.
fn may_tie_sizes(guard: &Term) -> bool {
    let mut inequalities = 0;
    guard.walk(&mut |term| inequalities += usize::from(matches!(term.kind, Kind::Op(Op::Le | Op::Lt))));
    inequalities > 1 || guard.any(&|term| matches!(term.kind, Kind::Op(Op::Eq | Op::Ne) | Kind::Rust(_)))
}

fn mistake(term: &Term, message: &str) -> Mistake {
    Mistake { at: term.at, message: message.into() }
}

fn size_of(term: &Term) -> Size {
    match &term.core().kind {
        Kind::Int(size @ 0..) => Size::Fixed(*size),
        Kind::Name(name) | Kind::Constant(name) if !name.contains('\'') => Size::Named(name.clone()),
        Kind::Exact => size_of(&term.core().args[0]),
        _ => Size::Unknown,
    }
}

/// The shape that a list of sizes gives, as far as it is written out at its end.
fn stated(list: &Term) -> Shape {
    let list = list.core();
    if list.kind != Kind::Op(Op::List) {
        return Shape::UNKNOWN;
    }
    let start = list.args.iter().rposition(Term::is_several).map_or(0, |place| place + 1);
    Shape { is_open: start > 0, sizes: list.args[start..].iter().map(size_of).collect() }
}

impl Shape {
    const UNKNOWN: Shape = Shape { is_open: true, sizes: Vec::new() };
    const SCALAR: Shape = Shape { is_open: false, sizes: Vec::new() };

    /// The same rank, with sizes that are not known.
    fn blurred(&self) -> Shape {
        Shape { is_open: self.is_open, sizes: vec![Size::Unknown; self.sizes.len()] }
    }

    /// The place of a written axis, if that is known.
    fn place(&self, axis: &Term) -> Result<Option<usize>> {
        let Kind::Int(number) = axis.core().kind else { return Ok(None) };
        let rank = self.sizes.len() as i128;
        match (-rank..rank).contains(&number) {
            false if !self.is_open => Err(mistake(axis, &format!("{self} has no axis {number}"))),
            true if number < 0 || !self.is_open => Ok(Some(number.rem_euclid(rank) as usize)),
            _ => Ok(None),
        }
    }

    /// The places of a list of axes, if all are known.
    fn places(&self, axes: &Term) -> Result<Option<Vec<usize>>> {
        let axes = axes.core();
        let mut places = Vec::new();
        for axis in axes.args.iter().filter(|_| axes.kind == Kind::Op(Op::List)) {
            let place = self.place(axis)?;
            if place.is_some() && places.contains(&place) {
                return Err(mistake(axis, "this axis is listed twice"));
            }
            places.push(place);
        }
        Ok(places.into_iter().collect::<Option<_>>().filter(|_| axes.kind == Kind::Op(Op::List)))
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sizes = self.sizes.iter().map(|size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Named(name) => name.clone(),
            Size::Unknown => "_".into(),
        });
        let all: Vec<String> = self.is_open.then(|| "..".into()).into_iter().chain(sizes).collect();
        write!(f, "[{}]", all.join(", "))
    }
}

impl Checker {
    fn resolved(&self, size: &Size) -> Size {
        match size {
            Size::Named(name) => self.equal.get(name).map_or_else(|| size.clone(), |other| self.resolved(other)),
            _ => size.clone(),
        }
    }

    /// Whether two sizes may be taken as equal. A pattern makes them so.
    fn same(&mut self, a: &Size, b: &Size) -> bool {
        match (self.resolved(a), self.resolved(b)) {
            (Size::Unknown, _) | (_, Size::Unknown) => {
                self.is_loose |= self.in_pattern;
                true
            }
            (a, b) if a == b => true,
            (Size::Named(name), other) | (other, Size::Named(name)) if self.in_pattern => {
                self.equal.insert(name, other);
                true
            }
            (Size::Fixed(_), Size::Fixed(_)) => false,
            _ => self.is_loose,
        }
    }

    fn same_shapes(&mut self, a: &Shape, b: &Shape) -> bool {
        let is_short = |a: &Shape, b: &Shape| !a.is_open && a.sizes.len() < b.sizes.len();
        let mut pairs = a.sizes.iter().rev().zip(b.sizes.iter().rev());
        !is_short(a, b) && !is_short(b, a) && pairs.all(|(a, b)| self.same(a, b))
    }

    fn broadcast(&mut self, a: &Shape, b: &Shape) -> Option<Shape> {
        let mut sizes = Vec::new();
        for back in (1..=a.sizes.len().max(b.sizes.len())).rev() {
            let size = |shape: &Shape| match shape.sizes.len().checked_sub(back) {
                Some(place) => self.resolved(&shape.sizes[place]),
                None if shape.is_open => Size::Unknown,
                None => Size::Fixed(1),
            };
            sizes.push(match (size(a), size(b)) {
                (Size::Fixed(1), other) | (other, Size::Fixed(1)) => other,
                (a, b) if a == b => a,
                (a, b) => self.same(&a, &b).then_some(Size::Unknown)?,
            });
        }
        Some(Shape { is_open: a.is_open || b.is_open, sizes })
    }

    fn bind(&mut self, name: &str, value: &Term) -> Result<Shape> {
        let shape = self.shape(value)?;
        self.shapes.insert(name.into(), shape.clone());
        Ok(shape)
    }

    fn shape(&mut self, term: &Term) -> Result<Shape> {
        let args = &term.args;
        match &term.kind {
            Kind::Name(name) if self.shapes.contains_key(name) => Ok(self.shapes[name].clone()),
            Kind::Limit(_) | Kind::Broadcast => self.shape(&args[0]),
            Kind::Bind(name) => self.bind(name, &args[0]),
            Kind::Let(name) => self.bind(name, &args[0]).and_then(|_| self.shape(&args[1])),
            Kind::Shaped => {
                let found = self.shape(&args[0])?;
                let wanted = stated(&args[1]);
                if !self.same_shapes(&found, &wanted) {
                    return Err(mistake(&args[1], &format!("this is {found}, and cannot be {wanted}")));
                }
                Ok(wanted)
            }
            Kind::Op(op) if op.is_on_tensors() && !args.iter().any(Term::is_several) => self.tensor_op(*op, term),
            Kind::Op(op) if op.is_elementwise() => self.elementwise(*op, term),
            Kind::Exact | Kind::Int(_) | Kind::Float(_) | Kind::Bool(_) if !self.in_pattern => Ok(Shape::SCALAR),
            _ => {
                self.is_loose |= self.in_pattern;
                Ok(Shape::UNKNOWN)
            }
        }
    }

    fn elementwise(&mut self, op: Op, term: &Term) -> Result<Shape> {
        let mut all =
            if term.args.iter().all(Term::is_constant) && self.in_pattern { Shape::UNKNOWN } else { Shape::SCALAR };
        for arg in term.args.iter().filter(|arg| !arg.is_constant()) {
            let shape = self.shape(arg)?;
            let message = format!("`{}` cannot broadcast {all} and {shape}", op.label());
            all = self.broadcast(&all, &shape).ok_or_else(|| mistake(term, &message))?;
        }
        Ok(all)
    }

    fn tensor_op(&mut self, op: Op, term: &Term) -> Result<Shape> {
        let args = &term.args;
        if op == Op::Iota {
            return Ok(Shape { is_open: false, sizes: vec![size_of(&args[0])] });
        }
        let mut shape = self.shape(&args[0])?;
        let refuse = |message: String| Err(mistake(term, &format!("`{}` {message}", op.name())));
        let list = stated(&args[1]);
        let is_miscounted = !list.is_open && !shape.is_open && list.sizes.len() != shape.sizes.len();
        match (op, op.argument(1)) {
            (_, Some(Argument::Order | Argument::Pairs)) if is_miscounted => {
                refuse(format!("takes an item for each axis of {shape}, but is given {}", list.sizes.len()))
            }
            (Op::Permute, _) => Ok(match shape.places(&args[1])? {
                Some(places) => {
                    Shape { sizes: places.iter().map(|place| shape.sizes[*place].clone()).collect(), ..shape }
                }
                None => shape.blurred(),
            }),
            (Op::TopValues | Op::TopPlaces, _) => shape.place(&args[2]).map(|_| shape.blurred()),
            _ if op.group() == crate::Group::Ordered => {
                self.is_loose |= self.in_pattern && op.is_scatter();
                shape.place(&args[args.len() - 1]).map(|_| shape)
            }
            (Op::Flip, _) => shape.places(&args[1]).map(|_| shape),
            (_, Some(Argument::Axes | Argument::Axis)) if op != Op::Unfold => {
                let places = match op.argument(1) {
                    Some(Argument::Axes) => shape.places(&args[1])?,
                    _ => shape.place(&args[1])?.map(|place| vec![place]),
                };
                let Some(places) = places else { return Ok(shape.blurred()) };
                places.into_iter().for_each(|place| shape.sizes[place] = Size::Fixed(1));
                Ok(shape)
            }
            (Op::MatMul, _) => {
                let other = self.shape(&args[1])?;
                match self.product(&shape, &other) {
                    Ok(shape) => Ok(shape),
                    Err(why) => refuse(format!("cannot take {shape} and {other}: {why}")),
                }
            }
            (Op::Concat, _) if args.len() == 3 => {
                let mut other = self.shape(&args[1])?;
                let message = format!("cannot join {shape} and {other}: they may differ only along its axis");
                match (shape.place(&args[2])?, other.place(&args[2])?) {
                    (Some(first), Some(second)) => {
                        shape.sizes[first] = Size::Fixed(0);
                        other.sizes[second] = Size::Fixed(0);
                        let fits = self.same_shapes(&shape, &other);
                        shape.sizes[first] = Size::Unknown;
                        if fits { Ok(shape) } else { refuse(message) }
                    }
                    _ if self.same_shapes(&shape.blurred(), &other.blurred()) => Ok(shape.blurred()),
                    _ => refuse(message),
                }
            }
            (Op::Take, _) => {
                let indices = self.shape(&args[1])?;
                let Some(place) = shape.place(&args[2])?.filter(|_| !indices.is_open) else {
                    return Ok(Shape::UNKNOWN);
                };
                shape.sizes.splice(place..=place, indices.sizes);
                Ok(shape)
            }
            (Op::Expand, _) if self.broadcast(&shape, &list).is_none_or(|all| !self.same_shapes(&all, &list)) => {
                refuse(format!("cannot make {list} of {shape}: only an axis of size 1 can grow"))
            }
            _ => {
                self.is_loose |= self.in_pattern;
                match op {
                    Op::Reshape | Op::Expand => Ok(list),
                    Op::Pad | Op::Shrink => Ok(shape.blurred()),
                    Op::Unfold => shape.place(&args[1]).map(|_| Shape::UNKNOWN),
                    _ => Ok(Shape::UNKNOWN),
                }
            }
        }
    }

    fn product(&mut self, a: &Shape, b: &Shape) -> std::result::Result<Shape, &'static str> {
        let split = |shape: &Shape| {
            let mut batch = shape.clone();
            let mut last = || batch.sizes.pop().or(shape.is_open.then_some(Size::Unknown));
            let columns = last()?;
            let rows = last()?;
            Some((batch, rows, columns))
        };
        let both = split(a).zip(split(b));
        let ((left, m, k), (right, rows, n)) = both.ok_or("each needs at least two axes")?;
        if !self.same(&k, &rows) {
            return Err("the columns of the first must be as many as the rows of the second");
        }
        let mut shape = self.broadcast(&left, &right).ok_or("the leading axes do not broadcast")?;
        shape.sizes.extend([m, n]);
        Ok(shape)
    }
}
