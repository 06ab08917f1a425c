//! Gives the nodes of each operator and call their origin: its place in the text, and the calls that it lies in.

use super::Run;
use crate::syntax::parser::Code;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use upat_engine::{Origin, Site};

/// Calls that lie deeper are no layers of their own.
const DEEPEST_LAYER: usize = 3;

/// The calls of a program's own functions, as in `block 2/attention 2`.
#[derive(Default)]
pub(super) struct Layers<'a> {
    pub present: Arc<str>,
    /// How often each function has been called as a layer.
    counts: FxHashMap<&'a str, usize>,
}

impl<'a> Run<'_, 'a> {
    /// Says whether the step at this offset is an origin. If so, that must be ended after it.
    pub(super) fn begin_origin(&mut self, code: &Code, offset: usize) -> bool {
        let makes_values = matches!(code, Code::Prefix(_) | Code::Infix { .. } | Code::Call(..) | Code::Kernel(_));
        let Some(file) = self.module.file.as_ref().filter(|_| makes_values) else { return false };
        let line = self.module.source.line(offset) as u32;
        let site = Site::Text { file: file.clone(), line, offset: offset as u32 };
        self.typer.graph.begin_origin(Origin { site, layer: self.layers.present.clone() });
        true
    }

    /// Starts the layer of a call of this function, and gives the one around it. The entry is none.
    pub(super) fn enter_layer(&mut self, function: &'a str) -> Arc<str> {
        let outer = self.layers.present.clone();
        if (1..=DEEPEST_LAYER).contains(&self.calls.len()) {
            let count = self.layers.counts.entry(function).or_default();
            *count += 1;
            let slash = if outer.is_empty() { "" } else { "/" };
            self.layers.present = format!("{outer}{slash}{function} {count}").into();
        }
        outer
    }
}
