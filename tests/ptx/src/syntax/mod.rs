//! Parses PTX into declarations and statements. It gives no meaning to an instruction.

mod tokens;

use crate::Result;
use crate::types::{Space, Type};
use tokens::Tokens;

#[derive(Default)]
pub struct Unit<'a> {
    pub variables: Vec<Declaration<'a>>,
    pub functions: Vec<Definition<'a>>,
}

pub struct Definition<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub results: Vec<Declaration<'a>>,
    pub parameters: Vec<Declaration<'a>>,
    pub most_threads: Option<u64>,
    pub body: Vec<Statement<'a>>,
}

pub struct Declaration<'a> {
    pub name: &'a str,
    /// None for registers.
    pub space: Option<Space>,
    pub ty: Type,
    pub extent: Extent,
    pub values: Vec<u64>,
}

#[derive(Clone, Copy)]
pub enum Extent {
    One,
    /// `%r<5>`: the registers `%r0` to `%r4`.
    Numbered(u64),
    Array(u64),
    /// `x[]`
    Open,
}

pub enum Statement<'a> {
    Declare(Declaration<'a>),
    Label(&'a str),
    Block(Vec<Statement<'a>>),
    Instruction(Written<'a>),
}

/// An instruction as it is written.
pub struct Written<'a> {
    /// A predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    /// With its modifiers, as in `ld.global.f32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    pub line: usize,
}

pub enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// `p|q`
    Both(&'a str, &'a str),
    /// An integer, or a float that is given by its bits.
    Bits(u64),
    Decimal(f64),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, u64),
    /// `{a, b}`, or a call's `(a, b)`.
    List(Vec<Operand<'a>>),
}

pub fn parse(text: &str) -> Result<Unit<'_>> {
    let tokens = &mut Tokens::new(text);
    let mut unit = Unit::default();
    loop {
        match tokens.peek() {
            "" => return Ok(unit),
            ".version" | ".target" | ".file" => tokens.skip_line(),
            ".address_size" => {
                tokens.skip();
                tokens.expect("64")?;
            }
            ".visible" | ".extern" | ".weak" => tokens.skip(),
            ".entry" | ".func" => unit.functions.extend(definition(tokens)?),
            _ => unit.variables.extend(declarations(tokens)?),
        }
    }
}

/// None for a function that is only declared.
fn definition<'a>(tokens: &mut Tokens<'a>) -> Result<Option<Definition<'a>>> {
    let is_entry = tokens.peek() == ".entry";
    tokens.skip();
    let results = parameters(tokens)?;
    let name = tokens.name()?;
    let parameters = parameters(tokens)?;
    let mut most_threads = None;
    while let directive @ (".maxntid" | ".minnctapersm" | ".maxnreg") = tokens.peek() {
        tokens.skip();
        let mut product = integer(tokens)?;
        while tokens.eat(",") {
            product = product.saturating_mul(integer(tokens)?);
        }
        if directive == ".maxntid" {
            most_threads = Some(product);
        }
    }
    if tokens.eat(";") {
        return Ok(None);
    }
    Ok(Some(Definition { name, is_entry, results, parameters, most_threads, body: block(tokens)? }))
}

fn parameters<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Declaration<'a>>> {
    if !tokens.eat("(") {
        return Ok(Vec::new());
    }
    tokens.list(")", |tokens| {
        let (space, ty) = space_and_type(tokens)?;
        declared(tokens, space, ty)
    })
}

/// The words before a declared name. They need no spaces between them, as in `.reg.b32`.
fn space_and_type(tokens: &mut Tokens) -> Result<(Option<Space>, Type)> {
    let mut words = Vec::new();
    while let Some(word) = tokens.peek().strip_prefix('.') {
        words.extend(word.split('.'));
        tokens.skip();
        if word.ends_with("align") {
            integer(tokens)?;
        }
    }
    let space = words.first().and_then(|word| Space::named(word));
    let is_known = |word: &&str| ["reg", "align", "ptr"].contains(word) || Space::named(word).is_some();
    let others: Vec<&str> = words.iter().copied().filter(|word| !is_known(word)).collect();
    let ty = if let [name] = others[..] { Type::named(name) } else { None };
    match ty {
        Some(ty) if space.is_some() || words[0] == "reg" => Ok((space, ty)),
        _ => tokens.expected("a state space and a scalar type"),
    }
}

fn declared<'a>(tokens: &mut Tokens<'a>, space: Option<Space>, ty: Type) -> Result<Declaration<'a>> {
    let name = tokens.name()?;
    let mut extent = Extent::One;
    if tokens.eat("<") {
        extent = Extent::Numbered(integer(tokens)?);
        tokens.expect(">")?;
    } else if tokens.eat("[") {
        extent = if tokens.peek() == "]" { Extent::Open } else { Extent::Array(integer(tokens)?) };
        tokens.expect("]")?;
    }
    let values = match tokens.eat("=") {
        true if tokens.eat("{") => tokens.list("}", integer)?,
        true => vec![integer(tokens)?],
        false => Vec::new(),
    };
    Ok(Declaration { name, space, ty, extent, values })
}

fn declarations<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Declaration<'a>>> {
    let (space, ty) = space_and_type(tokens)?;
    tokens.list(";", |tokens| declared(tokens, space, ty))
}

fn block<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Statement<'a>>> {
    let mut statements = Vec::new();
    tokens.expect("{")?;
    while !tokens.eat("}") {
        match tokens.peek() {
            "{" => statements.push(Statement::Block(block(tokens)?)),
            ".loc" | ".pragma" => tokens.skip_line(),
            word if word.starts_with('.') => {
                statements.extend(declarations(tokens)?.into_iter().map(Statement::Declare))
            }
            _ => statements.push(label_or_instruction(tokens)?),
        }
    }
    Ok(statements)
}

fn label_or_instruction<'a>(tokens: &mut Tokens<'a>) -> Result<Statement<'a>> {
    let line = tokens.line();
    let mut guard = None;
    if tokens.eat("@") {
        let is_negated = tokens.eat("!");
        guard = Some((tokens.name()?, is_negated));
    }
    let opcode = tokens.name()?;
    if tokens.eat(":") {
        return Ok(Statement::Label(opcode));
    }
    Ok(Statement::Instruction(Written { guard, opcode, operands: tokens.list(";", operand)?, line }))
}

fn operand<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>> {
    if tokens.eat("{") {
        return tokens.list("}", operand).map(Operand::List);
    }
    if tokens.eat("(") {
        return tokens.list(")", operand).map(Operand::List);
    }
    if tokens.eat("!") {
        return tokens.name().map(Operand::Not);
    }
    if tokens.eat("[") {
        let base = operand(tokens)?;
        let offset = if tokens.eat("+") { integer(tokens)? } else { 0 };
        tokens.expect("]")?;
        return Ok(Operand::Address(Box::new(base), offset));
    }
    if tokens.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return literal(tokens);
    }
    let name = tokens.name()?;
    Ok(if tokens.eat("|") { Operand::Both(name, tokens.name()?) } else { Operand::Name(name) })
}

fn literal<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>> {
    let is_negative = tokens.eat("-");
    let text = tokens.peek().trim_end_matches('U');
    let bits = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u64::from_str_radix(digits, 16),
        Some(("0f" | "0F" | "0d" | "0D", digits)) if !is_negative => u64::from_str_radix(digits, 16),
        _ => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let literal = match (bits, text.parse::<f64>()) {
        (Ok(bits), _) => Operand::Bits(if is_negative { bits.wrapping_neg() } else { bits }),
        (_, Ok(value)) => Operand::Decimal(if is_negative { -value } else { value }),
        _ => return tokens.expected("a number"),
    };
    tokens.skip();
    Ok(literal)
}

fn integer(tokens: &mut Tokens) -> Result<u64> {
    match literal(tokens)? {
        Operand::Bits(bits) => Ok(bits),
        _ => tokens.expected("an integer"),
    }
}
