//! A cursor over tokens, in which operators of several characters are one token.

use proc_macro2::{Delimiter, Group, Ident, Literal, Spacing, Span, TokenStream, TokenTree};
use syn::{Error, Result};

const JOINED: [&str; 13] = ["<=>", "=>", "->", "..", "::", "&&", "||", "<<", ">>", "<=", ">=", "==", "!="];

#[derive(Clone)]
pub enum Token {
    Word(String, Ident),
    Symbol(String, Vec<TokenTree>),
    Literal(Literal),
    Group(Group),
}

impl Token {
    fn span(&self) -> Span {
        match self {
            Token::Word(_, ident) => ident.span(),
            Token::Symbol(_, puncts) => puncts[0].span(),
            Token::Literal(literal) => literal.span(),
            Token::Group(group) => group.span(),
        }
    }

    fn trees(&self) -> Vec<TokenTree> {
        match self {
            Token::Word(_, ident) => vec![ident.clone().into()],
            Token::Symbol(_, puncts) => puncts.clone(),
            Token::Literal(literal) => vec![literal.clone().into()],
            Token::Group(group) => vec![group.clone().into()],
        }
    }
}

pub struct Cursor {
    tokens: Vec<Token>,
    pub place: usize,
    /// What to blame when the tokens run out.
    end: Span,
}

impl Cursor {
    pub fn new(stream: TokenStream, end: Span) -> Self {
        let mut cursor = Cursor { tokens: Vec::new(), place: 0, end };
        cursor.extend(stream);
        cursor
    }

    pub fn inside(group: &Group) -> Self {
        Cursor::new(group.stream(), group.span_close())
    }

    fn extend(&mut self, stream: TokenStream) {
        let mut joint = false;
        for tree in stream {
            let follows = std::mem::take(&mut joint);
            let token = match tree {
                TokenTree::Ident(ident) => Token::Word(ident.to_string(), ident),
                TokenTree::Literal(literal) => Token::Literal(literal),
                TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                    self.extend(group.stream());
                    continue;
                }
                TokenTree::Group(group) => Token::Group(group),
                TokenTree::Punct(punct) => {
                    joint = punct.spacing() == Spacing::Joint;
                    if follows
                        && let Some(Token::Symbol(text, puncts)) = self.tokens.last_mut()
                        && JOINED.contains(&format!("{text}{}", punct.as_char()).as_str())
                    {
                        text.push(punct.as_char());
                        puncts.push(punct.into());
                        continue;
                    }
                    Token::Symbol(punct.as_char().into(), vec![punct.into()])
                }
            };
            self.tokens.push(token);
        }
    }

    pub fn ahead(&self, by: usize) -> Option<&Token> {
        self.tokens.get(self.place + by)
    }

    /// The text of the word or symbol `by` tokens ahead; empty for anything else.
    pub fn text(&self, by: usize) -> &str {
        match self.ahead(by) {
            Some(Token::Word(text, _) | Token::Symbol(text, _)) => text,
            _ => "",
        }
    }

    pub fn is_group(&self, by: usize, delimiter: Delimiter) -> bool {
        matches!(self.ahead(by), Some(Token::Group(group)) if group.delimiter() == delimiter)
    }

    pub fn is_done(&self) -> bool {
        self.place >= self.tokens.len()
    }

    pub fn span(&self) -> Span {
        self.ahead(0).map_or(self.end, Token::span)
    }

    pub fn error<T>(&self, message: impl std::fmt::Display) -> Result<T> {
        Err(Error::new(self.span(), message))
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.text(0) == text;
        self.place += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { self.error(format!("expected `{text}`")) }
    }

    pub fn finish(&self) -> Result<()> {
        if self.is_done() { Ok(()) } else { self.error("unexpected token") }
    }

    pub fn word(&mut self, what: &str) -> Result<Ident> {
        let Some(Token::Word(_, ident)) = self.ahead(0).cloned() else { return self.error(format!("expected {what}")) };
        self.place += 1;
        Ok(ident)
    }

    pub fn group(&mut self, delimiter: Delimiter) -> Option<Group> {
        let Some(Token::Group(group)) = self.ahead(0).filter(|_| self.is_group(0, delimiter)).cloned() else {
            return None;
        };
        self.place += 1;
        Some(group)
    }

    pub fn expect_group(&mut self, delimiter: Delimiter) -> Result<Group> {
        let opening = if delimiter == Delimiter::Brace { '{' } else { '(' };
        self.group(delimiter).map_or_else(|| self.error(format!("expected `{opening}`")), Ok)
    }

    pub fn literal(&mut self) -> Option<syn::Lit> {
        let Some(Token::Literal(literal)) = self.ahead(0).cloned() else { return None };
        self.place += 1;
        Some(syn::Lit::new(literal))
    }

    pub fn string(&mut self) -> Result<syn::LitStr> {
        let span = self.span();
        match self.literal() {
            Some(syn::Lit::Str(text)) => Ok(text),
            _ => Err(Error::new(span, "expected a string")),
        }
    }

    /// The tokens from `start` up to the cursor.
    pub fn since(&self, start: usize) -> TokenStream {
        self.tokens[start..self.place].iter().flat_map(Token::trees).collect()
    }

    /// The text from `start` up to the cursor, spaced as its author wrote it.
    pub fn source_since(&self, start: usize) -> String {
        let (mut text, mut end) = (String::new(), None);
        for tree in self.since(start) {
            let span = tree.span().unwrap();
            if end
                .replace((span.end().line(), span.end().column()))
                .is_some_and(|end| end != (span.line(), span.column()))
            {
                text.push(' ');
            }
            let written = if let TokenTree::Group(_) = tree {
                span.source_text().filter(|text| text.starts_with(['(', '[', '{']))
            } else {
                None
            };
            text += &written.unwrap_or_else(|| tree.to_string());
        }
        text
    }

    /// Reads items that commas separate, to the end.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_done() {
            items.push(item(self)?);
            if !self.is_done() {
                self.expect(",")?;
            }
        }
        Ok(items)
    }
}
