//! Rules that once got a wrong verdict, their relatives, and what the macro and the pipeline make of own ops.

use crate::devices::{agrees, cpu, small_inputs, tool};
use upat::{Compiler, Report, Rewriter, Source, Stage, Verdict, Verifier, upat};

upat! {
    op rotl(x: T @ unsigned, n: T) -> T { x << n | x >> -n }
    op relu(x: f32) -> f32 { max(x, 0.0) }
    op mul_high(a: u16, b: u16) -> u16 { u16(u32(a) * u32(b) >> 16) }
    op average(a: u8, b: u8) -> u8 { (a + b) >> 1 } rust { (a.as_int().unwrap() + b.as_int().unwrap()) / 2 }
    op sinc(x: f32) -> f32 { sin(x) / x } rust { if x.as_f64() == 0.0 { 1.0 } else { x.as_f64().sin() / x.as_f64() } }
    op softplus(x: T @ float) -> T { log(1.0 + exp(x)) } rust { x.as_f64().exp().ln_1p() }

    explore refuted {
        open_zero: abs(max(x: f32, 0.0)) => max(x, 0.0);
        open_zero_sum: max(x: f32, 0.0) + 0.0 => max(x, 0.0);
        open_zero_chosen: select(((a: f32) < b) | (b != b), b, a) => max(a, b);
        counts_lanes: (x: i32) * 3 => x * (2 + lanes(x));
        counts_loops: (x: i32) * 3 => x * (3 + depth(x));
        named_lanes: (x: i32<N>) * 4 => x * N;
        #[math(fast)] inexact_integers: (x: i32) / 2 => x >> 1;
        #[math(default)] other_function: (x: float) * y => x + y;
        #[math(fast)] not_even_in_reals: sqrt(x: float) => -x;
        #[math(fast)] smaller_domain: log(a * b) => log(a) + log(b);
        #[math(fast)] root_of_square: sqrt(x * x) => x;
        #[math(default)] drops_nan: (x: float) - x => 0.0;
        #[math(default)] drops_sign: (x: float) + 0.0 => x;
        #[math(default)] reassociates: (a: f32) + b + c => a + (b + c);
        #[math(default)] too_coarse: (x: f32) / 3.0 => x * 0.3333;
        overflows_between: (x: f32) * A * B => x if A * B == 1.0;
        negative_scale: reduce_max((x: float) * C, axes) => reduce_max(x, axes) * C;
        wraps_inside: reduce_min((x: i8) + C, axes) => reduce_min(x, axes) + C;
        fills_after: pad(x: f32, widths, 0.0) + C => pad(x + C, widths, 0.0);
        drops_floor: reduce_max(floor(x), axes) => reduce_max(x, axes);
        drops_rounding: flip(f32(f16(x: f32)), axes) => flip(x, axes);
        overflows_inside: reduce_max((x: f32) * A * B, axes) => reduce_max(x, axes) if A * B == 1.0;
        drops_factor: reduce_add(x: bf16, axes) * 2.0 => reduce_add(x, axes);
        open_zero_reduced: abs(reduce_max(max(x: f32, 0.0), axes)) => reduce_max(max(x, 0.0), axes);
        keeps_negative_zero: reduce_max((x: f32) + 0.0, axes) => reduce_max(x, axes);
        open_zero_inside: abs(relu(x)) => relu(x);
        one_wrong_alternative: (x: i32) * 1 or flip(x: i32, _) => x;
        rotates_too_far: rotl(rotl(x, A), B) => rotl(x, A | B);
    }

    explore proved {
        floor_twice: floor(floor(x)) => floor(x);
        swaps_zeros: max(max(a: f16, b), b) => max(b, a);
        closes_the_sign: max(x: f32, 0.0) + 0.0 => abs(max(x, 0.0));
        #[math(default)] fuses: (a: f32) * b + c => fma(a, b, c);
        #[math(fast)] factors: (a: float) * b + a * c => a * (b + c);
        #[math(fast)] cancels: (x: f32) * A * B => x if A * B == 1.0;
        rotates: (x: u32) << 7 | x >> 25 => rotl(x, 7);
        rotates_back: rotl(rotl(x: u8, n), -n) => x;
        tests_a_rotation: ((x: u16) << 1 | x >> 15) < 5 => 4 >= rotl(x, 1);
        high_of_power: mul_high(x, 256) => x >> 8;
        wrapped: ((x: T @ unsigned) >> K) << K => x & wrap(max(T) << K, T) if K < bits(T);
        wrapped_signed: (x: i8) * A * B => x * wrap(A * B, i8);
        #[math(fast)] scale_outside: reduce_add((x: float) * C, axes) => reduce_add(x, axes) * C;
        #[math(fast)] exp_of_sum: exp(a + b) => exp(a) * exp(b);
        #[math(fast)] exp_of_negative: 1.0 / exp2(a) => exp2(-a);
        flipped_sum: reduce_add(flip(exp(x), axes), axes) => reduce_add(exp(x), axes);
        flipped_maximum: reduce_max(flip(x, axes), axes) => reduce_max(x, axes);
        flips_twice: flip(flip(x, axes), axes) => x;
        negated_maximum: reduce_max(-(x: float), axes) => -reduce_min(x, axes);
    }

    explore tested {
        #[math(fast)] fused: log(1.0 + exp(x)) => softplus(x);
        split_sum: reduce_add(x: float, [0, 1]) => reduce_add(reduce_add(x, [0]), [1]);
    }

    rules seldom {
        unwrapped: ((x: T @ unsigned) >> K) << K => x & (max(T) << K);
    }

    rules inconsistent {
        mean: average(x, x) => x;
        even: sinc(-x) => sinc(x);
    }

    rules greedy {
        any_constant: (x: i32) * _C => x;
        no_such_axis: (x: f32) * 2.0 => reduce_add(x, [1]);
        rotates: (x: u32) << 7 | x >> 25 => rotl(x, 7);
        wrapped: ((x: T @ unsigned) >> K) << K => x & wrap(max(T) << K, T) if K < bits(T);
    }

    spell rotations {
        rotate: rotl(x: u32, n) => "my_rotl({x}, {n})"
            needs "static inline uint32_t my_rotl(uint32_t x, uint32_t n) {{ return x << (n & 31) | x >> (-n & 31); }}";
    }

    lower selected {
        any_high: (a: u16) & 0x1234 => mul_high(a, 0x1234);
    }
}

fn all_are(verdict: Verdict, report: &Report) {
    assert!(report.verdicts().all(|found| found.1 == verdict) && report.count(verdict) > 0, "{report}");
}

#[test]
fn wrong_rules_are_refuted_in_each_mode() {
    all_are(Verdict::Refuted, &Verifier::new().solver(None).verify(&refuted()));
}

#[test]
fn right_rules_are_not() {
    all_are(Verdict::Tested, &upat::verify(&tested()));
    if tool(&["z3"]).is_some() {
        all_are(Verdict::Proved, &upat::verify(&proved()));
    }
}

upat! {
    rules needles {
        some_lanes: (x: i32) * 3 => x * select(lanes(x) == 1234, 4, 3);
        some_depth: (x: i32) * 5 => x * select(depth(x) == 77, 4, 5);
        depth_of_part: (s @ ((_x: i32) + _y)) * 7 => s * select(depth(s) == 77, 4, 7);
        rare_guard: sin((x: f32) * C) => sin(x) if C * 3.0 == -1234.5;
        #[math(default)] one_argument: (x: f32) * 1.0 => select(x * 3.0 == 1234.5, 0.0, x);
    }
}

upat! {
    explore powers {
        #[math(fast)] one_base: exp(x: f32) * exp(y) => select((x == 1.375) & (y == x), exp(x + y), exp(x) * exp(y));
        #[math(fast)] two_bases: exp(x: f32) * exp2(y) => select((x == 1.375) & (y == x), exp(x + y), exp(x) * exp2(y));
    }
}

#[test]
fn the_laws_of_powers_hold_for_one_base() {
    let Some(_) = tool(&["z3"]) else { return };
    let report = upat::verify(&powers());
    let are_proved: Vec<bool> = report.verdicts().map(|found| found.1 == Verdict::Proved).collect();
    assert_eq!(are_proved, [true, false], "{report}");
}

#[test]
fn the_solver_finds_what_no_sample_does() {
    if tool(&["z3"]).is_some() {
        all_are(Verdict::Refuted, &upat::verify(&needles()));
    }
}

#[test]
fn a_rule_that_seldom_fires_is_pointed_out() {
    let report = upat::verify(&seldom());
    assert!(report.is_ok() && report.to_string().contains("it fires on only"), "{report}");
}

#[test]
fn an_expansion_must_agree_with_its_evaluation() {
    let report = upat::verify(&inconsistent());
    let refuted: Vec<&str> =
        report.verdicts().filter(|found| found.1 == Verdict::Refuted).map(|found| found.0).collect();
    assert!(
        refuted.ends_with(&["average", "sinc"]) && report.to_string().contains("but its expansion gives"),
        "{report}"
    );
}

#[test]
fn results_get_their_types_and_shapes_right() {
    let rewritten = |text: &str| {
        let program = Source::new(&format!("fn f(a: i32, b: i32, x: f32, u: u32) {{ {text} }}")).parse().unwrap();
        Rewriter::new(greedy()).rewrite(&program).unwrap().to_string().lines().nth(1).unwrap().trim().to_string()
    };
    assert_eq!(["a * b", "a * 3", "x * 2.0"].map(rewritten), ["a * b", "a", "x * 2.0"]);
    assert_eq!(["u << 7 | u >> 25", "u >> 4 << 4"].map(rewritten), ["rotl(u, u32(7))", "u & 4294967280"]);
}

#[test]
fn an_own_op_is_spelled_if_it_can_be_and_else_expanded() {
    let program = Source::new("fn f(x: u32[64], y: u8[64]) { (rotl(x, x), rotl(y, y)) }").op(&rotl).parse().unwrap();
    let compiler = Compiler::new(&cpu()).rules(Stage::Source, rotations());
    assert!(compiler.emit(&program, Stage::Source).unwrap().matches("my_rotl(").count() > 1);
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 1)).unwrap();
    let program = Source::new("fn f(a: u16) { a & 0x1234 }").parse().unwrap();
    let compiled = Compiler::new(&cpu()).rules(Stage::Lower, selected()).compile(&program).unwrap();
    assert_eq!(compiled.run([0x8000u16]).unwrap()[0].to_vec::<u16>().unwrap(), [0x91a]);
}

#[test]
#[ignore = "another test runs it, and reads its standard error"]
fn with_misplaced_sets() {
    let compiler = Compiler::for_target("cpu").unwrap().rules(Stage::Simplify, greedy() + tested());
    drop(compiler.rules(Stage::Lower, rotations() + tested()).rules(Stage::Source, rotations() + greedy()));
}

#[test]
fn a_set_that_its_stage_ignores_gets_a_warning() {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let errors = command.args(["--ignored", "--exact", "verdicts::with_misplaced_sets"]).output().unwrap().stderr;
    insta::assert_snapshot!(String::from_utf8(errors).unwrap());
}

#[test]
#[cfg(feature = "cli")]
fn a_proof_is_kept_for_its_solver() {
    let (Some(_), folder) = (tool(&["z3"]), crate::command::Folder::with("")) else { return };
    let questions = |solver: &str| {
        let log = format!("{solver}.log");
        folder.script(
            solver,
            &format!("while read -r line; do echo \"$line\" >>{log}; echo \"$line\"; done | z3 \"$@\""),
        );
        let report = folder.run(&format!("UPAT_CACHE=cache verify times_one --solver ./{solver}")).unwrap();
        assert!(report.ends_with(" proved, 0 tested, 0 refuted\n") && report.lines().count() < 5, "{report}");
        let count = std::fs::read_to_string(folder.path().join(&log)).unwrap().matches("(check-sat)").count();
        std::fs::remove_file(folder.path().join(log)).map(|()| count).unwrap()
    };
    // One question shows that it works.
    assert!(matches!(["first", "first", "second"].map(questions), [(2..), 1, (2..)]));
    assert!(folder.run("verify times_on").unwrap_err().contains("did you mean `times_one`"));
}
