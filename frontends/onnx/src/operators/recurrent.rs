//! Recurrent layers. What concerns only their input is one product, before the loop.

use super::{Operator, many};
use crate::node::{Node, eval};
use upat_engine::{Id, Result, bail};

pub const OPERATORS: &[Operator] = &[
    many("RNN", |node| layer(node, Cell { gates: 1, states: 1, activations: &["Tanh"], step: simple_step })),
    many("GRU", |node| layer(node, Cell { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru_step })),
    many("LSTM", |node| {
        layer(node, Cell { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step })
    }),
    many("LinearAttention", super::linear_attention::translate),
];

/// Each activation's name, its formula, and the usual values of as many of `alpha` and `beta` as it has.
const ACTIVATIONS: [(&str, &str, &[f32]); 11] = [
    ("Relu", "max(x, 0.0)", &[]),
    ("Tanh", "tanh(x)", &[]),
    ("Sigmoid", "1.0 / (1.0 + exp(-x))", &[]),
    ("Affine", "alpha * x + beta", &[1.0, 0.0]),
    ("LeakyRelu", "select(x < 0.0, alpha * x, x)", &[0.01]),
    ("ThresholdedRelu", "select(x > alpha, x, 0.0)", &[1.0]),
    ("ScaledTanh", "alpha * tanh(beta * x)", &[1.0, 1.0]),
    ("HardSigmoid", "min(max(alpha * x + beta, 0.0), 1.0)", &[0.2, 0.5]),
    ("Elu", "select(x < 0.0, alpha * expm1(x), x)", &[1.0]),
    ("Softsign", "x / (1.0 + abs(x))", &[]),
    ("Softplus", "max(x, 0.0) + log1p(exp(-abs(x)))", &[]),
];

/// From the input's share of the gates and the states, the next states. The first of those is the output.
type Step = fn(&mut Node, &Direction, Id, &[Id]) -> Result<Vec<Id>>;

struct Cell {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    step: Step,
}

#[derive(Clone, Copy)]
struct Activation {
    text: &'static str,
    alpha: f64,
    beta: f64,
}

/// What a layer has for one of its directions.
struct Direction {
    hidden: Id,
    /// The matrix by which the state is multiplied, with a column for each element of each gate.
    recurrence: Id,
    /// That product's bias.
    bias: Id,
    peepholes: Option<Id>,
    activations: Vec<Activation>,
    clip: Option<f64>,
}

impl Direction {
    /// The columns of some gates.
    fn gates(&self, node: &mut Node, x: Id, gates: std::ops::Range<usize>) -> Result<Id> {
        let start = eval!(node, "hidden * gate", hidden = self.hidden, gate = gates.start)?;
        let end = eval!(node, "hidden * gate", hidden = self.hidden, gate = gates.end)?;
        node.narrow(x, node.rank(x).saturating_sub(1), start, end)
    }

    /// The state's share of some gates.
    fn share(&self, node: &mut Node, h: Id, gates: std::ops::Range<usize>) -> Result<Id> {
        let matrix = self.gates(node, self.recurrence, gates.clone())?;
        eval!(node, "matmul(h, matrix) + bias", h, matrix, bias = self.gates(node, self.bias, gates)?)
    }

    fn activate(&self, node: &mut Node, number: usize, x: Id) -> Result<Id> {
        let Activation { text, alpha, beta } = self.activations[number];
        eval!(node, text, x, alpha, beta)
    }

    /// A gate's value. Unlike an LSTM's cell, what goes into it is clipped.
    fn open(&self, node: &mut Node, number: usize, x: Id) -> Result<Id> {
        let clipped = self.clip.map_or(Ok(x), |limit| eval!(node, "min(max(x, -limit), limit)", x, limit))?;
        self.activate(node, number, clipped)
    }
}

fn simple_step(node: &mut Node, own: &Direction, x: Id, states: &[Id]) -> Result<Vec<Id>> {
    let sum = eval!(node, "x + share", x, share = own.share(node, states[0], 0..1)?)?;
    Ok(vec![own.open(node, 0, sum)?])
}

fn gru_step(node: &mut Node, own: &Direction, x: Id, states: &[Id]) -> Result<Vec<Id>> {
    let h = states[0];
    let resets_last = node.flag("linear_before_reset", false)?;
    let shares = own.share(node, h, 0..if resets_last { 3 } else { 2 })?;
    let sums = eval!(node, "x + share", x = own.gates(node, x, 0..2)?, share = own.gates(node, shares, 0..2)?)?;
    let both = own.open(node, 0, sums)?;
    let update = own.gates(node, both, 0..1)?;
    let reset = own.gates(node, both, 1..2)?;
    let share = if resets_last {
        eval!(node, "reset * share", reset, share = own.gates(node, shares, 2..3)?)?
    } else {
        let kept = eval!(node, "reset * h", reset, h)?;
        own.share(node, kept, 2..3)?
    };
    let sum = eval!(node, "x + share", x = own.gates(node, x, 2..3)?, share)?;
    Ok(vec![eval!(node, "(1.0 - update) * new + update * h", update, h, new = own.open(node, 1, sum)?)?])
}

fn lstm_step(node: &mut Node, own: &Direction, x: Id, states: &[Id]) -> Result<Vec<Id>> {
    let sums = eval!(node, "x + share", x, share = own.share(node, states[0], 0..4)?)?;
    // They lie in the order input, output, forget.
    let gate = |node: &mut Node, number: usize, cell: Id| {
        let mut sum = own.gates(node, sums, number..number + 1)?;
        if let Some(peepholes) = own.peepholes {
            sum = eval!(
                node,
                "sum + weights * cell",
                sum,
                cell,
                weights = own.gates(node, peepholes, number..number + 1)?
            )?;
        }
        own.open(node, 0, sum)
    };
    let input = gate(node, 0, states[1])?;
    let forget =
        if node.flag("input_forget", false)? { eval!(node, "1.0 - input", input)? } else { gate(node, 2, states[1])? };
    let new = own.gates(node, sums, 3..4)?;
    let cell =
        eval!(node, "forget * old + input * new", forget, input, old = states[1], new = own.open(node, 1, new)?)?;
    let h = eval!(node, "output * shown", output = gate(node, 1, cell)?, shown = own.activate(node, 2, cell)?)?;
    Ok(vec![h, cell])
}

/// Those of all directions, in order. Each takes the next of the alphas and betas, if it has such a number.
fn activations(node: &Node, cell: &Cell, directions: usize) -> Result<Vec<Activation>> {
    let mut names = node.texts("activations")?;
    if names.is_empty() {
        names = cell.activations.repeat(directions).into_iter().map(Into::into).collect();
    }
    if names.len() < cell.activations.len() * directions {
        bail!("it needs {} activations for each direction", cell.activations.len());
    }
    let mut alphas = node.floats("activation_alpha")?.into_iter();
    let mut betas = node.floats("activation_beta")?.into_iter();
    let activation = |name: &String| {
        let Some(&(_, text, usual)) = ACTIVATIONS.iter().find(|known| known.0.eq_ignore_ascii_case(name)) else {
            bail!("its activation `{name}` is not known");
        };
        let alpha = usual.first().map_or(0.0, |usual| alphas.next().unwrap_or(*usual));
        let beta = usual.get(1).map_or(0.0, |usual| betas.next().unwrap_or(*usual));
        Ok(Activation { text, alpha: alpha.into(), beta: beta.into() })
    };
    names.iter().map(activation).collect()
}

/// One direction's part of an input that has the directions along this axis.
fn part(node: &mut Node, place: usize, direction: usize, axis: usize) -> Result<Option<Id>> {
    let Some(input) = node.optional(place)? else { return Ok(None) };
    let one = eval!(node, "direction + 1", direction)?;
    let start = node.size(direction as i64);
    let own = node.narrow(input, axis, start, one)?;
    let own = node.squeeze(own, &[axis])?;
    Ok(Some(node.widened(own)))
}

fn layer(node: &mut Node, cell: Cell) -> Result<Vec<Id>> {
    let [input, _, recurrence] = node.inputs()?;
    let is_batch_first = node.flag("layout", false)?;
    let x = node.widened(input);
    let x = node.permute(x, if is_batch_first { &[1, 0, 2] } else { &[0, 1, 2] })?;
    let [_, _, hidden] = node.shape(recurrence)?;
    node.attribute("hidden_size");
    let reversals: &[bool] = match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let activations = activations(node, &cell, reversals.len())?;
    let mut parts = vec![Vec::new(); cell.states + 1];
    for (number, (&is_reversed, own)) in reversals.iter().zip(activations.chunks(cell.activations.len())).enumerate() {
        let outputs = direction(node, &cell, x, hidden, own, (number, is_reversed))?;
        for (all, output) in parts.iter_mut().zip(outputs) {
            let axis = node.rank(output) - 2;
            let one = node.size(1);
            all.push(node.regroup(output, axis..axis, &[one])?);
        }
    }
    let joined = |parts: &Vec<Id>| {
        let all = eval!(node, "T(concat(parts, -3))", parts, T = node.dtype(input))?;
        match node.rank(all) {
            3 if is_batch_first => node.permute(all, &[1, 0, 2]),
            4 if is_batch_first => node.permute(all, &[2, 0, 1, 3]),
            _ => Ok(all),
        }
    };
    parts.iter().map(joined).collect()
}

/// One direction's outputs at each step, and then its last states.
fn direction(
    node: &mut Node,
    cell: &Cell,
    x: Id,
    hidden: Id,
    activations: &[Activation],
    (number, is_reversed): (usize, bool),
) -> Result<Vec<Id>> {
    let [steps, batch, _] = node.shape(x)?;
    let zero = node.zero(x);
    let no_biases = eval!(node, "expand(zero, [2 * gates * hidden])", zero, gates = cell.gates, hidden)?;
    let biases = part(node, 3, number, 0)?.unwrap_or(no_biases);
    let biases = eval!(node, "reshape(biases, [2, gates * hidden])", biases, gates = cell.gates, hidden)?;
    let mut transposed = |place: usize| {
        let matrix = part(node, place, number, 0)?.expect("the layer has read it");
        eval!(node, "permute(matrix, [1, 0])", matrix)
    };
    let weights = transposed(1)?;
    let own = Direction {
        hidden,
        recurrence: transposed(2)?,
        bias: eval!(node, "take(biases, 1, 0)", biases)?,
        peepholes: part(node, 7, number, 0)?,
        activations: activations.to_vec(),
        clip: node.optional_float("clip")?,
    };
    let shares = eval!(node, "matmul(x, weights) + take(biases, 0, 0)", x, weights, biases)?;
    let zeros = eval!(node, "expand(zero, [batch, hidden])", zero, batch, hidden)?;
    let axis = usize::from(node.flag("layout", false)?);
    let firsts: Result<Vec<Id>> =
        (0..cell.states).map(|state| Ok(part(node, 5 + state, number, axis)?.unwrap_or(zeros))).collect();
    let mut outputs = node.iterate(steps, &firsts?, |node, t, states| {
        let t = if is_reversed { eval!(node, "steps - 1 - t", steps, t)? } else { t };
        let share = eval!(node, "take(shares, t, 0)", shares, t)?;
        let mut nexts = (cell.step)(node, &own, share, states)?;
        nexts.push(nexts[0]);
        if let Some(lengths) = node.optional(4)? {
            let is_inside = eval!(node, "i64(t) < i64(reshape(lengths, [batch, 1]))", t, lengths, batch)?;
            for (next, old) in nexts.iter_mut().zip(states.iter().chain([&zeros])) {
                *next = eval!(node, "select(is_inside, new, old)", is_inside, new = *next, old)?;
            }
        }
        Ok(nexts)
    })?;
    if let Some(lengths) = node.optional(4)? {
        for last in &mut outputs[..cell.states] {
            *last = eval!(
                node,
                "select(reshape(lengths, [batch, 1]) > 0, last, zeros)",
                lengths,
                batch,
                last = *last,
                zeros
            )?;
        }
    }
    outputs.rotate_right(1);
    outputs[0] = node.flip_if(is_reversed, outputs[0], 0)?;
    Ok(outputs)
}
