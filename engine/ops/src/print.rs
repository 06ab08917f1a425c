//! Prints a part of a rule, for a message. Helpers have been inlined, so it may say more than the author wrote.

use crate::rule::{Func, Kind, Lanes, Limit, Term, Ty};
use crate::{DTypes, Op, TypeFn};
use std::fmt::{self, Display, Formatter};

/// A name without the number that keeps it apart from others.
fn plain(name: &str) -> &str {
    name.split('\'').next().unwrap_or(name)
}

fn listed(terms: &[Term]) -> String {
    terms.iter().map(Term::to_string).collect::<Vec<_>>().join(", ")
}

/// How tightly a term binds. Higher is tighter.
fn level(term: &Term) -> u8 {
    match term.kind {
        Kind::Op(op) => op.symbol().map_or(u8::MAX, |symbol| symbol.1),
        Kind::Exact | Kind::Broadcast => level(&term.args[0]),
        Kind::Call(Func::Both) => 2,
        Kind::Call(Func::OneOf) => 1,
        Kind::Limit(_) | Kind::Shaped | Kind::If => 0,
        _ => u8::MAX,
    }
}

fn operand(term: &Term, least: u8) -> String {
    if level(term) < least { format!("({term})") } else { term.to_string() }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Ty::Of(dtype) => write!(f, "{dtype}"),
            Ty::Named(name) => f.write_str(name),
            Ty::Apply(function, inner) => {
                let name = TypeFn::ALL.iter().find(|row| row.1 == *function).map_or("", |row| row.0);
                write!(f, "{name}({inner})")
            }
        }
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.ty {
            Some(ty) if DTypes::VALUE.within(self.dtypes) => write!(f, "{ty}")?,
            Some(ty) => write!(f, "{ty} @ {}", self.dtypes)?,
            None => write!(f, "{}", self.dtypes)?,
        }
        match &self.lanes {
            Some(Lanes::Exactly(count)) => write!(f, "<{count}>"),
            Some(Lanes::Named(name)) => write!(f, "<{name}>"),
            None => Ok(()),
        }
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let args = &self.args[..];
        let own = level(self);
        match (&self.kind, args) {
            (Kind::Any, _) => f.write_str("_"),
            (Kind::Name(name) | Kind::Constant(name), _) => f.write_str(plain(name)),
            (Kind::Spread(name), _) => write!(f, "{}..", name.strip_prefix('_').unwrap_or(name)),
            (Kind::Int(value), _) => write!(f, "{value}"),
            (Kind::Float(value), _) => write!(f, "{value:?}"),
            (Kind::Bool(value), _) => write!(f, "{value}"),
            (Kind::Type(ty), _) => write!(f, "{ty}"),
            (Kind::Exact | Kind::Broadcast, [inner]) => write!(f, "{inner}"),
            (Kind::Bind(name), [inner]) if name.contains('\'') => write!(f, "{inner}"),
            (Kind::Bind(name), [inner]) => write!(f, "{name} @ {}", operand(inner, u8::MAX)),
            (Kind::Limit(limit), [Term { kind: Kind::Shaped, args, .. }]) => {
                write!(f, "{}: {limit}{}", args[0], args[1])
            }
            (Kind::Limit(limit), [inner]) => write!(f, "{inner}: {limit}"),
            (Kind::Shaped, [inner, sizes]) => write!(f, "{inner}: {sizes}"),
            (Kind::Roots, _) => write!(f, "({})", listed(args)),
            (Kind::Op(Op::List), _) => write!(f, "[{}]", listed(args)),
            (Kind::Op(op), [a]) if own != u8::MAX => write!(f, "{}{}", op.label(), operand(a, u8::MAX)),
            (Kind::Op(op), [a, b]) if own != u8::MAX => {
                write!(f, "{} {} {}", operand(a, own), op.label(), operand(b, own + 1))
            }
            (Kind::Op(op), _) => write!(f, "{}({})", op.name(), listed(args)),
            (Kind::Call(function), [a, b]) if own != u8::MAX => {
                write!(f, "{} {} {}", operand(a, own), function.name(), operand(b, own))
            }
            (Kind::Call(Func::Len), [Term { kind: Kind::Shape, args, .. }]) => write!(f, "rank({})", args[0]),
            (Kind::Call(function), _) => write!(f, "{}({})", function.name(), listed(args)),
            (Kind::Item, [Term { kind: Kind::Shape, args, .. }, axis]) => write!(f, "size({}, {axis})", args[0]),
            (Kind::Item, [list, place]) => write!(f, "{list}[{place}]"),
            (Kind::Slice, [list, start, end]) => write!(f, "{list}[{start}..{end}]"),
            (Kind::Range, [start, end]) => write!(f, "{start}..{end}"),
            (Kind::Splice, [list]) => write!(f, "{list}.."),
            (Kind::Reindex, _) => write!(f, "reindex({})", listed(args)),
            (Kind::Built(builder, _), _) => write!(f, "{}({})", builder.name(), listed(args)),
            (Kind::Shape, _) => write!(f, "shape({})", listed(args)),
            (Kind::Total(op), _) => write!(f, "{}({})", if *op == Op::Add { "sum" } else { "product" }, listed(args)),
            (Kind::If, [condition, a, b]) => write!(f, "if {condition} {{ {a} }} else {{ {b} }}"),
            (Kind::Each(name), [body, source, conditions @ ..]) => {
                write!(f, "{body} for {} in {source}", plain(name))?;
                conditions.iter().try_for_each(|condition| write!(f, " if {condition}"))
            }
            (Kind::Elementwise, _) => write!(f, "elementwise({})", listed(args)),
            (Kind::Again(name), _) => write!(f, "{name}({})", listed(args)),
            (Kind::Own(_), _) => write!(f, "op({})", listed(args)),
            (Kind::Fact(_), _) => write!(f, "fact({})", listed(args)),
            (Kind::Rust(_), _) => f.write_str("rust { .. }"),
            _ => f.write_str("{ .. }"),
        }
    }
}
