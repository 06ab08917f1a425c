//! What a schedule says of the whole program, before the lines of its kernels.
//!
//! ```text
//! tensors: products::associate
//! instructions: dot_of_pairs
//! fusion: 1, 4, 1
//! ```
//!
//! A later release may have more rules, instructions and ways to fuse. These lines keep them from changing the program
//! that a stored schedule is of.

use upat_engine::{Result, bail};

/// Where one is none, the planner chooses.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Whether version 1 says it all: the tensors are as written, and fusion and instructions are those of release 0.1.
    pub is_version_1: bool,
    /// The rules by which saturation reaches the form of the tensors.
    pub tensors: Option<Vec<String>>,
    /// The dot products that contractions may use.
    pub instructions: Option<Vec<String>>,
    /// How many formulas each kernel takes, in turn.
    pub fusion: Option<Vec<usize>>,
}

/// A schedule that takes the place of the heuristic's.
#[derive(Clone, Debug)]
pub struct Given {
    pub choices: Choices,
    pub kernels: Vec<String>,
    /// The number of the first kernel's line.
    pub first_line: usize,
    /// Whether a line that is not legal gives way to the heuristic's, and is no error.
    pub is_a_wish: bool,
}

impl Given {
    /// Reads the lines that follow the version's.
    pub fn parse(version: u32, lines: &[String]) -> Result<Given> {
        let mut choices = Choices { is_version_1: version == 1, ..Choices::default() };
        let mut count = 0;
        for (name, rest) in lines.iter().map_while(|line| line.split_once(':')).filter(|_| version > 1) {
            let words = rest.split(',').map(str::trim).filter(|word| !["", "none"].contains(word));
            match name.trim() {
                "tensors" => choices.tensors = Some(words.map(String::from).collect()),
                "instructions" => choices.instructions = Some(words.map(String::from).collect()),
                "fusion" => {
                    let number = |word: &str| match word.parse() {
                        Ok(formulas @ 1..) => Ok(formulas),
                        _ => bail!("line {} of the schedule: `{word}` is not a count of formulas", count + 2),
                    };
                    choices.fusion = Some(words.map(number).collect::<Result<_>>()?);
                }
                name if name.contains('[') || name == "shared" => break,
                name => bail!(
                    "line {} of the schedule: `{name}` is not `tensors`, `instructions`, `fusion` or a kernel",
                    count + 2
                ),
            }
            count += 1;
        }
        Ok(Given { choices, kernels: lines[count..].to_vec(), first_line: count + 2, is_a_wish: false })
    }
}

impl Choices {
    /// Before the planner has chosen anything.
    pub(crate) fn none_yet() -> Choices {
        Choices {
            is_version_1: true,
            tensors: Some(Vec::new()),
            instructions: Some(Vec::new()),
            fusion: Some(Vec::new()),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let fusion = self.fusion.as_ref().map(|counts| counts.iter().map(usize::to_string).collect());
        let lists = [("tensors", &self.tensors), ("instructions", &self.instructions), ("fusion", &fusion)];
        let line = |(name, words): (&str, &Option<Vec<String>>)| {
            words
                .as_ref()
                .map(|words| format!("{name}: {}", if words.is_empty() { "none".into() } else { words.join(", ") }))
        };
        lists.into_iter().filter(|_| !self.is_version_1).filter_map(line).collect()
    }
}
