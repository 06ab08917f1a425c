//! Rules on whole tensors, and the forms that saturation chooses with them.

use crate::devices::{agrees, cpu, small_inputs, tool};
use crate::samples;
use upat::{Compiler, Fuel, Math, Program, Rewriter, Source, Stage, Stop, Verdict, upat};

/// The body of a program after the tensor stage, on one line.
fn chosen(compiler: &Compiler, program: &Program) -> String {
    let text = compiler.emit(program, Stage::Tensor).unwrap();
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    lines[1..lines.len() - 1].join(" ")
}

fn form(math: Math, params: &str, body: &str) -> String {
    let program = Program::parse(&format!("fn main({params}) {{ {body} }}")).unwrap();
    chosen(&Compiler::for_target("cpu:avx2").unwrap().math(math), &program)
}

/// Each way to bracket the matrices from `start` to `end`, and its count of products.
fn bracketings(sizes: &[u64], start: usize, end: usize) -> Vec<(String, u64)> {
    if start == end {
        return vec![(format!("m{start}"), 0)];
    }
    let mut all = Vec::new();
    for middle in start..end {
        for (left, first) in bracketings(sizes, start, middle) {
            for (right, second) in bracketings(sizes, middle + 1, end) {
                let own = sizes[start] * sizes[middle + 1] * sizes[end + 1];
                all.push((format!("matmul({left}, {right})"), first + second + own));
            }
        }
    }
    all
}

#[test]
fn a_chain_of_products_gets_its_cheapest_bracketing() {
    let mut rng = fastrand::Rng::with_seed(4);
    for length in [[4; 150].as_slice(), &[5; 10]].concat() {
        let greatest = rng.choice([4, 30, 2_000]).unwrap();
        let sizes: Vec<u64> = (0..=length).map(|_| rng.u64(1..=greatest).div_ceil(rng.u64(1..4).pow(3))).collect();
        let params: Vec<String> =
            (0..length).map(|at| format!("m{at}: f32[{}, {}]", sizes[at], sizes[at + 1])).collect();
        let all = bracketings(&sizes, 0, length - 1);
        let least = all.iter().map(|bracketing| bracketing.1).min();
        for (written, _) in &all {
            let found = form(Math::Fast, &params.join(", "), written);
            let cost = all.iter().find(|bracketing| bracketing.0 == found).map(|bracketing| bracketing.1);
            assert_eq!(cost, least, "{sizes:?}: {written} became {found}");
        }
    }
}

#[test]
fn inexact_rules_wait_for_their_mode() {
    let chain = "matmul(matmul(a, b), v)";
    assert_eq!(form(Math::Default, "a: f32[99, 99], b: f32[99, 99], v: f32[99, 1]", chain), chain);
    assert_eq!(form(Math::Strict, "a: i32[99, 99], b: i32[99, 99], v: i32[99, 1]", chain), "matmul(a, matmul(b, v))");
    // Constants cost nothing, however large.
    let weights = "const a: f32[99, 99], const b: f32[99, 99], v: f32[99, 1]";
    assert_eq!(form(Math::Fast, weights, "matmul(a, matmul(b, v))"), chain);
}

/// Programs that the shipped rules should improve.
const IMPROVED: [(&str, &str); 13] = [
    ("x: f32[2, 3, 4]", "permute(permute(x, [1, 2, 0]), [2, 0, 1])"),
    ("x: f32[n, 6]", "reshape(reshape(flip(flip(x, [0]), [0]), [n * 2, 3]), [n, 6])"),
    ("x: f32[n]", "shrink(pad(x, [[2, 3]]), [[2, n + 2]])"),
    ("x: f32[5, 8], y: f32[6, 8]", "shrink(concat([x, y], 0), [[6, 9], [0, 8]])"),
    ("x: f32[64, 32], w: f32[32, 48]", "shrink(tanh(matmul(x, w)), [[63, 64], [0, 48]])"),
    ("t: i8[90, 16], s: f32[90, 1], i: i32[3]", "take(f32(t) * s, i, 0)"),
    ("x: f32[90, 16], w: f32[16, 8], i: u8[3] in 0..=89", "take(matmul(x, w), i, 0)"),
    ("x: f32[8, 500], s: f32[8, 1]", "reduce_add(x * s * 3.0, [1])"),
    ("a: f32[40, 30], b: f32[30, 50]", "reduce_add(matmul(a, b), [1])"),
    ("x: f32[9, 30], a: f32[30, 20], b: f32[30, 20]", "matmul(x, a) + matmul(x, b)"),
    ("x: f32[n, 2]", "matmul(x * [2.0, 3.0] + [1.0, 0.5], [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]) * [1.0, 2.0, 4.0]"),
    ("x: f32[4, 2]", "(matmul(x, [[1.0], [2.0]]), matmul(x, [[3.0, 4.0], [5.0, 6.0]]))"),
    ("a: f32[7, 5], b: f32[6, 7]", "permute(matmul(permute(a, [1, 0]), permute(b, [1, 0])), [1, 0])"),
];

#[test]
fn shipped_rules_choose_cheaper_forms_that_give_the_same() {
    let compiler = Compiler::new(&cpu()).math(Math::Fast);
    let mut text = String::new();
    for (params, body) in IMPROVED {
        let program = Program::parse(&format!("fn main({params}) {{ {body} }}")).unwrap();
        agrees(&compiler, &program, &small_inputs(&program, 0, |_| 3)).unwrap();
        text += &format!("{body}\n    {}\n", chosen(&compiler, &program));
    }
    insta::assert_snapshot!(text);
}

#[test]
fn a_table_that_is_read_twice_stays_in_bytes() {
    let text = "fn main(q: i8[49152, 18, 32], s: f16[49152, 18, 1], t: i32[1]) {
        let w = reshape(f32(q) * f32(s), [49152, 576]);
        matmul(take(w, t, 0), permute(w, [1, 0]))
    }";
    let formulas = Compiler::for_target("cpu:avx2").unwrap().emit(&Program::parse(text).unwrap(), Stage::Fuse).unwrap();
    insta::assert_snapshot!(formulas);
    let small = Program::parse(&text.replace("49152", "50")).unwrap();
    agrees(&Compiler::new(&cpu()), &small, &small_inputs(&small, 0, |_| 1)).unwrap();
}

upat! {
    /// A convolution along one axis, with no padding.
    op conv(x: T @ f32 or i32[n], w: T[k]) -> T[n - k + 1] {
        reshape(reduce_add(unfold(x, 0, k, 1) * w, [1]), [n - k + 1])
    }

    op softmax(x: f32[rows.., n]) -> f32[rows.., n] {
        let e = exp(x - reduce_max(x, [-1]));
        e / reduce_add(e, [-1])
    }

    op attention(q: f32[m, d], k: f32[n, d], v: f32[n, e]) -> f32[m, e] {
        matmul(softmax(matmul(q, permute(k, [1, 0]))), v)
    }

    explore layers {
        #[math(fast)]
        one_filter: conv(x, a: [k]) + conv(x, b: [k]) => conv(x, a + b);
        mirrored: flip(conv(flip(x, [0]), flip(w, [0])), [0]) => conv(x, w);
        named: matmul(softmax(matmul(q: [_, d], permute(k: [n, d], [1, 0]))), v: [n, _]) => attention(q, k, v);
        last_query: shrink(attention(q: [m, d], k, v: [_, e]), [[start, m], [0, e]])
            => attention(shrink(q, [[start, m], [0, d]]), k, v);
    }

    explore mistaken {
        unmirrored: conv(x, flip(w, [0])) => conv(x, w);
        last_key: shrink(attention(q: [m, _], k: [m, d], v: [m, e]), [[start, m], [0, e]])
            => shrink(attention(q, shrink(k, [[start, m], [0, d]]), shrink(v, [[start, m], [0, e]])), [[start, m], [0, e]]);
    }

    explore halves {
        split: matmul(a: f32[M, k], b: f32[k, _])
            => concat([matmul(shrink(a, [[0, M / 2], [0, k]]), b), matmul(shrink(a, [[M / 2, M], [0, k]]), b)], 0) if M > 32;
    }

    rules greedy {
        row_major: reduce_max(permute(x: [_, _], [1, 0]), [-1]) => permute(reduce_max(x, [0]), [1, 0]);
        widths: pad(pad(x, [inner..], 0), [outer..], 0) => pad(x, [[a + c, b + d] for ([a, b], [c, d]) in zip(inner, outer)], 0);
        centred: (x: i32[m, n]) - (c: i32[m, 1]) + c => x if rank(x) == 2 && size(x, 1) == n;
        both: (reduce_max(x: i32, [0]), reduce_min(!x, [0])) => { let most = reduce_max(x, [0]); (most, !most) };
    }
}

fn with_layers(text: &str) -> Program {
    Source::new(text).op(&conv).op(&softmax).op(&attention).parse().unwrap()
}

#[test]
fn patterns_are_written_as_programs_are() {
    let rewriter = Rewriter::new(greedy());
    let maximum = "reduce_max(permute(x, [1, 0]), [1])";
    rewriter.assert_rewrites("x: f32[n, 3]", maximum, "permute(reduce_max(x, [0]), [1, 0])");
    rewriter.assert_rewrites("x: i8[n]", "pad(pad(x, [[1, n]]), [[2, 3]])", "pad(x, [[3, n + 3]])");
    rewriter.assert_rewrites("x: i32[n, 4], c: i32[n, 1]", "x - c + c", "x");
    rewriter.assert_rewrites("x: i32[4, 4], c: i32[1, 4]", "x - c + c", "x - c + c");
    let extremes = "(reduce_min(!x, [0]), reduce_max(x, [0]))";
    rewriter.assert_rewrites("x: i32[n]", extremes, "(!reduce_max(x, [0]), reduce_max(x, [0]))");
}

#[test]
fn own_ops_on_tensors_run_and_are_rewritten() {
    let compiler = Compiler::new(&cpu()).math(Math::Fast).rules(Stage::Tensor, layers());
    for (text, wanted) in [
        ("fn f(x: f32[n in 3..=99], a: f32[3], b: f32[3]) { conv(x, a) + conv(x, b) }", "conv(x, a + b)"),
        (
            "fn f(q: f32[9, 4], k: f32[7, 4], v: f32[7, 5]) { shrink(attention(q, k, v), [[8, 9], [0, 5]]) }",
            "attention(shrink(q, [[8, 9], [0, 4]]), k, v)",
        ),
    ] {
        let program = with_layers(text);
        assert_eq!(chosen(&compiler, &program), wanted);
        agrees(&compiler, &program, &small_inputs(&program, 0, |_| 20)).unwrap();
    }
    let program = with_layers("fn f(x: i32[4], w: i32[2]) { conv(x, w) }");
    let compiled = compiler.compile(&program).unwrap();
    let sums = compiled.run([(&[1, 2, 3, 4][..], &[4][..]), (&[10, 1], &[2])]).unwrap();
    assert_eq!(sums[0].to_vec::<i32>().unwrap(), [12, 23, 34]);
    let error = Source::new("fn f(x: f32[4, 4], w: f32[2]) { conv(x, w) }").op(&conv).parse().unwrap_err();
    assert!(error.to_string().contains("conv") && error.to_string().contains("f32[4, 4]"), "{error}");
}

#[test]
fn rules_on_own_ops_are_checked_through_their_expansions() {
    let report = upat::verify(&mistaken());
    assert_eq!(report.count(Verdict::Refuted), 2, "{report}");
    if tool(&["z3"]).is_some() {
        let report = upat::verify(&(layers() + halves()));
        assert_eq!(report.count(Verdict::Proved), 5, "{report}");
    }
}

#[test]
fn a_cost_function_decides_between_forms() {
    let program = Program::parse("fn f(a: f32[64, 8], b: f32[8, 8]) { matmul(a, b) }").unwrap();
    let compiler = Compiler::for_target("cpu:avx2").unwrap().rules(Stage::Tensor, halves());
    assert_eq!(chosen(&compiler, &program), "matmul(a, b)");
    let compiler = compiler.tensor_cost(|op| (op.name() == "matmul" && op.shape()[0] > 32).then_some(1 << 40));
    assert_eq!(chosen(&compiler, &program).matches("matmul(shrink(a").count(), 2);
}

#[test]
fn fuel_bounds_saturation_and_it_says_why_it_stopped() {
    let text =
        "fn f(a: f32[50, 50], b: f32[50, 50], c: f32[50, 50], v: f32[50, 1]) { matmul(matmul(matmul(a, b), c), v) }";
    let program = Program::parse(text).unwrap();
    let compiler = Compiler::for_target("cpu:avx2").unwrap().math(Math::Fast);
    let stop = |compiler: &Compiler| compiler.trace(&program).unwrap().statistics().stops()[0];
    assert_eq!(stop(&compiler), Stop::Saturated);
    assert_eq!(stop(&compiler.clone().fuel(Fuel::new(1, 100))), Stop::Rounds);
    let starved = compiler.fuel(Fuel::new(9, 0));
    assert_eq!(stop(&starved), Stop::Nodes);
    assert_eq!(chosen(&starved, &program), "matmul(matmul(matmul(a, b), c), v)");
}

#[test]
fn a_schedule_says_which_form_it_is_of() {
    let program =
        Program::parse("fn f(a: i32[40, 40], b: i32[40, 40], v: i32[40, 1]) { matmul(matmul(a, b), v) }").unwrap();
    let compiler = Compiler::new(&cpu());
    for (schedule, header) in
        [(compiler.clone().greedy(true), "upat schedule 1"), (compiler.clone(), "upat schedule 2")]
    {
        let text = schedule.schedule_of(&program).unwrap().to_string();
        let stored = compiler.clone().schedule(text.parse().unwrap());
        assert!(text.starts_with(header), "{text}");
        assert_eq!(stored.schedule_of(&program).unwrap().to_string(), text);
        agrees(&stored, &program, &small_inputs(&program, 0, |_| 1)).unwrap();
    }
}

#[test]
fn random_programs_keep_their_values_in_any_form() {
    let device = upat::Device::open("interp:schedule").unwrap();
    let mut changed = 0;
    for seed in 0..if crate::devices::is_thorough() { 5_000 } else { 400 } {
        let program = Program::parse(&samples::program(seed)).unwrap();
        let compiler = Compiler::new(&device);
        if chosen(&compiler, &program) != chosen(&compiler.clone().greedy(true), &program) {
            changed += 1;
            agrees(&compiler, &program, &small_inputs(&program, seed, samples::dim)).unwrap();
        }
    }
    assert!(changed > 20, "{changed}");
}
