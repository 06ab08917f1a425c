//! Turns ordered statements into text by `spell` rules. It owns names, parentheses and indentation, and nothing of any op.

use crate::print::{excerpt, type_text};
use crate::rewrite::{Kind, Piece, Rewriter, Side};
use crate::{DType, Error, Graph, Group, Id, Math, Node, Op, Result, Role, RuleSet, Type, bail};
use rustc_hash::{FxHashMap, FxHashSet};

/// Stands around a variable's number until names are chosen.
const MARK: char = '\u{1}';

pub struct Renderer<'a> {
    graph: &'a mut Graph,
    rewriter: Rewriter<'a>,
    target: &'a str,
    levels: Vec<(&'static str, Side)>,
    types: FxHashMap<(DType, u16), String>,
    /// The definitions that the text so far needs, each once and after those that it needs itself.
    needs: Vec<String>,
    /// The variables that the text so far names.
    variables: Vec<Id>,
}

/// The error for a statement or a value that no rule spells.
pub fn no_spelling(graph: &Graph, target: &str, id: Id) -> Error {
    let has_own_type = graph.dtype(id) != DType::Void && graph.op(id).info().result == crate::Slot::T;
    let shown = graph.operands(id).last().filter(|_| !has_own_type).unwrap_or(&id);
    let op = graph.op_name(id);
    let ty = type_text(graph, *shown);
    let term = excerpt(graph, id);
    let message = format!("the target `{target}` has no rule that spells the op `{op}` on {ty}, as in `{term}`");
    graph.blame(id, Error::new(message))
}

impl<'a> Renderer<'a> {
    pub fn new(graph: &'a mut Graph, rules: &'a RuleSet, target: &'a str, math: Math) -> Self {
        let levels =
            rules.parts.iter().map(|part| part.set.levels).find(|levels| !levels.is_empty()).unwrap_or(&[]).to_vec();
        let (types, needs, variables) = Default::default();
        Renderer { graph, rewriter: Rewriter::new(rules, math), target, levels, types, needs, variables }
    }

    pub fn graph(&mut self) -> &mut Graph {
        self.graph
    }

    /// The definitions that belong above all that was rendered.
    pub fn needs(&self) -> &[String] {
        &self.needs
    }

    pub fn ty(&mut self, dtype: DType, lanes: u16) -> Result<String> {
        if !self.types.contains_key(&(dtype, lanes)) {
            let ty = Type { lanes, ..dtype.into() };
            let id = self.graph.intern(Node { op: Op::Type, ty, srcs: Default::default(), arg: 0 });
            let text = self.text(id)?;
            self.types.insert((dtype, lanes), text);
        }
        Ok(self.types[&(dtype, lanes)].clone())
    }

    /// A statement or a value. Its variables have no names until [`Renderer::name`].
    pub fn text(&mut self, id: Id) -> Result<String> {
        self.spell(id).map(|spelled| spelled.0)
    }

    /// Names the variables of a finished function. `legal` adapts a user's name to the language.
    pub fn name(&mut self, function: &str, legal: impl Fn(&str) -> String) -> String {
        let code = function.split(MARK).step_by(2).flat_map(|code| code.split('"').step_by(2));
        let words: FxHashSet<&str> =
            code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
        let mut taken = FxHashSet::<String>::default();
        let mut names = FxHashMap::default();
        let mut counts = FxHashMap::<String, usize>::default();
        let is_numbered = |graph: &Graph, id: &Id| matches!(graph.variable(*id).role, Role::Local | Role::Scratch(_));
        self.variables.sort_by_key(|id| is_numbered(self.graph, id));
        for id in self.variables.drain(..) {
            if let std::collections::hash_map::Entry::Vacant(entry) = names.entry(id.index()) {
                let stem = legal(&self.graph.variable(id).name);
                let mut name = Some(stem.clone()).filter(|_| !is_numbered(self.graph, &id));
                while name.as_ref().is_none_or(|name| words.contains(name.as_str()) || !taken.insert(name.clone())) {
                    let count = counts.entry(stem.clone()).or_default();
                    name = Some(format!("{stem}{}", std::mem::replace(count, *count + 1)));
                }
                entry.insert(name.expect("the loop ends on a name"));
            }
        }
        let name = |mark: &str| names[&mark.parse::<usize>().expect("a mark is a number")].as_str();
        function.split(MARK).enumerate().map(|(place, part)| if place % 2 == 0 { part } else { name(part) }).collect()
    }

    /// How loosely a level binds: 0 for none.
    fn rank(&self, level: &str) -> Result<usize> {
        match self.levels.iter().position(|known| known.0 == level) {
            Some(place) => Ok(place + 1),
            None if level.is_empty() || level == "statement" => Ok(0),
            None => bail!("a spelling rule of the target `{}` has the unknown level `{level}`", self.target),
        }
    }

    fn spell(&mut self, id: Id) -> Result<(String, usize)> {
        if self.graph.op(id) == Op::Var && matches!(self.graph.variable(id).role, Role::Function { .. }) {
            return Ok((self.graph.variable(id).name.clone(), 0));
        }
        if self.graph.op(id) == Op::Var {
            self.variables.push(id);
            return Ok((format!("{MARK}{}{MARK}", id.index()), 0));
        }
        let Some(rule) = self.rewriter.describe(self.graph, id, Kind::Spell) else {
            return Err(no_spelling(self.graph, self.target, id));
        };
        let rank = self.rank(rule.level)?;
        let mut sections = vec![String::with_capacity(64)];
        for piece in std::mem::take(&mut self.rewriter.pieces) {
            let text = match piece {
                Piece::Text(text) => {
                    sections.last_mut().expect("there is a first section").push_str(text);
                    continue;
                }
                Piece::Needs => {
                    sections.push(String::with_capacity(256));
                    continue;
                }
                Piece::Type(dtype, lanes) => self.ty(dtype, lanes)?,
                Piece::Number(number, dtype) => number.text(dtype),
                Piece::Value(value, side) => self.operand(value, side, rank)?,
                Piece::Values(values) => {
                    let between = if values.first().is_some_and(|first| self.graph.dtype(*first) == DType::Void) {
                        "\n"
                    } else {
                        ", "
                    };
                    values.into_iter().map(|value| self.text(value)).collect::<Result<Vec<_>>>()?.join(between)
                }
            };
            let section = sections.last_mut().expect("there is a first section");
            if !text.contains('\n') {
                section.push_str(&text);
                continue;
            }
            let line = section.rsplit('\n').next().unwrap_or("");
            let indent = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
            section.push_str(&text.replace('\n', &indent));
        }
        let mut text = sections.remove(0);
        if self.graph.is_marking() && self.is_simple_statement(id) {
            text.insert_str(0, &self.graph.mark(&[id], |_| true));
        }
        sections.into_iter().for_each(|need| self.needs.extend((!self.needs.contains(&need)).then_some(need)));
        Ok((text, rank))
    }

    fn is_simple_statement(&self, id: Id) -> bool {
        let is_statement = |id: &Id| self.graph.op(*id).group() == Group::Statement;
        is_statement(&id) && self.graph.op(id) != Op::Seq && !self.graph.operands(id).iter().any(is_statement)
    }

    fn operand(&mut self, id: Id, side: Side, rank: usize) -> Result<String> {
        let (text, own) = self.spell(id)?;
        let loosest = match side {
            Side::Free => usize::MAX,
            Side::Atom => 0,
            Side::Level(level) => self.rank(level)?,
            side if rank > 0 && side != Side::Neither && self.levels[rank - 1].1 == side => rank,
            _ => rank.saturating_sub(1),
        };
        Ok(if own > loosest { format!("({text})") } else { text })
    }
}
