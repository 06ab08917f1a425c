//! Equality saturation on egg's e-graph, bounded by fuel.
//!
//! egg keeps the classes and their congruence. For each round of matching they are laid out as a [`Graph`] in which
//! the nodes of a class stand together, so the matcher that rewrites greedily also searches here.

use super::extract::{self, Costs};
use super::search::{Outcome, Reader, Search, Union};
use super::{Fuel, Kind, Log, Math, Rewriter, RuleRef, RuleSet, Stop};
use crate::{Facts, Graph, Id, Node, Op, Result, Type, bail};
use egg::{Analysis, DidMerge, EGraph, Language};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A [`Node`] with egg's ids. A value that the e-graph does not look into is a variable, numbered by its own id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ENode {
    pub op: Op,
    pub ty: Type,
    pub arg: u64,
    pub srcs: SmallVec<[egg::Id; 4]>,
}

impl ENode {
    pub(super) fn to_node(&self, id: impl Fn(egg::Id) -> Id) -> Node {
        Node { op: self.op, ty: self.ty, arg: self.arg, srcs: self.srcs.iter().map(|src| id(*src)).collect() }
    }
}

impl Language for ENode {
    type Discriminant = Op;

    fn discriminant(&self) -> Op {
        self.op
    }

    fn matches(&self, other: &Self) -> bool {
        (self.op, self.ty, self.arg, self.srcs.len()) == (other.op, other.ty, other.arg, other.srcs.len())
    }

    fn children(&self) -> &[egg::Id] {
        &self.srcs
    }

    fn children_mut(&mut self) -> &mut [egg::Id] {
        &mut self.srcs
    }
}

#[derive(Default)]
pub struct Knowledge {
    leaves: FxHashMap<u64, Facts>,
    is_contradicted: bool,
}

impl Analysis<ENode> for Knowledge {
    /// The facts, the bits of a constant, and how often the facts may still improve.
    type Data = (Facts, Option<u64>, u8);

    fn make(egraph: &mut EGraph<ENode, Self>, node: &ENode, _: egg::Id) -> Self::Data {
        let facts = match node.op {
            Op::Var => egraph.analysis.leaves[&node.arg],
            _ => Facts::of_node(&node.to_node(|id| Id(usize::from(id) as u32)), |id| egraph[id.index().into()].data.0),
        };
        (facts, (node.op == Op::Const).then_some(node.arg), 8)
    }

    fn merge(&mut self, a: &mut Self::Data, b: Self::Data) -> DidMerge {
        let facts = a.0.both(&b.0);
        self.is_contradicted |= facts.is_none() || a.1.zip(b.1).is_some_and(|(a, b)| a != b);
        // Around a cycle, bounds could creep inwards for billions of steps.
        let (facts, constant) = (facts.filter(|_| a.2 > 0).unwrap_or(a.0), a.1.or(b.1));
        let changed = DidMerge((facts, constant) != (a.0, a.1), (facts, constant) != (b.0, b.1));
        *a = (facts, constant, a.2 - u8::from(facts != a.0));
        changed
    }
}

/// egg times this for its log, on a clock that takes up to 200 ms to calibrate. A stopped clock serves as well.
pub(super) fn rebuild<A: Analysis<ENode>>(egraph: &mut EGraph<ENode, A>) {
    quanta::with_clock(&quanta::Clock::mock().0, || egraph.rebuild());
}

/// An e-graph of elementwise values.
pub struct Saturation {
    pub egraph: EGraph<ENode, Knowledge>,
    /// The class of each value that was added.
    classes: FxHashMap<Id, egg::Id>,
    own_ops: Vec<&'static crate::OwnOp>,
    /// For a trace.
    search: Option<Search>,
    /// With a search, each node as it was added, and the union that added it.
    added: Vec<(ENode, Option<usize>)>,
}

/// The classes of an e-graph, laid out for the matcher. The first node of each class is its cheapest as a tree.
pub struct View {
    pub graph: Graph,
    /// The class of each node of `graph` that egg knows.
    classes: Vec<Option<egg::Id>>,
    heads: Vec<Id>,
}

impl Saturation {
    /// An e-graph of `roots`, down to the first values that are not elementwise.
    pub fn new(graph: &Graph, roots: &[Id]) -> Self {
        let egraph = EGraph::default();
        let own_ops = graph.own_ops.clone();
        let mut this = Saturation { egraph, classes: FxHashMap::default(), own_ops, search: None, added: Vec::new() };
        for id in graph.postorder_within(roots, |id| graph.op(id).is_elementwise()) {
            let Node { op, ty, arg, srcs } = graph.node(id);
            let node = if op.is_elementwise() || *op == Op::Const {
                ENode { op: *op, ty: *ty, arg: *arg, srcs: srcs.iter().map(|src| this.classes[src]).collect() }
            } else {
                this.egraph.analysis.leaves.insert(id.0.into(), *graph.facts(id));
                ENode { op: Op::Var, ty: *ty, arg: id.0.into(), srcs: SmallVec::new() }
            };
            this.classes.insert(id, this.egraph.add(node));
        }
        rebuild(&mut this.egraph);
        this
    }

    pub fn class(&self, id: Id) -> egg::Id {
        self.classes[&id]
    }

    pub fn view(&self) -> View {
        let mut classes: Vec<_> = self.egraph.classes().collect();
        classes.sort_by_key(|class| class.id);
        let slots = classes.last().map_or(0, |class| usize::from(class.id) + 1);
        let (mut heads, mut best, mut next) = (vec![Id::NONE; slots], vec![(u64::MAX, 0); slots], 0);
        for class in &classes {
            (heads[usize::from(class.id)], next) = (Id(next), next + class.nodes.len() as u32);
        }
        let mut improved = true;
        while std::mem::take(&mut improved) {
            for class in &classes {
                for (place, node) in class.nodes.iter().enumerate() {
                    let own = extract::size(node.op);
                    let size = node.srcs.iter().fold(own, |size, src| size.saturating_add(best[usize::from(*src)].0));
                    let is_known = node.srcs.iter().all(|src| best[usize::from(*src)].0 < u64::MAX);
                    if is_known && size.min(u64::MAX - 1) < best[usize::from(class.id)].0 {
                        (best[usize::from(class.id)], improved) = ((size.min(u64::MAX - 1), place), true);
                    }
                }
            }
        }
        let mut view = View { graph: Graph::default(), classes: Vec::new(), heads };
        view.graph.own_ops = self.own_ops.clone();
        for class in classes {
            let (first, head) = (best[usize::from(class.id)].1, view.head(class.id));
            for place in [first].into_iter().chain((0..class.nodes.len()).filter(|place| *place != first)) {
                view.graph.append(class.nodes[place].to_node(|src| view.heads[usize::from(src)]), class.data.0);
                view.graph.classes.push((head, class.nodes.len() as u32));
                view.classes.push(Some(class.id));
            }
        }
        view
    }

    /// Adds to egg a term that a rule built in a view.
    fn import(&mut self, view: &mut View, root: Id) -> egg::Id {
        view.classes.resize(view.graph.size(), None);
        for id in view.graph.postorder_within(&[root], |id| view.classes[id.index()].is_none()) {
            let Node { op, ty, arg, srcs } = view.graph.node(id);
            if view.classes[id.index()].is_none() {
                let srcs = srcs.iter().filter_map(|src| view.classes[src.index()]).collect();
                let node = ENode { op: *op, ty: *ty, arg: *arg, srcs };
                self.added.extend(self.search.as_ref().map(|search| (node.clone(), Some(search.unions.len()))));
                view.classes[id.index()] = Some(self.egraph.add(node));
            }
        }
        view.classes[root.index()].expect("it was just added")
    }

    /// Applies `rules` until nothing changes or the fuel runs out.
    pub fn run(&mut self, rules: &RuleSet, math: Math, fuel: Fuel, log: Option<&mut Log>) -> Result<Stop> {
        // One inexact union would spread to all that equals either side.
        let mut rewriter = Rewriter::new(rules, if math == Math::Fast { math } else { Math::Strict });
        let mut greedy = Rewriter::new(rules, if math == Math::Fast { math } else { Math::Strict });
        let most_nodes = self.egraph.total_size().saturating_add(fuel.nodes);
        (rewriter.matcher.fuel, rewriter.log) = (fuel.terms, log);
        for _ in 0..fuel.rounds {
            let (mut view, mut equal) = (self.view(), Vec::<(Option<RuleRef>, Id, Id)>::new());
            let known = view.graph.size();
            let most_in_view = known.saturating_add(fuel.nodes.saturating_mul(4));
            greedy.restart(known);
            for head in view.roots(self.classes.values().map(|class| self.egraph.find(*class))) {
                if view.graph.size() > most_in_view {
                    break;
                }
                let members: SmallVec<[Id; 4]> = view.graph.members(head).map(|member| member.0).collect();
                equal.extend(members.iter().find_map(|member| view.graph.fold(*member)).map(|new| (None, head, new)));
                let takes = |set: &super::Set| matches!(set.kind, Kind::Rules | Kind::Explore);
                rewriter.each(&mut view.graph, head, takes, |rule, new| {
                    equal.extend((new != head).then_some((Some(rule), head, new)));
                    (new.index() > most_in_view).then_some(())
                });
            }
            let (mut changed, mut names) = (false, Vec::new());
            let mut terms = FxHashMap::default();
            for (rule, old, new) in equal {
                if self.egraph.total_size() >= most_nodes || greedy.terms_tried > fuel.terms {
                    break;
                }
                // Only a result's simplest form is added, so that the steps on the way cost no fuel.
                greedy.fuel = fuel.nodes;
                let new = greedy.rewrite(&mut view.graph, new).inspect_err(|_| greedy.restart(known)).unwrap_or(new);
                if view.is_elementwise(new) {
                    let name = rule.map_or("fold", |rule| rule.set.rules[rule.number].name);
                    let [old_class, new_class] = [old, new].map(|id| self.import(&mut view, id));
                    let is_new = self.egraph.union(old_class, new_class);
                    if let Some(search) = self.search.as_mut().filter(|_| is_new) {
                        let reader = Reader { graph: &view.graph, outside: &|id| view.outside(id), stand_in: &|id| id };
                        let [before, after] = [old, new].map(|id| search.term(&reader, id, &mut terms));
                        search.unions.push(Union { rule, before, after });
                    }
                    rewriter.log.iter_mut().for_each(|log| log.unions.extend(rule.filter(|_| is_new)));
                    changed |= is_new;
                    self.check(&[name])?;
                    names.extend((!names.contains(&name)).then_some(name));
                }
            }
            self.own_ops.clone_from(&view.graph.own_ops);
            rebuild(&mut self.egraph);
            self.check(&names)?;
            let has_tried_too_many = rewriter.matcher.fuel == 0 || greedy.terms_tried > fuel.terms;
            match changed {
                _ if self.egraph.total_size() >= most_nodes => return Ok(Stop::Nodes),
                false => return Ok(if has_tried_too_many { Stop::Terms } else { Stop::Saturated }),
                true => {}
            }
        }
        Ok(Stop::Rounds)
    }

    fn record_in(&mut self, search: Search) {
        self.search = Some(search);
        self.added = self.egraph.classes().flat_map(|class| &class.nodes).map(|node| (node.clone(), None)).collect();
    }

    /// The record, with the classes of the last view.
    fn into_search(self, view: &View, roots: &[Id], outcomes: Vec<Outcome>) -> Option<Search> {
        let mut search = self.search?;
        let mut unions = FxHashMap::default();
        for (node, union) in &self.added {
            unions.entry(node.to_node(|class| view.head(self.egraph.find(class)))).or_insert(*union);
        }
        let union_of = |member: Id| unions.get(view.graph.node(member)).copied().flatten();
        let reader = Reader { graph: &view.graph, outside: &|id| view.outside(id), stand_in: &|id| id };
        search.note_classes(&reader, (0..).map(Id).zip(outcomes), roots, union_of, &mut FxHashMap::default());
        Some(search)
    }

    fn check(&self, suspects: &[&str]) -> Result<()> {
        if self.egraph.analysis.is_contradicted {
            bail!("the rule `{}` is wrong: it made two values equal that cannot be", suspects.join("` or `"));
        }
        Ok(())
    }
}

impl View {
    pub fn head(&self, class: egg::Id) -> Id {
        self.heads[usize::from(class)]
    }

    /// The value that a variable stands for.
    fn outside(&self, id: Id) -> Option<Id> {
        let node = self.graph.node(id);
        (node.op == Op::Var).then_some(Id(node.arg as u32))
    }

    /// The classes to match at: all but constants, and the sums that only rules made and only sums use.
    fn roots(&self, given: impl Iterator<Item = egg::Id>) -> Vec<Id> {
        let graph = &self.graph;
        let mut is_root: Vec<bool> = graph.nodes.iter().map(|node| !node.is_sum()).collect();
        let used = graph.nodes.iter().filter(|node| !node.is_sum()).flat_map(|node| node.srcs.iter().copied());
        used.chain(given.map(|class| self.head(class))).for_each(|id| is_root[id.index()] = true);
        let is_head = |id: &Id| graph.class(*id) == *id && is_root[id.index()] && graph.op(*id) != Op::Const;
        (0..graph.size() as u32).map(Id).filter(is_head).collect()
    }

    /// Whether a rule's result holds only nodes that the e-graph can.
    fn is_elementwise(&self, root: Id) -> bool {
        let is_new = |id: Id| id.index() >= self.graph.classes.len();
        let fits = |id: Id| self.graph.op(id).is_elementwise() || self.graph.op(id) == Op::Const;
        self.graph.postorder_within(&[root], is_new).into_iter().all(|id| !is_new(id) || fits(id))
    }
}

/// The cheapest form of `root` that saturation finds, and never a dearer one than it has.
///
/// Only elementwise values on scalars enter the e-graph. Loads, reductions and statements keep their places.
pub fn saturate(
    graph: &mut Graph,
    root: Id,
    rules: &RuleSet,
    math: Math,
    costs: &Costs,
    fuel: Fuel,
    mut log: Option<&mut Log>,
) -> Result<Id> {
    let is_open = |graph: &Graph, id: Id| graph.op(id).is_elementwise() && graph.ty(id).shape == Id::NONE;
    let order = graph.postorder(&[root]);
    let operands = order.iter().filter(|id| !is_open(graph, **id)).flat_map(|id| graph.operands(*id));
    let roots: Vec<Id> = operands.copied().chain([root]).filter(|id| is_open(graph, *id)).collect();
    if roots.is_empty() {
        return Ok(root);
    }
    let mut saturation = Saturation::new(graph, &roots);
    if let Some(search) = log.as_ref().and_then(|log| log.new_search(root)) {
        saturation.record_in(search);
    }
    let stop = saturation.run(rules, math, fuel, log.as_deref_mut())?;
    log.iter_mut().for_each(|log| log.stops.push(stop));
    let view = saturation.view();
    graph.own_ops.clone_from(&view.graph.own_ops);
    let heads: Vec<Id> = roots.iter().map(|id| view.head(saturation.egraph.find(saturation.class(*id)))).collect();
    let mut outcomes = Vec::new();
    let chosen = extract::extract(&view.graph, &heads, costs, graph, saturation.search.as_ref().map(|_| &mut outcomes));
    // A class can hold a term that reads more than its root did, such as a counter from outside its loop.
    let leaves = |graph: &Graph, id| graph.postorder_within(&[id], |id| graph.op(id).is_elementwise());
    let stays_in_scope = |(old, new): &(Id, Id)| {
        let before = leaves(graph, *old);
        leaves(graph, *new)
            .iter()
            .all(|id| graph.op(*id).is_elementwise() || graph.op(*id) == Op::Const || before.contains(id))
    };
    let better: FxHashMap<Id, Id> =
        roots.into_iter().zip(chosen).filter(|pair| pair.0 != pair.1).filter(stays_in_scope).collect();
    let mut done = FxHashMap::default();
    for id in order {
        let mut new = id;
        for part in better.get(&id).map_or(vec![id], |chosen| leaves(graph, *chosen)) {
            let is_leaf = part != id && !graph.op(part).is_elementwise();
            let srcs: SmallVec<[Id; 4]> =
                graph.operands(part).iter().map(|src| *done.get(src).unwrap_or(src)).collect();
            new = if is_leaf {
                *done.get(&part).unwrap_or(&part)
            } else {
                graph.again(part, &srcs).expect("equal values have one type")
            };
            done.entry(part).or_insert(new);
        }
        done.insert(id, new);
    }
    let is_taken = extract::cost(graph, done[&root], costs) < extract::cost(graph, root, costs);
    if let Some((log, search)) = log.zip(saturation.into_search(&view, &heads, outcomes)) {
        log.searches.push(Search { stop, is_taken, ..search });
    }
    Ok(if is_taken { done[&root] } else { root })
}
