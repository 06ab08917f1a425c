//! Prints values in the notation, so that a function reads back as the same graph.

mod control;
mod listing;
mod loops;
mod statements;

use crate::{DType, Facts, Graph, Id, MOST_DIM, Number, Op, Overwrite, Program, Role, Slot, eval};
pub use listing::{Listing, Names, nest};
use rustc_hash::{FxHashMap, FxHashSet};
pub use statements::statements;
use std::fmt::Write;
use std::sync::LazyLock;

const ATOM: u8 = u8::MAX;
/// A longer value gets a name, which also bounds the cost of printing a deep chain.
const LONGEST_TEXT: usize = 160;
/// Where parts cannot get names, the text of shared ones can double at each step. A longer one is left out.
const LONGEST_LINE: usize = 16 << 10;

const RESERVED: &str = "as async await break const continue crate dyn else enum extern false fn for if impl in let loop \
    match mod move mut pub ref return self Self static struct super trait true type unsafe use where while abstract \
    become box do final gen macro override priv try typeof unsized virtual yield kernel inf nan";

/// Whether the notation keeps `word` for itself.
pub fn is_reserved(word: &str) -> bool {
    static WORDS: LazyLock<FxHashSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(word)
}

#[derive(Clone)]
struct Text {
    text: String,
    level: u8,
    /// Whether it would read back with no type of its own.
    is_untyped: bool,
}

struct Printer<'a> {
    graph: &'a Graph,
    texts: FxHashMap<Id, Text>,
    taken: FxHashSet<String>,
    counts: FxHashMap<String, usize>,
    /// How often each of the values that are being prepared is read.
    all_uses: FxHashMap<Id, u32>,
    /// Those that get a name even if they are read once.
    named: FxHashSet<Id>,
}

/// A value's type, as in `f32[4, n]` or `f32<16>`.
pub fn type_text(graph: &Graph, id: Id) -> String {
    type_text_with(graph, id, |_| None)
}

/// As [`type_text`], with the names that a listing has given to variables.
pub fn type_text_with<'n>(graph: &Graph, id: Id, name_of: impl Fn(Id) -> Option<&'n str>) -> String {
    match graph.ty(id) {
        ty if ty.lanes > 1 => format!("{}<{}>", ty.dtype, ty.lanes),
        ty if ty.shape == Id::NONE => ty.dtype.to_string(),
        ty => format!("{}{}", ty.dtype, excerpt_with(graph, ty.shape, name_of)),
    }
}

/// A name as the notation writes it: between backticks, unless it is a word. It is safe in a comment of any language.
pub fn name_text(name: &str) -> String {
    let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    if is_word && !is_reserved(name) {
        return name.into();
    }
    let ends_text = |c: char| c == '`' || c.is_control() || c.is_whitespace() && c != ' ';
    format!("`{}`", name.replace(ends_text, "?"))
}

/// The elements of a tensor literal, as nested lists.
fn table_text(graph: &Graph, literal: Id, bytes: &[u8]) -> String {
    let dtype = graph.dtype(literal);
    let element = |at: usize| Number::from_bits(dtype, eval::read(dtype, bytes, at)).text(dtype);
    let mut rows: Vec<String> = (0..bytes.len() / dtype.bytes()).map(element).collect();
    for length in graph.dims(literal).iter().rev().filter_map(|dim| graph.int(*dim)) {
        rows = rows.chunks(length as usize).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    format!("{dtype}({})", rows.concat())
}

/// The text of one node, without its operands.
pub fn label(graph: &Graph, id: Id) -> String {
    match (graph.op(id), graph.number(id)) {
        (_, Some(number)) => number.text(graph.dtype(id)),
        (Op::Var, _) => graph.variable(id).name.clone(),
        (Op::Axis, _) => format!("axis{}", graph.facts(id).depth),
        (Op::Cast, _) => graph.dtype(id).to_string(),
        (op, _) => op.symbol().map_or(graph.op_name(id), |symbol| symbol.0).into(),
    }
}

/// A value on one line, for a message. Its deeper parts are left out if it is large.
pub fn excerpt(graph: &Graph, id: Id) -> String {
    excerpt_with(graph, id, |_| None)
}

/// As [`excerpt`], with the names that a listing has given to variables and axes. Alone it would number them afresh.
pub fn excerpt_with<'n>(graph: &Graph, id: Id, name_of: impl Fn(Id) -> Option<&'n str>) -> String {
    let mut shown = FxHashSet::<Id>::default();
    let mut frontier = vec![id];
    for _ in 0..6 {
        if shown.len() < 24 {
            shown.extend(&frontier);
            frontier = frontier.iter().flat_map(|id| graph.operands(*id)).copied().take(64).collect();
        }
    }
    one_line(graph, id, name_of, |part| shown.contains(&part))
}

/// A value with no `let` for its parts, and with `..` for those that are not shown.
fn one_line<'n>(
    graph: &Graph,
    id: Id,
    name_of: impl Fn(Id) -> Option<&'n str>,
    is_shown: impl Fn(Id) -> bool,
) -> String {
    let atom = |text: &str| Text { text: text.into(), level: ATOM, is_untyped: false };
    let mut printer = Printer::new(graph);
    for part in graph.postorder_within(&[id], &is_shown) {
        let name = name_of(part).filter(|_| matches!(graph.op(part), Op::Var | Op::Axis));
        let mut text = match name {
            Some(name) => atom(name),
            None if is_shown(part) || graph.operands(part).is_empty() => printer.compose(part),
            None => atom(".."),
        };
        if graph.as_constant(part).is_some() && text.text.len() > LONGEST_TEXT {
            text = atom("[..]");
        } else if text.text.len() > LONGEST_LINE {
            text = atom("..");
        }
        printer.texts.insert(part, text);
    }
    printer.text(id)
}

/// A value, after a `let` for each part that is shared or long.
pub fn term(graph: &Graph, id: Id) -> String {
    let (mut printer, mut lines) = (Printer::new(graph), Vec::new());
    printer.prepare_tensors(&[id], &mut lines);
    lines.push(printer.text(id));
    lines.join("\n")
}

/// The program's signature, with `root`, a list of results, as its body.
pub fn function(program: &Program, graph: &Graph, root: Id) -> Listing {
    let (mut printer, mut stated, mut lines) = (Printer::new(graph), FxHashSet::default(), Vec::new());
    let range = |id: Id, usual: Facts| match graph.facts(id) {
        facts if (facts.lo, facts.hi) == (usual.lo, usual.hi) => String::new(),
        facts => format!(" in {}..={}", facts.lo, facts.hi),
    };
    let mut params = Vec::new();
    let constants = graph.constants().iter().filter(|constant| !constant.is_literal).map(|constant| constant.variable);
    for param in program.params.iter().copied().chain(constants) {
        let keyword = if graph.as_constant(param).is_some() { "const " } else { "" };
        let mut text = format!("{keyword}{}: {}", printer.name(param), graph.dtype(param));
        let dims = graph.dims(param).iter().map(|&dim| match graph.op(dim) {
            Op::Var if graph.variable(dim).role == Role::Dim && stated.insert(dim) => {
                printer.name(dim) + &range(dim, Facts::between(0, MOST_DIM))
            }
            _ => printer.inline(dim),
        });
        let dims = dims.collect::<Vec<_>>().join(", ");
        if !dims.is_empty() {
            write!(text, "[{dims}]").expect("a string takes any text");
        }
        params.push(text + &range(param, Facts::stored(graph.dtype(param))));
    }
    printer.prepare_tensors(graph.operands(root), &mut lines);
    let mut results: Vec<String> = graph.operands(root).iter().map(|result| printer.text(*result)).collect();
    for &Overwrite { param, result } in &program.overwrites {
        results[result] = format!("overwrite({}, {})", printer.name(program.params[param]), results[result]);
    }
    let result = if let [only] = &results[..] { only.clone() } else { format!("({})", results.join(", ")) };
    lines.push(printer.mark(&[root]) + &result);
    let text = format!("fn {}({}) {{\n    {}\n}}\n", name_text(&program.name), params.join(", "), lines.join("\n    "));
    Listing { text, names: printer.names(|_| true), sections: Vec::new() }
}

impl<'a> Printer<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (texts, taken, counts, all_uses, named) = Default::default();
        Printer { graph, texts, taken, counts, all_uses, named }
    }

    fn fresh(&mut self, stem: &str, is_numbered: bool) -> String {
        let mut name = if is_numbered { None } else { Some(name_text(stem)) };
        while name.as_ref().is_none_or(|name| self.taken.contains(name)) {
            let count = self.counts.entry(stem.into()).or_default();
            name = Some(name_text(&format!("{stem}{}", std::mem::replace(count, *count + 1))));
        }
        let name = name.expect("the loop ends on a name");
        self.taken.insert(name.clone());
        name
    }

    /// The name of a variable or an axis.
    pub fn name(&mut self, id: Id) -> String {
        if !self.texts.contains_key(&id) {
            let text = match self.graph.op(id) {
                Op::Axis => self.fresh("i", true),
                _ => {
                    let variable = self.graph.variable(id);
                    self.fresh(&variable.name, matches!(variable.role, Role::Local | Role::Scratch(_)))
                }
            };
            self.texts.insert(id, Text { text, level: ATOM, is_untyped: false });
        }
        self.texts[&id].text.clone()
    }

    /// A size or a shape in full, with the names that its variables and axes have here.
    fn size_text(&self, id: Id) -> String {
        let name_of = |part: Id| self.texts.get(&part).map(|own| own.text.as_str());
        one_line(self.graph, id, name_of, |_| true)
    }

    /// An axis with its bounds, as in `i0 in 0..n`.
    fn range(&mut self, axis: Id) -> String {
        format!("{} in 0..{}", self.name(axis), self.size_text(self.graph.operands(axis)[0]))
    }

    /// A small value with no names for its parts.
    fn inline(&mut self, root: Id) -> String {
        let mut new = self.graph.postorder_within(&[root], |id| !self.texts.contains_key(&id));
        new.retain(|id| !self.texts.contains_key(id));
        for &id in &new {
            let text = self.compose(id);
            self.texts.insert(id, text);
        }
        let text = self.text(root);
        self.texts.retain(|id, _| self.graph.op(*id) == Op::Var || !new.contains(id));
        text
    }

    /// Lets the next axes and values take the names of the earlier ones.
    pub fn forget_values(&mut self) {
        let forgotten = self.texts.extract_if(|id, _| self.graph.op(*id) != Op::Var);
        forgotten.for_each(|(_, text)| _ = self.taken.remove(&text.text));
        self.counts.retain(|stem, _| stem != "i" && stem != "v");
    }

    /// Makes the text of `roots` ready, with a line in `lines` for each part that gets a name.
    pub fn prepare(&mut self, roots: &[Id], lines: &mut Vec<String>) {
        let order = self.graph.postorder_within(roots, |id| !self.texts.contains_key(&id));
        self.all_uses = self.graph.uses(&order);
        self.compose_all(&order, roots, lines);
    }

    fn compose_all(&mut self, order: &[Id], roots: &[Id], lines: &mut Vec<String>) {
        for &id in order {
            if self.texts.contains_key(&id) {
                continue;
            }
            let mut text = self.compose(id);
            let is_table = self.graph.as_constant(id).is_some_and(|constant| constant.is_literal);
            let is_plain =
                matches!(self.graph.op(id), Op::Const | Op::Var | Op::Axis | Op::List | Op::Outcome) && !is_table;
            let uses = self.all_uses.get(&id).map_or(0, |uses| *uses as usize)
                + roots.iter().filter(|root| **root == id).count();
            if !is_plain
                && (uses > 1 || self.named.contains(&id) || text.text.len() > LONGEST_TEXT && !roots.contains(&id))
            {
                let name = self.fresh("v", true);
                let value = std::mem::replace(&mut text.text, name.clone());
                lines.push(format!("{}let {name} = {value};", self.mark(&[id])));
                text.level = ATOM;
            }
            self.texts.insert(id, text);
        }
    }

    /// A prepared value where nothing around it gives it a type.
    pub fn text(&self, id: Id) -> String {
        self.typed(id, !matches!(self.graph.dtype(id), DType::Index | DType::F32), true).text
    }

    /// A prepared value, in a cast if it `needs_type` and has none, and in an `expand` if it is a constant that `needs_shape`.
    fn typed(&self, id: Id, needs_type: bool, needs_shape: bool) -> Text {
        let (mut text, ty) = (self.texts[&id].clone(), self.graph.ty(id));
        let is_expanded = needs_shape && ty.shape != Id::NONE && self.graph.op(id) == Op::Const;
        // A literal inside an `expand` has no neighbour.
        let needs_type = needs_type || is_expanded && !matches!(ty.dtype, DType::Index | DType::F32);
        if needs_type && text.is_untyped {
            text = Text { text: format!("{}({})", ty.dtype, text.text), level: ATOM, is_untyped: false };
        }
        if is_expanded {
            text = Text {
                text: format!("expand({}, {})", text.text, self.size_text(ty.shape)),
                level: ATOM,
                is_untyped: false,
            };
        }
        text
    }

    fn compose(&mut self, id: Id) -> Text {
        let (graph, atom) = (self.graph, |text: String| Text { text, level: ATOM, is_untyped: false });
        let (op, srcs, dtype) = (graph.op(id), graph.operands(id), graph.dtype(id));
        if let Some(number) = graph.number(id) {
            let text = number.text(dtype);
            return Text {
                level: if text.starts_with('-') { Op::PREFIX } else { ATOM },
                text,
                is_untyped: dtype != DType::Bool,
            };
        }
        if let Some(elements) = graph.as_constant(id).filter(|own| own.is_literal).and_then(|own| own.elements.as_ref())
        {
            return atom(table_text(graph, id, elements.bytes()));
        }
        if matches!(op, Op::Var | Op::Axis) {
            return atom(self.name(id));
        }
        let (info, is_constant) = (op.info(), srcs.iter().all(|src| graph.op(*src) == Op::Const));
        let is_t = |place: usize| info.operand(place) == Some(Slot::T);
        let mut typed_by_neighbour = (0..srcs.len()).any(|place| is_t(place) && !self.texts[&srcs[place]].is_untyped);
        let mut operands = Vec::new();
        for (place, &src) in srcs.iter().enumerate() {
            let is_usual = matches!(graph.dtype(src), DType::Index | DType::F32);
            let needs_type = match is_t(place) {
                true => !typed_by_neighbour && (!is_usual || is_constant && op.is_elementwise()),
                false => !is_usual || matches!(op, Op::Cast),
            };
            let needs_shape = !op.is_elementwise() || is_constant && place == 0;
            operands.push(self.typed(src, needs_type, needs_shape));
            typed_by_neighbour |= is_t(place) && needs_type;
        }
        let is_untyped = op.is_elementwise() && info.result == Slot::T && !typed_by_neighbour;
        let wrap = |operand: &Text, least: u8| {
            if operand.level < least { format!("({})", operand.text) } else { operand.text.clone() }
        };
        let list =
            |operands: &[Text]| operands.iter().map(|operand| operand.text.as_str()).collect::<Vec<_>>().join(", ");
        let text = match (op, op.symbol(), &operands[..]) {
            (_, Some((symbol, level)), [only]) => {
                return Text { text: format!("{symbol}{}", wrap(only, ATOM)), level, is_untyped };
            }
            (_, Some((symbol, level)), [a, b]) => {
                let text =
                    format!("{} {symbol} {}", wrap(a, level + u8::from(level == Op::COMPARISON)), wrap(b, level + 1));
                return Text { text, level, is_untyped };
            }
            (Op::List, ..) => format!("[{}]", list(&operands)),
            (Op::Cast, ..) => format!("{dtype}({})", list(&operands)),
            (Op::Outcome, _, [variable, _]) => variable.text.clone(),
            (Op::ToE4m3, ..) => format!("bitcast(f8e4m3({}), u8)", list(&operands)),
            (Op::ToE5m2, ..) => format!("bitcast(f8e5m2({}), u8)", list(&operands)),
            (Op::FromE4m3, ..) => format!("f32(bitcast({}, f8e4m3))", list(&operands)),
            (Op::FromE5m2, ..) => format!("f32(bitcast({}, f8e5m2))", list(&operands)),
            (Op::Bitcast | Op::RawCast, ..) => format!("{}({}, {dtype})", op.name(), list(&operands)),
            (Op::Concat, _, [parts @ .., axis]) => format!("concat([{}], {})", list(parts), axis.text),
            (Op::Ramp | Op::Splat, ..) => format!("{}<{}>({})", op.name(), graph.lanes(id), list(&operands)),
            (Op::Slot | Op::Padded, _, [first, ..]) => first.text.clone(),
            (Op::Register, _, [name, slots, _]) => format!("{}{}", name.text, slots.text.replace("[]", "")),
            (Op::Type, ..) => type_text(graph, id),
            (Op::At, _, [tensor, at, mask]) if graph.is_true(srcs[2]) && mask.level == ATOM => {
                format!("{}{}", wrap(tensor, ATOM), at.text)
            }
            (Op::Load, _, [buffer, at, ..]) if graph.is_true(srcs[2]) => format!("{}[{}]", buffer.text, at.text),
            _ if op.combiner().is_some() && graph.dims(id).is_empty() => {
                let axes = graph.operands(srcs[1]).iter().map(|axis| self.range(*axis));
                format!("{}({} for {})", op.name(), operands[0].text, axes.collect::<Vec<_>>().join(", "))
            }
            _ => format!("{}({})", graph.op_name(id), list(&operands)),
        };
        Text { is_untyped, ..atom(text) }
    }
}
