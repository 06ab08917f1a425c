//! The file of an export's constants, which the assembler puts into its library.
//!
//! It is a line with the format's version, and then the elements of each tensor from a multiple of 128 bytes on.

use crate::runtime::{Preparation, Settings};
use std::ops::Range;
use upat_engine::{Program, Result, bail};
use upat_planner::{Lowered, Options};

const HEADER: &str = "upat weights 1\n";
const ALIGNMENT: usize = 128;
/// Code reaches its library's data by offsets of 32 bits.
const MOST_BYTES: usize = 2_000_000_000;

pub struct Weights<'a> {
    stem: &'a str,
    bytes: Vec<u8>,
}

impl<'a> Weights<'a> {
    pub fn new(stem: &'a str) -> Self {
        Weights { stem, bytes: HEADER.into() }
    }

    fn is_empty(&self) -> bool {
        self.bytes.len() == HEADER.len()
    }

    /// Adds what a lowered program needs, and says where each input lies. The interpreter computes them, so that an
    /// export needs no device.
    pub fn add(&mut self, program: &Program, lowered: &Lowered) -> Result<Vec<Range<usize>>> {
        let interpreter = crate::open("interp", &Settings::default(), false)?;
        let preparation = Preparation::new(program, &lowered.graph, &lowered.constants)?;
        let mut places = Vec::new();
        for held in preparation.run(&*interpreter, program, &Options::default(), false)? {
            let bytes = held.data().bytes();
            let start = self.bytes.len().next_multiple_of(ALIGNMENT);
            if start + bytes.len() > MOST_BYTES {
                bail!("the constants of `{}` take more than the {MOST_BYTES} bytes that an export can hold", self.stem);
            }
            self.bytes.resize(start, 0);
            self.bytes.extend_from_slice(bytes);
            places.push(start..self.bytes.len());
        }
        Ok(places)
    }

    /// The lines of the wrapper that give the file's bytes the name `weights`.
    pub fn embedding(&self) -> String {
        if self.is_empty() { String::new() } else { include_str!("support/weights.h").replace("@NAME@", self.stem) }
    }

    pub fn cmake(&self) -> String {
        if self.is_empty() { String::new() } else { include_str!("support/weights.cmake").replace("@NAME@", self.stem) }
    }

    /// Its name and its content, unless there are no constants.
    pub fn file(mut self) -> Option<(String, Vec<u8>)> {
        if self.is_empty() {
            return None;
        }
        // The folder's seal follows, on a line of its own.
        self.bytes.push(b'\n');
        Some((format!("{}.weights", self.stem), self.bytes))
    }
}
