//! Reads the text that a `spell` rule gives for an instruction.
//!
//! ```text
//! vfmadd231{T} +{c}, %{a}, {b}:mb
//! ```
//!
//! | Text | Means |
//! |---|---|
//! | `{a}` | the register of a value; for a `place`, that address |
//! | `$out` | the register of the result |
//! | `+{a}` | the result takes this operand's register. In a statement, the local is changed |
//! | `%{a}` | it may change places with the next value |
//! | `:m`, `:b`, `:i` | it may also be memory; one element in memory, for each lane; an immediate |
//! | `:32`, `:w` | so many bits of the register; 32 at least |
//! | `$vector`, `$vector2`, `$mask` | a temporary register |
//! | `$again`, `$done` | a label |
//! | `move to, from` | the instruction that copies a value of this type |
//! | `.enter loop`, `.enter branch`, `.leave` | the ends of a region. Only jumps and labels may follow them at once |
//!
//! A line that is one hole is a statement. A whole text that is one hole says that no instruction is needed.

use super::Class;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// What stands for a hole in the text that is read.
pub const VALUE: char = '\u{1}';
pub const NUMBER: char = '\u{3}';

pub const LABELS: [&str; 2] = ["again", "done"];
pub const TEMPORARIES: [(&str, Class); 3] =
    [("vector", Class::Vector), ("vector2", Class::Vector), ("mask", Class::Mask)];

/// Those that have been read, by their text.
pub type Templates = FxHashMap<String, Rc<Template>>;

pub struct Template {
    pub sections: Vec<Section>,
    pub has_labels: bool,
}

pub enum Section {
    Code(Rc<Form>),
    /// The hole with this number, which is a line by itself.
    Hole(usize),
    Enter {
        is_loop: bool,
    },
    Leave,
}

#[derive(Default)]
pub struct Form {
    pub parts: Vec<Part>,
    /// One for each operand of an instruction that has this form.
    pub slots: Vec<Slot>,
    /// A single line has read its operands by the time that it writes.
    pub lines: usize,
}

pub enum Part {
    Text(String),
    Operand(usize),
    Label(usize),
    /// A copy to the operand at this place from the next.
    Move(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The hole with this number among those for values.
    Value(usize),
    Number(usize),
    Result,
    /// A place in [`TEMPORARIES`].
    Temporary(usize),
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub source: Source,
    pub is_tied: bool,
    pub commutes: bool,
    pub may_be_memory: bool,
    pub may_be_broadcast: bool,
    pub may_be_immediate: bool,
    pub least_bits: u16,
    pub bits: Option<u16>,
}

#[derive(Default)]
struct Reader {
    form: Form,
    sections: Vec<Section>,
    values: usize,
    numbers: usize,
}

impl Template {
    /// Panics on a mistake, since only our own rules give such text.
    pub fn read(text: &str) -> Template {
        let mut reader = Reader::default();
        text.lines().map(str::trim).filter(|line| !line.is_empty()).for_each(|line| reader.line(line));
        reader.end_form();
        Template { sections: reader.sections, has_labels: text.contains(":\n") || text.ends_with(':') }
    }
}

fn next(count: &mut usize) -> usize {
    *count += 1;
    *count - 1
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()))
}

impl Reader {
    fn end_form(&mut self) {
        if self.form.lines > 0 {
            self.sections.push(Section::Code(Rc::new(std::mem::take(&mut self.form))));
        }
    }

    fn line(&mut self, line: &str) {
        let section = match line {
            ".enter loop" => Section::Enter { is_loop: true },
            ".enter branch" => Section::Enter { is_loop: false },
            ".leave" => Section::Leave,
            _ if line.chars().eq([VALUE]) => Section::Hole(next(&mut self.values)),
            _ => return self.instruction(line),
        };
        self.end_form();
        self.sections.push(section);
    }

    fn instruction(&mut self, line: &str) {
        self.form.lines += 1;
        let first_part = self.form.parts.len();
        let first_slot = self.form.slots.len();
        let mut rest = line;
        let mut text = String::from(if line.ends_with(':') { "" } else { "    " });
        while let Some(start) = rest.find([VALUE, NUMBER, '$']) {
            let before = rest[..start].trim_end_matches(['+', '%']);
            text.push_str(before);
            self.form.parts.push(Part::Text(std::mem::take(&mut text)));
            rest = self.operand(&rest[before.len()..start], &rest[start..]);
        }
        self.form.parts.push(Part::Text(text + rest + "\n"));
        if line.starts_with("move ") {
            self.form.parts.truncate(first_part);
            self.form.parts.push(Part::Move(first_slot));
        }
    }

    /// Reads the operand or the label with which `text` starts, and gives what follows it.
    fn operand<'a>(&mut self, prefix: &str, text: &'a str) -> &'a str {
        let (source, rest) = match text.split_at(1) {
            ("$", rest) => {
                let (name, rest) = split_word(rest);
                if let Some(label) = LABELS.iter().position(|own| *own == name) {
                    self.form.parts.push(Part::Label(label));
                    return rest;
                }
                let temporary = TEMPORARIES.iter().position(|own| own.0 == name);
                assert!(temporary.is_some() || name == "out", "a spelling has the unknown name `${name}`");
                (temporary.map_or(Source::Result, Source::Temporary), rest)
            }
            (mark, rest) if mark.starts_with(VALUE) => (Source::Value(next(&mut self.values)), rest),
            (_, rest) => (Source::Number(next(&mut self.numbers)), rest),
        };
        let (suffix, rest) = rest.strip_prefix(':').map_or(("", rest), split_word);
        self.form.parts.push(Part::Operand(self.form.slots.len()));
        self.form.slots.push(Slot {
            source,
            is_tied: prefix.contains('+'),
            commutes: prefix.contains('%'),
            may_be_memory: suffix.contains('m'),
            may_be_broadcast: suffix.contains('b'),
            may_be_immediate: suffix.contains('i'),
            least_bits: if suffix.contains('w') { 32 } else { 0 },
            bits: suffix.trim_end_matches(char::is_alphabetic).parse().ok(),
        });
        rest
    }
}
