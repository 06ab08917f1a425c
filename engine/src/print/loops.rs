//! Prints the form of loops.

use super::statements::Writer;
use crate::{Id, Op};

impl Writer<'_> {
    /// The texts of a statement's values, after a `let` for each part that they share.
    fn shared_values(&mut self, roots: &[Id]) -> Vec<String> {
        let graph = self.graph;
        let is_name = |id: Id| matches!(graph.op(id), Op::Var | Op::Axis);
        // These are never worth a `let`.
        let is_short = |id: Id| is_name(id) || matches!(graph.op(id), Op::Register | Op::Padded);
        for id in graph.postorder_within(roots, |id| !is_short(id)).into_iter().filter(|id| is_short(*id)) {
            self.values([id]);
        }
        let mut lets = Vec::new();
        self.printer.prepare(roots, &mut lets);
        lets.iter().for_each(|line| self.line(line));
        let texts = roots.iter().map(|root| self.printer.text(*root)).collect();
        self.mark = self.printer.mark(roots);
        self.printer.texts.retain(|id, _| is_name(*id));
        texts
    }

    fn span(&mut self, span: Id, body: Id) -> String {
        let [first, stop, start, end, size] = self.graph.srcs(span);
        let is_of_points = self.graph.int(size) == Some(1) && !self.graph.reaches(body, stop);
        let [first, start, end, size] = self.values([first, start, end, size]);
        match is_of_points {
            true => format!("{first} in {start}..{end}"),
            false => format!("{first}..{} in {start}..{end} by {size}", self.printer.name(stop)),
        }
    }

    fn range(&mut self, range: Id) -> String {
        let [axis, start, end] = self.values(self.graph.srcs(range));
        format!("{axis} in {start}..{end}")
    }

    fn digits(&self, digits: Id) -> String {
        let text = |digit: &Id| {
            let count = self.graph.int(self.graph.operands(*digit)[0]).filter(|count| *count > 1)?;
            let stride = self.graph.operands(*digit).get(1).and_then(|stride| self.graph.int(*stride));
            let apart =
                stride.filter(|stride| *stride > 1).map_or(String::new(), |stride| format!(" ({stride} apart)"));
            Some(format!("{} {count}{apart}", self.graph.op(*digit).name()))
        };
        let texts: Vec<String> = self.graph.operands(digits).iter().filter_map(text).collect();
        if texts.is_empty() { "one point".into() } else { texts.join(", ") }
    }

    /// The names of the registers in some states.
    fn state_names(&mut self, states: Id) -> String {
        let graph = self.graph;
        let name = |state: &Id| self.printer.name(graph.operands(graph.operands(*state)[0])[0]);
        graph.operands(states).iter().map(name).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn loops(&mut self, id: Id) {
        let graph = self.graph;
        match (graph.op(id), graph.operands(id)) {
            (Op::Seq | Op::Now, parts) => parts.iter().for_each(|part| self.loops(*part)),
            (Op::Kernel, &[threads, spans, body]) => {
                let spans: Vec<String> = graph.operands(spans).iter().map(|span| self.span(*span, body)).collect();
                let unit = match graph.int(threads) {
                    Some(threads @ 1..) => format!("group of {threads}"),
                    _ => "task".into(),
                };
                let head =
                    if spans.is_empty() { format!("one {unit}") } else { format!("a {unit} for {}", spans.join(", ")) };
                self.block(&head, |this| this.loops(body));
            }
            (Op::Blocks, &[span, tail, body]) => {
                let span = self.span(span, body);
                let is_peeled = graph.op(tail) == Op::Remainder || graph.operands(tail).len() > 2;
                let [tail] = self.values([tail]);
                self.block(&if is_peeled { format!("for {span}, {tail}") } else { format!("for {span}") }, |this| {
                    this.loops(body)
                });
            }
            (Op::Serial, &[range, body]) => {
                let head = format!("for {}", self.range(range));
                self.block(&head, |this| this.loops(body));
            }
            (Op::Tile, &[range, digits, body]) => {
                let head = format!("for {} as {}", self.range(range), self.digits(digits));
                self.block(&head, |this| this.loops(body));
            }
            (Op::Fold, &[states, body]) => {
                let first = |state: &Id| self.values([graph.operands(*state)[1]]).concat();
                let firsts = graph.operands(states).iter().map(first).collect::<Vec<_>>().join(", ");
                let head = format!("fold {} = {firsts}", self.state_names(states));
                self.block(&head, |this| this.loops(body));
            }
            (op @ (Op::Stage | Op::GroupStage), &[fill, body]) => {
                self.block(if op == Op::Stage { "stage" } else { "stage in group" }, |this| this.loops(fill));
                self.loops(body);
            }
            (Op::Ahead, &[store]) => self.block("ahead", |this| this.loops(store)),
            // It only moves values between registers.
            (Op::Implemented, &[loops, _]) if graph.operands(loops).is_empty() => {}
            (Op::Implemented, &[loops, code]) => {
                let way =
                    if graph.find(code, Op::MatrixProduct).is_empty() { "by shuffles" } else { "by matrix_product" };
                self.block(way, |this| this.loops(loops));
            }
            (Op::JoinLanes, &[states, ..]) => {
                let line = format!("join {} across lanes;", self.state_names(states));
                self.line(&line);
            }
            (Op::JoinThreads, &[rows, count, ..]) => {
                let line = format!(
                    "join {} across {} threads;",
                    self.state_names(graph.operands(rows)[0]),
                    self.values([count])[0]
                );
                self.line(&line);
            }
            (Op::Update, sets) => {
                let (registers, values): (Vec<Id>, Vec<Id>) =
                    sets.iter().map(|set| graph.srcs::<2>(*set)).map(|[a, b]| (a, b)).unzip();
                let texts = self.shared_values(&[registers, values].concat());
                let (registers, values) = texts.split_at(sets.len());
                self.line(&format!("{} = {};", registers.join(", "), values.join(", ")));
            }
            (Op::Store, &[buffer, position, value, mask]) => {
                let texts = self.shared_values(&[buffer, position, value, mask]);
                let condition = if graph.is_true(mask) { String::new() } else { format!(" if {}", texts[3]) };
                self.line(&format!("{}[{}] = {}{condition};", texts[0], texts[1], texts[2]));
            }
            _ => {
                let [text] = self.values([id]);
                self.line(&format!("{text};"));
            }
        }
    }
}
