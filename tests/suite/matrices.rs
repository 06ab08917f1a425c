//! Products and attention by matrix instructions: their results, and the machine code that NVIDIA's tools make of them.

use crate::devices::{agrees, is_thorough, small_inputs};
use crate::host::{self, has_compiler};
use crate::layers::{CONVOLUTIONS, with_constants};
use upat::{Artifact, Compiler, Device, Math, Program, Stage};

const TARGETS: [&str; 6] = ["cuda:sm_90", "cuda:sm_75", "amd:gfx942", "amd:gfx1200", "amd:gfx1100", "metal"];

/// A product in each layout of its operands. Integers are widened first.
pub fn products(dtype: &str, [m, k, n]: [&str; 3]) -> Vec<Program> {
    let mut programs = Vec::new();
    for (a_shape, a) in [(format!("{m}, {k}"), "a"), (format!("{k}, {m}"), "permute(a, [1, 0])")] {
        for (b_shape, b) in [(format!("{k}, {n}"), "b"), (format!("{n}, {k}"), "permute(b, [1, 0])")] {
            let total = if dtype.ends_with('8') { "i32" } else { dtype };
            let text =
                format!("fn f(a: {dtype}[{a_shape}], b: {dtype}[{b_shape}]) {{ matmul({total}({a}), {total}({b})) }}");
            programs.push(Program::parse(&text).unwrap());
        }
    }
    programs
}

/// Each gives the result from `q`, `k` and `v`, which have the dtype `T`.
const SPELLINGS: [(&str, &str); 5] = [
    ("narrow", "let s = matmul(q, k) * 0.125; let e = exp(s - reduce_max(s, [2])); matmul(e / reduce_add(e, [2]), v)"),
    (
        "wide_softmax",
        "let s = f32(matmul(q, k)) * 0.125; let e = exp(s - reduce_max(s, [2])); matmul(T(e / reduce_add(e, [2])), v)",
    ),
    (
        "wide_scores",
        "let s = matmul(f32(q), f32(k)) * 0.125; let e = exp(s - reduce_max(s, [2]));
         matmul(T(e / reduce_add(e, [2])), v)",
    ),
    (
        "divided_late",
        "let s = matmul(f32(q), f32(k)); let e = exp2((s - reduce_max(s, [2])) * 0.125);
         T(matmul(f32(T(e)), f32(v)) / reduce_add(e, [2]))",
    ),
    (
        "causal",
        "let s = select(iota(KEYS) <= reshape(iota(ROWS), [ROWS, 1]), matmul(f32(q * 0.125), f32(k)), -inf);
         let e = exp(s - reduce_max(s, [2])); matmul(T(e / reduce_add(e, [2])), v)",
    ),
];

fn attention(body: &str, dtype: &str, [heads, rows, keys, width]: [&str; 4]) -> Program {
    let text = format!(
        "fn f(q: T[{heads}, ROWS, {width}], keys: T[{heads}, KEYS, {width}], v: T[{heads}, KEYS, {width}]) {{
            let k = permute(keys, [0, 2, 1]);
            {body}
        }}"
    );
    Program::parse(&text.replace('T', dtype).replace("ROWS", rows).replace("KEYS", keys)).unwrap()
}

fn interpreter(stage: &str, target: &str) -> Compiler {
    Compiler::new(&Device::open(&format!("interp:{stage}:{target}")).unwrap())
}

fn check(compiler: &Compiler, program: &Program, size: usize, what: &str) {
    let statements = compiler.emit(program, Stage::Schedule).unwrap();
    assert!(statements.contains("matrix_product"), "{what}");
    agrees(compiler, program, &small_inputs(program, 1, |_| size)).unwrap_or_else(|error| panic!("{what}: {error}"));
}

#[test]
fn products_are_right_in_each_layout() {
    let shapes = [["40", "168", "24"], ["9", "13", "8"], ["20", "36", "70"], ["136", "72", "136"]];
    for (number, target) in TARGETS.into_iter().enumerate() {
        for sizes in shapes.into_iter().take(if is_thorough() || number == 0 { 4 } else { 1 }) {
            for (layout, program) in products("f16", sizes).iter().enumerate() {
                check(
                    &interpreter("schedule", target),
                    program,
                    0,
                    &format!("{sizes:?} in layout {layout} on {target}"),
                );
            }
        }
    }
    check(&interpreter("loops", TARGETS[0]), &products("bf16", shapes[0])[0], 0, "the form of loops");
}

#[test]
fn bytes_and_tf32_have_instructions_too() {
    let compiler = interpreter("schedule", "cuda:sm_80");
    for sizes in [["32", "208", "48"], ["9", "21", "10"]] {
        products("i8", sizes).iter().for_each(|program| check(&compiler, program, 0, "i8"));
        for program in products("f32", sizes) {
            check(&compiler.clone().math(Math::Fast), &program, 0, "f32");
            assert!(!compiler.emit(&program, Stage::Schedule).unwrap().contains("matrix_product"));
        }
    }
}

#[test]
fn symbolic_sizes_keep_their_copies_where_rows_are_aligned() {
    let compiler = interpreter("schedule", "cuda:sm_90");
    for program in products("f16", ["m", "k", "n"]).iter().step_by(if is_thorough() { 1 } else { 3 }) {
        assert!(compiler.emit(program, Stage::Schedule).unwrap().contains("start_copy"));
        [0, 21, 40].into_iter().for_each(|size| check(&compiler, program, size, &format!("sizes of {size}")));
    }
}

#[test]
fn constant_weights_are_packed_for_copies() {
    let compiler = interpreter("schedule", "cuda:sm_90");
    let widened =
        "f32(reshape(windows, [1, 1, 16, size(x, 2), size(x, 3), 3, 3])) * f32(reshape(w, [16, 16, 1, 1, 3, 3]));";
    let (before, rest) = CONVOLUTIONS.split_once("reshape(windows").unwrap();
    let text = format!("{}{widened}{}", before, rest.split_once(';').unwrap().1.replace("f32", "f16"));
    let convolutions =
        text.replace("SIDE", "5").replace("reduce_add(terms, [2, 5, 6])", "f16(reduce_add(terms, [2, 5, 6]))");
    let bytes = "fn f(a: i8[20, 208], const b: i8[208, 24]) { matmul(i32(a), i32(b)) }";
    for text in [&convolutions, bytes] {
        let program = with_constants(text);
        assert!(compiler.emit(&program, Stage::Schedule).unwrap().contains("start_copy"), "{text}");
        check(&compiler, &program, 0, text);
    }
}

#[test]
fn groups_in_bands_cover_each_tile() {
    let program = &products("f16", ["m", "16", "4090"])[1];
    let compiler = interpreter("schedule", "cuda:sm_90");
    assert!(compiler.emit(program, Stage::Loops).unwrap().contains("0..4090 by 1024"));
    check(&compiler, program, 3, "bands");
}

#[test]
fn attention_is_right_in_each_spelling() {
    let shapes = [["2", "20", "70", "24"], ["1", "n", "n", "16"], ["1", "8", "9", "8"]];
    for (number, target) in TARGETS[..4].iter().enumerate() {
        for (name, body) in SPELLINGS {
            for sizes in shapes.into_iter().take(if is_thorough() || number == 0 { 3 } else { 1 }) {
                let program = attention(body, "f16", sizes);
                let what = format!("{name} of {sizes:?} on {target}");
                check(&interpreter("schedule", target), &program, 67, &what);
                check(&interpreter("schedule", target).math(Math::Fast), &program, 67, &what);
            }
        }
    }
    check(&interpreter("loops", TARGETS[0]), &attention(SPELLINGS[4].1, "f16", shapes[0]), 0, "the form of loops");
}

#[test]
fn few_queries_split_their_keys_among_groups() {
    let program = attention(SPELLINGS[2].1, "f16", ["4", "16", "8192", "64"]);
    let schedule = Compiler::for_target("cuda:sm_90").unwrap().emit(&program, Stage::Loops).unwrap();
    let weighing = schedule.lines().find(|line| line.contains("[4, 16, 64; 8192]")).unwrap();
    assert!(weighing.ends_with("chunks 32"), "{weighing}");
}

#[test]
fn sources_run_on_the_host() {
    for target in TARGETS[..4].iter().filter(|target| has_compiler(target)) {
        let compiler = Compiler::new(&host::device(target, true).0);
        check(&compiler, &products("f16", ["128", "136", "128"])[0], 0, target);
        check(&compiler, &attention(SPELLINGS[2].1, "f16", ["1", "20", "70", "24"]), 0, target);
    }
}

#[test]
fn a_large_tile_has_no_bank_conflict() {
    let compiler = interpreter("schedule", "cuda:sm_80");
    for program in products("f16", ["2048", "4096", "2048"]).iter().zip(products("f16", ["128", "128", "128"])) {
        let large = compiler.emit(program.0, Stage::Loops).unwrap();
        let actions = large.lines().next().unwrap().split_once(':').unwrap().1;
        let schedule = format!("upat schedule 1\nout[128, 128; 128]:{actions}\n");
        let compiled = compiler.clone().schedule(schedule.parse().unwrap()).compile(&program.1).unwrap();
        let inputs = small_inputs(&program.1, 0, |_| 0);
        let traffic = compiled.call().arg("a", &inputs[0]).arg("b", &inputs[1]).traffic().unwrap();
        assert_eq!(traffic.bank_conflicts, 0);
        // Each sector is touched once.
        assert_eq!(traffic.sectors * 32, 3 * 128 * 128 * 2);
    }
}

/// The instructions of a program's one kernel.
fn machine_code(compiler: &Compiler, program: &Program) -> Vec<String> {
    let source = compiler.emit(program, Stage::Source).unwrap();
    assert_eq!(source.matches("__global__").count(), 1);
    let text = String::from_utf8(compiler.assemble(&source, Artifact::Asm).unwrap()).unwrap();
    let words =
        text.lines().filter_map(|line| line.split_once("*/")).flat_map(|line| line.1.split_whitespace().take(2));
    words.filter_map(|word| word.split('.').next()).map(String::from).collect()
}

fn count(code: &[String], names: &[&str]) -> usize {
    code.iter().filter(|own| names.contains(&own.as_str())).count()
}

#[test]
fn a_large_product_is_built_as_the_fast_ones_are() {
    let cases = [("cuda:sm_90", "f16"), ("cuda:sm_80", "bf16"), ("cuda:sm_90", "bf16"), ("cuda:sm_80", "f16")];
    for (target, dtype) in cases.into_iter().take(if is_thorough() { 4 } else { 1 }).filter(|own| has_compiler(own.0)) {
        for program in products(dtype, ["4096"; 3]) {
            let code = machine_code(&Compiler::for_target(target).unwrap(), &program);
            assert!(count(&code, &["LDGSTS"]) > 0 && count(&code, &["LDSM"]) > 0);
            assert!(2 * count(&code, &["HMMA"]) >= 5 * count(&code, &["LDSM"]));
            assert_eq!(count(&code, &["STS", "LDL", "STL"]), 0, "{dtype} on {target}");
        }
    }
}

#[test]
fn attention_is_one_kernel_that_does_not_spill() {
    let cases = [
        ("f16", "128", Math::Default),
        ("bf16", "64", Math::Fast),
        ("bf16", "128", Math::Fast),
        ("f16", "64", Math::Default),
    ];
    for (dtype, width, math) in cases.into_iter().take(if is_thorough() { 4 } else { 1 }) {
        let compiler = Compiler::for_target("cuda:sm_90").unwrap().math(math);
        for (name, body) in SPELLINGS.into_iter().filter(|_| has_compiler("cuda:sm_90")) {
            let program = attention(body, dtype, ["32", "2048", "2048", width]);
            let loops = compiler.emit(&program, Stage::Loops).unwrap();
            let passes = loops.lines().filter(|line| line.trim_start().starts_with("score0[")).count();
            assert!(math != Math::Fast || passes == 1, "{name} has {passes} passes");
            assert_eq!(loops.matches("by matrix_product").count(), passes + 1, "{name}");
            let code = machine_code(&compiler, &program);
            assert!(count(&code, &["HMMA"]) > 0);
            assert_eq!(count(&code, &["LDL", "STL"]), 0, "{name}");
        }
    }
}
