//! The rule language, as an outside crate uses it.

use crate::devices::{agrees, cpu, small_inputs};
use upat::{Compiler, DType, Math, Program, Rewriter, Source, Stage, upat};

#[test]
fn commutative_ops_match_in_both_orders_and_others_do_not() {
    upat! { rules set { a: (x: f32) * 2.0 => x + x; b: (x: f32) - 1.0 => x + -1.0; } }
    let rewriter = Rewriter::new(set());
    rewriter.assert_rewrites("x: f32[3]", "2.0 * exp(x)", "exp(x) + exp(x)");
    rewriter.assert_rewrites("x: f32", "1.0 - x", "1.0 - x");
    rewriter.assert_rewrites("x: f64", "x * 2.0", "x * 2.0");
}

#[test]
#[should_panic(expected = "`x * 2` is rewritten to `x + x`, not to `x`")]
fn the_assertion_can_fail() {
    upat! { rules set { a: x * 2 => x + x; } }
    Rewriter::new(set()).assert_rewrites("x: i32", "x * 2", "x");
}

#[test]
fn the_first_rule_wins_within_a_set_and_across_sets() {
    upat! {
        rules first { special: max(_: i32, 7) => 1; general: max(_: i32, _C) => 2; }
        rules second { other: max(_: i32, 7) => 3; }
    }
    Rewriter::new(first() + second()).assert_rewrites("x: i32", "max(7, x) * max(x, 8)", "2");
    Rewriter::new(second() + first()).assert_rewrites("x: i32", "max(7, x)", "3");
    Rewriter::new(first().without("special").unwrap()).assert_rewrites("x: i32", "max(7, x)", "2");
    assert_eq!(
        first().without("specail").unwrap_err().message(),
        "there is no rule `specail`; did you mean `special`?"
    );
}

#[test]
fn terms_are_found_in_a_longer_sum() {
    upat! {
        rules set {
            recombine: floordiv(x, C) * A + floormod(x, C) * B => x * B if A == B * C;
            pull: floordiv((x: index) * C + y, C) => x + floordiv(y, C) if C > 1;
            rest: min(x: index, y) - x => min(0, y - x);
        }
    }
    let (rewriter, params) = (Rewriter::new(set()), "a: index, b: index, c: index, f: f32");
    rewriter.assert_rewrites(params, "floormod(a, 3) + b - c + 3 * floordiv(a, 3)", "b + c * -1 + a * 1");
    rewriter.assert_rewrites(params, "floordiv(b + a * 4 + c + 1, 4)", "a + floordiv(b + c + 1, 4)");
    rewriter.assert_rewrites(params, "min(a + b, c) - b + 5 - a", "5 + min(0, c - (a + b))");
    rewriter.assert_rewrites(
        params,
        "floormod(a, 3) + b + 3 * floordiv(b, 3)",
        "floormod(a, 3) + b + 3 * floordiv(b, 3)",
    );
}

#[test]
fn constants_are_exact_and_must_fit() {
    upat! { rules set { merge: (x: int) * A * B => x * (A * B); ratio: max(x: i32, C) => min(x, 100 / C); zero: (x: float) + -0.0 => x; } }
    let rewriter = Rewriter::new(set());
    rewriter.assert_rewrites("x: u8", "x * 10 * 20", "x * 200");
    rewriter.assert_rewrites("x: u8", "x * 20 * 20", "x * 20 * 20");
    rewriter.assert_rewrites("x: i32", "max(x, 0) + max(x, 7)", "max(x, 0) + min(x, 14)");
    rewriter.assert_rewrites("x: f16", "(x + 0.0) * (x + -0.0)", "(x + 0.0) * x");
}

#[test]
fn op_sets_alternatives_names_and_helpers() {
    upat! {
        fn square(v) { v * v }

        rules set {
            /// One rule for three ops.
            gather: f @ (+ or * or max)(select(c, a: int, b), select(c, d, e)) => select(c, f(a, d), f(b, e));
            either: abs(-x) or abs(abs(x)) => abs(x);
            named: sqrt(s @ exp(_)) => { let t = square(s); t + t };
            #[cfg(any())]
            absent: sin(x) => rust { does_not_compile(x) };
            #[math(fast)]
            loose: cos(_) => 1.0;
        }
    }
    let (rewriter, params) = (Rewriter::new(set()), "c: bool, x: i8, y: i8, f: f32");
    rewriter.assert_rewrites(params, "max(select(c, x, y), select(c, 1, y))", "select(c, max(x, 1), max(y, y))");
    rewriter.assert_rewrites(params, "abs(-abs(-x))", "abs(x)");
    rewriter.assert_rewrites(params, "sqrt(exp(f))", "exp(f) * exp(f) + exp(f) * exp(f)");
    rewriter.assert_rewrites(params, "sin(f) + cos(f)", "sin(f) + cos(f)");
    rewriter.math(Math::Fast).assert_rewrites(params, "sin(f) + cos(f)", "sin(f) + 1.0");
}

#[test]
fn functions_of_types_and_op_arguments() {
    upat! {
        rules set {
            average: ((a: T @ unsigned) & b) + ((a ^ b) >> 1) => T((wider(T)(a) + wider(T)(b)) >> 1);
            sign: (x: T @ signed) >> C => select(x < 0, -1, 0) if C == bits(T) - 1;
            top: min(x: T @ int, C) => x if C == max(T);
            twice: permute(permute(x, [1, 0]), [1, 0]) => x;
        }
    }
    let rewriter = Rewriter::new(set());
    rewriter.assert_rewrites("a: u8, b: u8", "(a & b) + ((b ^ a) >> 1)", "u8((u16(a) + u16(b)) >> 1)");
    rewriter.assert_rewrites("a: u64, b: u64", "(a & b) + ((b ^ a) >> 1)", "(a & b) + ((b ^ a) >> 1)");
    rewriter.assert_rewrites("a: i16", "min(a >> 15, 32767)", "select(a < 0, -1, 0)");
    rewriter.assert_rewrites("m: f32[2, 3]", "permute(permute(m, [1, 0]), [1, 0])", "m");
}

#[test]
fn order_and_context() {
    upat! {
        rules up(seen: Vec<upat::Op>) { visit: abs(x: f32) => rust { seen.push(graph.op(x)); x }; }
        #[top_down]
        rules down(seen: Vec<upat::Op>) { visit: abs(x: f32) => rust { seen.push(graph.op(x)); x }; }
        rules plain { drop: sqrt(x) => x; }
    }
    use upat::Op::{Exp, Neg};
    let program = Program::parse("fn f(x: f32) { abs(-abs(exp(sqrt(x)))) }").unwrap();
    for (rules, order) in [(up(), [Exp, Neg]), (down(), [Neg, Exp])] {
        let mut seen = Vec::new();
        let rewritten = Rewriter::new(rules + plain().with_context()).rewrite_with(&program, &mut seen).unwrap();
        assert_eq!((rewritten.to_string().as_str(), &seen[..]), ("fn f(x: f32) {\n    -exp(x)\n}\n", &order[..]));
    }
}

#[test]
fn two_way_rules_saturate_and_explain() {
    upat! {
        explore spread { distribute: (a: int) * b + a * c <=> a * (b + c); }
        rules fold { cancel: (x: int) - x => 0; zero: (x: int) + 0 => x; }
    }
    let rewriter = Rewriter::new(spread() + fold());
    rewriter.assert_rewrites("a: i32, b: i32", "a * b + a * a", "a * b + a * a");
    rewriter.clone().saturate(true).assert_rewrites("a: i32, b: i32", "a * b + a * a", "a * (b + a)");
    let explanation = rewriter.explain("a: i32, b: i32", "a * (b + a) + (b - b)", "a * a + b * a").unwrap();
    assert_eq!(explanation.rules(), ["cancel", "zero", "distribute"], "{explanation}");
    assert!(rewriter.explain("a: i32", "a", "a + 1").is_err());
}

#[test]
fn a_loop_is_stopped_and_named() {
    upat! {
        rules cycle { there: (x: i32) * 2 => x << 1; back: (x: i32) << 1 => x * 2; }
        rules growth { grow: abs(x: i32) => abs(-x); }
    }
    let program = Program::parse("fn f(x: i32) { abs(x * 2) }").unwrap();
    let [cycle, growth] =
        [cycle(), growth()].map(|rules| Rewriter::new(rules).rewrite(&program).unwrap_err().to_string());
    assert!(
        cycle.contains("`there`") && cycle.contains("`back`") && growth.contains("`grow` (tests/suite/language.rs:"),
        "{cycle}\n{growth}"
    );
}

#[test]
fn a_shipped_rule_that_would_undo_a_users_gives_way() {
    upat! { rules mine { double: (x: i32) * 2 => x + x; shift: (x: index) * C => x << ilog2(C) if is_pow2(C) && C > 1; } }
    let program =
        Program::parse("fn f(x: i32[9, 32], y: i32[32]) { x * 2 + y * (y * 2) + i32(iota(32) * 4) }").unwrap();
    let compiler = Compiler::new(&cpu()).rules(Stage::Simplify, mine());
    let text = compiler.emit(&program, Stage::Tensor).unwrap();
    assert!(text.contains("x + x") && text.contains("<< 2") && !text.contains("* 2"), "{text}");
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn a_wrong_rule_that_merges_constants_is_named() {
    upat! { explore wrong { zero: (x: i32) / x => 0; one: (x: i32) / x => 1; } }
    let error =
        Rewriter::new(wrong()).saturate(true).rewrite(&Program::parse("fn f(x: i32) { x / x }").unwrap()).unwrap_err();
    assert!(error.message().starts_with("the rule `one` is wrong"), "{error}");
}

#[test]
fn statistics_count_firings() {
    upat! { rules set { twice: (x: i32) * 2 => x + x; } }
    let statistics = Rewriter::new(set()).statistics(&Program::parse("fn f(x: i32) { x * 2 * 2 }").unwrap()).unwrap();
    assert_eq!(statistics.firings("twice"), 2);
    assert!(statistics.to_string().contains("set::twice"));
}

mod ops {
    upat::upat! {
        /// A smooth `max(x, 0)`.
        pub op softplus(x: T @ float) -> T { log(1.0 + exp(x)) } rust { x.as_f64().exp().ln_1p() }
        pub op mean(a: T @ u8 or u16, b: T) -> T { T((wider(T)(a) + wider(T)(b)) >> 1) }
    }
}

#[test]
fn own_ops_are_matched_priced_and_run() {
    upat! {
        explore find { fuse: log(1.0 + exp(x)) => ops::softplus(x); }
        rules same { idle: ops::mean(x, x) => x; }
    }
    let text = "fn main(x: f32[40], a: u8[40]) { (softplus(x) + log(exp(-x) + 1.0), mean(a, 255) + mean(a, a)) }";
    let program = Source::new(text).op(&ops::softplus).op(&ops::mean).parse().unwrap();
    let compiler = Compiler::new(&cpu()).rules(Stage::Simplify, find() + same());
    let count =
        |compiler: &Compiler, name: &str| compiler.emit(&program, Stage::Simplify).unwrap().matches(name).count();
    assert_eq!((count(&compiler, "softplus"), count(&compiler, "mean")), (2, 1));
    assert_eq!(count(&compiler.clone().cost("softplus", 1000), "softplus"), 1);
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    let wrong = Program::build("f", |b| b.own(&ops::softplus, [b.scalar("i", DType::I32)]).into());
    assert_eq!(wrong.unwrap_err().message(), "`softplus` does not take i32");
}

#[test]
fn lowering_spelling_and_checking_can_be_extended() {
    upat! {
        lower halves { by_product: (x: f32) / 2.0 => x * 0.5; }
        spell own { root: sqrt(x: f32<1>) => "my_root({x})" needs "static float my_root(float x) {{ return __builtin_sqrtf(x); }}"; }
        check no_doubles { wide: _: f64 => deny "this device has no f64"; }
    }
    let compiler = Compiler::new(&cpu()).rules(Stage::Lower, halves() + no_doubles()).rules(Stage::Source, own());
    let program = Program::parse("fn main(x: f32) { sqrt(abs(x) / 2.0) }").unwrap();
    assert!(compiler.emit(&program, Stage::Source).unwrap().contains("my_root(__builtin_fabsf(x) * 0.5f)"));
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    let error = compiler.compile(&Program::parse("fn main(x: f64) { x }").unwrap()).unwrap_err();
    assert!(error.message().starts_with("this device has no f64"), "{error}");
}

#[test]
fn argmax_gives_the_first_place_and_a_nan_wins() {
    let program =
        Program::parse("fn f(x: f32[m, n]) { (argmax(x, 1), argmin(x, 1), argmax(x < 0.0, 0) * m + 1) }").unwrap();
    let (low, nan) = (f32::NEG_INFINITY, f32::NAN);
    let x = [[1.0, 7.0, 7.0, 1.0], [9.0, -1.0, nan, nan], [low; 4], [-0.0, 0.0, -3.0, 5.0]];
    for device in [upat::Device::open("interp").unwrap(), cpu()].into_iter().chain(crate::devices::gpus()) {
        let compiled = Compiler::new(&device).compile(&program).unwrap();
        let found: Vec<Vec<i64>> =
            compiled.run([(x.as_flattened(), [4, 4])]).unwrap().iter().map(|own| own.to_vec().unwrap()).collect();
        assert_eq!(found, [[1, 2, 0, 3], [0, 2, 0, 2], [9, 5, 9, 9]], "{device:?}");
        assert!(compiled.run([(&[0f32; 0][..], [4, 0])]).unwrap_err().message().contains("an axis that is searched"));
    }
}
