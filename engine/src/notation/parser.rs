//! Parses functions. A body becomes postfix code, so that no depth of nesting needs recursion.

use super::lexer::{Source, Token};
use crate::{DType, DTypes, Number, Op, Result};
use rustc_hash::FxHashSet;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// The newest version of the notation that this build reads.
const VERSION: i128 = 1;

const RESERVED: &str = "as async await break const continue crate dyn else enum extern false fn for if impl in let loop \
    match mod move mut pub ref return self Self static struct super trait true type unsafe use where while abstract \
    become box do final gen macro override priv try typeof unsized virtual yield kernel inf nan";

pub fn is_reserved(word: &str) -> bool {
    static WORDS: LazyLock<FxHashSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(word)
}

pub struct Function<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub params: Vec<Param<'a>>,
    /// Each step with its offset in the source.
    pub code: Vec<(Code<'a>, usize)>,
}

pub struct Param<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub dtype: Option<DType>,
    pub dims: Vec<Dim<'a>>,
    pub range: Option<RangeInclusive<i128>>,
}

pub enum Dim<'a> {
    Fixed(i128),
    Named(&'a str, Option<RangeInclusive<i128>>),
}

#[derive(Clone)]
pub enum Code<'a> {
    Number(Number),
    Name(&'a str),
    Prefix(Op),
    Infix {
        op: Op,
        level: u8,
        swapped: bool,
    },
    Call(&'a str, usize),
    List(usize),
    Tuple(usize),
    Let(&'a str),
    /// `let (a, b) =`
    Unpack(Vec<&'a str>),
}

struct Parser<'s, 'a> {
    source: &'s Source<'a>,
    token: Token<'a>,
    offset: usize,
    end: usize,
}

pub fn parse<'a>(source: &Source<'a>) -> Result<Vec<Function<'a>>> {
    let mut parser = Parser { source, token: Token::End, offset: 0, end: 0 };
    parser.advance()?;
    parser.version()?;
    let mut functions = Vec::new();
    while parser.token != Token::End {
        functions.push(parser.function()?);
    }
    Ok(functions)
}

impl<'a> Parser<'_, 'a> {
    fn advance(&mut self) -> Result<()> {
        (self.token, self.offset, self.end) = self.source.token(self.end)?;
        Ok(())
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.token {
            Token::Word(text) | Token::Symbol(text) => format!("`{text}`"),
            Token::Number(number) => format!("`{number}`"),
            Token::End => "the end of the file".into(),
        };
        Err(self.source.error(self.offset, format_args!("expected {what}, found {found}")))
    }

    fn is(&self, text: &str) -> bool {
        matches!(self.token, Token::Word(found) | Token::Symbol(found) if found == text)
    }

    fn eat(&mut self, text: &str) -> Result<bool> {
        if self.is(text) { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text)? { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    fn name(&mut self) -> Result<&'a str> {
        match self.token {
            Token::Word(word) if is_reserved(word) => {
                Err(self.source.error(self.offset, format_args!("`{word}` is reserved, and cannot be used here")))
            }
            Token::Word(word) => self.advance().map(|()| word),
            _ => self.expected("a name"),
        }
    }

    fn integer(&mut self) -> Result<i128> {
        let sign = if self.eat("-")? { -1 } else { 1 };
        let Token::Number(Number::Int(value)) = self.token else { return self.expected("an integer") };
        self.advance().map(|()| sign * value)
    }

    fn until<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close)? {
            items.push(item(self)?);
            if !self.is(close) && !self.eat(",")? {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// `#![version(1)]`
    fn version(&mut self) -> Result<()> {
        if self.eat("#")? {
            ["!", "[", "version", "("].into_iter().try_for_each(|text| self.expect(text))?;
            let (offset, version) = (self.offset, self.integer()?);
            if !(1..=VERSION).contains(&version) {
                let message =
                    format!("this file is in version {version} of the notation; this upat reads up to {VERSION}");
                return Err(self.source.error(offset, message));
            }
            [")", "]"].into_iter().try_for_each(|text| self.expect(text))?;
        }
        Ok(())
    }

    fn range(&mut self) -> Result<Option<RangeInclusive<i128>>> {
        if !self.eat("in")? {
            return Ok(None);
        }
        let low = self.integer()?;
        self.expect("..=")?;
        Ok(Some(low..=self.integer()?))
    }

    fn param(&mut self) -> Result<Param<'a>> {
        let mut param = Param { offset: self.offset, name: self.name()?, dtype: None, dims: Vec::new(), range: None };
        if self.eat(":")? {
            param.dtype = if let Token::Word(word) = self.token { DType::named(word) } else { None };
            if param.dtype.is_none() {
                return self.expected(&format!(
                    "a type ({})",
                    DTypes::VALUE.iter().map(DType::name).collect::<Vec<_>>().join(", ")
                ));
            }
            self.advance()?;
            if self.eat("[")? {
                param.dims = self.until("]", |this| match this.token {
                    Token::Word(_) => Ok(Dim::Named(this.name()?, this.range()?)),
                    _ => this.integer().map(Dim::Fixed),
                })?;
            }
            param.range = self.range()?;
        }
        Ok(param)
    }

    fn function(&mut self) -> Result<Function<'a>> {
        self.expect("fn")?;
        let (offset, name) = (self.offset, self.name()?);
        self.expect("(")?;
        let (params, mut code) = (self.until(")", Self::param)?, Vec::new());
        self.expect("{")?;
        while self.eat("let")? {
            let offset = self.offset;
            let binding =
                if self.eat("(")? { Code::Unpack(self.until(")", Self::name)?) } else { Code::Let(self.name()?) };
            self.expect("=")?;
            self.expression(&mut code)?;
            self.expect(";")?;
            code.push((binding, offset));
        }
        self.expression(&mut code)?;
        if self.is(";") {
            return Err(self.source.error(self.offset, "a function ends with its result; remove this `;`"));
        }
        self.expect("}")?;
        Ok(Function { name, offset, params, code })
    }

    /// Appends one expression. `pending` holds the operators and open brackets whose operands are not complete.
    fn expression(&mut self, code: &mut Vec<(Code<'a>, usize)>) -> Result<()> {
        let mut pending: Vec<(Code<'a>, usize)> = Vec::new();
        'operand: loop {
            let is_empty = pending.last().and_then(|open| closer(&open.0)).is_some_and(|close| self.is(close));
            if !is_empty && !self.operand(code, &mut pending)? {
                continue;
            }
            let mut items = usize::from(!is_empty);
            loop {
                let infix = match self.token {
                    Token::Symbol("||") => Some((Op::Or, 1, false)),
                    Token::Symbol("&&") => Some((Op::And, 2, false)),
                    Token::Symbol(symbol) => Op::from_symbol(symbol),
                    _ => None,
                };
                let level = infix.map_or(0, |infix| infix.1);
                while let Some(done) = pending.pop_if(|open| binding(&open.0).is_some_and(|binding| binding >= level)) {
                    if level == Op::COMPARISON && binding(&done.0) == Some(level) {
                        return Err(self.source.error(self.offset, "comparisons do not chain; add parentheses"));
                    }
                    code.push(done);
                }
                if let Some((op, level, swapped)) = infix {
                    pending.push((Code::Infix { op, level, swapped }, self.offset));
                    self.advance()?;
                    continue 'operand;
                }
                let Some((open, _)) = pending.last_mut() else { return Ok(()) };
                let close = closer(open).expect("no operator is left above a bracket");
                if let Code::Call(_, count) | Code::List(count) | Code::Tuple(count) = open {
                    *count += std::mem::replace(&mut items, 1);
                }
                if self.eat(",")? {
                    continue 'operand;
                }
                if !self.eat(close)? {
                    return self.expected(&format!("`,` or `{close}`"));
                }
                code.extend(pending.pop().filter(|open| !matches!(open.0, Code::Tuple(1))));
            }
        }
    }

    /// Reads a name or a literal, and says so; or else a prefix or an opening bracket.
    fn operand(&mut self, code: &mut Vec<(Code<'a>, usize)>, pending: &mut Vec<(Code<'a>, usize)>) -> Result<bool> {
        let offset = self.offset;
        let step = match self.token {
            Token::Number(number) => Code::Number(number),
            Token::Word(word @ ("true" | "false")) => Code::Number(Number::Bool(word == "true")),
            Token::Word("inf") => Code::Number(Number::Float(f64::INFINITY)),
            Token::Word("nan") => Code::Number(Number::Float(f64::NAN)),
            Token::Word(_) => {
                let name = self.name()?;
                let is_call = self.eat("(")?;
                if is_call {
                    pending.push((Code::Call(name, 0), offset))
                } else {
                    code.push((Code::Name(name), offset))
                }
                return Ok(!is_call);
            }
            Token::Symbol("-") => Code::Prefix(Op::Neg),
            Token::Symbol("!") => Code::Prefix(Op::Not),
            Token::Symbol("(") => Code::Tuple(0),
            Token::Symbol("[") => Code::List(0),
            _ => return self.expected("a value"),
        };
        let is_value = matches!(step, Code::Number(_));
        if is_value { code } else { pending }.push((step, offset));
        self.advance().map(|()| is_value)
    }
}

fn closer(code: &Code) -> Option<&'static str> {
    match code {
        Code::Call(..) | Code::Tuple(_) => Some(")"),
        Code::List(_) => Some("]"),
        _ => None,
    }
}

fn binding(code: &Code) -> Option<u8> {
    match code {
        Code::Prefix(_) => Some(Op::PREFIX),
        Code::Infix { level, .. } => Some(*level),
        _ => None,
    }
}
