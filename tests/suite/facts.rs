//! What guards can know of a value, and what an author is told when a rule does not fire or never stops.

use crate::devices::tool;
use upat::{Rewriter, Verdict, Verifier, upat};

upat! {
    /// How many of its low bits are zeros, as far as products show.
    fact twos {
        of_constant: C: u32 => ilog2(C & -C) if C > 0;
        of_product: (a: u32) * b => twos(a) + twos(b);
        of_any: _x: u32 => 0;
    }

    rules informed {
        idle_mask: (x: u16) & C => x if (known_zeros(x) | C) == max(u16);
        idle_bits: (x: u16) | C => x if (known_ones(x) & C) == C;
        no_overlap: (a: u8) + b => a | b if (known_zeros(a) | known_zeros(b)) == 255;
        positive: abs(x: f32) => x if lo(x) > 0.0 && never_nan(x);
        a_number: (x: f32) == x => true if never_nan(x);
        below: (r: index) < n => true if hi(r - n) < 0;
        by_shift: (x: u32) / C => if is_pow2(C) { x >> ilog2(C) } else { raw_div(x, C) } if C > 0;
        later: (a: i32) * b + a * c => a * (b + c) if is_constant(b) && is_constant(c);
        counted: popcount(rotl(x: u8, _)) => popcount(x);
        lowest: ctz((x: u16) | 1) => 0;
        highest: clz(x: i8) == 0 => x < 0;
        high_half: mul_high(x: u32, 65536) => x >> 16;
    }

    rules misinformed {
        ones_for_zeros: (x: u16) & C => x if (known_ones(x) | C) == max(u16);
        one_side: (a: u8) + b => a | b if known_zeros(a) > 15;
        negative_zero: abs(x: f32) => x if lo(x) >= 0.0 && never_nan(x);
        may_be_nan: (x: f32) < 2.0 => true if hi(x) <= 1.0;
        off_by_one: (r: index) < n => true if hi(r - n) <= 0;
        other_branch: (x: u8) * C => if C < 200 { x * (C + 56) - x * 56 } else { x };
        constant_is_no_zero: (a: i32) + b => a if is_constant(b);
        other_end: clz((x: u16) | 1) => 0;
    }

    rules own {
        even: (x: u32) & 3 => 0 if twos(x) >= 2;
    }

    rules shy {
        halve: (x: i32) / C => x >> ilog2(C) if is_pow2(C) && lo(x) >= 0;
        join: (x: i8) * A * B => x * (A * B);
        #[math(fast)]
        cancel: (x: f32) - x => 0.0;
        square: matmul(a: f32[n, n], permute(a, [1, 0])) => matmul(a, a) if n == 1;
    }

    rules looping {
        to_shift: (x: i32) * 2 => x << 1;
        to_product: (x: i32) << K => x * (1 << K) if 0 <= K && K < 8;
        harmless: (x: i32) - x => 0;
        outward: exp(permute(x, axes)) => permute(exp(x), axes);
        inward: permute(exp(x), axes) => exp(permute(x, axes));
    }
}

#[test]
fn guards_read_bits_and_bounds() {
    let rewriter = Rewriter::new(informed() + own());
    for (params, from, to) in [
        ("x: u16", "(x << 4) & 0xfff0", "x << 4"),
        ("x: u16", "(x << 4) & 0xff00", "(x << 4) & 0xff00"),
        ("x: u16, y: u16", "((x | 6) ^ (y << 3)) | 2", "(x | 6) ^ (y << 3)"),
        ("x: u8, y: u8", "(x << 4) + (y >> 4)", "(x << 4) | (y >> 4)"),
        ("x: u8", "abs(f32(x) + 1.0)", "f32(x) + 1.0"),
        ("x: f32", "abs(exp(x) + 1.0)", "abs(exp(x) + 1.0)"),
        ("x: u8", "tanh(f32(x)) == tanh(f32(x))", "true"),
        ("i: index in 0..=99, n: index in 1..=50", "floormod(i, n) < n", "true"),
        ("x: u32", "x / 8", "x >> 3"),
        ("a: i32[4], const b: i32[4], const c: i32[4]", "a * b + a * -c", "a * (b + -c)"),
        ("a: i32[4], b: i32[4], const c: i32[4]", "a * b + a * c", "a * b + a * c"),
        ("x: u32, y: u32", "(x * 6 * (y * 10)) & 3", "0"),
        ("x: u32, y: u32", "(x * 6 * y) & 3", "(x * 6 * y) & 3"),
    ] {
        rewriter.assert_rewrites(params, from, to);
    }
}

#[test]
fn proofs_take_a_fact_for_no_more_than_it_says() {
    let Some(_) = tool(&["z3"]) else { return };
    for (rules, verdict) in [(informed(), Verdict::Proved), (misinformed(), Verdict::Refuted)] {
        let report = upat::verify(&rules);
        assert_eq!(report.count(verdict), rules.names().count(), "{report}");
    }
    let program = upat::Program::parse("fn f(x: u32[8]) { (x * 12) & 3 }").unwrap();
    let report = Verifier::new().program(program).verify(&own());
    assert_eq!(report.count(Verdict::Tested), 1, "{report}");
    let report = Verifier::new().solver_work(1).verify(&informed().without("by_shift").unwrap());
    assert!(report.is_ok() && report.to_string().contains("the solver gave up"), "{report}");
}

#[test]
fn a_rule_that_does_not_fire_says_why() {
    let rewriter = Rewriter::new(shy());
    let reasons = [
        ("halve", "a: i32", "a / 2"),
        ("halve", "a: i32 in 0..=9", "a / 3"),
        ("halve", "a: i32, b: i32", "a / b"),
        ("halve", "a: i64", "a / 2"),
        ("halve", "a: i32", "a + 2"),
        ("halve", "a: i32 in 0..=9", "a / 2"),
        ("join", "a: i8", "a * 100 * 3"),
        ("cancel", "a: f32", "a - a"),
        ("cancel", "a: f32, b: f32", "a - b"),
        ("square", "a: f32[2, 3]", "matmul(a, permute(a, [1, 0]))"),
        ("square", "a: f32[m, m]", "matmul(a, permute(a, [1, 0]))"),
        ("square", "a: f32[2, 2]", "matmul(a, flip(a, [0]))"),
    ];
    let line =
        |(rule, params, term)| format!("{rule} on {params}: {}\n", rewriter.why_not(rule, params, term).unwrap());
    insta::assert_snapshot!(reasons.map(line).concat());
}

#[test]
#[should_panic = "`halve`: at `a / 2`, its guard `0 <= lo(x)` is false, with lo(x) = -5"]
fn a_failed_assertion_says_it_too() {
    Rewriter::new(shy()).assert_rewrites("a: i32 in -5..=5", "a / 2", "a >> 1");
}

#[test]
fn a_set_that_can_undo_itself_gets_a_warning() {
    let report = Verifier::new().solver(None).verify(&looping());
    let [scalars, tensors] = report.warnings() else { panic!("{report}") };
    assert!(scalars.contains(" * 2`: `to_shift`") && scalars.contains("`to_product`"), "{report}");
    assert!(tensors.contains("`outward`") && tensors.contains("`inward`"), "{report}");
    assert!(report.is_ok() && report.to_string().contains("\nwarning: these rules never finish"), "{report}");
    let mended = looping().without("to_product").and_then(|rules| rules.without("inward")).unwrap();
    assert!(Verifier::new().solver(None).verify(&mended).warnings().is_empty());
}
