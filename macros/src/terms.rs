//! The precedence parser for patterns, guards and results.

use crate::tokens::{Cursor, Token};
use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use syn::{Error, Result};
use upat_ops::rule::{Func, Kind, Lanes, Limit, Term, Ty};
use upat_ops::{DTypes, Op, TypeFn};

/// The tokens that terms refer to by number.
#[derive(Default)]
pub struct Terms {
    pub spans: Vec<Span>,
    /// Each `rust { }`, with the span of its keyword.
    pub blocks: Vec<(Span, Group)>,
    /// The paths of other crates' ops.
    pub paths: Vec<TokenStream>,
    /// The paths of facts that rules define.
    pub facts: Vec<TokenStream>,
    /// Whether a guard is being read, where a path names a fact and not an op.
    pub in_guard: bool,
}

fn place_of(paths: &mut Vec<TokenStream>, path: TokenStream) -> usize {
    let text = path.to_string();
    paths.iter().position(|known| known.to_string() == text).unwrap_or_else(|| {
        paths.push(path);
        paths.len() - 1
    })
}

pub fn is_upper(name: &str) -> bool {
    name.trim_start_matches('_').starts_with(char::is_uppercase)
}

fn type_fn(name: &str) -> Option<TypeFn> {
    TypeFn::ALL.iter().find(|row| row.0 == name).map(|row| row.1)
}

impl Terms {
    pub fn mark(&mut self, span: Span) -> u32 {
        self.spans.push(span);
        self.spans.len() as u32 - 1
    }

    pub fn error(&self, at: u32, message: impl std::fmt::Display) -> Error {
        Error::new(self.spans[at as usize], message)
    }

    pub fn own(&mut self, path: TokenStream) -> Kind {
        Kind::Own(place_of(&mut self.paths, path))
    }

    pub fn fact(&mut self, path: TokenStream) -> Kind {
        Kind::Fact(place_of(&mut self.facts, path))
    }

    pub fn guard(&mut self, input: &mut Cursor) -> Result<Term> {
        let was_in_guard = std::mem::replace(&mut self.in_guard, true);
        let guard = self.term(input);
        self.in_guard = was_in_guard;
        guard
    }

    /// `a or b`, where each may carry a type limit.
    pub fn term(&mut self, input: &mut Cursor) -> Result<Term> {
        let mut choices = vec![self.limited(input)?];
        while input.eat("or") {
            choices.push(self.limited(input)?);
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Term::new(Kind::Either, choices.clone(), choices[0].at) })
    }

    fn limited(&mut self, input: &mut Cursor) -> Result<Term> {
        let term = self.binary(input, 0)?;
        if !input.eat(":") {
            return Ok(term);
        }
        self.typed(term, input)
    }

    /// `term` with the limit, the shape, or both that follow its `:`.
    pub fn typed(&mut self, mut term: Term, input: &mut Cursor) -> Result<Term> {
        let at = self.mark(input.span());
        let limit = if input.is_group(0, Delimiter::Bracket) { None } else { Some(self.limit(input)?) };
        if let Some(group) = input.group(Delimiter::Bracket) {
            let sizes = Term::new(Kind::Op(Op::List), self.operands(&group)?, self.mark(group.span()));
            term = Term::new(Kind::Shaped, vec![term, sizes], at);
        }
        Ok(match limit {
            Some(limit) => Term::new(Kind::Limit(limit), vec![term], at),
            None => term,
        })
    }

    /// `f32`, `int`, `f16 or bf16`, `T`, `T @ float` or `wider(T)`, with `<lanes>` or without.
    pub fn limit(&mut self, input: &mut Cursor) -> Result<Limit> {
        let mut limit = Limit { dtypes: DTypes::ANY, ty: None, lanes: None };
        if is_upper(input.text(0)) || input.is_group(1, Delimiter::Parenthesis) && type_fn(input.text(0)).is_some() {
            limit.ty = Some(self.ty(input)?);
        }
        if limit.ty.is_none() || input.eat("@") {
            limit.dtypes = Self::dtypes(input)?;
            while input.text(0) == "or"
                && DTypes::named(input.text(1)).is_some()
                && !input.is_group(2, Delimiter::Parenthesis)
            {
                input.place += 1;
                limit.dtypes = limit.dtypes | Self::dtypes(input)?;
            }
        }
        if input.text(0) == "<" && input.text(2) == ">" {
            input.place += 1;
            limit.lanes = Some(match input.literal() {
                Some(syn::Lit::Int(count)) => Lanes::Exactly(count.base10_parse()?),
                None if is_upper(input.text(0)) => Lanes::Named(input.word("a name")?.to_string()),
                _ => return input.error("expected a number of lanes, or an upper-case name for it"),
            });
            input.place += 1;
        }
        Ok(limit)
    }

    fn dtypes(input: &mut Cursor) -> Result<DTypes> {
        let word = input.word("a type")?;
        DTypes::named(&word.to_string()).ok_or_else(|| unknown(&word.to_string(), word.span(), "type", DTypes::names()))
    }

    pub fn ty(&mut self, input: &mut Cursor) -> Result<Ty> {
        let span = input.span();
        if is_upper(input.text(0)) {
            return Ok(Ty::Named(input.word("a type")?.to_string()));
        }
        if let Some(function) = type_fn(input.text(0)).filter(|_| input.is_group(1, Delimiter::Parenthesis)) {
            input.place += 1;
            let mut inner = Cursor::inside(&input.expect_group(Delimiter::Parenthesis)?);
            let ty = self.ty(&mut inner)?;
            return inner.finish().map(|()| Ty::Apply(function, Box::new(ty)));
        }
        Self::dtypes(input)?.only().map(Ty::Of).ok_or_else(|| Error::new(span, "expected one type, not a family"))
    }

    fn binary(&mut self, input: &mut Cursor, least: u8) -> Result<Term> {
        let (mut left, mut compared) = (self.unary(input)?, false);
        loop {
            let (kind, level, swapped) = match input.text(0) {
                "||" => (Kind::Call(Func::OneOf), 1, false),
                "&&" => (Kind::Call(Func::Both), 2, false),
                symbol => match Op::from_symbol(symbol) {
                    Some((op, level, swapped)) => (Kind::Op(op), level, swapped),
                    None => return Ok(left),
                },
            };
            if level < least {
                return Ok(left);
            }
            if level == Op::COMPARISON && std::mem::replace(&mut compared, true) {
                return input.error("comparisons do not chain; add parentheses");
            }
            let at = self.mark(input.span());
            input.place += 1;
            let right = self.binary(input, level + 1)?;
            left = Term::new(kind, if swapped { vec![right, left] } else { vec![left, right] }, at);
        }
    }

    fn unary(&mut self, input: &mut Cursor) -> Result<Term> {
        let at = self.mark(input.span());
        if input.eat("!") {
            return Ok(Term::new(Kind::Op(Op::Not), vec![self.unary(input)?], at));
        }
        if input.eat("-") {
            let inner = self.unary(input)?;
            return Ok(match inner.kind {
                Kind::Int(value) => Term::new(Kind::Int(-value), vec![], at),
                Kind::Float(value) => Term::new(Kind::Float(-value), vec![], at),
                _ => Term::new(Kind::Op(Op::Neg), vec![inner], at),
            });
        }
        let mut term = self.primary(input, at)?;
        while let Some(group) = input.group(Delimiter::Bracket) {
            term = self.indexed(term, &group)?;
        }
        Ok(term)
    }

    fn primary(&mut self, input: &mut Cursor, at: u32) -> Result<Term> {
        if input.eat("if") {
            return self.choice(input, at);
        }
        if let Some(literal) = input.literal() {
            let kind = match &literal {
                syn::Lit::Int(value) if value.suffix().is_empty() => Kind::Int(value.base10_parse()?),
                syn::Lit::Float(value) if value.suffix().is_empty() => Kind::Float(value.base10_parse()?),
                _ => return Err(self.error(at, "expected a plain number; give it a type with a cast, as in `u8(3)`")),
            };
            return Ok(Term::new(kind, vec![], at));
        }
        if let Some(group) = input.group(Delimiter::Bracket) {
            return Ok(Term::new(Kind::Op(Op::List), self.operands(&group)?, at));
        }
        if let Some(group) = input.group(Delimiter::Brace) {
            return self.block(&mut Cursor::inside(&group));
        }
        if let Some(group) = input.group(Delimiter::Parenthesis) {
            let mut inner = Cursor::inside(&group);
            let term = match input.group(Delimiter::Parenthesis) {
                Some(operands) => self.op_set(&mut inner, &operands, at)?,
                None => {
                    let mut terms = vec![self.term(&mut inner)?];
                    while inner.eat(",") && !inner.is_done() {
                        terms.push(self.term(&mut inner)?);
                    }
                    if terms.len() == 1 { terms.remove(0) } else { Term::new(Kind::Roots, terms, at) }
                }
            };
            return inner.finish().map(|()| term);
        }
        self.named(input, at)
    }

    /// `condition { a } else { b }`, after its `if`.
    fn choice(&mut self, input: &mut Cursor, at: u32) -> Result<Term> {
        let condition = self.guard(input)?;
        let first = self.block(&mut Cursor::inside(&input.expect_group(Delimiter::Brace)?))?;
        input.expect("else")?;
        let second = match input.eat("if") {
            true => self.choice(input, at)?,
            false => self.block(&mut Cursor::inside(&input.expect_group(Delimiter::Brace)?))?,
        };
        Ok(Term::new(Kind::If, vec![condition, first, second], at))
    }

    /// `let a = ..; let b = ..; result`
    pub fn block(&mut self, input: &mut Cursor) -> Result<Term> {
        if !input.eat("let") {
            let result = self.term(input)?;
            return input.finish().map(|()| result);
        }
        if input.is_group(0, Delimiter::Bracket) || input.is_group(1, Delimiter::Parenthesis) {
            return self.taken_apart(input);
        }
        let is_carried = input.text(1) != "=" && input.eat("mut");
        let name = input.word("a name")?;
        input.expect("=")?;
        let mut value = self.term(input)?;
        input.expect(";")?;
        if is_carried {
            value = self.fold(&name, value, input)?;
        }
        let at = self.mark(name.span());
        Ok(Term::new(Kind::Let(name.to_string()), vec![value, self.block(input)?], at))
    }

    /// `(+ or * or max)(a, b)`
    fn op_set(&mut self, input: &mut Cursor, operands: &Group, at: u32) -> Result<Term> {
        let (args, mut choices) = (self.operands(operands)?, Vec::new());
        loop {
            let (text, span) = (input.text(0).to_string(), input.span());
            let op = match (text.as_str(), Op::from_symbol(&text)) {
                ("-", _) if args.len() == 1 => Op::Neg,
                ("!", _) => Op::Not,
                (_, Some((_, _, true))) => return input.error("`a > b` is the op `b < a`; list `<` or `<=`"),
                (_, Some((op, ..))) => op,
                _ => Op::named(&text).ok_or_else(|| unknown(&text, span, "op", Op::ALL.iter().map(|op| op.name())))?,
            };
            input.place += 1;
            choices.push(Term::new(Kind::Op(op), args.clone(), self.mark(span)));
            if text == "-" && matches!(&args[..], [Term { kind: Kind::Spread(_), .. }]) {
                choices.push(Term::new(Kind::Op(Op::Sub), args.clone(), self.mark(span)));
            }
            if !input.eat("or") {
                return Ok(Term::new(Kind::Either, choices, at));
            }
        }
    }

    fn operands(&mut self, group: &Group) -> Result<Vec<Term>> {
        Cursor::inside(group).separated(|input| self.operand(input))
    }

    fn operand(&mut self, input: &mut Cursor) -> Result<Term> {
        if input.text(0) == ".." || matches!(input.ahead(0), Some(Token::Word(..))) && input.text(1) == ".." {
            let at = self.mark(input.span());
            let name = if input.text(0) == ".." { "_".into() } else { input.word("a name")?.to_string() };
            input.place += 1;
            return Ok(Term::new(Kind::Spread(name), vec![], at));
        }
        let term = self.term(input)?;
        if input.eat("..") {
            let at = term.at;
            return Ok(Term::new(Kind::Splice, vec![term], at));
        }
        if input.eat("for") { self.repeated(term, input) } else { Ok(term) }
    }

    /// What starts with a word: a name, a call or a cast.
    fn named(&mut self, input: &mut Cursor, at: u32) -> Result<Term> {
        let start = input.place;
        let (name, is_call) = (input.text(0).to_string(), input.is_group(1, Delimiter::Parenthesis));
        if is_call && (is_upper(&name) || DTypes::named(&name).is_some() || type_fn(&name).is_some()) {
            let limit = match input.is_group(2, Delimiter::Parenthesis) || DTypes::named(&name).is_none() {
                true => Limit { dtypes: DTypes::VALUE, ty: Some(self.ty(input)?), lanes: None },
                false => Limit { dtypes: Self::dtypes(input)?, ty: None, lanes: None },
            };
            let cast = Term::new(Kind::Op(Op::Cast), self.operands(&input.expect_group(Delimiter::Parenthesis)?)?, at);
            return Ok(Term::new(Kind::Limit(limit), vec![cast], at));
        }
        let word = input.word("a pattern or a value")?;
        if input.text(0) == "::" {
            while input.eat("::") {
                input.word("an op's name")?;
            }
            let path = input.since(start);
            let kind = if self.in_guard { self.fact(path) } else { self.own(path) };
            return Ok(Term::new(kind, self.operands(&input.expect_group(Delimiter::Parenthesis)?)?, at));
        }
        if let Some(group) = input.group(Delimiter::Parenthesis) {
            return self.call(&word, &group, at);
        }
        if input.eat("@") {
            return Ok(Term::new(Kind::Bind(name), vec![self.unary(input)?], at));
        }
        let kind = match name.as_str() {
            "_" => Kind::Any,
            "true" | "false" => Kind::Bool(name == "true"),
            "inf" => Kind::Float(f64::INFINITY),
            "nan" => Kind::Float(f64::NAN),
            "rust" => {
                self.blocks.push((word.span(), input.expect_group(Delimiter::Brace)?));
                Kind::Rust(self.blocks.len() - 1)
            }
            _ if is_upper(&name) => Kind::Constant(name),
            _ => Kind::Name(name),
        };
        Ok(Term::new(kind, vec![], at))
    }

    fn call(&mut self, word: &Ident, group: &Group, at: u32) -> Result<Term> {
        let (name, mut input) = (word.to_string(), Cursor::inside(group));
        let is_type = |text| is_upper(text) || DTypes::named(text).is_some() || type_fn(text).is_some();
        let is_alone =
            input.ahead(1).is_none() || input.is_group(1, Delimiter::Parenthesis) && input.ahead(2).is_none();
        let of_type = [("bits", Func::Bits), ("min", Func::Least), ("max", Func::Greatest)];
        if let Some((_, function)) = of_type.iter().find(|row| row.0 == name)
            && (name == "bits" || is_alone && is_type(input.text(0)))
        {
            let ty = Term::new(Kind::Type(self.ty(&mut input)?), vec![], at);
            return input.finish().map(|()| Term::new(Kind::Call(*function), vec![ty], at));
        }
        let op = Op::named(&name).filter(|op| !op.can_be_hidden());
        if let Some(op @ (Op::Cast | Op::Bitcast | Op::RawCast)) = op {
            let mut cast = Term::new(Kind::Op(op), vec![self.operand(&mut input)?], at);
            if input.eat(",") {
                cast = Term::new(Kind::Limit(self.limit(&mut input)?), vec![cast], at);
            }
            return input.finish().map(|()| cast);
        }
        let mut args = self.operands(group)?;
        if op == Some(Op::Concat) && args.first().is_some_and(|first| first.kind == Kind::Op(Op::List)) {
            args.splice(..1, args[0].args.clone());
        }
        if op == Some(Op::Pad) && args.len() == 2 && !args.iter().any(Term::is_several) {
            args.push(Term::new(Kind::Int(0), vec![], at));
        }
        let kind = match (op, Func::NAMED.iter().find(|row| row.0 == name)) {
            (Some(op), _) => Kind::Op(op),
            (_, Some((_, function, count))) if *count == args.len() => Kind::Call(*function),
            (_, Some((.., count))) => return Err(self.error(at, format!("`{name}` takes {count}, not {}", args.len()))),
            _ if name == "elementwise" => Kind::Elementwise,
            // A helper, an own op, a bound op or an op that these may hide: `cases` tells which.
            _ => Kind::Again(name),
        };
        Ok(Term::new(kind, args, at))
    }
}

pub fn unknown<'a>(name: &str, span: Span, what: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let advice = upat_ops::nearest(name, known).map_or(String::new(), |near| format!("; did you mean `{near}`?"));
    Error::new(span, format!("unknown {what} `{name}`{advice}"))
}
