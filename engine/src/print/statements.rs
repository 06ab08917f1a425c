//! Prints the later stages, which are statements, in the style of the notation.

use super::{Listing, Printer, type_text};
use crate::{Graph, Id, Mark, Op, Role, Space};

/// The text of a tree of statements. Its loops must have been put in [`order`](crate::order).
pub fn statements(graph: &Graph, root: Id) -> Listing {
    let mut writer = Writer::new(graph);
    let buffers: Vec<Id> =
        graph.find(root, Op::Var).into_iter().filter(|id| graph.variable(*id).role != Role::Local).collect();
    let (scratch, given): (Vec<Id>, Vec<Id>) =
        buffers.iter().partition(|id| matches!(graph.variable(**id).role, Role::Scratch(_)));
    // Types are printed with the dimensions' own names, so nothing else may take those.
    let sizes: Vec<Id> = buffers.iter().flat_map(|id| graph.dims(*id)).chain(&given).copied().collect();
    let is_dim = |id: &Id| graph.op(*id) == Op::Var && graph.variable(*id).role == Role::Dim;
    for id in graph.postorder(&sizes).into_iter().filter(is_dim).chain(given) {
        writer.printer.name(id);
    }
    for id in scratch {
        let space = match graph.variable(id).role {
            Role::Scratch(Space::Private) => "private",
            Role::Scratch(Space::Group) => "group",
            _ => "global",
        };
        let line = format!("{space} {}: {};", writer.printer.name(id), type_text(graph, id));
        writer.line(&line);
    }
    writer.statement(root);
    Listing { names: writer.printer.names(|_| true), ..writer.listing }
}

pub(super) struct Writer<'a> {
    pub graph: &'a Graph,
    pub printer: Printer<'a>,
    pub listing: Listing,
    /// What the next line starts with.
    pub mark: String,
    depth: usize,
    is_in_section: bool,
}

impl<'a> Writer<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let printer = Printer::new(graph);
        Writer { graph, printer, listing: Listing::default(), mark: String::new(), depth: 0, is_in_section: false }
    }

    pub fn line(&mut self, line: &str) {
        let mark = std::mem::take(&mut self.mark);
        self.listing.text += &format!("{:1$}{mark}{line}\n", "", self.depth * 4);
    }

    pub fn values<const N: usize>(&mut self, ids: [Id; N]) -> [String; N] {
        let mut lets = Vec::new();
        let order = self.graph.postorder(&ids);
        // Shared values have their own statements already, so each part is made ready by itself and gets no name.
        order.into_iter().for_each(|id| self.printer.prepare(&[id], &mut lets));
        ids.map(|id| self.printer.text(id))
    }

    pub fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    /// Each formula and each kernel is a section. The host's loops lie around those.
    fn statement(&mut self, id: Id) {
        let op = self.graph.op(id);
        if !self.graph.is_marking() || self.is_in_section || matches!(op, Op::Seq | Op::Loop | Op::Function) {
            return self.write(id);
        }
        self.listing.text.push(Mark::SECTION);
        self.is_in_section = true;
        self.write(id);
        self.is_in_section = false;
        let has_own_names = matches!(op, Op::Define | Op::EachPoint);
        self.listing.sections.push(if has_own_names { self.printer.names(|op| op != Op::Var) } else { Vec::new() });
    }

    fn write(&mut self, id: Id) {
        let graph = self.graph;
        match (graph.op(id), graph.operands(id)) {
            (Op::Seq, statements) => statements.iter().for_each(|statement| self.statement(*statement)),
            (Op::Define, &[tensor, axes, value]) => {
                self.printer.forget_values();
                let ranges = graph.operands(axes).iter().map(|axis| match graph.operands(*axis) {
                    [_] => self.printer.range(*axis),
                    _ => "0".into(),
                });
                let (ranges, mut lines) = (ranges.collect::<Vec<_>>().join(", "), Vec::new());
                let head = format!("{}[{ranges}] =", self.printer.name(tensor));
                self.printer.prepare(&[value], &mut lines);
                lines.push(self.printer.mark(&[value]) + &self.printer.text(value));
                self.block(&head, |this| lines.iter().for_each(|line| this.line(line)));
            }
            (Op::EachPoint, &[axes, job]) => {
                self.printer.forget_values();
                let range = |axis: &Id| self.printer.range(*axis);
                let ranges = graph.operands(axes).iter().map(range).collect::<Vec<_>>().join(", ");
                let mut lines = Vec::new();
                self.printer.prepare(&[job], &mut lines);
                lines.push(self.printer.mark(&[job]) + &self.printer.text(job));
                self.block(&format!("each [{ranges}]"), |this| lines.iter().for_each(|line| this.line(line)));
            }
            (Op::Launched, operands) => {
                let operands: Vec<String> = operands.iter().map(|operand| self.values([*operand]).concat()).collect();
                self.line(&format!(
                    "launch({}, {});",
                    super::name_text(&graph.launch_of(id).name),
                    operands.join(", ")
                ));
            }
            (Op::Kernel, _) => self.loops(id),
            (Op::Exec, &[task, tasks, body]) => {
                let [task, tasks] = self.values([task, tasks]);
                self.block(&format!("exec {task} in 0..{tasks}"), |this| this.statement(body));
            }
            (Op::Loop, &[counter, start, end, step, body]) => {
                let [counter, start, end, step] = self.values([counter, start, end, step]);
                let step = if step == "1" || step.ends_with("(1)") { String::new() } else { format!(" step {step}") };
                self.block(&format!("for {counter} in {start}..{end}{step}"), |this| this.statement(body));
            }
            (op @ (Op::If | Op::While), &[condition, body]) => {
                let ([condition], word) = (self.values([condition]), if op == Op::If { "if" } else { "while" });
                self.block(&format!("{word} {condition}"), |this| this.statement(body));
            }
            (Op::Launch, &[groups, threads, body]) => {
                let [groups, threads] = self.values([groups, threads]);
                self.block(&format!("launch {groups} groups of {threads}"), |this| this.statement(body));
            }
            (Op::Function, &[name, body, ref params @ ..]) => {
                let params: Vec<String> =
                    params.iter().map(|param| self.printer.name(graph.operands(*param)[0])).collect();
                let head = format!("fn {}({})", self.printer.name(name), params.join(", "));
                self.block(&head, |this| this.statement(body));
            }
            (Op::Atomic, &[old, buffer, position, new, statements]) => {
                let [old, buffer, position] = self.values([old, buffer, position]);
                self.block(&format!("atomic {old} = {buffer}[{position}], replaced by"), |this| {
                    this.statement(statements);
                    let [new] = this.values([new]);
                    this.line(&new);
                });
            }
            (op @ (Op::Declare | Op::Assign), &[local, value]) => {
                let [name, value] = self.values([local, value]);
                let ty = type_text(graph, local);
                self.mark = self.printer.mark(&[id]);
                self.line(&if op == Op::Declare {
                    format!("let {name}: {ty} = {value};")
                } else {
                    format!("{name} = {value};")
                });
            }
            (Op::Store, &[buffer, position, value, mask]) => {
                let [buffer, position, value, condition] = self.values([buffer, position, value, mask]);
                let condition = if graph.is_true(mask) { String::new() } else { format!(" if {condition}") };
                self.mark = self.printer.mark(&[id]);
                self.line(&format!("{buffer}[{position}] = {value}{condition};"));
            }
            _ => {
                let [text] = self.values([id]);
                self.line(&format!("{text};"));
            }
        }
    }
}
