//! Emits the code that runs after a match: it tests the guard and builds the result.

mod lists;

use crate::items::{File, Rule, Set};
use crate::plan::Literal;
use crate::template::{Hole, Part};
use crate::tree::{literal, op_path};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use std::collections::HashMap;
use syn::Result;
use upat_ops::rule::{Case, Func, Kind, Lanes, Need, Term};
use upat_ops::{DType, Slot};

/// The body of a `fn(cx: &mut Apply) -> Option<Id>`, and what it needs, in the order of its slots.
pub fn emit(file: &File, set: &Set, rule: &Rule, case: &Case) -> Result<(TokenStream, Vec<Need>)> {
    let mut emitter = Emitter {
        file,
        set,
        case,
        needs: Vec::new(),
        locals: HashMap::new(),
        own_results: HashMap::new(),
        code: TokenStream::new(),
        count: 0,
    };
    for (number, class) in case.classes.iter().enumerate() {
        if let (true, Some(_), Some(_)) = (class.matched, class.from, emitter.witness(number)) {
            let (slot, derived) = (emitter.slot(Need::Type(number)), emitter.derived(number, case.pattern.at)?);
            emitter.code.extend(quote!(if cx.dtype(#slot) != #derived { return None; }));
        }
    }
    if case.broadcasts {
        emitter.code.extend(quote!(cx.allow_broadcasts();));
    }
    if case.reshapes_constants() {
        emitter.code.extend(quote!(cx.allow_reshaped_constants();));
    }
    for condition in case.guard.iter().flat_map(Term::conditions) {
        let holds = emitter.number(condition)?;
        emitter.code.extend(quote!(cx.demand(#holds)?;));
    }
    let result = match &rule.spelling {
        Some(spelling) => emitter.text(&spelling.parts).map(|()| quote!(cx.root()))?,
        None if case.broadcasts_result() => emitter.value(&case.result).map(|result| quote!(cx.like_root(#result)?))?,
        None => emitter.value(&case.result)?,
    };
    let code = emitter.code;
    Ok((quote!(#code Some(#result)), emitter.needs))
}

/// As [`emit`], for one of several roots by itself. It gives its place and the values that all roots name.
pub fn emit_key(case: &Case, place: usize) -> (TokenStream, Vec<Need>) {
    let mut needs = Vec::new();
    case.roots()[0].walk(&mut |term| {
        let is_named = |root: &Term| root.any(&|other| other.kind == term.kind);
        if let (Kind::Name(name), true) = (&term.kind, case.roots().iter().all(is_named)) {
            needs.push(Need::Value(name.clone()));
        }
    });
    let count = needs.len();
    (quote!(cx.key(#place, #count)), needs)
}

struct Emitter<'a> {
    file: &'a File,
    set: &'a Set,
    case: &'a Case,
    needs: Vec<Need>,
    /// The names that `let` and `for` have bound.
    locals: HashMap<String, TokenStream>,
    /// A result of an own op for each class that has one. Its type is known only once it is built.
    own_results: HashMap<usize, TokenStream>,
    code: TokenStream,
    count: usize,
}

fn dtype_path(dtype: DType) -> TokenStream {
    let name = format_ident!("{dtype:?}");
    quote!(p::DType::#name)
}

impl Emitter<'_> {
    fn slot(&mut self, need: Need) -> usize {
        self.needs.iter().position(|known| *known == need).unwrap_or_else(|| {
            self.needs.push(need);
            self.needs.len() - 1
        })
    }

    fn local(&mut self, value: TokenStream) -> TokenStream {
        self.count += 1;
        let name = format_ident!("v{}", self.count);
        self.code.extend(quote!(let #name = #value;));
        quote!(#name)
    }

    /// What `emit` gives, as a block of its own.
    fn block(&mut self, emit: impl FnOnce(&mut Self) -> Result<TokenStream>) -> Result<TokenStream> {
        let outer = std::mem::take(&mut self.code);
        let own_results = self.own_results.clone();
        let value = emit(self)?;
        self.own_results = own_results;
        let inner = std::mem::replace(&mut self.code, outer);
        Ok(quote!({ #inner #value }))
    }

    /// A part of the pattern that has this class.
    fn witness(&self, class: usize) -> Option<()> {
        self.case.pattern.any(&|term| term.class == class && !matches!(term.kind, Kind::Spread(_))).then_some(())
    }

    fn derived(&mut self, class: usize, at: u32) -> Result<TokenStream> {
        let Some((function, from)) = self.case.classes[class].from else {
            return Err(self
                .file
                .terms
                .error(at, "cannot tell the type of this; state it, as in `f32(..)` or `T(..)`"));
        };
        let (function, from) = (format_ident!("{function:?}"), self.dtype(from, at)?);
        Ok(quote!(p::TypeFn::#function.apply(#from)?))
    }

    fn dtype(&mut self, class: usize, at: u32) -> Result<TokenStream> {
        if let Some(dtype) = self.case.classes[class].dtypes.only() {
            return Ok(dtype_path(dtype));
        }
        if self.witness(class).is_none() {
            return match self.own_results.get(&class).cloned() {
                Some(result) => Ok(self.local(quote!(cx.graph().dtype(#result)))),
                None => self.derived(class, at),
            };
        }
        let slot = self.slot(Need::Type(class));
        Ok(quote!(cx.dtype(#slot)))
    }

    /// A term of the guards' language, as a `Number`.
    fn number(&mut self, term: &Term) -> Result<TokenStream> {
        let value = match &term.kind {
            Kind::Int(value) => return Ok(literal(Literal::Int(*value))),
            Kind::Float(value) => return Ok(literal(Literal::Float(value.to_bits()))),
            Kind::Bool(value) => return Ok(literal(Literal::Bool(*value))),
            Kind::Exact => return self.number(&term.args[0]),
            Kind::Constant(name) if self.locals.contains_key(name) => return Ok(self.locals[name].clone()),
            Kind::Constant(name) => {
                let (slot, dtype) = (self.slot(Need::Number(name.clone())), self.dtype(term.class, term.at)?);
                quote!(cx.number(#slot, #dtype))
            }
            Kind::Rust(block) => {
                let block = self.rust(*block)?;
                quote!(p::Number::Bool(#block))
            }
            Kind::Op(op) if term.compares_sizes() => {
                let a = self.value(&term.args[0])?;
                let b = self.value(&term.args[1])?;
                let op = op_path(*op);
                quote!(cx.compare(#op, #a, #b))
            }
            Kind::Name(_) | Kind::Item | Kind::Total(_) | Kind::Fold(_) => {
                self.value(term).map(|value| quote!(cx.known(#value)))?
            }
            Kind::If => self.choice(term, Self::number)?,
            Kind::Fact(number) => {
                let path = &self.file.terms.facts[*number];
                self.matched(&term.args[0]).map(|value| quote!(cx.fact(&#path, #value)))?
            }
            Kind::Call(function @ (Func::Len | Func::Position | Func::All | Func::Any)) => {
                self.of_lists(*function, &term.args)?
            }
            Kind::Call(Func::Depends) => {
                let whole = self.value(&term.args[0])?;
                self.value(&term.args[1]).map(|part| quote!(cx.depends(#whole, #part)))?
            }
            Kind::Op(op) => {
                let args = term.args.iter().map(|arg| self.number(arg)).collect::<Result<Vec<_>>>()?;
                let op = op_path(*op);
                quote!(p::Number::apply(#op, &[#(#args),*]))
            }
            Kind::Call(function @ (Func::Both | Func::OneOf)) => {
                let (first, decides) = (self.number(&term.args[0])?, *function == Func::OneOf);
                let second = self.block(|this| this.number(&term.args[1]))?;
                quote!(if #first == p::Number::Bool(#decides) { #first } else { #first.then(#decides, #second) })
            }
            Kind::Call(function) => {
                let is_of_expression = !matches!(term.args[0].kind, Kind::Name(_) | Kind::Constant(_));
                let name = match function {
                    Func::Least | Func::Greatest => format_ident!("{}", format!("{function:?}").to_lowercase()),
                    Func::Lo | Func::Hi if is_of_expression => format_ident!("{}_of_expression", function.name()),
                    _ => format_ident!("{}", function.name()),
                };
                let rest = term.args[1..].iter().map(|arg| self.number(arg)).collect::<Result<Vec<_>>>()?;
                let first = &term.args[0];
                if let Kind::Type(_) = first.kind {
                    let dtype = self.dtype(first.class, first.at)?;
                    quote!(p::Number::#name(#dtype))
                } else if function.reads_value() {
                    let value = self.matched(first)?;
                    quote!(cx.#name(#value, #(#rest),*))
                } else {
                    let first = self.number(first)?;
                    quote!(#first.#name(#(#rest),*))
                }
            }
            _ => return Err(self.file.terms.error(term.at, "expected a constant")),
        };
        Ok(self.local(value))
    }

    /// The node that a name stands for. That of a constant has the lanes of its place in the pattern.
    fn matched(&mut self, term: &Term) -> Result<TokenStream> {
        let Kind::Constant(_) = term.kind else { return self.value(term) };
        let (number, dtype) = (self.number(term)?, self.dtype(term.class, term.at)?);
        let like = self.witness(term.class).map(|()| self.slot(Need::Type(term.class)));
        Ok(self.local(
            like.map_or(quote!(cx.constant(#dtype, #number)?), |like| quote!(cx.constant_like(#like, #number)?)),
        ))
    }

    /// A result, as an `Id`.
    fn value(&mut self, term: &Term) -> Result<TokenStream> {
        let value = match &term.kind {
            Kind::Name(name) if self.locals.contains_key(name) => return Ok(self.locals[name].clone()),
            Kind::Name(name) => {
                let slot = self.slot(Need::Value(name.clone()));
                quote!(cx.value(#slot))
            }
            Kind::Limit(_) => return self.value(&term.args[0]),
            Kind::Let(name) => {
                let value = self.value(&term.args[0])?;
                self.locals.insert(name.clone(), value);
                return self.value(&term.args[1]);
            }
            Kind::Rust(block) => {
                let block = self.rust(*block)?;
                quote!(::core::convert::Into::<Option<p::Id>>::into(#block)?)
            }
            Kind::Op(op) => {
                let (operands, path) = (self.operands(&term.args)?, op_path(*op));
                if op.info().result == Slot::U {
                    let dtype = self.dtype(term.class, term.at)?;
                    quote!(cx.cast(#path, #dtype, #operands)?)
                } else {
                    quote!(cx.op(#path, #operands)?)
                }
            }
            Kind::Roots => self.operands(&term.args).map(|roots| quote!(cx.graph().list(#roots)))?,
            Kind::Slice | Kind::Shape | Kind::Reindex => {
                self.items(term).map(|items| quote!(cx.graph().list(&#items)))?
            }
            Kind::Item => {
                let items = self.items(&term.args[0])?;
                self.number(&term.args[1]).map(|place| quote!(cx.item(&#items, #place)?))?
            }
            Kind::Total(op) => {
                let op = op_path(*op);
                self.items(&term.args[0]).map(|items| quote!(cx.total(#op, &#items)?))?
            }
            Kind::If => self.choice(term, Self::value)?,
            Kind::Fold(name) => self.fold(name, &term.args[0], &term.args[1])?,
            Kind::Built(builder, name) => {
                let args = term.args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>>>()?;
                let function = format_ident!("{}", builder.name());
                quote!(cx.#function(#name, [#(#args),*])?)
            }
            Kind::Own(number) => return self.own(term, *number),
            Kind::Again(name) => {
                let (operands, slot) = (self.operands(&term.args)?, self.slot(Need::Node(name.clone())));
                quote!(cx.again(#slot, #operands)?)
            }
            _ => {
                let (number, dtype) = (self.number(term)?, self.dtype(term.class, term.at)?);
                quote!(cx.constant(#dtype, #number)?)
            }
        };
        Ok(self.local(value))
    }

    fn own(&mut self, call: &Term, number: usize) -> Result<TokenStream> {
        let path = &self.file.terms.paths[number];
        let is_untyped = |arg: &Term| {
            let class = self.case.classes[arg.class];
            (arg.is_literal() || arg.kind == Kind::Exact)
                && !class.matched
                && class.from.is_none()
                && class.dtypes.only().is_none()
        };
        let untyped: Vec<bool> = call.args.iter().map(is_untyped).collect();
        let value = if untyped.contains(&true) {
            let operand = |(arg, is_untyped): (&Term, bool)| match is_untyped {
                true => self.number(arg).map(|number| quote!(p::OwnOperand::Number(#number))),
                false => self.value(arg).map(|value| quote!(p::OwnOperand::Value(#value))),
            };
            let operands = call.args.iter().zip(untyped).map(operand).collect::<Result<Vec<_>>>()?;
            quote!(cx.own_with_numbers(&#path, &[#(#operands),*])?)
        } else {
            let operands = self.operands(&call.args)?;
            quote!(cx.own(&#path, #operands)?)
        };
        let result = self.local(value);
        self.own_results.insert(call.class, result.clone());
        Ok(result)
    }

    /// `if condition { a } else { b }`, where `branch` emits the branches.
    fn choice(&mut self, term: &Term, branch: fn(&mut Self, &Term) -> Result<TokenStream>) -> Result<TokenStream> {
        let condition = self.number(&term.args[0])?;
        let first = self.block(|this| branch(this, &term.args[1]))?;
        let second = self.block(|this| branch(this, &term.args[2]))?;
        Ok(quote!(if cx.decide(#condition)? #first else #second))
    }

    /// A `rust { }` block, with the pattern's names that it mentions, `graph`, and the set's context.
    fn rust(&mut self, block: usize) -> Result<TokenStream> {
        let (span, body) = &self.file.terms.blocks[block];
        let (mut words, mut bindings, mut named) =
            (crate::lints::words(&self.file.terms, block), Vec::new(), Vec::new());
        self.case.pattern.walk(&mut |part| named.push(part));
        for part in named {
            let lanes = if let Kind::Limit(limit) = &part.kind { limit.lanes.as_ref() } else { None };
            let name = match (&part.kind, lanes) {
                (Kind::Name(name) | Kind::Constant(name) | Kind::Bind(name) | Kind::Spread(name), _) => name,
                (_, Some(Lanes::Named(name))) => name,
                _ => continue,
            };
            if words.extract_if(.., |word| word == name).count() == 0 || name == "_" {
                continue;
            }
            let value = match part.kind {
                Kind::Constant(_) => self.number(part)?,
                Kind::Spread(_) => self.spread(name),
                Kind::Limit(_) => {
                    let slot = self.slot(Need::Number(name.clone()));
                    quote!(cx.number(#slot, p::DType::Index))
                }
                _ => self.value(&Term::new(Kind::Name(name.clone()), vec![], part.at))?,
            };
            let name = Ident::new(name, *span);
            bindings.push(quote!(let #name = #value;));
        }
        let graph = Ident::new("graph", *span);
        let scope = match &self.set.context {
            Some((name, ty)) => quote!(let (#graph, #name) = cx.with_context::<#ty>()?;),
            None => quote!(let #graph = cx.graph();),
        };
        let body = body.stream();
        let body = quote_spanned!(Span::call_site().located_at(*span)=> { #body });
        Ok(quote!({ #(#bindings)* #scope #body }))
    }

    fn text(&mut self, parts: &[Part]) -> Result<()> {
        let mut holes = self.case.result.args.iter();
        for part in parts {
            let piece = match part {
                Part::Text(text) if text.is_empty() => continue,
                Part::Text(text) => quote!(p::Piece::Text(#text)),
                Part::Needs => quote!(p::Piece::Needs),
                Part::Hole(hole) => self.hole(holes.next().expect("each hole has a term"), hole)?,
            };
            let piece = self.local(piece);
            self.code.extend(quote!(cx.write(#piece);));
        }
        Ok(())
    }

    fn hole(&mut self, term: &Term, hole: &Hole) -> Result<TokenStream> {
        Ok(match (&term.kind, hole) {
            (Kind::Type(_), Hole::Name) => {
                self.dtype(term.class, term.at).map(|dtype| quote!(p::Piece::Text(#dtype.name())))?
            }
            (_, Hole::Name) => self.value(term).map(|value| quote!(p::Piece::Text(cx.graph().op_name(#value))))?,
            (Kind::Type(_), _) => {
                let lanes = if *hole == Hole::Lane { quote!(1) } else { quote!(cx.width()) };
                let dtype = self.dtype(term.class, term.at)?;
                quote!(p::Piece::Type(#dtype, #lanes))
            }
            (_, Hole::TypeOf) => self.value(term).map(|value| quote!(cx.type_of(#value)))?,
            (Kind::Spread(name), _) => {
                let items = self.spread(name);
                quote!(p::Piece::Values(#items))
            }
            (Kind::Splice, _) => self.items(&term.args[0]).map(|items| quote!(p::Piece::Values(#items)))?,
            (Kind::Exact, _) => {
                let inner = &term.args[0];
                let dtype = match inner.kind {
                    Kind::Constant(_) => self.dtype(inner.class, inner.at)?,
                    _ => dtype_path(DType::F64),
                };
                self.number(term).map(|number| quote!(p::Piece::Number(#number.defined()?, #dtype)))?
            }
            _ => {
                let side = match hole {
                    Hole::Free => quote!(Free),
                    Hole::Left => quote!(Left),
                    Hole::Right => quote!(Right),
                    Hole::Between => quote!(Neither),
                    Hole::Level(level) => quote!(Level(#level)),
                    _ => quote!(Atom),
                };
                self.value(term).map(|value| quote!(p::Piece::Value(#value, p::Side::#side)))?
            }
        })
    }
}
