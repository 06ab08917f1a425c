//! Turns a pattern that is written as a program is into one for the graph that such a program gives.
//!
//! ```text
//! (x: f32[m, n]) - reduce_max(x, [-1])
//! ```
//!
//! becomes `broadcast(x: f32[m, n]) - broadcast(reduce_max(x, [A])) if A == rank(x) - 1`.

use upat_ops::rule::{Case, Func, Kind, Term};
use upat_ops::{Argument, Group, Op};

/// One direction of a two-way rule. The shapes that either side states go to the pattern.
pub fn one_way(pattern: &Term, result: &Term) -> (Term, Term) {
    let mut pattern = pattern.clone();
    let mut result = result.clone();
    visit(&mut result, &mut |shaped| {
        if shaped.kind != Kind::Shaped {
            return;
        }
        let stated = shaped.clone();
        *shaped = shaped.args.swap_remove(0);
        let mut is_moved = !matches!(shaped.kind, Kind::Name(_));
        visit(&mut pattern, &mut |term| {
            if term.kind == shaped.kind && !std::mem::replace(&mut is_moved, true) {
                *term = stated.clone();
            }
        });
    });
    (pattern, result)
}

/// Calls `change` on each part of a term, operands first.
fn visit(term: &mut Term, change: &mut impl FnMut(&mut Term)) {
    term.args.iter_mut().for_each(|arg| visit(arg, change));
    change(term);
}

/// Rewrites what the graph spells otherwise than a program does, and gives the conditions that the guard gains.
pub fn as_in_the_graph(pattern: &mut Term) -> Vec<Term> {
    let has_shapes = pattern.any(&|term| term.kind == Kind::Shaped);
    let mut writer = Writer { conditions: Vec::new(), names: 0, has_shapes };
    visit(pattern, &mut |term| writer.join_in_pairs(term));
    visit(pattern, &mut |term| writer.arguments(term));
    writer.conditions
}

struct Writer {
    conditions: Vec<Term>,
    names: usize,
    has_shapes: bool,
}

impl Writer {
    fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}'p{}", self.names)
    }

    /// A `concat` of many parts is a tree of them.
    fn join_in_pairs(&mut self, term: &mut Term) {
        if term.kind != Kind::Op(Op::Concat) || term.args.len() <= 3 {
            return;
        }
        let mut parts = std::mem::take(&mut term.args);
        let mut axis = parts.pop().expect("it has an axis");
        if axis.kind == Kind::Any {
            axis.kind = Kind::Name(self.fresh("axis"));
        }
        while parts.len() > 1 {
            let join = |pair: &[Term]| match pair {
                [a, b] => Term::new(Kind::Op(Op::Concat), vec![a.clone(), b.clone(), axis.clone()], term.at),
                _ => pair[0].clone(),
            };
            parts = parts.chunks(2).map(join).collect();
        }
        *term = parts.remove(0);
    }

    fn arguments(&mut self, term: &mut Term) {
        let op = match term.kind {
            Kind::Shaped => return self.sizes(&mut term.args[1]),
            Kind::Op(op) if op.is_on_tensors() => op,
            _ => return,
        };
        let mut operand = None;
        for (place, arg) in term.args.iter_mut().enumerate() {
            match op.argument(place) {
                Some(Argument::Axes) if arg.args.iter().all(Term::is_literal) => {
                    arg.args
                        .sort_by_key(|axis| if let Kind::Int(axis) = axis.kind { (axis < 0, axis) } else { (true, 0) });
                }
                // The graph has the size that -1 stands for.
                Some(Argument::Sizes) if op == Op::Reshape => {
                    arg.args
                        .iter_mut()
                        .filter(|size| size.kind == Kind::Int(-1))
                        .for_each(|size| size.kind = Kind::Any);
                }
                _ => {}
            }
            if op.argument(place).is_some() {
                self.sizes(arg);
            }
            if op.argument(place).is_some_and(Argument::holds_axes) {
                visit(arg, &mut |axis| self.count_from_the_end(axis, &mut operand));
            }
        }
        if let Some(name) = operand {
            let first = term.args[0].clone();
            term.args[0] = Term::new(Kind::Bind(name), vec![first], term.at);
        }
    }

    /// `operand` is the name that the op's first operand must get, if it needs one.
    fn count_from_the_end(&mut self, axis: &mut Term, operand: &mut Option<String>) {
        let Kind::Int(number @ ..0) = axis.kind else { return };
        let at = axis.at;
        let operand = operand.get_or_insert_with(|| self.fresh("x"));
        let shape = Term::new(Kind::Shape, vec![Term::new(Kind::Name(operand.clone()), vec![], at)], at);
        let rank = Term::new(Kind::Call(Func::Len), vec![shape], at);
        let wanted = Term::new(Kind::Op(Op::Sub), vec![rank, Term::new(Kind::Int(-number), vec![], at)], at);
        axis.kind = Kind::Constant(self.fresh("AXIS"));
        self.conditions.push(Term::new(Kind::Op(Op::Eq), vec![axis.clone(), wanted], at));
    }

    /// A size that is computed matches any, which must then equal it.
    fn sizes(&mut self, term: &mut Term) {
        let is_computed = match term.kind {
            Kind::Op(Op::List) => return term.args.iter_mut().for_each(|item| self.sizes(item)),
            Kind::Op(_) => self.has_shapes || term.any(&|part| part.kind == Kind::Exact),
            Kind::Exact | Kind::Item => true,
            _ => false,
        };
        if is_computed {
            let found = Term::new(Kind::Name(self.fresh("size")), vec![], term.at);
            let mut wanted = std::mem::replace(term, found.clone());
            visit(&mut wanted, &mut |part| {
                if part.kind == Kind::Exact {
                    *part = part.args.remove(0);
                }
            });
            self.conditions.push(Term::new(Kind::Op(Op::Eq), vec![found, wanted], term.at));
        }
    }
}

/// Decides whether a case broadcasts, and if so marks the operands in its pattern that may have been broadcast.
///
/// A rule of release 0.1 counts on it that the operands of an op have one shape. So a rule broadcasts only if it
/// speaks of shapes, or could not mean anything else.
pub fn allow_broadcasts(case: &mut Case) {
    let expands = case.pattern.any(&|term| term.kind == Kind::Op(Op::Expand));
    case.broadcasts = expands || case.speaks_of_shapes() || case.any(stands_beside_its_reduction);
    if !case.broadcasts {
        return;
    }
    let mut shaped = Vec::new();
    case.pattern.walk(&mut |term| match (&term.kind, &term.core().kind) {
        (Kind::Shaped, Kind::Name(name)) => shaped.push(name.clone()),
        (Kind::Bind(name), _) if has_own_shape(term, &[]) => shaped.push(name.clone()),
        _ => {}
    });
    visit(&mut case.pattern, &mut |term| {
        let is_open = term.args.iter().any(Term::is_several);
        if is_elementwise(term) && !is_open && term.args.iter().filter(|arg| !arg.is_constant()).count() > 1 {
            for arg in term.args.iter_mut().filter(|arg| has_own_shape(arg, &shaped)) {
                *arg = Term::new(Kind::Broadcast, vec![arg.clone()], arg.at);
            }
        }
    });
}

fn is_elementwise(term: &Term) -> bool {
    match term.kind {
        Kind::Op(op) => op.is_elementwise(),
        ref kind => *kind == Kind::Elementwise,
    }
}

fn is_reduction(term: &Term) -> bool {
    matches!(term.kind, Kind::Op(op) if op.group() == Group::Reduction || matches!(op, Op::ArgMax | Op::ArgMin))
}

/// The parts of a term that have its shape, but are not elementwise.
fn frontier(term: &Term) -> Vec<&Term> {
    match term.kind {
        Kind::Limit(_) | Kind::Bind(_) | Kind::Broadcast => frontier(&term.args[0]),
        _ if is_elementwise(term) => term.args.iter().flat_map(frontier).collect(),
        _ => vec![term],
    }
}

/// Whether a part of a pattern says what its shape is, whatever stands beside it. The names in `shaped` have been given
/// one elsewhere.
fn has_own_shape(term: &Term, shaped: &[String]) -> bool {
    frontier(term).into_iter().any(|part| match &part.kind {
        Kind::Name(name) => shaped.contains(name),
        Kind::Op(Op::Reshape) => {
            part.args.iter().skip(1).flat_map(|sizes| &sizes.args).any(|size| size.kind == Kind::Int(1))
        }
        Kind::Op(Op::Iota) => true,
        _ => part.kind == Kind::Shaped || is_reduction(part),
    })
}

/// Whether it is like `x - reduce_max(x, axes)`.
fn stands_beside_its_reduction(term: &Term) -> bool {
    if !is_elementwise(term) {
        return false;
    }
    let parts = frontier(term);
    let reduced = parts.iter().filter(|part| is_reduction(part)).flat_map(|part| part.args.first()).flat_map(frontier);
    reduced
        .filter(|inner| matches!(inner.kind, Kind::Name(_)))
        .any(|inner| parts.iter().any(|part| part.kind == inner.kind))
}
