//! Parses what takes lists apart and runs over them: `ps[q]`, `ps[1..]`, `for` and `zip`.

use crate::terms::{Terms, is_upper, unknown};
use crate::tokens::Cursor;
use proc_macro2::{Delimiter, Group, Ident};
use syn::{Error, Result};
use upat_ops::Op;
use upat_ops::rule::{Func, Kind, Term};

/// What follows a `for`: a name that the author never sees, what it runs over, and the author's names in its terms.
struct Loop {
    name: String,
    source: Term,
    lets: Vec<(String, Term)>,
    at: u32,
}

/// What a loop calls an item: a name, or names for its parts.
enum Binder {
    Name(Ident),
    List(Vec<Binder>),
    Tuple(Vec<Binder>),
    /// The operands of an op, as in `range(i, start, end)`.
    Operands(Op, Vec<Binder>),
}

fn binder(input: &mut Cursor) -> Result<Binder> {
    if let Some(group) = input.group(Delimiter::Bracket) {
        return Cursor::inside(&group).separated(binder).map(Binder::List);
    }
    if let Some(group) = input.group(Delimiter::Parenthesis) {
        return Cursor::inside(&group).separated(binder).map(Binder::Tuple);
    }
    let word = input.word("a name")?;
    let Some(group) = input.group(Delimiter::Parenthesis) else { return Ok(Binder::Name(word)) };
    let name = word.to_string();
    let op = Op::named(&name).ok_or_else(|| unknown(&name, word.span(), "op", Op::ALL.iter().map(|op| op.name())))?;
    Cursor::inside(&group).separated(binder).map(|parts| Binder::Operands(op, parts))
}

fn item(list: &Term, place: Term) -> Term {
    Term::new(Kind::Item, vec![list.clone(), place], list.at)
}

fn number(value: usize, at: u32) -> Term {
    Term::new(Kind::Int(value as i128), vec![], at)
}

impl Loop {
    fn around(&self, body: Term) -> Term {
        let wrap = |body, (name, value): &(String, Term)| {
            Term::new(Kind::Let(name.clone()), vec![value.clone(), body], self.at)
        };
        self.lets.iter().rfold(body, wrap)
    }

    fn each(self, body: Term, condition: Option<Term>) -> Term {
        let mut args = vec![self.around(body), self.source.clone()];
        args.extend(condition.map(|condition| self.around(condition)));
        Term::new(Kind::Each(self.name), args, self.at)
    }

    fn bind(&mut self, binder: Binder, value: Term) -> Result<()> {
        match binder {
            Binder::Name(name) if name == "_" => {}
            Binder::Name(name) if is_upper(&name.to_string()) && !matches!(value.kind, Kind::Constant(_)) => {
                return Err(Error::new(name.span(), "an item has a lower-case name; only a counter is a constant"));
            }
            Binder::Name(name) => self.lets.push((name.to_string(), value)),
            Binder::List(parts) | Binder::Tuple(parts) => {
                for (place, part) in parts.into_iter().enumerate() {
                    self.bind(part, item(&value, number(place, self.at)))?;
                }
            }
            Binder::Operands(op, parts) => {
                self.bind(Binder::List(parts), Term::new(Kind::Operands(op), vec![value], self.at))?;
            }
        }
        Ok(())
    }
}

impl Terms {
    /// `list[place]` or `list[start..end]`, where either end may be left out.
    pub fn indexed(&mut self, list: Term, group: &Group) -> Result<Term> {
        let mut input = Cursor::inside(group);
        let at = self.mark(group.span());
        let start = if input.text(0) == ".." { number(0, at) } else { self.term(&mut input)? };
        if !input.eat("..") {
            return input.finish().map(|()| Term::new(Kind::Item, vec![list, start], at));
        }
        let end = match input.is_done() {
            true => Term::new(Kind::Call(Func::Len), vec![list.clone()], at),
            false => self.term(&mut input)?,
        };
        input.finish().map(|()| Term::new(Kind::Slice, vec![list, start, end], at))
    }

    /// `[a, b] = value; rest` or `op(a, b) = value; rest`, from after its `let`.
    pub fn taken_apart(&mut self, input: &mut Cursor) -> Result<Term> {
        let at = self.mark(input.span());
        let parts = binder(input)?;
        input.expect("=")?;
        let source = self.term(input)?;
        input.expect(";")?;
        let name = format!("whole'{at}");
        let whole = Term::new(Kind::Name(name.clone()), vec![], at);
        let mut head = Loop { lets: vec![(name.clone(), source.clone())], name, source, at };
        head.bind(parts, whole)?;
        self.block(input).map(|rest| head.around(rest))
    }

    /// `body for item in source if condition`, from after its `for`.
    pub fn repeated(&mut self, body: Term, input: &mut Cursor) -> Result<Term> {
        let head = self.loop_head(input)?;
        let condition = if input.eat("if") { Some(self.guard(input)?) } else { None };
        Ok(head.each(body, condition))
    }

    /// `for item in source { name = next; }`, which follows `let mut name = first;`.
    pub fn fold(&mut self, name: &Ident, first: Term, input: &mut Cursor) -> Result<Term> {
        input.expect("for")?;
        let head = self.loop_head(input)?;
        let mut body = Cursor::inside(&input.expect_group(Delimiter::Brace)?);
        body.expect(&name.to_string())?;
        body.expect("=")?;
        let next = self.term(&mut body)?;
        body.eat(";");
        body.finish()?;
        let at = head.at;
        Ok(Term::new(Kind::Fold(name.to_string()), vec![first, head.each(next, None)], at))
    }

    fn loop_head(&mut self, input: &mut Cursor) -> Result<Loop> {
        let binder = binder(input)?;
        input.expect("in")?;
        let at = self.mark(input.span());
        let is_zip = input.text(0) == "zip" && input.is_group(1, Delimiter::Parenthesis);
        let mut lists = Vec::new();
        let source = if is_zip && input.eat("zip") {
            lists = Cursor::inside(&input.expect_group(Delimiter::Parenthesis)?).separated(|input| self.term(input))?;
            Term::new(Kind::Range, vec![number(0, at), Term::new(Kind::Call(Func::Len), lists.clone(), at)], at)
        } else {
            let first = self.term(input)?;
            if input.eat("..") { Term::new(Kind::Range, vec![first, self.term(input)?], at) } else { first }
        };
        let written = if let Binder::Name(name) = &binder { name.to_string() } else { "item".into() };
        let (name, kind): (_, fn(String) -> Kind) = match source.kind {
            Kind::Range => {
                (format!("{}'{at}", if is_zip { "I".into() } else { written.to_uppercase() }), Kind::Constant)
            }
            _ => (format!("{written}'{at}"), Kind::Name),
        };
        let own = Term::new(kind(name.clone()), vec![], at);
        let mut head = Loop { name, source, lets: Vec::new(), at };
        match binder {
            Binder::Tuple(parts) if is_zip && parts.len() == lists.len() && !parts.is_empty() => {
                parts.into_iter().zip(&lists).try_for_each(|(part, list)| head.bind(part, item(list, own.clone())))?
            }
            _ if is_zip => return Err(self.error(at, "name an item of each list, as in `for (p, q) in zip(ps, qs)`")),
            binder => head.bind(binder, own)?,
        }
        Ok(head)
    }
}
