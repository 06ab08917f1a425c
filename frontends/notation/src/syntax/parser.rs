//! Parses functions. A body becomes postfix code, so that no depth of nesting needs recursion.

use crate::syntax::lexer::{Source, Token};
use std::ops::RangeInclusive;
use upat_engine::print::is_reserved;
use upat_engine::{DType, DTypes, Number, Op, Result};

/// The newest version of the notation that this build reads.
const VERSION: i128 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Break,
    Continue,
    Return,
}

/// How deep blocks may nest.
pub const DEEPEST_BLOCK: usize = 48;

/// The complex types, and the dtype of their parts.
pub const COMPLEX: [(&str, DType); 2] = [("c64", DType::F32), ("c128", DType::F64)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Kernel,
    /// Only declared, with the type of its result.
    External(DType),
}

pub struct Function<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub offset: usize,
    pub params: Vec<Param<'a>>,
    /// Each step with its offset in the source.
    pub code: Vec<(Code<'a>, usize)>,
}

pub struct Param<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub is_const: bool,
    pub dtype: Option<DType>,
    pub is_complex: bool,
    pub dims: Vec<Dim<'a>>,
    pub range: Option<RangeInclusive<i128>>,
}

pub enum Dim<'a> {
    Fixed(i128),
    Named(&'a str, Option<RangeInclusive<i128>>),
    /// An expression, and its text.
    Computed(Codes<'a>, &'a str),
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
    /// The left operand of `&&` or `||` is complete.
    Shortcut(Op),
    /// A statement. A tensor program has only `let mut`, assignments and `for`.
    Kernel(Step<'a>),
    /// The value of a block that has none.
    Nothing,
}

/// A block is code that leaves one value.
#[derive(Clone)]
pub enum Step<'a> {
    /// An element of an array, by so many indices.
    Element(&'a str, usize),
    /// Sets an element; with an op, as `+=` does.
    Store(&'a str, usize, Option<Op>),
    LetMut(&'a str),
    Assign(&'a str, Option<Op>),
    Drop,
    /// Follows the condition. A block, `Else`, a block and `EndIf` follow it.
    If,
    Else,
    EndIf,
    /// Follows the start, the end and the step. A block and `EndLoop` follow it.
    For(&'a str),
    /// The condition, `Do`, a block and `EndLoop` follow it.
    While,
    Do,
    EndLoop,
    Exit(Exit),
}

struct Parser<'s, 'a> {
    source: &'s Source<'a>,
    token: Token<'a>,
    offset: usize,
    end: usize,
    depth: usize,
}

pub type Codes<'a> = Vec<(Code<'a>, usize)>;

pub fn parse<'a>(source: &Source<'a>) -> Result<Vec<Function<'a>>> {
    let mut parser = Parser { source, token: Token::End, offset: 0, end: 0, depth: 0 };
    parser.advance()?;
    parser.version()?;
    let mut functions = Vec::new();
    while parser.token != Token::End {
        functions.push(parser.function()?);
    }
    Ok(functions)
}

/// The code of a text that is the body of a function, without its braces.
pub fn parse_body<'a>(source: &Source<'a>) -> Result<Codes<'a>> {
    let mut parser = Parser { source, token: Token::Symbol("{"), offset: 0, end: 0, depth: 0 };
    let mut code = Vec::new();
    parser.advance()?;
    while parser.is("let") || parser.is("for") {
        parser.statement(&mut code)?;
    }
    parser.expression(&mut code)?;
    if parser.token == Token::End { Ok(code) } else { parser.expected("the end") }
}

impl<'a> Parser<'_, 'a> {
    fn advance(&mut self) -> Result<()> {
        (self.token, self.offset, self.end) = self.source.token(self.end)?;
        Ok(())
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.token {
            Token::Word(text) | Token::Quoted(text) | Token::Symbol(text) => format!("`{text}`"),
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
            Token::Word(word) | Token::Quoted(word) => self.advance().map(|()| word),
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

    /// A dtype, and whether it is that of a complex number's parts.
    fn dtype(&mut self) -> Result<(DType, bool)> {
        let word = if let Token::Word(word) = self.token { word } else { "" };
        let complex = COMPLEX.iter().find(|complex| complex.0 == word).map(|complex| (complex.1, true));
        match DType::named(word).map(|dtype| (dtype, false)).or(complex) {
            Some(found) => self.advance().map(|()| found),
            None => self.expected(&format!(
                "a type ({})",
                DTypes::STORED.iter().map(DType::name).collect::<Vec<_>>().join(", ")
            )),
        }
    }

    fn dim(&mut self) -> Result<Dim<'a>> {
        let start = self.offset;
        let mut code = Vec::new();
        self.expression(&mut code)?;
        Ok(match code[..] {
            [(Code::Name(name), _)] => Dim::Named(name, self.range()?),
            [(Code::Number(Number::Int(size)), _)] => Dim::Fixed(size),
            [(Code::Number(Number::Int(size)), _), (Code::Prefix(Op::Neg), _)] => Dim::Fixed(-size),
            _ => Dim::Computed(code, self.source.between(start, self.offset)),
        })
    }

    fn param(&mut self) -> Result<Param<'a>> {
        let mut param = Param {
            is_const: self.eat("const")?,
            offset: self.offset,
            name: self.name()?,
            dtype: None,
            is_complex: false,
            dims: Vec::new(),
            range: None,
        };
        if self.eat(":")? {
            (param.dtype, param.is_complex) = self.dtype().map(|(dtype, is_complex)| (Some(dtype), is_complex))?;
            if self.eat("[")? {
                param.dims = self.until("]", Self::dim)?;
            }
            param.range = self.range()?;
        }
        Ok(param)
    }

    fn function(&mut self) -> Result<Function<'a>> {
        let (is_kernel, mut code) = (self.eat("kernel")?, Vec::new());
        let is_external = !is_kernel && self.eat("extern")?;
        self.expect("fn")?;
        let (offset, name) = (self.offset, self.name()?);
        self.expect("(")?;
        let params = self.until(")", Self::param)?;
        if !is_external {
            self.block(&mut code)?;
            return Ok(Function {
                kind: if is_kernel { Kind::Kernel } else { Kind::Plain },
                name,
                offset,
                params,
                code,
            });
        }
        self.expect("->")?;
        let (result, is_complex) = self.dtype()?;
        let is_plain = |dtype: Option<DType>| dtype.is_some_and(|dtype| dtype != DType::Index);
        if is_complex
            || !is_plain(Some(result))
            || params.iter().any(|param| !is_plain(param.dtype) || param.is_complex || !param.dims.is_empty())
        {
            return Err(self
                .source
                .error(offset, "an `extern` function takes and gives real scalars with stated widths"));
        }
        self.expect(";").map(|()| Function { kind: Kind::External(result), name, offset, params, code })
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == DEEPEST_BLOCK {
            return Err(self
                .source
                .error(self.offset, format_args!("blocks are nested more than {DEEPEST_BLOCK} deep")));
        }
        self.depth += 1;
        parse(self).map(|()| self.depth -= 1)
    }

    fn block(&mut self, code: &mut Codes<'a>) -> Result<()> {
        self.expect("{")?;
        self.nested(|this| {
            while !this.is("}") {
                if this.statement(code)? {
                    return Ok(());
                }
            }
            code.push((Code::Nothing, this.offset));
            Ok(())
        })?;
        self.expect("}")
    }

    /// An expression, or an `if` with its branches.
    fn value(&mut self, code: &mut Codes<'a>) -> Result<()> {
        let offset = self.offset;
        if !self.eat("if")? {
            return self.expression(code);
        }
        self.expression(code)?;
        code.push((Code::Kernel(Step::If), offset));
        self.block(code)?;
        code.push((Code::Kernel(Step::Else), offset));
        match self.eat("else")? {
            true if self.is("if") => self.nested(|this| this.value(code))?,
            true => self.block(code)?,
            false => code.push((Code::Nothing, offset)),
        }
        code.push((Code::Kernel(Step::EndIf), offset));
        Ok(())
    }

    /// Reads a statement, or else the value with which a block ends, and says so.
    fn statement(&mut self, code: &mut Codes<'a>) -> Result<bool> {
        let offset = self.offset;
        let exit = [("break", Exit::Break), ("continue", Exit::Continue), ("return", Exit::Return)]
            .into_iter()
            .find(|exit| self.is(exit.0));
        let last = if self.eat("let")? {
            let offset = self.offset;
            let binding = match () {
                () if self.eat("(")? => Code::Unpack(self.until(")", Self::name)?),
                () if self.eat("mut")? => Code::Kernel(Step::LetMut(self.name()?)),
                () => Code::Let(self.name()?),
            };
            self.expect("=")?;
            self.value(code)?;
            (binding, offset)
        } else if self.is("for") || self.is("while") {
            return self.repetition(code).map(|()| false);
        } else if let Some((word, exit)) = exit {
            self.advance()?;
            if !self.is(";") && word == "return" {
                return Err(self.source.error(
                    self.offset,
                    "`return` takes no value; end the function with an `if` and an `else` that give it",
                ));
            }
            (Code::Kernel(Step::Exit(exit)), offset)
        } else {
            let is_if = self.is("if");
            self.value(code)?;
            match self.token {
                Token::Symbol("}") => return Ok(true),
                _ if is_if && !self.is(";") => {
                    code.push((Code::Kernel(Step::Drop), offset));
                    return Ok(false);
                }
                Token::Symbol(";") => (Code::Kernel(Step::Drop), self.offset),
                Token::Symbol(symbol) if symbol.ends_with('=') && symbol != "..=" => {
                    let op = Op::from_symbol(&symbol[..symbol.len() - 1]).map(|found| found.0);
                    let step = match code.pop() {
                        Some((Code::Name(name), _)) => Step::Assign(name, op),
                        Some((Code::Kernel(Step::Element(name, count)), _)) => Step::Store(name, count, op),
                        _ => {
                            return Err(self
                                .source
                                .error(offset, "only a `let mut` name or an array's element can be assigned"));
                        }
                    };
                    self.advance()?;
                    self.value(code)?;
                    (Code::Kernel(step), offset)
                }
                _ => return self.expected("`}`"),
            }
        };
        code.push(last);
        self.expect(";").map(|()| false)
    }

    fn repetition(&mut self, code: &mut Codes<'a>) -> Result<()> {
        let offset = self.offset;
        if self.eat("for")? {
            let name = self.name()?;
            self.expect("in")?;
            self.expression(code)?;
            self.expect("..")?;
            self.expression(code)?;
            if self.eat("step")? {
                self.expression(code)?
            } else {
                code.push((Code::Number(Number::Int(1)), offset))
            }
            code.push((Code::Kernel(Step::For(name)), offset));
        } else {
            self.expect("while")?;
            code.push((Code::Kernel(Step::While), offset));
            self.expression(code)?;
            code.push((Code::Kernel(Step::Do), offset));
        }
        self.block(code)?;
        code.push((Code::Kernel(Step::EndLoop), offset));
        Ok(())
    }

    /// Appends one expression. `pending` holds the operators and open brackets whose operands are not complete.
    fn expression(&mut self, code: &mut Codes<'a>) -> Result<()> {
        let mut pending: Codes<'a> = Vec::new();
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
                    code.extend((level < Op::COMPARISON).then_some((Code::Shortcut(op), self.offset)));
                    pending.push((Code::Infix { op, level, swapped }, self.offset));
                    self.advance()?;
                    continue 'operand;
                }
                let Some((open, _)) = pending.last_mut() else { return Ok(()) };
                let close = closer(open).expect("no operator is left above a bracket");
                if let Code::Call(_, count)
                | Code::List(count)
                | Code::Tuple(count)
                | Code::Kernel(Step::Element(_, count)) = open
                {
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
    fn operand(&mut self, code: &mut Codes<'a>, pending: &mut Codes<'a>) -> Result<bool> {
        let offset = self.offset;
        let step = match self.token {
            Token::Number(number) => Code::Number(number),
            Token::Word(word @ ("true" | "false")) => Code::Number(Number::Bool(word == "true")),
            Token::Word("inf") => Code::Number(Number::Float(f64::INFINITY)),
            Token::Word("nan") => Code::Number(Number::Float(f64::NAN)),
            Token::Word(_) | Token::Quoted(_) => {
                let name = self.name()?;
                match () {
                    () if self.eat("(")? => pending.push((Code::Call(name, 0), offset)),
                    () if self.eat("[")? => pending.push((Code::Kernel(Step::Element(name, 0)), offset)),
                    () => {
                        code.push((Code::Name(name), offset));
                        return Ok(true);
                    }
                }
                return Ok(false);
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
        Code::List(_) | Code::Kernel(Step::Element(..)) => Some("]"),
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
