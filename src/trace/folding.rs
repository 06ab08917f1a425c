//! Folds a graph's nodes into boxes: one for each node, for each kernel, or for each layer at some depth.

use super::formulas::unique;
use super::graphs::{Node, shortened};
use super::layout::{Layouts, Point};
use rustc_hash::FxHashMap;
use serde::Serialize;
use upat_planner::Lowered;

/// How deep the layers of a model are looked into.
const DEEPEST_LAYER: usize = 6;
const LONGEST_TITLE: usize = 64;
/// The page's sizes, in pixels.
const CHARACTER_WIDTH: f64 = 7.6;
const LINE_HEIGHT: u32 = 16;
const PADDING: u32 = 12;

#[derive(Serialize)]
pub struct Folding {
    name: String,
    boxes: Vec<Group>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
struct Group {
    members: Vec<usize>,
    lines: Vec<String>,
    centre: Point,
    size: [u32; 2],
}

/// From which box and to which, and its bends. The edges into a box are in the order of its operands.
type Edge = (usize, usize, Vec<Point>);

/// The nodes that have one key are folded, under its title.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    title: String,
    /// Tells apart the runs of one kernel.
    runs: Vec<usize>,
}

/// The members of each box and its title, if it is folded. A box stands where its last member does.
fn grouped(nodes: &[Node], key: impl Fn(&Node) -> Option<Key>) -> Vec<(Vec<usize>, Option<String>)> {
    let mut folded = FxHashMap::<Key, Vec<usize>>::default();
    let mut groups = Vec::new();
    for (place, node) in nodes.iter().enumerate() {
        match key(node) {
            Some(key) => folded.entry(key).or_default().push(place),
            None => groups.push((vec![place], None)),
        }
    }
    groups.extend(folded.into_iter().map(|(key, members)| (members, Some(key.title))));
    groups.sort_by_key(|group| group.0.last().copied());
    groups
}

struct Folder<'a> {
    lowered: &'a Lowered,
    nodes: &'a [Node],
    layouts: Layouts,
    foldings: Vec<Folding>,
}

impl Folder<'_> {
    fn lines(&self, members: &[usize], title: Option<String>) -> Vec<String> {
        let last = &self.nodes[members[members.len() - 1]];
        let origin = || self.lowered.graph.origins()[*last.origins.first()?].label();
        let lines = match title {
            Some(title) => [title, last.shape.clone(), format!("{} folded", members.len())],
            None => [last.title.clone(), last.shape.clone(), origin().unwrap_or_default()],
        };
        lines.into_iter().filter(|line| !line.is_empty()).map(|line| shortened(line, LONGEST_TITLE)).collect()
    }

    fn add(&mut self, name: String, groups: Vec<(Vec<usize>, Option<String>)>) {
        let mut box_of = vec![0; self.nodes.len()];
        for (place, group) in groups.iter().enumerate() {
            group.0.iter().for_each(|member| box_of[*member] = place);
        }
        let mut ends = Vec::new();
        let mut boxes = Vec::new();
        for (to, (members, title)) in groups.into_iter().enumerate() {
            let inputs = members.iter().flat_map(|member| &self.nodes[*member].inputs).map(|input| box_of[*input]);
            let inputs = if title.is_some() { unique(inputs) } else { inputs.collect() };
            ends.extend(inputs.into_iter().filter(|from| *from != to).map(|from| [from, to]));
            let lines = self.lines(&members, title);
            let longest = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
            let size =
                [(longest as f64 * CHARACTER_WIDTH) as u32 + PADDING, lines.len() as u32 * LINE_HEIGHT + PADDING];
            boxes.push(Group { members, lines, centre: [0, 0], size });
        }
        let sizes: Vec<[u32; 2]> = boxes.iter().map(|group| group.size).collect();
        let layout = self.layouts.of(&sizes, &ends);
        boxes.iter_mut().zip(layout.centres).for_each(|(group, centre)| group.centre = centre);
        let edges = ends.into_iter().zip(layout.bends).map(|([from, to], bends)| (from, to, bends)).collect();
        self.foldings.push(Folding { name, boxes, edges });
    }

    /// An op that several kernels have a part in gets a box that names them all. If those follow each other, it takes
    /// their other ops too.
    fn add_kernels(&mut self, kernels: &[String]) {
        let mut of_formulas = FxHashMap::<usize, Vec<usize>>::default();
        for (run, step) in self.lowered.steps.iter().enumerate() {
            step.formulas.clone().for_each(|formula| of_formulas.entry(formula).or_default().push(run));
        }
        let runs_of = |node: &Node| {
            let mut runs =
                unique(node.formulas.iter().filter_map(|formula| of_formulas.get(formula)).flatten().copied());
            runs.sort();
            runs
        };
        let mut rows: Vec<Vec<usize>> = self.nodes.iter().map(runs_of).collect();
        rows.retain(|runs| runs.len() > 1 && runs[runs.len() - 1] - runs[0] + 1 == runs.len());
        rows.sort_by_key(|runs| std::cmp::Reverse(runs.len()));
        rows.dedup();
        let key = |node: &Node| {
            let own = runs_of(node);
            let row = rows.iter().find(|row| !own.is_empty() && own.iter().all(|run| row.contains(run)));
            let runs = row.cloned().unwrap_or(own);
            let title = runs.iter().map(|run| kernels[*run].as_str()).collect::<Vec<_>>().join(", ");
            (!runs.is_empty()).then_some(Key { title, runs })
        };
        let groups = grouped(self.nodes, key);
        if groups.iter().any(|group| group.1.is_some()) {
            self.add("by kernel".into(), groups);
        }
    }

    /// A depth is left out unless it has several layers, and more boxes than the one before.
    fn add_layers(&mut self) {
        let origins = self.lowered.graph.origins();
        let mut counts = Vec::new();
        for depth in 1..=DEEPEST_LAYER {
            let key = |node: &Node| {
                let layer = &origins[*node.origins.first()?].layer;
                let title = layer.split('/').take(depth).collect::<Vec<_>>().join("/");
                (!title.is_empty()).then_some(Key { title, runs: Vec::new() })
            };
            let groups = grouped(self.nodes, key);
            let layers = groups.iter().filter(|group| group.1.is_some()).count();
            let says_more = groups.len() > counts.last().copied().unwrap_or(0) && groups.len() < self.nodes.len();
            let is_one_wrapper = layers == 1 && groups.iter().any(|group| group.0.len() * 10 > self.nodes.len() * 9);
            if layers > 0 && says_more && !is_one_wrapper {
                counts.push(groups.len());
                self.add(format!("by layer {}", counts.len()), groups);
            }
        }
    }
}

/// Each way to fold these nodes. `kernels` has the name of each run's kernel.
pub fn all(lowered: &Lowered, kernels: &[String], nodes: &[Node]) -> Vec<Folding> {
    let mut folder = Folder { lowered, nodes, layouts: Layouts::default(), foldings: Vec::new() };
    folder.add("unfolded".into(), grouped(nodes, |_| None));
    if nodes.iter().all(|node| node.run.is_none()) {
        folder.add_kernels(kernels);
    }
    folder.add_layers();
    folder.foldings
}
