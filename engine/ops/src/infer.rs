//! Type inference for a rule: which terms share a dtype, and which dtypes each may have.

use crate::rule::{Builder, Case, Class, Func, Kind, Lanes, Term, Ty};
use crate::{DType, DTypes, Group, Op, Slot};
use std::collections::{HashMap, HashSet};

/// What is wrong with a rule, and the [`Term::at`] of the place.
#[derive(Debug)]
pub struct Mistake {
    pub at: u32,
    pub message: String,
}

type Result<T> = std::result::Result<T, Mistake>;

fn mistake<T>(at: u32, message: String) -> Result<T> {
    Err(Mistake { at, message })
}

/// Fills in the classes of `case`. Unless it `changes_type`, its result must have its pattern's type.
pub fn infer(case: &mut Case, changes_type: bool) -> Result<()> {
    let is_open = |term: &Term| matches!(term.kind, Kind::Own(_) | Kind::Elementwise | Kind::Spread(_));
    let lenient = case.pattern.any(&is_open) || case.is_on_loops();
    let mut types = Inference { in_pattern: true, lenient, ..Inference::default() };
    let root = types.term(&mut case.pattern)?;
    types.in_pattern = false;
    [&mut case.result].into_iter().chain(&mut case.guard).for_each(|term| give_class(term, root));
    if let Some(guard) = &mut case.guard {
        types.exact(guard)?;
    }
    types.term(&mut case.result)?;
    let mut last = &case.result;
    while case.pattern.kind == Kind::Roots && matches!(last.kind, Kind::Let(_)) {
        last = &last.args[1];
    }
    let results = if last.kind == Kind::Roots { &last.args[..] } else { std::slice::from_ref(last) };
    if results.len() != case.roots().len() {
        return mistake(
            last.at,
            format!("the pattern has {} roots, so the result needs as many values", case.roots().len()),
        );
    }
    for (result, root) in results.iter().zip(case.roots()).filter(|_| last.kind != Kind::Text) {
        types.replaces(result, root.class, changes_type)?;
    }
    types.settle(case.result.at)?;
    let mut numbers = Vec::new();
    for term in [&mut case.pattern, &mut case.result].into_iter().chain(&mut case.guard) {
        types.renumber(term, &mut numbers);
    }
    while case.classes.len() < numbers.len() {
        let mut class = types.class(numbers[case.classes.len()]);
        class.from = class.from.map(|(function, from)| (function, types.number(from, &mut numbers)));
        case.classes.push(class);
    }
    Ok(())
}

/// Terms inside exact arithmetic have no type, and must not bring a class of their own.
fn give_class(term: &mut Term, class: usize) {
    term.class = class;
    term.args.iter_mut().for_each(|arg| give_class(arg, class));
}

#[derive(Default)]
struct Inference {
    classes: Vec<Class>,
    parents: Vec<usize>,
    names: HashMap<String, usize>,
    type_names: HashMap<String, usize>,
    /// The names that stand for several operands. The class of one is that of its items.
    spreads: HashSet<String>,
    /// The lower-case names that a guard may read: sizes, axes, lists of those, and what a result binds.
    sizes: HashSet<String>,
    /// Computed constants, each with the class of a constant that it reads.
    computed: Vec<(usize, usize)>,
    literals: Vec<usize>,
    /// The classes of an own op's result and of the numbers that it is given. Only the op knows their types.
    left_to_own_ops: Vec<usize>,
    in_pattern: bool,
    /// The pattern holds ops whose type rules are not known here, so the engine checks the result as it is built.
    lenient: bool,
}

impl Inference {
    fn fresh(&mut self, dtypes: DTypes) -> usize {
        self.classes.push(Class { dtypes, from: None, matched: self.in_pattern });
        self.parents.push(self.parents.len());
        self.parents.len() - 1
    }

    fn find(&self, class: usize) -> usize {
        if self.parents[class] == class { class } else { self.find(self.parents[class]) }
    }

    fn class(&self, class: usize) -> Class {
        self.classes[self.find(class)]
    }

    fn limit(&mut self, class: usize, dtypes: DTypes, at: u32) -> Result<()> {
        let class = self.find(class);
        let before = self.classes[class].dtypes;
        if (before & dtypes).is_empty() {
            return mistake(at, format!("impossible types: this is {before}, where {dtypes} is needed"));
        }
        self.classes[class].dtypes = before & dtypes;
        Ok(())
    }

    fn unify(&mut self, found: usize, wanted: usize, at: u32) -> Result<()> {
        let (a, b) = (self.find(found), self.find(wanted));
        let (first, second) = (self.classes[a], self.classes[b]);
        if a == b {
            return Ok(());
        }
        self.limit(a, second.dtypes, at)?;
        let same = first.dtypes == second.dtypes && first.dtypes.only().is_some();
        if !self.in_pattern && first.matched && second.matched && !same && !self.lenient {
            let message = "the pattern lets this have another type than its neighbour; give both one type variable";
            return mistake(at, message.into());
        }
        self.parents[b] = a;
        self.classes[a].matched |= second.matched;
        self.classes[a].from = first.from.or(second.from);
        Ok(())
    }

    fn replaces(&mut self, result: &Term, root: usize, changes_type: bool) -> Result<()> {
        let found = self.class(result.class);
        let wanted = self.class(root);
        let is_open = !found.matched && found.from.is_none() && found.dtypes.only().is_none();
        if changes_type && !is_open {
            return Ok(());
        }
        let is_other = self.find(result.class) != self.find(root) && found.dtypes != wanted.dtypes;
        let narrows = !is_open && !self.lenient && is_other;
        if (narrows || self.unify(result.class, root, 0).is_err()) && !changes_type {
            let advice = "only a `lower` rule may change a type";
            let message = format!("the result is {}, but its pattern is {}; {advice}", found.dtypes, wanted.dtypes);
            return mistake(result.at, message);
        }
        Ok(())
    }

    fn ty(&mut self, ty: &Ty, at: u32) -> Result<usize> {
        match ty {
            Ty::Of(dtype) => Ok(self.fresh((*dtype).into())),
            Ty::Named(name) => match self.type_names.get(name) {
                Some(class) => Ok(*class),
                None if self.in_pattern => {
                    let class = self.fresh(DTypes::VALUE);
                    self.type_names.insert(name.clone(), class);
                    Ok(class)
                }
                None => mistake(at, format!("the pattern does not bind the type `{name}`")),
            },
            Ty::Apply(function, inner) => {
                let inner = self.ty(inner, at)?;
                let domain = DTypes::VALUE.iter().filter(|dtype| function.apply(*dtype).is_some()).collect();
                self.limit(inner, domain, at)?;
                let same = |class: &Class| {
                    class.from.is_some_and(|(other, from)| other == *function && self.find(from) == self.find(inner))
                };
                if let Some(known) = self.classes.iter().position(same) {
                    return Ok(known);
                }
                let class = self.fresh(self.class(inner).dtypes.iter().filter_map(|d| function.apply(d)).collect());
                self.classes[class].from = Some((*function, inner));
                Ok(class)
            }
        }
    }

    fn name(&mut self, name: &str, dtypes: DTypes, at: u32) -> Result<usize> {
        if let Some(class) = self.names.get(name) {
            return Ok(*class);
        }
        if !self.in_pattern {
            let near = crate::nearest(name, self.names.keys().map(String::as_str).filter(|_| name.len() > 2));
            let advice = near.map_or(String::new(), |near| format!("; did you mean `{near}`?"));
            return mistake(at, format!("the pattern does not bind `{name}`{advice}"));
        }
        let class = self.fresh(dtypes);
        self.names.insert(name.into(), class);
        Ok(class)
    }

    fn term(&mut self, term: &mut Term) -> Result<usize> {
        if matches!(term.kind, Kind::Call(_) | Kind::Fact(_)) && !self.in_pattern {
            term.args = vec![term.clone()];
            term.kind = Kind::Exact;
        }
        let at = term.at;
        let args = &mut term.args;
        term.class = match &term.kind {
            Kind::Name(name) if self.spreads.contains(name) => {
                return mistake(
                    at,
                    format!("`{name}` is several operands; write `{name}..`, or `[{name}..]` for a list"),
                );
            }
            Kind::Name(name) => self.name(name, DTypes::ANY, at)?,
            Kind::Constant(name) => self.name(name, DTypes::VALUE, at)?,
            Kind::Spread(name) if name != "_" => {
                if self.in_pattern && self.names.contains_key(name) && !self.spreads.contains(name) {
                    return mistake(at, format!("`{name}` is one value here, and several elsewhere"));
                }
                self.spreads.insert(name.clone());
                self.name(name, DTypes::ANY, at)?
            }
            Kind::Int(value) => {
                let fits = |d: &DType| d.is_float() || (d.limits().0..=d.limits().1).contains(value);
                self.literal(DTypes::NUMBER.iter().filter(fits).collect())
            }
            Kind::Float(_) => self.literal(DTypes::FLOAT),
            Kind::Bool(_) => self.fresh(DTypes::BOOL),
            Kind::Op(op) => self.op(*op, args, at)?,
            Kind::Bind(name) => {
                let (inner, named) = (self.term(&mut args[0])?, self.name(name, DTypes::ANY, at)?);
                self.unify(inner, named, at)?;
                inner
            }
            Kind::Limit(limit) => {
                let inner = self.term(&mut args[0])?;
                self.limit(inner, limit.dtypes, at)?;
                if let Some(ty) = &limit.ty {
                    let ty = self.ty(ty, at)?;
                    self.unify(inner, ty, at)?;
                }
                if let Some(Lanes::Named(name)) = &limit.lanes {
                    self.name(name, DType::Index.into(), at)?;
                }
                inner
            }
            Kind::Shaped => {
                let inner = self.term(&mut args[0])?;
                self.term(&mut args[1])?;
                self.argument(&args[1], 1)?;
                inner
            }
            Kind::Broadcast => self.term(&mut args[0])?,
            Kind::Item | Kind::Slice | Kind::Splice | Kind::If | Kind::Call(_) | Kind::Exact if self.in_pattern => {
                return mistake(at, "a pattern cannot compute; move this to the guard".into());
            }
            Kind::Let(name) => {
                let value = self.term(&mut args[0])?;
                self.local(name, value);
                self.term(&mut args[1])?
            }
            Kind::Each(name) => {
                self.iteration(name, &mut args[1..])?;
                self.term(&mut args[0])?
            }
            Kind::Fold(name) => {
                let first = self.term(&mut args[0])?;
                self.local(name, first);
                let next = self.term(&mut args[1])?;
                self.unify(next, first, at)?;
                first
            }
            Kind::If => {
                self.exact(&mut args[0])?;
                let first = self.term(&mut args[1])?;
                let second = self.term(&mut args[2])?;
                self.unify(second, first, args[2].at)?;
                first
            }
            Kind::Splice => self.items(&mut args[0])?,
            Kind::Item => {
                self.exact(&mut args[1])?;
                self.items(&mut args[0])?
            }
            Kind::Slice | Kind::Shape | Kind::Reindex => {
                self.items(term)?;
                self.fresh(DType::Void.into())
            }
            Kind::Total(_) => {
                let item = self.items(&mut args[0])?;
                self.limit(item, DType::Index.into(), at)?;
                self.fresh(DType::Index.into())
            }
            Kind::Exact => {
                let dtypes = self.exact(&mut args[0])?;
                let class = self.literal(dtypes);
                args[0].walk(&mut |inner| {
                    if let Kind::Constant(_) = inner.kind {
                        self.computed.push((class, inner.class));
                    }
                });
                class
            }
            Kind::Type(ty) => self.ty(ty, at)?,
            Kind::Built(builder, _) => {
                let classes = args.iter_mut().map(|arg| self.term(arg)).collect::<Result<Vec<_>>>()?;
                match builder {
                    Builder::NewAxis | Builder::NewCounter => self.fresh(DType::Index.into()),
                    _ => classes[0],
                }
            }
            kind => {
                for arg in args {
                    let class = self.term(arg)?;
                    if matches!(kind, Kind::Own(_)) && (arg.is_literal() || arg.kind == Kind::Exact) {
                        self.left_to_own_ops.push(class);
                    }
                }
                match kind {
                    Kind::Again(name) => self.name(name, DTypes::ANY, at)?,
                    Kind::Elementwise => self.fresh(DTypes::VALUE),
                    Kind::Roots => self.fresh(DType::Void.into()),
                    Kind::Own(_) => {
                        let class = self.fresh(DTypes::VALUE);
                        self.left_to_own_ops.push(class);
                        class
                    }
                    _ => self.fresh(DTypes::ANY),
                }
            }
        };
        Ok(term.class)
    }

    fn local(&mut self, name: &str, class: usize) {
        self.names.insert(name.into(), class);
        self.sizes.insert(name.into());
    }

    /// Checks a loop's source and condition, and binds its name.
    fn iteration(&mut self, name: &str, head: &mut [Term]) -> Result<()> {
        let source = &mut head[0];
        let item = match source.kind {
            Kind::Range => self.exact(&mut source.args[0]).and_then(|_| self.term(&mut source.args[1]))?,
            _ => self.items(source)?,
        };
        self.local(name, item);
        head[1..].iter_mut().try_for_each(|condition| self.exact(condition).map(drop))
    }

    /// Checks a term that stands for a list, and gives the class of its items.
    fn items(&mut self, list: &mut Term) -> Result<usize> {
        match &list.kind {
            Kind::Name(name) if self.spreads.contains(name) => self.name(name, DTypes::ANY, list.at),
            Kind::Slice => {
                list.args[1..].iter_mut().try_for_each(|end| self.exact(end).map(drop))?;
                self.items(&mut list.args[0])
            }
            Kind::Reindex => {
                list.args.iter_mut().try_for_each(|list| self.items(list).map(drop))?;
                Ok(self.fresh(DType::Index.into()))
            }
            Kind::Operands(_) => self.term(&mut list.args[0]).map(|_| self.fresh(DTypes::ANY)),
            Kind::Shape => self.term(&mut list.args[0]).map(|_| self.fresh(DType::Index.into())),
            _ => {
                let class = self.term(list)?;
                if !self.class(class).dtypes.has(DType::Void) {
                    return mistake(list.at, format!("`{list}` is one value, not a list"));
                }
                Ok(self.fresh(DTypes::ANY))
            }
        }
    }

    /// Has a term be an `index` inside so many lists.
    fn argument(&mut self, term: &Term, nesting: usize) -> Result<()> {
        self.limit(term.class, if nesting == 0 { DType::Index } else { DType::Void }.into(), term.at)?;
        match &term.kind {
            Kind::Name(name) => _ = self.sizes.insert(name.clone()),
            Kind::Limit(_) | Kind::Bind(_) => self.argument(&term.args[0], nesting)?,
            Kind::Op(Op::Min | Op::Max) if nesting == 0 && self.in_pattern => {
                term.args.iter().filter(|arg| !arg.is_several()).try_for_each(|operand| self.argument(operand, 0))?
            }
            Kind::Op(Op::List) if nesting > 0 => {
                term.args.iter().try_for_each(|item| self.argument(item, nesting - 1))?
            }
            _ => {}
        }
        Ok(())
    }

    fn literal(&mut self, dtypes: DTypes) -> usize {
        let class = self.fresh(dtypes);
        self.literals.push(class);
        class
    }

    fn op(&mut self, op: Op, args: &mut [Term], at: u32) -> Result<usize> {
        let info = op.info();
        let open = args.iter().filter(|arg| arg.is_several()).count();
        let given = args.len() - open;
        let needed = info.operands.len();
        if (given < needed && open == 0) || (given > needed && info.more.is_none() && op != Op::Concat) {
            let count = format!("{}{needed} operand{}", info.more.map_or("", |_| "at least "), plural(needed));
            return mistake(at, format!("`{}` takes {count}, not {given}", op.name()));
        }
        let variable = self.fresh(info.dtypes);
        let count = args.len();
        for (mut place, arg) in args.iter_mut().enumerate() {
            let class = self.term(arg)?;
            // A `concat` has any number of parts, and then its axis.
            if op == Op::Concat {
                place = if place + 1 == count && !arg.is_several() { 2 } else { 0 };
            }
            match op.argument(place) {
                Some(argument) if !arg.is_several() => self.argument(arg, argument.nesting())?,
                _ if (op, place) == (Op::At, 1) && !arg.is_several() => self.argument(arg, 1)?,
                _ if info.group == Group::Loops && info.operand(place) == Some(Slot::Index) && !arg.is_several() => {
                    self.argument(arg, 0)?
                }
                _ => {}
            }
            match info.operand(place) {
                _ if matches!(arg.kind, Kind::Spread(_)) && place < needed => {}
                Some(Slot::T) => self.unify(class, variable, arg.at)?,
                Some(slot) => self.limit(class, info.admits(slot), arg.at)?,
                None => {}
            }
        }
        Ok(if info.result == Slot::T { variable } else { self.fresh(info.admits(info.result)) })
    }

    /// Checks a term of the guards' language, and gives the dtypes that its value may take.
    fn exact(&mut self, term: &mut Term) -> Result<DTypes> {
        match &term.kind {
            Kind::Name(name) if !self.sizes.contains(name) => {
                self.name(name, DTypes::ANY, term.at)?;
                let advice = format!("use `lo({name})` or `hi({name})`, or match a constant with an upper-case name");
                mistake(term.at, format!("`{name}` is not a constant; {advice}"))
            }
            Kind::Name(_) | Kind::Item | Kind::Total(_) | Kind::Fold(_) => self.term(term).map(|_| DTypes::NUMBER),
            Kind::Op(_) if term.compares_sizes() => {
                term.args.iter_mut().try_for_each(|side| self.compared(side)).map(|()| DTypes::BOOL)
            }
            Kind::Exact => self.exact(&mut term.args[0]),
            Kind::If => {
                self.exact(&mut term.args[0])?;
                Ok(self.exact(&mut term.args[1])? | self.exact(&mut term.args[2])?)
            }
            Kind::Fact(_) => match &mut term.args[..] {
                [value] => self.term(value).map(|_| DTypes::VALUE),
                _ => mistake(term.at, "a fact is asked of one value".into()),
            },
            Kind::Constant(_) | Kind::Type(_) => {
                let class = self.term(term)?;
                Ok(if self.class(class).dtypes.within(DTypes::FLOAT) { DTypes::FLOAT } else { DTypes::VALUE })
            }
            Kind::Int(_) => Ok(DTypes::NUMBER),
            Kind::Float(_) => Ok(DTypes::FLOAT),
            Kind::Bool(_) | Kind::Rust(_) => Ok(DTypes::BOOL),
            Kind::Call(function) => {
                self.call(*function, &mut term.args)?;
                Ok(if function.is_test() { DTypes::BOOL } else { DTypes::VALUE })
            }
            Kind::Op(op) if crate::rule::is_exact(*op) => {
                let (info, mut dtypes) = (op.info(), DTypes::VALUE);
                if term.args.len() != info.operands.len() {
                    return self.op(*op, &mut term.args, term.at).map(|_| dtypes);
                }
                for (arg, slot) in term.args.iter_mut().zip(info.operands) {
                    if self.exact(arg)? == DTypes::FLOAT && *slot == Slot::T {
                        dtypes = DTypes::FLOAT;
                    }
                }
                Ok(if info.result == Slot::Bool { DTypes::BOOL } else { dtypes })
            }
            _ => mistake(term.at, "a guard holds only arithmetic on constants and facts, or `rust { }`".into()),
        }
    }

    /// Checks one side of a comparison of sizes, or of lists of them.
    fn compared(&mut self, side: &mut Term) -> Result<()> {
        match &side.kind {
            Kind::Name(name) if self.spreads.contains(name) => {
                side.args = vec![Term { kind: Kind::Spread(name.clone()), args: Vec::new(), ..*side }];
                side.kind = Kind::Op(Op::List);
            }
            Kind::Name(_) | Kind::Op(_) if side.kind != Kind::Op(Op::List) => _ = self.exact(&mut side.clone())?,
            _ => {}
        }
        self.term(side).map(drop)
    }

    fn call(&mut self, function: Func, args: &mut [Term]) -> Result<()> {
        let (first, rest) = args.split_first_mut().expect("the parser checks the count");
        match function {
            Func::Len => return args.iter_mut().try_for_each(|list| self.items(list).map(drop)),
            Func::Position => return self.items(first).and_then(|_| self.term(&mut rest[0])).map(drop),
            Func::Depends => return args.iter_mut().try_for_each(|value| self.term(value).map(drop)),
            Func::All | Func::Any => {
                let Kind::Each(name) = &first.kind else {
                    return mistake(
                        first.at,
                        format!("expected a loop, as in `{}(n > 0 for n in sizes)`", function.name()),
                    );
                };
                self.iteration(name, &mut first.args[1..])?;
                self.exact(&mut first.args[0])?;
            }
            _ if function.reads_value() => {
                let class = self.term(first)?;
                // Unless a rule says that it is about floats, bounds are those of integers.
                let is_float = self.class(class).dtypes.within(DTypes::FLOAT);
                let dtypes = match function {
                    Func::Lanes | Func::Depth | Func::IsConstant => DTypes::ANY,
                    Func::Lo | Func::Hi if is_float => DTypes::FLOAT,
                    Func::NeverNan => DTypes::FLOAT,
                    Func::KnownZeros | Func::KnownOnes => DTypes::INT,
                    _ => DTypes::BITS,
                };
                self.limit(class, dtypes, first.at)?;
            }
            _ => _ = self.exact(first)?,
        }
        rest.iter_mut().try_for_each(|arg| self.exact(arg).map(drop))
    }

    fn is_left_to_own_op(&self, class: usize) -> bool {
        self.left_to_own_ops.iter().any(|own| self.find(*own) == self.find(class))
    }

    /// Gives a type to each constant that nothing else decides, and narrows what functions of types tie together.
    fn settle(&mut self, at: u32) -> Result<()> {
        let is_open = |class: Class| !class.matched && class.from.is_none() && class.dtypes.only().is_none();
        for (computed, read) in std::mem::take(&mut self.computed) {
            if is_open(self.class(computed)) && !(self.class(computed).dtypes & self.class(read).dtypes).is_empty() {
                self.unify(computed, read, at)?;
            }
        }
        for literal in std::mem::take(&mut self.literals) {
            let class = self.class(literal);
            if is_open(class) && !self.is_left_to_own_op(literal) {
                let usual = [DType::Index, DType::F32].into_iter().chain(class.dtypes.iter());
                self.limit(literal, usual.filter(|dtype| class.dtypes.has(*dtype)).take(1).collect(), at)?;
            }
        }
        for class in (0..self.classes.len()).rev() {
            if let Class { dtypes, from: Some((function, from)), .. } = self.class(class) {
                let maps = |dtype: &DType| function.apply(*dtype).is_some_and(|image| dtypes.has(image));
                self.limit(from, DTypes::VALUE.iter().filter(maps).collect(), at)?;
            }
        }
        Ok(())
    }

    fn number(&self, class: usize, numbers: &mut Vec<usize>) -> usize {
        let class = self.find(class);
        numbers.iter().position(|known| *known == class).unwrap_or_else(|| {
            numbers.push(class);
            numbers.len() - 1
        })
    }

    fn renumber(&self, term: &mut Term, numbers: &mut Vec<usize>) {
        term.class = self.number(term.class, numbers);
        term.args.iter_mut().for_each(|arg| self.renumber(arg, numbers));
    }
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}
