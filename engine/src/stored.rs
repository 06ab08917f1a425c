//! A part of a graph in a form to keep, in which ops, dtypes and roles go by name and so outlast any change to their order.

use crate::{DType, DTypes, Facts, Graph, Id, Node, Op, Result, Role, Space, Type, Variable, bail};
use rustc_hash::FxHashMap;

/// A node's op, dtype, lanes, shape, operands and word. It refers to earlier nodes by their places.
pub type StoredNode = (String, String, u16, Option<u32>, Vec<u32>, u64);
/// A variable's name, role, the number in that role, and bounds.
pub type StoredVariable = (String, String, u64, i128, i128);

type Numbered = fn(usize) -> Role;

const ROLES: [(&str, Numbered); 10] = [
    ("constant", Role::Constant),
    ("parameter", Role::Param),
    ("result", Role::Result),
    ("first group", Role::FirstGroup),
    ("bound", |_| Role::Dim),
    ("counter", |_| Role::Counter),
    ("carried", Role::Carried),
    ("global", |_| Role::Scratch(Space::Global)),
    ("group", |_| Role::Scratch(Space::Group)),
    ("private", |_| Role::Scratch(Space::Private)),
];

#[derive(Default)]
pub struct Storer {
    pub nodes: Vec<StoredNode>,
    pub variables: Vec<StoredVariable>,
    places: FxHashMap<Id, u32>,
    numbers: FxHashMap<u64, u64>,
}

impl Storer {
    /// One in which all variables of a tensor program's graph keep their numbers.
    pub fn with_variables(graph: &Graph) -> Storer {
        let mut storer = Storer::default();
        (0..graph.variables.len()).for_each(|number| _ = storer.number(graph, number as u64));
        storer
    }

    /// The number that a variable has here.
    fn number(&mut self, graph: &Graph, own_number: u64) -> u64 {
        *self.numbers.entry(own_number).or_insert_with(|| {
            let Variable { name, role, facts, .. } = &graph.variables[own_number as usize];
            let number = match role {
                Role::Param(number) | Role::Constant(number) | Role::Result(number) => *number,
                Role::FirstGroup(number) | Role::Carried(number) => *number,
                _ => 0,
            };
            let role = ROLES.iter().find(|known| known.1(number) == *role).expect("no local is stored").0;
            self.variables.push((name.clone(), role.into(), number as u64, facts.lo, facts.hi));
            self.variables.len() as u64 - 1
        })
    }

    /// The place of a value that holds no local, no statement and no own op.
    pub fn add(&mut self, graph: &Graph, root: Id) -> u32 {
        for id in graph.postorder_within(&[root], |id| !self.places.contains_key(&id)) {
            if self.places.contains_key(&id) {
                continue;
            }
            let Node { op, ty, ref srcs, mut arg } = *graph.node(id);
            let shape = (ty.shape != Id::NONE).then(|| self.add(graph, ty.shape));
            if op == Op::Var {
                arg = self.number(graph, arg);
            }
            self.nodes.push((
                op.name().into(),
                ty.dtype.name().into(),
                ty.lanes,
                shape,
                srcs.iter().map(|src| self.places[src]).collect(),
                arg,
            ));
            self.places.insert(id, self.nodes.len() as u32 - 1);
        }
        self.places[&root]
    }
}

/// A graph of stored nodes, and the id of each.
pub fn restore(nodes: &[StoredNode], variables: &[StoredVariable]) -> Result<(Graph, Vec<Id>)> {
    let (mut graph, mut ids) = (Graph::default(), Vec::<Id>::new());
    for (name, role, number, lo, hi) in variables {
        let Some(role) = ROLES.iter().find(|known| known.0 == role) else { bail!("it has the unknown role `{role}`") };
        graph.variables.push(Variable {
            name: name.clone(),
            role: role.1(*number as usize),
            facts: Facts::between(*lo, *hi),
            is_atomic: false,
            is_prepared: false,
        });
    }
    for (name, dtype, lanes, shape, srcs, arg) in nodes {
        let mut node = || {
            let (op, dtype): (Op, DType) = (
                Op::named(name).filter(|op| !op.is_own())?,
                (DTypes::ANY | DTypes::STORED).iter().find(|known| known.name() == dtype)?,
            );
            let place = |place: &u32| ids.get(*place as usize).copied();
            let (shape, srcs) =
                (shape.as_ref().map_or(Some(Id::NONE), place)?, srcs.iter().map(place).collect::<Option<Vec<_>>>()?);
            match op {
                Op::Var if *arg >= variables.len() as u64 => None,
                Op::Var | Op::Const => Some(graph.intern(Node {
                    op,
                    ty: Type { dtype, lanes: *lanes, shape },
                    srcs: Default::default(),
                    arg: *arg,
                })),
                _ => graph.build(op, &srcs, Some(dtype), *arg, *lanes),
            }
        };
        let Some(id) = node() else { bail!("its node {} (`{name}`) is not well formed", ids.len()) };
        ids.push(id);
    }
    Ok((graph, ids))
}
