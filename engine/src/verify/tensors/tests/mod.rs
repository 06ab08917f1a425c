//! The verdicts on rules that are not shipped.

mod right;
mod wrong;

use super::super::evidence::Evidence;
use super::super::proof::Proof;
use super::super::solver::{Solver, USUAL_WORK};
use super::super::{Verdict, solver_version, verify};
use std::path::Path;

fn z3() -> Option<&'static Path> {
    let z3 = Some(Path::new("z3")).filter(|z3| solver_version(z3).is_some());
    if z3.is_none() {
        assert!(std::env::var_os("CI").is_none(), "z3 is not installed");
        eprintln!("skipped: z3 is not installed");
    }
    z3
}

#[test]
fn right_rules_are_proved() {
    let Some(z3) = z3() else { return };
    for finding in verify(&(right::movements() + right::reductions() + right::products()), Some(z3), USUAL_WORK, None) {
        assert_eq!(finding.verdict, Verdict::Proved, "{}: {}", finding.rule.name, finding.detail);
        let reach = finding.detail.strip_prefix("for any sizes, at ranks 0 to 5");
        let over_reals = if finding.rule.math == crate::Math::Fast { ", over the reals" } else { "" };
        assert_eq!(reach, Some(over_reals), "{}: {}", finding.rule.name, finding.detail);
    }
}

#[test]
fn wrong_rules_are_refuted_by_small_tensors() {
    let Some(z3) = z3() else { return };
    for finding in verify(&wrong::wrong(), Some(z3), USUAL_WORK, None) {
        let sign = match finding.rule.name {
            "at_one_size" => "N = 37",
            "at_size_zero" => "of the pattern is -2147483648",
            "at_size_one" => "N = 1",
            "past_the_end" => "a span does not lie in its axis",
            "wrong_axis" => ", but the result ",
            _ => "of the pattern is",
        };
        let is_as_expected = finding.verdict == Verdict::Refuted && finding.detail.contains(sign);
        assert!(is_as_expected && finding.detail.len() < 1_500, "{}: {}", finding.rule.name, finding.detail);
    }
}

/// Samples refute most wrong rules before the prover sees them, which would hide a hole in it.
#[test]
fn the_prover_alone_proves_no_wrong_rule() {
    let Some(z3) = z3() else { return };
    for rule in wrong::wrong().rules() {
        let cases = rule.set.decode().swap_remove(rule.number);
        let mut evidence = Evidence::default();
        evidence.firings = 1;
        let outcome = super::prove(rule, &Vec::from_iter(&cases), &mut evidence, &mut Solver::new(z3, USUAL_WORK, &[]));
        assert!(!matches!(outcome, Ok(Proof::Found { .. })), "{}", rule.name);
    }
}

crate::upat! {
    explore beyond_the_prover {
        #[math(fast)]
        place_of_root: argmax(sqrt(x: f32), AXIS) => argmax(x, AXIS);
        #[math(default)]
        fused: (a: f32[_]) * b + c => fma(a, b, c);
        #[math(fast)]
        place_of_share: argmax(exp(x: float[_]) / reduce_add(exp(x), [0]), 0) => argmax(x, 0);
        long: flip(x: u32[_], axes) ^ 0 => {
            let mut mixed = x;
            for _I in 0..32 { mixed = mixed ^ (mixed >> 7); }
            flip(x | (mixed & 0), axes)
        };
        // Its fixed sizes are right, and no sample has others.
        unknown_remainder: flip(x: [n], [0]) => if known(n / 2 * 2 + n % 2 == n) { flip(x, [0]) } else { x };
    }
}

#[test]
fn what_the_prover_cannot_show_is_tested() {
    for finding in verify(&beyond_the_prover(), z3(), USUAL_WORK, None) {
        assert_eq!(finding.verdict, Verdict::Tested, "{}: {}", finding.rule.name, finding.detail);
    }
}
