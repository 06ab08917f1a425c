//! Prints the `for` loops of a tensor program, and its launches of hand-written kernels.

use super::{ATOM, Printer, Text, name_text};
use crate::{Id, Nesting, Op};

impl Printer<'_> {
    /// As [`Printer::prepare`], for values among which there may be loops and launches.
    pub(super) fn prepare_tensors(&mut self, roots: &[Id], lines: &mut Vec<String>) {
        let graph = self.graph;
        let nesting = Nesting::new(graph, roots);
        let order = graph.postorder(roots);
        // What a loop reads from outside gets a name there.
        for &id in &order {
            let is_outside = |src: &&Id| nesting.home(**src) < nesting.home(id) && graph.op(id) != Op::Carried;
            self.named.extend(graph.operands(id).iter().filter(is_outside).filter(|src| !graph.dims(**src).is_empty()));
        }
        self.all_uses = graph.uses(&order);
        // What a loop hands on is counted again as a root of its body.
        for carried in order.iter().filter(|id| graph.op(**id) == Op::Carried) {
            self.all_uses.entry(graph.operands(*carried)[2]).and_modify(|uses| *uses -= 1);
        }
        self.block(&nesting, None, roots, lines);
    }

    fn block(&mut self, nesting: &Nesting, home: Option<u64>, roots: &[Id], lines: &mut Vec<String>) {
        let graph = self.graph;
        let mut order = graph.postorder_within(roots, |id| !self.texts.contains_key(&id));
        order.retain(|id| nesting.home(*id) == home && graph.op(*id) != Op::Carried);
        let mut done = 0;
        for (place, &id) in order.iter().enumerate() {
            if matches!(graph.op(id), Op::ForLoop | Op::Launched) && !self.texts.contains_key(&id) {
                self.compose_all(&order[done..place], roots, lines);
                if graph.op(id) == Op::ForLoop {
                    self.for_loop(nesting, id, lines)
                } else {
                    self.launch(id, lines)
                }
                self.set_text(id, String::new());
                done = place + 1;
            }
        }
        self.compose_all(&order[done..], roots, lines);
    }

    fn set_text(&mut self, id: Id, text: String) {
        self.texts.insert(id, Text { text, level: ATOM, is_untyped: false });
    }

    fn for_loop(&mut self, nesting: &Nesting, id: Id, lines: &mut Vec<String>) {
        let graph = self.graph;
        let (&[counter, start, end], carried) = graph.operands(id).split_first_chunk().expect("a loop has a range");
        let carried: Vec<[Id; 3]> = carried.iter().map(|own| graph.srcs(*own)).collect();
        for &[variable, first, _] in &carried {
            lines.push(format!("let mut {} = {};", self.name(variable), self.typed(first, true, true).text));
        }
        lines.push(format!("for {} in {}..{} {{", self.name(counter), self.text(start), self.text(end)));
        let nexts: Vec<Id> = carried.iter().map(|own| own[2]).collect();
        let mut body = Vec::new();
        self.block(nesting, Some(graph.node(counter).arg), &nexts, &mut body);
        let mut values: Vec<String> = nexts.iter().map(|next| self.typed(*next, true, true).text).collect();
        // All change at once.
        for value in values.iter_mut().filter(|_| carried.len() > 1) {
            let name = self.fresh("v", true);
            body.push(format!("let {name} = {};", std::mem::replace(value, name.clone())));
        }
        body.extend(carried.iter().zip(values).map(|(own, value)| format!("{} = {value};", self.name(own[0]))));
        lines.extend(body.iter().map(|line| format!("    {line}")));
        lines.push("}".into());
    }

    fn launch(&mut self, id: Id, lines: &mut Vec<String>) {
        let graph = self.graph;
        let launch = graph.launch_of(id);
        let mut arguments = vec![name_text(&launch.name)];
        let mut written = Vec::new();
        for &operand in graph.operands(id) {
            if let (Op::Carried, &[variable, first, _]) = (graph.op(operand), graph.operands(operand)) {
                written.push(self.name(variable));
                arguments.push(self.text(first));
            } else {
                arguments.push(self.text(operand));
            }
        }
        let names = if let [only] = &written[..] { only.clone() } else { format!("({})", written.join(", ")) };
        let function = if launch.is_for_all { "forall" } else { "launch" };
        lines.push(format!("let {names} = {function}({});", arguments.join(", ")));
    }
}
