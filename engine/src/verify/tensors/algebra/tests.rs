//! Holds each normal form to the plain meaning of what it was built from, on random terms.

use super::{Atom, Function, Poly, Values};
use fastrand::Rng;

const SIZES: usize = 3;

enum Term {
    Number(i128),
    Size(usize),
    /// The variable of the sum at this depth.
    Variable(usize),
    Call(usize, Vec<Term>),
    Binary(u8, Box<[Term; 2]>),
    Sum(Vec<Term>, Box<Term>),
}

fn size(rng: &mut Rng) -> Term {
    match rng.u8(..6) {
        0 => Term::Number(rng.i128(0..7)),
        1 => Term::Binary(2 * rng.u8(..2), [size(rng), Term::Size(rng.usize(..SIZES))].into()),
        _ => Term::Size(rng.usize(..SIZES)),
    }
}

fn term(rng: &mut Rng, depth: usize, variables: usize) -> Term {
    match rng.u8(if depth == 0 { 0..4 } else { 2..14 }) {
        0 => size(rng),
        1..4 if variables > 0 => Term::Variable(rng.usize(..variables)),
        1..4 => Term::Number(rng.i128(-2..4)),
        4..7 => Term::Call(rng.usize(..2), (0..rng.u8(1..3)).map(|_| term(rng, depth / 2, variables)).collect()),
        7 | 8 if variables < 3 => {
            let ends: Vec<Term> = (0..rng.u8(1..3)).map(|_| size(rng)).collect();
            let body = term(rng, depth - 1, variables + ends.len());
            Term::Sum(ends, body.into())
        }
        9 => Term::Binary(6, [term(rng, depth / 2, variables), size(rng)].into()),
        _ => Term::Binary(rng.u8(..6), [depth - 1, depth / 2].map(|depth| term(rng, depth, variables)).into()),
    }
}

/// With numbers for sizes, it takes no step of the normal form.
fn build(term: &Term, sizes: &[Poly], variables: &[Poly]) -> Poly {
    let part = |term: &Term| build(term, sizes, variables);
    match term {
        Term::Number(value) => (*value).into(),
        Term::Size(number) => sizes[*number].clone(),
        Term::Variable(depth) => variables[*depth].clone(),
        Term::Call(name, args) => Function::named(format!("f{name}")).of(&args.iter().map(part).collect::<Vec<_>>()),
        Term::Binary(op, operands) => {
            let [a, b] = operands.each_ref().map(part);
            match op {
                0 => a + b,
                1 => a - b,
                2 => a * b,
                3 => a.is_less(&b),
                4 => (a - b).is_zero(),
                5 => a.greater(&b),
                _ => a.floor_div(&b),
            }
        }
        Term::Sum(ends, body) if sizes[0].as_int().is_some() => {
            let mut points = vec![variables.to_vec()];
            for end in ends.iter().map(|end| part(end).as_int().unwrap()) {
                let longer =
                    points.iter().flat_map(|point| (0..end).map(move |at| [&point[..], &[at.into()]].concat()));
                points = longer.collect();
            }
            points.iter().map(|point| value(&build(body, sizes, point))).sum()
        }
        Term::Sum(ends, body) => {
            let counter = |(place, end)| Atom::Counter(variables.len() + place, part(end)).into();
            let counters: Vec<Poly> = ends.iter().enumerate().map(counter).collect();
            build(body, sizes, &[variables, &counters].concat()).sum_over(&counters)
        }
    }
}

/// The number that a polynomial with no unknowns stands for, with arbitrary functions.
fn value(poly: &Poly) -> Poly {
    evaluate(poly, &Values::new()).into()
}

fn evaluate(poly: &Poly, values: &Values) -> i128 {
    let of_atom = |atom: &Atom| match atom {
        Atom::Apply(function, args) => {
            let seed = args
                .iter()
                .fold(i128::from(function.name.as_bytes()[1]), |seed, arg| seed * 31 + evaluate(arg, values));
            Rng::with_seed(seed as u64).i128(-3..4)
        }
        Atom::Sum { level, ends, body } => {
            let mut points = vec![(values.clone(), 1)];
            for (place, end) in ends.iter().map(|end| evaluate(end, values)).enumerate() {
                let steps = (0..end).map(|at| (at, 1)).chain((end..0).map(|at| (at, -1)));
                let step = |(point, sign): &(Values, i128), (at, by): (i128, i128)| {
                    let mut point = point.clone();
                    point.insert(Atom::Bound(*level, place).into(), at.into());
                    (point, sign * by)
                };
                points = points.iter().flat_map(|point| steps.clone().map(move |next| step(point, next))).collect();
            }
            points.iter().map(|(point, sign)| sign * evaluate(body, point)).sum()
        }
        Atom::Quotient(a, b) => evaluate(a, values).div_euclid(evaluate(b, values).max(1)),
        Atom::Positive(a) => (evaluate(a, values) > 0).into(),
        Atom::Zero(a) => (evaluate(a, values) == 0).into(),
        _ => values[atom].as_int().unwrap(),
    };
    poly.map_atoms(|atom| Some(of_atom(atom).into())).as_int().unwrap()
}

#[test]
fn normal_forms_keep_their_values() {
    let unknowns: Vec<Poly> = (0..SIZES).map(|number| Atom::Size(number).into()).collect();
    let mut sums = 0;
    for seed in 0..3_000 {
        let mut rng = Rng::with_seed(seed);
        let ends = vec![size(&mut rng), size(&mut rng)];
        let term = Term::Sum(ends, term(&mut rng, 3, 2).into());
        let normal = build(&term, &unknowns, &[]);
        sums += usize::from(normal.any(&|atom| matches!(atom, Atom::Sum { .. })));
        for _ in 0..3 {
            let sizes: Vec<Poly> = (0..SIZES).map(|_| rng.i128(0..4).into()).collect();
            let values = unknowns.iter().filter_map(Poly::as_atom).cloned().zip(sizes.clone()).collect();
            let wanted = build(&term, &sizes, &[]);
            assert_eq!(Poly::from(evaluate(&normal, &values)), wanted, "seed {seed}");
            assert_eq!(Poly::from(evaluate(&normal.unrolled(), &values)), wanted, "seed {seed}, unrolled");
            assert_eq!(value(&normal.substitute(&values)), wanted, "seed {seed}, substituted");
        }
    }
    assert!(sums > 1_000, "{sums}");
}
