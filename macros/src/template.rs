//! Parses the text that a `spell` or `check` rule gives, and decides how tightly each hole must bind.

use crate::terms::{Terms, unknown};
use crate::tokens::Cursor;
use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::{Error, LitStr, Result};
use upat_ops::rule::{Kind, Term, Ty};
use upat_ops::{DType, TypeFn};

#[derive(Clone)]
pub struct Spelling {
    /// Empty for text that never needs parentheses.
    pub level: String,
    pub parts: Vec<Part>,
}

#[derive(Clone)]
pub enum Part {
    Text(String),
    /// The next of the rule's holes.
    Hole(Hole),
    /// What follows is a definition for the top of the file.
    Needs,
}

#[derive(Clone, PartialEq)]
pub enum Hole {
    /// Brackets or commas surround it.
    Free,
    Left,
    Right,
    Between,
    Atom,
    Level(String),
    /// The type of a value.
    TypeOf,
    /// The name that a type or a value's op has in the notation.
    Name,
    /// A type without lanes.
    Lane,
}

/// What a rule's set says of its text.
pub struct Context<'a> {
    pub is_check: bool,
    pub levels: Vec<&'a str>,
    /// Whether it extends another, whose levels are only known when it is built.
    pub extends: bool,
}

pub fn parse(terms: &mut Terms, input: &mut Cursor, set: &Context, pattern: &Term) -> Result<(Vec<Term>, Spelling)> {
    let mut parser = Parser { terms, set, pattern, holes: Vec::new(), parts: Vec::new() };
    let mut level = String::new();
    if set.is_check {
        if input.eat("deny") {
            parser.parts.push(Part::Text(input.string()?.value()));
        } else if !input.eat("allow") {
            return input.error("expected `deny \"the reason\"` or `allow`");
        }
    } else {
        if !input.text(0).is_empty() {
            let word = input.word("a level or a string")?;
            level = parser.level(&word.to_string(), word.span())?;
        }
        parser.text(&input.string()?, !level.is_empty())?;
        while input.eat("needs") {
            parser.parts.push(Part::Needs);
            parser.text(&input.string()?, false)?;
        }
    }
    Ok((parser.holes, Spelling { level, parts: parser.parts }))
}

struct Parser<'a> {
    terms: &'a mut Terms,
    set: &'a Context<'a>,
    pattern: &'a Term,
    holes: Vec<Term>,
    parts: Vec<Part>,
}

impl Parser<'_> {
    fn level(&self, name: &str, span: Span) -> Result<String> {
        let known = self.set.levels.iter().copied().chain(["statement"]);
        match self.set.extends || known.clone().any(|level| level == name) {
            true => Ok(name.into()),
            false => Err(unknown(name, span, "level", known)),
        }
    }

    fn text(&mut self, literal: &LitStr, has_level: bool) -> Result<()> {
        let (whole, span) = (dedent(&literal.value()), literal.span());
        let (mut rest, mut text, mut depth, mut is_first) = (whole.as_str(), String::new(), 0, true);
        while let Some(next) = rest.chars().next() {
            if next == '{' && !rest.starts_with("{{") {
                let end =
                    rest.find('}').ok_or_else(|| Error::new(span, "a hole has no `}`; write `{{` for a brace"))?;
                let (before, after) = (text.trim_end(), rest[end + 1..].trim_start());
                let opens = before.ends_with(['(', '[', ',', '{']) || before.ends_with(" =");
                let place = if opens && after.starts_with([')', ']', ',', ';', '}']) {
                    Hole::Free
                } else if depth > 0 || !has_level || after.starts_with(['[', '.']) {
                    Hole::Atom
                } else if is_first && before.is_empty() {
                    Hole::Left
                } else if after.is_empty() {
                    Hole::Right
                } else {
                    Hole::Between
                };
                self.parts.push(Part::Text(std::mem::take(&mut text)));
                self.hole(&rest[1..end], span, place)?;
                (rest, is_first) = (&rest[end + 1..], false);
                continue;
            }
            if next == '}' && !rest.starts_with("}}") {
                return Err(Error::new(span, "a `}` closes no hole; write `}}` for a brace"));
            }
            depth += i32::from("([{".contains(next)) - i32::from(")]}".contains(next));
            text.push(next);
            rest = &rest[next.len_utf8() + usize::from("{}".contains(next))..];
        }
        self.parts.push(Part::Text(text));
        Ok(())
    }

    fn hole(&mut self, text: &str, span: Span, place: Hole) -> Result<()> {
        let (text, mut hole) = match text.rsplit_once(':') {
            Some((text, "type")) => (text, Hole::TypeOf),
            Some((text, "name")) => (text, Hole::Name),
            Some((text, level)) => (text, Hole::Level(self.level(level, span)?)),
            None => (text, place),
        };
        let lane = text.strip_prefix("lane(").and_then(|text| text.strip_suffix(')')).filter(|text| self.is_type(text));
        if lane.is_some() {
            hole = Hole::Lane;
        }
        let text = lane.unwrap_or(text);
        let tokens = text.parse().map_err(|_| Error::new(span, format!("cannot read the hole `{{{text}}}`")))?;
        let mut input = Cursor::new(respan(tokens, span), span);
        let at = self.terms.mark(span);
        let term = match text.strip_suffix("..") {
            Some(name) => Term::new(Kind::Spread(name.into()), vec![], at),
            None => {
                let term = match self.is_type(text) {
                    true => Term::new(Kind::Type(self.terms.ty(&mut input)?), vec![], at),
                    false => self.terms.term(&mut input)?,
                };
                input.finish().map(|()| term)?
            }
        };
        self.holes.push(term);
        self.parts.push(Part::Hole(hole));
        Ok(())
    }

    fn is_type(&self, text: &str) -> bool {
        let head = text.split('(').next().unwrap_or(text);
        let is_variable =
            |term: &Term| matches!(&term.kind, Kind::Limit(limit) if limit.ty == Some(Ty::Named(text.into())));
        DType::named(text).is_some() || TypeFn::ALL.iter().any(|row| row.0 == head) || self.pattern.any(&is_variable)
    }
}

/// Takes from a text of several lines the indentation that it has in the rule file.
fn dedent(text: &str) -> String {
    let lines: Vec<&str> = text.trim_start_matches('\n').trim_end_matches([' ']).lines().collect();
    let indent = lines.last().filter(|_| lines.len() > 1).map_or(0, |line| line.len() - line.trim_start().len());
    let strip = |line: &&str| line.strip_prefix(&" ".repeat(indent)).unwrap_or(line).to_string();
    if lines.len() > 1 { lines.iter().map(strip).collect::<Vec<_>>().join("\n") } else { text.into() }
}

fn respan(tokens: TokenStream, span: Span) -> TokenStream {
    let each = |mut tree: TokenTree| {
        if let TokenTree::Group(group) = &tree {
            let delimiter: Delimiter = group.delimiter();
            tree = Group::new(delimiter, respan(group.stream(), span)).into();
        }
        tree.set_span(span);
        tree
    };
    tokens.into_iter().map(each).collect()
}
