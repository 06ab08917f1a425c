//! Cuts PTX into words and punctuation, and steps through them.

use crate::Result;

pub struct Tokens<'a> {
    /// Each with its line.
    all: Vec<(&'a str, usize)>,
    next: usize,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

/// The length of the word that `text` starts with. A modifier may hold `::`, and a decimal exponent its sign.
fn word_length(text: &str) -> usize {
    let length = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let (word, rest) = text.split_at(length);
    let is_mantissa = word.strip_suffix(['e', 'E']).is_some_and(|digits| digits.parse::<f64>().is_ok());
    match () {
        () if rest.starts_with("::") => length + 2 + word_length(&rest[2..]),
        () if is_mantissa && rest.starts_with(['+', '-']) => length + 1 + word_length(&rest[1..]),
        () => length,
    }
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Tokens<'a> {
        let mut all = Vec::new();
        let mut line = 1;
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let through = |end: &str| rest[1..].find(end).map_or(rest.len(), |at| 1 + at + end.len());
            let (length, counts) = match first {
                '/' if rest.starts_with("//") => (through("\n"), false),
                '/' if rest.starts_with("/*") => (through("*/"), false),
                '"' => (through("\""), true),
                _ if is_in_word(first) => (word_length(rest), true),
                _ => (first.len_utf8(), !first.is_whitespace()),
            };
            let (token, after) = rest.split_at(length);
            if counts {
                all.push((token, line));
            }
            line += token.bytes().filter(|byte| *byte == b'\n').count();
            rest = after;
        }
        Tokens { all, next: 0 }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.all.get(self.next).map_or("", |token| token.0)
    }

    pub fn line(&self) -> usize {
        self.all.get(self.next).or(self.all.last()).map_or(1, |token| token.1)
    }

    pub fn skip(&mut self) {
        self.next += 1;
    }

    pub fn skip_line(&mut self) {
        let line = self.line();
        while !self.peek().is_empty() && self.line() == line {
            self.skip();
        }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_there = self.peek() == token;
        self.next += usize::from(is_there);
        is_there
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = if self.peek().is_empty() { "the end".into() } else { format!("`{}`", self.peek()) };
        Err(format!("line {}: expected {what}, and found {found}", self.line()))
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let name = self.peek();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c)) {
            return self.expected("a name");
        }
        self.skip();
        Ok(name)
    }

    /// Items between commas, and the token that closes them.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
