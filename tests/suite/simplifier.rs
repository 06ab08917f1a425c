//! The simplifier: on the index corpus, on comparisons that need cases, and on random terms.

use crate::devices::{from_values, interpret, is_thorough, to_bits};
use fastrand::Rng;
use upat::{Compiler, Program, Source};

fn compiler() -> Compiler {
    Compiler::for_target("cpu").unwrap()
}

fn body(program: &Program) -> String {
    let text = program.to_string();
    text[text.find('{').unwrap() + 1..text.rfind('}').unwrap()].split_whitespace().collect::<Vec<_>>().join(" ")
}

fn simplified(params: &str, term: &str) -> String {
    body(&compiler().simplify(Program::parse(&format!("fn f({params}) {{ {term} }}")).unwrap()).unwrap())
}

/// Holds two functions of scalars to each other, at the ends of their ranges and at random points.
fn assert_equal(a: &Program, b: &Program, rng: &mut Rng) {
    const POINTS: usize = 200;
    let params: Vec<String> =
        a.params().iter().map(|param| format!("{}: {}[{POINTS}]", param.name, param.dtype)).collect();
    let column = |param: upat::Param| {
        let (lo, hi) = param.range.unwrap().into_inner();
        from_values(
            param.dtype,
            &[POINTS],
            (0..POINTS).map(|_| [lo, hi, rng.i128(lo..=hi), rng.i128(lo..=hi)][rng.usize(..4)] as f64),
        )
    };
    let inputs: Vec<_> = a.params().into_iter().map(column).collect();
    let names = a.params().into_iter().map(|param| param.name).collect::<Vec<_>>().join(", ");
    let [first, second] = [a, b].map(|program| {
        let text = format!(
            "fn f({names}) {{ {} }} fn main({}) {{ expand(f({names}), [{POINTS}]) }}",
            body(program),
            params.join(", ")
        );
        to_bits(&interpret(&Program::parse(&text).unwrap(), &inputs).unwrap()[0]).unwrap()
    });
    assert!(first == second, "{a}{b}");
}

#[test]
fn the_corpus_is_right_and_cheaper_than_tinygrads_forms() {
    let [cases, peers] = [include_str!("../data/index.uop"), include_str!("../data/index_peer.uop")]
        .map(|text| Source::new(text).parse_all().unwrap());
    let (mut rng, peers) = (Rng::with_seed(0), peers.iter().map(Program::cost).sum::<u64>());
    let total = |compiler: Compiler, rng: &mut Rng| {
        let each = |case: &Program| {
            let simple = compiler.simplify(case.clone()).unwrap();
            assert_equal(case, &simple, rng);
            simple.cost()
        };
        cases.iter().map(each).collect::<Vec<_>>()
    };
    let (full, greedy, rules_only) = (
        total(compiler(), &mut rng),
        total(compiler().greedy(true), &mut rng),
        total(compiler().without("under_mask"), &mut rng),
    );
    assert!(full.iter().zip(&greedy).all(|(full, greedy)| full <= greedy));
    let [full, greedy, rules_only] =
        [full, greedy, rules_only].map(|costs| costs.iter().sum::<u64>() as f64 / peers as f64);
    assert!(full <= 0.83 && greedy <= 1.0 && rules_only <= 1.0, "{full} {greedy} {rules_only}");
}

#[test]
fn comparisons_that_bounds_cannot_decide() {
    let params = ["x", "y", "z"].map(|name| format!("{name}: index in -1000000..=1000000")).join(", ");
    let truths = [
        "min(x, y) <= max(x, z)",
        "floordiv(x + 7, 8) * 8 >= x",
        "floordiv(min(x * 8, y), 8) <= x",
        "max(min(x, y) - 3, z) <= max(x, z) + 1",
        "min(x, y) + max(x, y) == y + x",
        "(x < y) | (y <= x)",
        "floordiv(max(x, min(y, z) * 3 + 2) + 5, 4) >= floordiv(min(x, y * 3), 4) + 1",
    ];
    for truth in truths {
        assert_eq!(
            [simplified(&params, truth), simplified(&params, &format!("!({truth})"))],
            ["true", "false"],
            "{truth}"
        );
    }
    assert_ne!(simplified(&params, "floordiv(x + 6, 8) * 8 >= x"), "true");
}

#[test]
fn saturation_takes_a_step_uphill() {
    let (params, term) = ("a: index in 0..=999", "floormod(a, 3) * 3 + floordiv(a, 3)");
    assert_eq!(simplified(params, term), "a * 3 - floordiv(a, 3) * 8");
    assert!(
        compiler()
            .greedy(true)
            .simplify(Program::parse(&format!("fn f({params}) {{ {term} }}")).unwrap())
            .unwrap()
            .to_string()
            .contains("floormod")
    );
}

#[test]
fn masks_and_symbolic_divisors() {
    assert_eq!(simplified("i: index in 0..=99", "select(i < 10, floormod(i, 12), -1)"), "select(i < 10, i, -1)");
    assert_eq!(simplified("i: index in 0..=99, n: index in 1..=9", "floordiv(i * n + floormod(i, n), n)"), "i");
}

fn random_term(rng: &mut Rng, depth: usize) -> String {
    let constant = [1, 2, 3, 4, 6, 8, 12, 7, -1, -4, 0][rng.usize(..11)];
    let (choice, mut inner) =
        (rng.usize(..if depth == 0 { 2 } else { 16 }), || random_term(rng, depth.saturating_sub(1)));
    match choice {
        0 | 1 => ["x", "y", "z"][rng.usize(..3)].into(),
        2..=4 => format!("({} + {})", inner(), inner()),
        5 => format!("({} - {})", inner(), inner()),
        6 => format!("({} + {constant})", inner()),
        7 | 8 => format!("({} * {constant})", inner()),
        9 | 10 => format!("{}({}, {constant})", ["floordiv", "floormod"][choice - 9], inner()),
        11 | 12 => format!("{}({}, {})", ["min", "max"][choice - 11], inner(), inner()),
        13 => format!("select(({} < {constant}) & ({} <= {}), {}, {})", inner(), inner(), inner(), inner(), inner()),
        14 => format!("({} {} {})", inner(), ["/", "%", "*", "&", "^"][constant.max(0) as usize % 5], inner()),
        _ => format!("select({} == {}, {constant}, {})", inner(), inner(), inner()),
    }
}

#[test]
fn random_terms_keep_their_values() {
    for seed in 0..if is_thorough() { 40_000 } else { 3_000 } {
        let mut rng = Rng::with_seed(seed);
        let dtype = ["index", "index", "index", "i8", "i32"][rng.usize(..5)];
        let params = ["x", "y", "z"].map(|name| {
            format!("{name}: {dtype} in {}..={}", [0, 0, 1, -9][rng.usize(..4)], [1, 3, 11, 100][rng.usize(..4)])
        });
        let term = if seed % 3 == 0 {
            format!("{} <= {}", random_term(&mut rng, 3), random_term(&mut rng, 3))
        } else {
            random_term(&mut rng, 4)
        };
        let program = Program::parse(&format!("fn f({}) {{ {term} }}", params.join(", "))).unwrap();
        assert_equal(&program, &compiler().simplify(program.clone()).expect(&term), &mut rng);
    }
}
