//! The verifier, on rules that look right and on those that are shipped.

use crate::devices::tool;
use upat::{DType, Verdict, Verifier, upat};

upat! {
    rules wrong {
        shift: (x: int) / C => x >> ilog2(C) if is_pow2(C);
        cancel: (x: int) * C / C => x if C > 0;
        pull: ((x: index) * C + y) / C => x + y / C if C > 0;
        nested: floormod(floormod(x: index, A), B) => floormod(x, B) if A > 0 && B > 0;
        offset: (x: int) + A < B => x < B - A;
        shifts: (x: u32) << A << B => x << (A + B);
        product: i32(a: i8) * i32(b: i8) => i32(a * b);
        plus_zero: (x: float) + 0.0 => x;
        times_zero: (x: float) * 0.0 => 0.0;
        greater: select((a: float) < b, b, a) => max(a, b);
        rounding: f16(f32(x: f64)) => f16(x);
    }

    rules mended {
        shift: (x: int) / C => x >> ilog2(C) if is_pow2(C) && lo(x) >= 0;
        cancel: (x: index) * C / C => x if C > 0;
        pull: floordiv((x: index) * C + y, C) => x + floordiv(y, C) if C > 0;
        nested: floormod(floormod(x: index, A), B) => floormod(x, B) if A > 0 && B > 0 && A % B == 0;
        offset: (x: index) + A < B => x < B - A;
        shifts: (x: u32) << A << B => x << (A + B) if A + B < 32;
        product: i32(a: i8) * i32(b: i8) => i32(a * b) if lo(a) >= 0 && lo(b) >= 0 && hi(a) * hi(b) < 128;
        plus_zero: (x: float) + -0.0 => x;
        times_zero: (x: int) * 0 => 0;
        greater: select((a: int) < b, b, a) => max(a, b);
        rounding: f16(f64(x: f32)) => f16(x);
    }

    lower subtle {
        needle: (x: u64) * 0x9e37_79b9_7f4a_7c15 == 12345 => false;
        precondition: (x: i32) / y => raw_div(x, y) if lo(y) > 0 || hi(y) < 0;
        vacuous: (x: i32) * C => x if C > 3 && C < 2;
        #[math(default)]
        inexact: (x: f32) / 3.0 => x * 0.33333334;
        block: (x: u8) + x => rust { let one = graph.constant(DType::U8, 1)?; graph.apply(upat::Op::Shl, &[x, one]) };
        wrong_block: (x: u8) - y => rust { graph.apply(upat::Op::Sub, &[y, x]) };
    }

    rules tensors {
        right: permute(permute(x, [1, 0]), [1, 0]) => x;
        wrong: flip(x, _) => x;
        rare: permute(reshape(x, [7, 11, 13]), [2, 1, 0]) => reshape(x, [13, 11, 7]);
        unseen: permute(reshape(x, [700, 11, 13]), [2, 1, 0]) => reshape(x, [13, 11, 700]);
    }
}

#[test]
fn wrong_rules_are_refuted_with_or_without_a_solver() {
    for verifier in [Verifier::new(), Verifier::new().solver(None)] {
        let report = verifier.verify(&wrong());
        assert_eq!(report.count(Verdict::Refuted), 11, "{report}");
    }
    insta::assert_snapshot!(Verifier::new().solver(None).verify(&wrong()).to_string());
}

#[test]
fn their_mended_forms_are_proved() {
    let tested = Verifier::new().solver(Some("no-such-z3".into())).verify(&mended());
    assert!(
        tested.to_string().ends_with("0 proved, 11 tested, 0 refuted") && tested.to_string().contains("apt install z3"),
        "{tested}"
    );
    if tool(&["z3"]).is_some() {
        let report = upat::verify(&mended());
        assert_eq!(report.count(Verdict::Proved), 11, "{report}");
    }
}

#[test]
fn the_report_says_how_it_knows() {
    let Some(_) = tool(&["z3"]) else { return };
    // `inexact` is beyond the solver, which would spend all that it may on it.
    let report = Verifier::new().solver_work(300_000).verify(&subtle()).to_string();
    let starts = [
        "needle: refuted with x: u64 = ",
        "precondition: refuted",
        "vacuous: refuted: it can never fire",
        "inexact: ",
        "block: tested",
        "wrong_block: refuted",
    ];
    assert!(report.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{report}");
    assert!(report.contains("x: i32 in -2147483648..=") && !report.contains("inexact: refuted"), "{report}");
}

#[test]
fn a_solver_that_gives_no_answer_proves_nothing() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let script = "#!/bin/sh\nwhile read -r line; do case $line in *'(assert false)'*) answer=unsat ;; *echo*) echo ${answer:-unknown}; echo upat:end; answer= ;; esac; done\n";
    let path = folder.path().join("z3");
    std::fs::write(&path, script)
        .and_then(|()| std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)))
        .unwrap();
    let report = Verifier::new().solver(Some(path)).verify(&mended());
    assert_eq!((report.count(Verdict::Proved), report.count(Verdict::Tested)), (0, 11), "{report}");
}

#[test]
fn rules_on_tensors_are_tested_without_a_solver() {
    let report = Verifier::new().solver(None).verify(&tensors());
    let verdicts: Vec<Verdict> = report.verdicts().map(|verdict| verdict.1).collect();
    assert_eq!(verdicts, [Verdict::Tested, Verdict::Refuted, Verdict::Refuted, Verdict::Untested], "{report}");
}

#[test]
fn no_sample_refutes_a_rule_of_the_simplifier() {
    let report = Verifier::new().solver(None).verify(&upat_rules::scalar::all());
    assert!(report.is_ok() && report.count(Verdict::Tested) > 100, "{report}");
}

#[test]
fn each_shipped_rule_fires_and_is_proved_or_tested() {
    if !crate::devices::is_thorough() {
        return eprintln!("skipped: it takes minutes, so only `scripts/test.sh --all` verifies each shipped rule");
    }
    let has_solver = tool(&["z3"]).is_some();
    let report = upat::Verifier::new().solver(has_solver.then(|| "z3".into())).verify(&upat::shipped_rules());
    assert!(report.is_ok() && report.warnings().is_empty(), "{report}");
    let idle: Vec<&str> =
        report.findings().iter().filter(|finding| !finding.has_fired).map(|finding| finding.rule.name).collect();
    assert!(idle.is_empty(), "{idle:?}");
    let scalar: Vec<_> = report.findings().iter().filter(|finding| !finding.dtypes.is_empty()).collect();
    let with_rust: Vec<_> = report.findings().iter().filter(|finding| finding.rule.has_rust).collect();
    assert!(
        with_rust.len() * 20 <= report.findings().len()
            && with_rust.iter().all(|own| !own.rule.name.starts_with("at_"))
    );
    let is_on_tensors = |file: &str| file.starts_with("rules/src/tensor/");
    let tensor: Vec<_> = report.findings().iter().filter(|finding| is_on_tensors(finding.rule.set.file)).collect();
    let proved = tensor.iter().filter(|finding| finding.verdict == Verdict::Proved).count();
    eprintln!("{proved} of {} rules on tensors are proved; {} rules have Rust", tensor.len(), with_rust.len());
    assert!(tensor.len() >= 60 && (!has_solver || proved * 10 >= tensor.len() * 8), "{report}");
    let selections: Vec<_> = report.findings().iter().filter(|finding| finding.rule.set.name == "x86").collect();
    let proved = selections.iter().filter(|finding| finding.verdict == Verdict::Proved).count();
    eprintln!("{proved} of {} rules that select instructions are proved", selections.len());
    assert!(selections.len() >= 100 && (!has_solver || proved * 10 >= selections.len() * 9), "{report}");
    // An approximation of a float function is no rule on integers, whatever it does with their bits.
    let exact = scalar.iter().filter(|finding| finding.rule.math == upat::Math::Strict);
    let integer: Vec<_> = exact.filter(|finding| finding.dtypes.iter().any(|dtype| !dtype.is_float())).collect();
    let proved = integer.iter().filter(|finding| finding.verdict == Verdict::Proved).count();
    eprintln!("{proved} of {} rules on integers and truths are proved", integer.len());
    assert!(!has_solver || proved * 10 >= integer.len() * 9, "{report}");
}
