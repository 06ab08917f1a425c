//! Splits a source text into tokens.

use std::sync::Arc;
use upat_engine::{Error, Number, Place, Result, SourceFile};

/// Each comes before those that it starts with.
const SYMBOLS: [&str; 43] = [
    "..=", "<<=", ">>=", "..", "->", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<", ">>", "<=", ">=", "==",
    "!=", "&&", "||", "(", ")", "[", "]", "{", "}", ",", ";", ":", "=", "+", "-", "*", "/", "%", "&", "|", "^", "!",
    "<", ">", "#",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    /// A name between backticks, which may have any characters.
    Quoted(&'a str),
    Number(Number),
    Symbol(&'static str),
    End,
}

/// A source text, and the name by which errors call it.
pub struct Source<'a> {
    text: &'a str,
    file: Arc<str>,
    line_starts: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(file: &str, text: &'a str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Source { text, file: file.into(), line_starts }
    }

    /// A copy that outlives the text.
    pub fn to_file(&self) -> SourceFile {
        SourceFile { name: self.file.clone(), text: self.text.into() }
    }

    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    pub fn place(&self, offset: usize) -> Place {
        let line = self.line(offset);
        let column = self.text[self.line_starts[line - 1]..offset].chars().count() + 1;
        Place { file: self.file.clone(), line: line as u32, column: column as u32 }
    }

    pub fn between(&self, start: usize, end: usize) -> &'a str {
        self.text[start..end].trim_end()
    }

    pub fn error(&self, offset: usize, message: impl std::fmt::Display) -> Error {
        Error::new(message).at(&self.place(offset))
    }

    /// The first token from `offset` on, with its start and end.
    pub fn token(&self, offset: usize) -> Result<(Token<'a>, usize, usize)> {
        let start = self.skip_blanks(offset)?;
        let rest = &self.text[start..];
        let word_end = |from: usize| {
            rest[from..].find(|c: char| !c.is_alphanumeric() && c != '_').map_or(rest.len(), |end| from + end)
        };
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some('0'..='9') => {
                let (mut end, bytes) = (word_end(0), rest.as_bytes());
                if bytes.get(end) == Some(&b'.') && bytes.get(end + 1) != Some(&b'.') {
                    end = word_end(end + 1);
                }
                if rest[..end].ends_with(['e', 'E']) && !rest.starts_with("0x") && rest[end..].starts_with(['+', '-']) {
                    end = word_end(end + 1);
                }
                (Token::Number(number(&rest[..end]).map_err(|message| self.error(start, message))?), end)
            }
            Some('`') => match rest[1..].find(['`', '\n']) {
                Some(length @ 1..) if rest[1 + length..].starts_with('`') => {
                    (Token::Quoted(&rest[1..=length]), length + 2)
                }
                _ => {
                    return Err(self.error(start, "a backtick starts a name, and another on the same line must end it"));
                }
            },
            Some(first) if first.is_alphabetic() || first == '_' => (Token::Word(&rest[..word_end(0)]), word_end(0)),
            Some(first) => match SYMBOLS
                .iter()
                .find(|symbol| symbol.as_bytes()[0] == rest.as_bytes()[0] && rest.starts_with(**symbol))
            {
                Some(symbol) => (Token::Symbol(symbol), symbol.len()),
                None => return Err(self.error(start, format_args!("unexpected character {first:?}"))),
            },
        };
        Ok((token, start, start + length))
    }

    fn skip_blanks(&self, offset: usize) -> Result<usize> {
        let mut rest = self.text[offset..].trim_start();
        while rest.starts_with("//") || rest.starts_with("/*") {
            let start = self.text.len() - rest.len();
            let end = match rest.starts_with("//") {
                true => rest.find(['\n', '\r']).unwrap_or(rest.len()),
                false => comment_end(rest.as_bytes()).ok_or_else(|| self.error(start, "this comment has no `*/`"))?,
            };
            rest = rest[end..].trim_start();
        }
        Ok(self.text.len() - rest.len())
    }
}

/// The length of a block comment. They nest, as in Rust.
fn comment_end(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

fn number(text: &str) -> Result<Number, String> {
    let digits = text.replace('_', "");
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(mark, radix)| Some((digits.strip_prefix(mark)?, radix)));
    let (digits, radix) = radix.unwrap_or((&digits, 10));
    if !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)) {
        return i128::from_str_radix(digits, radix).map(Number::Int).map_err(|_| format!("`{text}` fits no type"));
    }
    match digits.parse::<f64>() {
        Ok(value) if radix == 10 && value.is_finite() => Ok(Number::Float(value)),
        Ok(_) if radix == 10 => Err(format!("`{text}` fits no type")),
        _ => Err(format!("`{text}` is not a number; a literal gets its type from a cast, as in `f32(1.5)`")),
    }
}
