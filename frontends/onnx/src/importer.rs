//! What is known while a model is read: the program so far, and the names that a node can see.

use crate::fold::Folder;
use crate::proto::{self, domain};
use crate::{Fixed, Model};
use rustc_hash::FxHashMap;
use upat_engine::{Id, Result, bail};
use upat_notation::Typer;

pub struct Importer<'m> {
    pub model: &'m Model,
    pub typer: Typer,
    pub folder: Folder,
    /// What the next attempt must take as constant.
    pub needed: &'m mut Fixed,
    /// The variables that hold integers of fewer than 8 bits, and that number.
    pub packed: FxHashMap<Id, u32>,
    pub functions: Functions<'m>,
    pub steps: usize,
    /// Those of the loops around the node at hand.
    pub counters: Vec<Id>,
    pub subgraph: Subgraph<'m>,
}

/// Gives the outputs of a graph inside a node, such as a branch of an `If`, for these inputs.
type Subgraph<'m> = fn(&mut Importer<'m>, &'m proto::Graph, &Scope<'_, 'm>, &[Id]) -> Result<Vec<Id>>;

/// The names that the nodes of a graph or of a function can see.
pub struct Scope<'s, 'm> {
    pub values: FxHashMap<&'m str, Id>,
    /// That of the graph around a branch.
    pub outer: Option<&'s Scope<'s, 'm>>,
    /// In a function, the attributes of its call.
    pub attributes: Vec<(&'m str, &'m proto::Attribute)>,
    pub opset: i64,
    /// The calls that lead here, which start the name of each node.
    pub path: String,
    pub depth: usize,
}

impl<'m> Scope<'_, 'm> {
    fn value(&self, name: &str) -> Option<Id> {
        self.values.get(name).copied().or_else(|| self.outer?.value(name))
    }

    pub fn needed(&self, name: &str) -> Result<Id> {
        self.value(name).map_or_else(|| bail!("nothing before this gives the value `{name}`"), Ok)
    }

    pub fn output(&self, name: &str) -> Result<Id> {
        match self.needed(name)? {
            Id::NONE => bail!("the output `{name}` is an input that is left out"),
            value => Ok(value),
        }
    }

    /// A node's attributes, with those of the call in place of references.
    pub fn attributes_of(&self, node: &'m proto::Node) -> Vec<(&'m str, &'m proto::Attribute)> {
        let resolve = |attribute: &'m proto::Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            name => self.attributes.iter().find(|own| own.0 == name).map(|own| (&*attribute.name, own.1)),
        };
        node.attributes.iter().filter_map(resolve).collect()
    }
}

/// A model's own functions, by their domains, names and overloads.
pub struct Functions<'a>(FxHashMap<[&'a str; 3], &'a proto::Function>);

impl<'a> Functions<'a> {
    pub fn of(model: &'a proto::Model) -> Self {
        Functions(model.functions.iter().map(|own| ([domain(&own.domain), &own.name, &own.overload], own)).collect())
    }

    pub fn called_by(&self, node: &'a proto::Node) -> Option<&'a proto::Function> {
        self.0.get(&[domain(&node.domain), &node.op_type, &node.overload]).copied()
    }
}
