//! Holds the solver's meaning of each op to the interpreter's, on edge values.

use super::super::solver::{Answer, Solver, USUAL_WORK};
use super::*;
use crate::{DTypes, Slot, eval};

fn edges(dtype: DType) -> Vec<u64> {
    match dtype {
        DType::Bool => vec![0, 1],
        _ if dtype.is_float() => {
            [0.0, -0.0, -1.5, 300.25, -3e9, f64::INFINITY, f64::NAN].map(|value| eval::from_f64(dtype, value)).into()
        }
        _ => [0, 1, -1, -7, 67, dtype.limits().0, dtype.limits().1].map(|value| dtype.wrap(value) as u64).into(),
    }
}

/// A script that says that some case differs; none if the theory cannot state the op.
fn differences(theory: Theory, op: Op, to: DType, from: DType) -> Option<String> {
    let (mut encoder, mut claims, mut cases) = (Encoder::new(theory, &[], &[]), Vec::new(), vec![Vec::new()]);
    encoder.choices.mask = Some(0);
    let dtypes: Vec<DType> =
        op.info().operands.iter().map(|slot| if *slot == Slot::Bool { DType::Bool } else { from }).collect();
    for dtype in &dtypes {
        cases = cases
            .iter()
            .flat_map(|case| edges(*dtype).into_iter().map(move |bits| [&case[..], &[bits]].concat()))
            .collect();
    }
    for case in cases {
        let operands: Vec<Value> = dtypes
            .iter()
            .zip(&case)
            .map(|(dtype, bits)| encoder.constant(*dtype, *bits).ok())
            .collect::<Option<_>>()?;
        let (found, wanted) = (encoder.op(op, to, dtypes[0], &operands).ok()?, eval::scalar(op, to, dtypes[0], &case));
        let allowed = all(&std::mem::take(&mut encoder.preconditions));
        match wanted {
            // The bits of a NaN are open.
            Some(_) if op == Op::Bitcast && from.is_float() && eval::to_f64(from, case[0]).is_nan() => {}
            Some(bits) => {
                let (found, wanted) = (encoder.read(found), encoder.constant(to, bits).ok()?);
                claims.push(format!("(and {allowed} {})", encoder.same(&found, &wanted).unwrap()));
            }
            None if to == DType::Index => {}
            None => claims.push(format!("(not {allowed})")),
        }
    }
    Some(format!("{}(assert (not {}))", encoder.script.text, all(&claims)))
}

#[test]
fn each_op_means_what_the_interpreter_does() {
    let (mut solver, mut count) = (Solver::new("z3".as_ref(), USUAL_WORK, &[]), 0);
    if solver.version().is_none() {
        assert!(std::env::var_os("CI").is_none(), "z3 is not installed");
        return eprintln!("skipped: z3 is not installed");
    }
    for &op in Op::ALL.iter().filter(|op| op.is_elementwise() && !matches!(op, Op::Own | Op::Within | Op::Scale)) {
        for from in op.info().dtypes.iter() {
            let results = match op.info().result {
                Slot::T => from.into(),
                Slot::Bool => DTypes::BOOL,
                _ => op
                    .info()
                    .dtypes
                    .iter()
                    .filter(|to| *to != from && (op != Op::Bitcast || to.bits() == from.bits()))
                    .collect(),
            };
            for (to, theory) in results.iter().flat_map(|to| [(to, Theory::Integers), (to, Theory::Bits)]) {
                if let Some(script) = differences(theory, op, to, from) {
                    assert_eq!(
                        solver.ask(&script, &[]),
                        Answer::Never,
                        "{} from {from} to {to} in {theory:?}",
                        op.name()
                    );
                    count += 1;
                }
            }
        }
    }
    assert!(count > 900, "{count}");
}
