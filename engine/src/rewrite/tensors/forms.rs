//! The e-graph of tensors.
//!
//! egg keeps the classes and their congruence. Rules match and build in a copy of the program's graph, at whose end
//! the classes are laid out anew for each round, with the forms of a value side by side and the oldest first.
//!
//! Parameters, constants, sizes and lists stay outside and keep their ids, so shapes mean the same in each round.
//! Nothing is cheaper than such a leaf, so it stands alone for all that equals it.

use super::super::saturate::{ENode, rebuild};
use crate::{Graph, Group, Id, Node, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::ops::Range;

/// A node as it was added.
struct Entry {
    node: ENode,
    class: egg::Id,
    /// Its id in the working graph at that time.
    made_as: Id,
    /// The value of the program that it comes from.
    origin: Id,
    /// Its id in the present layout, if it has one, and what stands there for its class.
    member: Option<Id>,
    head: Option<Id>,
}

/// What the present layout has for one of egg's classes.
#[derive(Clone, Copy, Default)]
struct Class {
    head: Option<Id>,
    /// How many forms it has, with those that this round has added.
    forms: usize,
}

pub struct Forms {
    pub graph: Graph,
    egraph: egg::EGraph<ENode, ()>,
    /// The oldest first. So the first entry of a class has only operands that are older than the class.
    entries: Vec<Entry>,
    /// The entry for each node of the working graph that has one.
    places: FxHashMap<Id, usize>,
    /// By egg's id.
    classes: Vec<Class>,
    layout: Range<usize>,
    /// The values that have gained a form or an equal since the layout before.
    changed: Vec<Id>,
}

fn leaf(node: &ENode) -> Option<Id> {
    (node.op == Op::Var).then_some(Id(node.arg as u32))
}

impl Forms {
    pub fn new(graph: &Graph, roots: &[Id]) -> Forms {
        let mut forms = Forms {
            graph: graph.clone(),
            egraph: egg::EGraph::default(),
            entries: Vec::new(),
            places: FxHashMap::default(),
            classes: Vec::new(),
            layout: 0..0,
            changed: Vec::new(),
        };
        roots.iter().for_each(|root| _ = forms.add(*root, None));
        forms.lay_out();
        forms
    }

    pub fn size(&self) -> usize {
        self.egraph.total_size()
    }

    fn entry(&self, id: Id) -> &Entry {
        &self.entries[self.places[&id]]
    }

    fn class(&self, id: Id) -> usize {
        self.egraph.find(self.entry(id).class).into()
    }

    pub fn is_new(&self, id: Id) -> bool {
        !self.places.contains_key(&id)
    }

    /// The node that stands in the present layout for a value that has been added.
    pub fn head(&self, id: Id) -> Id {
        self.classes[self.class(id)].head.expect("each class is laid out")
    }

    /// What stands in the present layout for a node of any layout. Any other node stands for itself.
    pub fn successor(&self, id: Id) -> Id {
        if self.is_new(id) || self.entry(id).made_as == id { id } else { self.head(id) }
    }

    /// How many nodes have been added, in all or before this member.
    pub fn count_added(&self, before: Option<Id>) -> usize {
        before.map_or(self.entries.len(), |member| self.places[&member])
    }

    /// The form in the present layout that a node has become.
    pub fn member(&self, id: Id) -> Option<Id> {
        self.entries[*self.places.get(&id)?].member
    }

    pub fn members(&self) -> Vec<Id> {
        self.layout.clone().map(|index| Id(index as u32)).collect()
    }

    pub fn heads(&self) -> Vec<Id> {
        self.members().into_iter().filter(|id| self.graph.class(*id) == *id).collect()
    }

    pub fn count_of_forms(&self, head: Id) -> usize {
        self.classes.get(self.class(head)).map_or(1, |class| class.forms)
    }

    fn is_leaf(&self, id: Id) -> bool {
        let node = self.graph.node(id);
        let is_of_leaves = || node.srcs.iter().all(|src| leaf(&self.entry(*src).node) == Some(*src));
        match node.op.group() {
            Group::Elementwise => node.ty.shape == Id::NONE && is_of_leaves(),
            _ => !node.op.is_on_tensors(),
        }
    }

    fn add(&mut self, root: Id, origin: Option<Id>) -> egg::Id {
        let enters =
            |id: Id| self.is_new(id) && (self.graph.op(id).is_elementwise() || self.graph.op(id).is_on_tensors());
        for id in self.graph.postorder_within(&[root], enters) {
            if !self.is_new(id) {
                continue;
            }
            let Node { op, ty, arg, .. } = *self.graph.node(id);
            let node = match self.graph.fold(id).or(self.is_leaf(id).then_some(id)) {
                Some(leaf) => ENode { op: Op::Var, ty, arg: leaf.0.into(), srcs: SmallVec::new() },
                None => ENode {
                    op,
                    ty,
                    arg,
                    srcs: self.graph.operands(id).iter().map(|src| self.entry(*src).class).collect(),
                },
            };
            let class = self.egraph.add(node.clone());
            self.places.insert(id, self.entries.len());
            self.entries.push(Entry {
                node,
                class,
                made_as: id,
                origin: origin.unwrap_or(id),
                member: None,
                head: None,
            });
        }
        self.entry(root).class
    }

    /// Whether they were not known to be equal.
    pub fn equate(&mut self, head: Id, result: Id) -> bool {
        let new = self.add(result, Some(self.entry(head).origin));
        let is_news = self.egraph.union(self.entry(head).class, new);
        let class = self.class(head);
        self.classes.get_mut(class).into_iter().for_each(|class| class.forms += usize::from(is_news));
        is_news
    }

    /// The entries of each class, in the order of their oldest.
    fn grouped(&self) -> Vec<(usize, SmallVec<[usize; 4]>)> {
        let mut groups: Vec<(usize, SmallVec<[usize; 4]>)> = Vec::new();
        let mut places = FxHashMap::default();
        for (place, entry) in self.entries.iter().enumerate() {
            let class = usize::from(self.egraph.find(entry.class));
            let group = *places.entry(class).or_insert_with(|| {
                groups.push((class, SmallVec::new()));
                groups.len() - 1
            });
            groups[group].1.push(place);
        }
        groups
    }

    /// The entries that differ, and for each entry which of those it equals.
    fn distinct(&self, entries: &[usize]) -> (SmallVec<[usize; 4]>, SmallVec<[usize; 4]>) {
        let mut firsts = SmallVec::<[usize; 4]>::new();
        let is_same = |a: &ENode, b: &ENode| {
            let mut pairs = a.srcs.iter().zip(&b.srcs);
            egg::Language::matches(a, b) && pairs.all(|(a, b)| self.egraph.find(*a) == self.egraph.find(*b))
        };
        let place_of = |entry: &usize| {
            let earlier =
                firsts.iter().position(|first| is_same(&self.entries[*first].node, &self.entries[*entry].node));
            earlier.unwrap_or_else(|| {
                firsts.push(*entry);
                firsts.len() - 1
            })
        };
        let places = entries.iter().map(place_of).collect();
        (firsts, places)
    }

    /// Lays the classes out at the end of the working graph, and says whether any has changed.
    pub fn lay_out(&mut self) -> bool {
        rebuild(&mut self.egraph);
        let groups = self.grouped();
        let slots = groups.iter().map(|group| group.0 + 1).max().unwrap_or(0);
        self.classes = vec![Class::default(); slots];
        let start = self.graph.size();
        let mut members: Vec<(usize, Id, usize)> = Vec::new();
        self.changed.clear();
        for (class, entries) in groups {
            let first_member = start + members.len();
            let as_leaf = entries.iter().find_map(|entry| leaf(&self.entries[*entry].node));
            let head = as_leaf.unwrap_or(Id(first_member as u32));
            let (firsts, places) = self.distinct(&entries);
            for (entry, place) in entries.iter().zip(places) {
                self.entries[*entry].member = as_leaf.is_none().then_some(Id((first_member + place) as u32));
            }
            members.extend(firsts.iter().filter(|_| as_leaf.is_none()).map(|entry| (*entry, head, firsts.len())));
            let mut old_heads = entries.iter().filter_map(|entry| self.entries[*entry].head);
            let is_merged = old_heads.next().is_none_or(|first| old_heads.any(|other| other != first));
            let has_new_form = as_leaf.is_none() && firsts.iter().any(|entry| self.entries[*entry].head.is_none());
            self.changed.extend((is_merged || has_new_form).then_some(head));
            entries.iter().for_each(|entry| self.entries[*entry].head = Some(head));
            self.classes[class] = Class { head: Some(head), forms: firsts.len() };
            self.places.entry(head).or_insert(entries[0]);
        }
        let standing = self.graph.classes.len() as u32..start as u32;
        self.graph.classes.extend(standing.map(|index| (Id(index), 1)));
        for (entry, head, count) in members {
            let head_of = |class: egg::Id| self.classes[usize::from(self.egraph.find(class))].head.expect("it has one");
            let node = self.entries[entry].node.to_node(head_of);
            let facts = *self.graph.facts(self.entry(head).made_as);
            let member = self.graph.append(node, facts);
            self.graph.classes.push((head, count as u32));
            self.places.insert(member, entry);
        }
        self.layout = start..self.graph.size();
        !self.changed.is_empty()
    }

    /// Each value that has changed or lies above one that has, and how many ops lie between.
    pub fn distances_to_changes(&self) -> Vec<(Id, usize)> {
        let mut users = FxHashMap::<Id, SmallVec<[Id; 4]>>::default();
        for member in self.members() {
            self.graph
                .operands(member)
                .iter()
                .for_each(|src| users.entry(*src).or_default().push(self.graph.class(member)));
        }
        let mut found: Vec<(Id, usize)> = self.changed.iter().map(|head| (*head, 0)).collect();
        let mut seen: FxHashSet<Id> = self.changed.iter().copied().collect();
        let mut next = 0;
        while let Some(&(head, distance)) = found.get(next) {
            // To a user, a leaf is a part of its own node.
            let distance = distance + usize::from(self.layout.contains(&head.index()));
            found.extend(
                users.get(&head).into_iter().flatten().filter(|user| seen.insert(**user)).map(|user| (*user, distance)),
            );
            next += 1;
        }
        found.retain(|(head, _)| self.layout.contains(&head.index()));
        found
    }

    /// Builds the chosen forms of `heads` in the program's graph. A value for which none is chosen has its oldest.
    pub fn build(&self, heads: &[Id], chosen: impl Fn(Id) -> Option<Id>, graph: &mut Graph) -> Vec<Id> {
        graph.own_ops.clone_from(&self.graph.own_ops);
        let variables = (0..graph.size() as u32).map(Id).filter(|id| graph.op(*id) == Op::Var);
        let mut built: FxHashMap<Id, Id> = variables.map(|id| (id, id)).collect();
        let mut stack = heads.to_vec();
        while let Some(&head) = stack.last() {
            if built.contains_key(&head) || !self.layout.contains(&head.index()) {
                graph.import(&self.graph, head, &mut built);
                stack.pop();
                continue;
            }
            let member = chosen(head).unwrap_or(head);
            let mut node = self.graph.node(member).clone();
            let height = stack.len();
            stack.extend(node.srcs.iter().rev().filter(|src| !built.contains_key(src)));
            if stack.len() == height {
                node.srcs.iter_mut().for_each(|src| *src = built[src]);
                if node.ty.shape != Id::NONE {
                    node.ty.shape = graph.import(&self.graph, node.ty.shape, &mut built);
                }
                graph.follow_origin(self.entry(member).origin);
                built.insert(head, graph.intern(node));
            }
        }
        heads.iter().map(|head| built[head]).collect()
    }
}
