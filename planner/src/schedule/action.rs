//! The actions of a schedule, and their text.

use std::fmt;
use upat_engine::{Result, bail};

/// The greatest size that an action may give a part of a GPU's kernel.
const GREATEST_SIZE: i64 = 4096;

/// One choice about a kernel. Axes are numbered, with the reduced ones last.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Split {
        axis: usize,
        block: i64,
    },
    Vectorise {
        axis: usize,
        lanes: i64,
    },
    Unroll {
        axis: usize,
        copies: i64,
    },
    Transpose {
        axis: usize,
    },
    Pack {
        axis: usize,
    },
    AccumulateInMemory,
    /// Gives a part of a GPU's kernel a size, which is a power of two.
    Size(Part, i64),
}

/// What has a size in a GPU's kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    RowThreads,
    TermThreads,
    ColumnThreads,
    Copies,
    Lanes,
    RowsEach,
    ColumnsEach,
    FeaturesEach,
    RowSubgroups,
    ColumnSubgroups,
    RowMatrices,
    ColumnMatrices,
    Depth,
    Chunks,
    Tile,
    Threads,
}

const PARTS: [(Part, &str); 16] = [
    (Part::RowThreads, "row threads"),
    (Part::TermThreads, "term threads"),
    (Part::ColumnThreads, "column threads"),
    (Part::Copies, "copies"),
    (Part::Lanes, "lanes"),
    (Part::RowsEach, "rows each"),
    (Part::ColumnsEach, "columns each"),
    (Part::FeaturesEach, "features each"),
    (Part::RowSubgroups, "row subgroups"),
    (Part::ColumnSubgroups, "column subgroups"),
    (Part::RowMatrices, "row matrices"),
    (Part::ColumnMatrices, "column matrices"),
    (Part::Depth, "depth"),
    (Part::Chunks, "chunks"),
    (Part::Tile, "tile"),
    (Part::Threads, "threads"),
];

impl Part {
    pub fn name(self) -> &'static str {
        PARTS.iter().find(|row| row.0 == self).expect("each part is listed").1
    }
}

fn axis(word: &str) -> Result<usize> {
    match word.strip_prefix('i').map(str::parse) {
        Some(Ok(axis)) => Ok(axis),
        _ => bail!("`{word}` is not an axis, such as `i0`"),
    }
}

fn count(word: &str) -> Result<i64> {
    match word.parse::<i32>() {
        Ok(count) if count > 0 => Ok(count.into()),
        _ => bail!("`{word}` is not a count"),
    }
}

impl Action {
    fn parse(text: &str) -> Result<Action> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let part = |name: &[&str]| PARTS.iter().find(|row| row.1 == name.join(" ")).map(|row| row.0);
        Ok(match words[..] {
            ["split", which, "by", block] => Action::Split { axis: axis(which)?, block: count(block)? },
            ["vectorise", which, "by", lanes] => Action::Vectorise { axis: axis(which)?, lanes: count(lanes)? },
            ["unroll", which, "by", copies] => Action::Unroll { axis: axis(which)?, copies: count(copies)? },
            ["transpose", which] => Action::Transpose { axis: axis(which)? },
            ["pack", "for", which] => Action::Pack { axis: axis(which)? },
            ["accumulate", "in", "memory"] => Action::AccumulateInMemory,
            _ => match words.split_last().and_then(|(size, name)| Some((part(name)?, count(size)))) {
                Some((part, Ok(size))) if size.count_ones() == 1 && size <= GREATEST_SIZE => Action::Size(part, size),
                Some(_) => bail!("`{text}` needs a power of two up to {GREATEST_SIZE}"),
                None => bail!("`{text}` is not an action"),
            },
        })
    }

    /// The actions after a line's label.
    pub fn parse_list(text: &str) -> Result<Vec<Action>> {
        let is_action = |text: &&str| !text.split_whitespace().eq(["as", "written"]);
        text.split(',').map(str::trim).filter(is_action).map(Action::parse).collect()
    }

    pub fn list_text(actions: &[Action]) -> String {
        let texts: Vec<String> = actions.iter().map(Action::to_string).collect();
        if texts.is_empty() { "as written".into() } else { texts.join(", ") }
    }

    pub fn axis(self) -> Option<usize> {
        match self {
            Action::Split { axis, .. }
            | Action::Vectorise { axis, .. }
            | Action::Unroll { axis, .. }
            | Action::Transpose { axis }
            | Action::Pack { axis } => Some(axis),
            Action::AccumulateInMemory | Action::Size(..) => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Split { axis, block } => write!(f, "split i{axis} by {block}"),
            Action::Vectorise { axis, lanes } => write!(f, "vectorise i{axis} by {lanes}"),
            Action::Unroll { axis, copies } => write!(f, "unroll i{axis} by {copies}"),
            Action::Transpose { axis } => write!(f, "transpose i{axis}"),
            Action::Pack { axis } => write!(f, "pack for i{axis}"),
            Action::AccumulateInMemory => write!(f, "accumulate in memory"),
            Action::Size(part, size) => write!(f, "{} {size}", part.name()),
        }
    }
}
