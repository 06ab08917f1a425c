//! Attention is one kernel that stores no scores, however it is spelled.

use crate::devices::{agrees, cpu, gpus, is_thorough, small_inputs, tool};
use upat::{Buffer, Compiler, Device, Math, Program, Stage, Verdict};

/// Each gives the weights `p` from the scores `s`, and says whether one pass over the keys does.
const SPELLINGS: &[(&str, &str, bool)] = &[
    ("plain", "let e = exp(s - reduce_max(s, [2])); let p = e / reduce_add(e, [2]);", true),
    ("scaled_late", "let e = exp((s - reduce_max(s, [2])) * 0.125); let p = e / reduce_add(e, [2]);", true),
    ("scaled_apart", "let e = exp(s * 0.25 - reduce_max(s, [2]) * 0.25); let p = e / reduce_add(e, [2]);", false),
    ("temperature", "let e = exp((s - reduce_max(s, [2])) / heat); let p = e / reduce_add(e, [2]);", true),
    ("any_scale", "let e = exp((s - reduce_max(s, [2])) * -heat); let p = e / reduce_add(e, [2]);", true),
    ("base_two", "let e = exp2(s - reduce_max(s, [2])); let p = e * (1.0 / reduce_add(e, [2]));", true),
    ("rounded", "let e = exp(s - reduce_max(s, [2])); let p = f16(e / reduce_add(e, [2])); let v = f16(v);", false),
    ("added", "let e = exp(s + -reduce_max(s, [2])); let p = e / reduce_add(e, [2]);", true),
    ("plus_one", "let e = exp(s - reduce_max(s, [2])); let p = e / (reduce_add(e, [2]) + 1.0);", false),
    ("log_sum", "let m = reduce_max(s, [2]); let p = exp(s - (m + log(reduce_add(exp(s - m), [2]))));", false),
    ("dropout", "let e = exp(s - reduce_max(s, [2])); let p = select(mask < 0.0, 0.0, e / reduce_add(e, [2]));", false),
    ("guarded", "let e = exp(s - max(reduce_max(s, [2]), -1e30)); let p = e / (reduce_add(e, [2]) + 1e-9);", false),
    (
        "halves",
        "let s = f16(s); let e = exp(s - reduce_max(s, [2])); let p = e / reduce_add(e, [2]); let v = f16(v);",
        false,
    ),
    ("squares", "let e = s * s; let p = e / reduce_add(e, [2]);", false),
];

/// The sizes are names, so that the kernels are those of long rows.
fn program(weights: &str) -> Program {
    let text = format!(
        "fn f(q: f32[b, m, 8], k: f32[b, n, 8], v: f32[b, n, 12], mask: f32[1, m, n], heat: f32) {{
            let s = matmul(q, permute(k, [0, 2, 1])) + mask;
            {weights}
            matmul(p, v)
        }}"
    );
    Program::parse(&text).unwrap()
}

/// With `is_masked`, row 0 sees no key, row 1 only late keys, and row 2 has large scores that grow.
fn inputs(program: &Program, keys: usize, is_masked: bool) -> Vec<Buffer> {
    const ROWS: usize = 5;
    let mut inputs = small_inputs(program, 1, |name| match name {
        "b" => 2,
        "m" => ROWS,
        _ => keys,
    });
    let bias = |at: usize| match (at / keys, at % keys) {
        _ if !is_masked => (at % 5) as f32 - 2.0,
        (0, _) | (1, ..66) => f32::NEG_INFINITY,
        (2, key) => 200.0 * key as f32,
        _ => 0.0,
    };
    let host = Device::open("interp").unwrap();
    inputs[3] = host.upload(&(0..ROWS * keys).map(bias).collect::<Vec<_>>(), [1, ROWS, keys]).unwrap();
    inputs[4] = host.upload(&[1.5f32], [0; 0]).unwrap();
    inputs
}

/// Each pass over the keys stages its scores.
fn passes(loops: &str) -> usize {
    loops.lines().filter(|line| line.trim_start().starts_with("score0[")).count()
}

#[test]
fn each_spelling_is_one_kernel() {
    for (name, weights, is_one_pass) in SPELLINGS {
        for target in ["cuda:sm_90", "amd:gfx1100", "metal", "opencl", "webgpu"] {
            let loops = Compiler::for_target(target).unwrap().emit(&program(weights), Stage::Loops).unwrap();
            assert_eq!(loops.matches("group of ").count(), 1, "{name} on {target}");
            assert!(!loops.lines().any(|line| line.starts_with("global ")), "{name} on {target}");
            assert_eq!(passes(&loops) == 1, *is_one_pass, "{name} on {target} has {} passes", passes(&loops));
        }
    }
}

#[test]
fn each_spelling_is_right_with_masks_and_large_scores() {
    let mut devices = vec![Device::open("interp:schedule:cuda:sm_90").unwrap(), cpu()];
    devices.extend(if is_thorough() { gpus() } else { Vec::new() });
    for device in &devices {
        for (name, weights, _) in SPELLINGS {
            let program = program(weights);
            for (keys, is_masked) in [(70, true), (67, false), (0, false)] {
                agrees(&Compiler::new(device), &program, &inputs(&program, keys, is_masked))
                    .unwrap_or_else(|error| panic!("{name} with {keys} keys on {}: {error}", device.name()));
            }
        }
    }
}

#[test]
fn only_fast_math_scales_a_difference_in_place_of_its_sides() {
    let program = program("let e = exp(s * 2.0 - reduce_max(s, [2]) * 2.0); let p = e / reduce_add(e, [2]);");
    let compiler = Compiler::new(&Device::open("interp:schedule:cuda:sm_90").unwrap());
    let fast = compiler.clone().math(Math::Fast);
    assert_eq!(passes(&fast.emit(&program, Stage::Loops).unwrap()), 1);
    let mut inputs = inputs(&program, 70, false);
    agrees(&fast, &program, &inputs).unwrap();

    // Twice the maximum overflows, and so the result is NaN.
    inputs[3] = cpu().upload(&[-3e38f32; 5 * 70], [1, 5, 70]).unwrap();
    let result = compiler.compile(&program).unwrap().run(&inputs).unwrap();
    assert!(result[0].to_vec::<f32>().unwrap().iter().all(|value| value.is_nan()));
}

#[test]
fn the_law_of_rescaling_is_proved() {
    let Some(_) = tool(&["z3"]) else { return };
    let report = upat::verify(&upat_rules::loops::rescaling());
    assert_eq!(report.findings().len(), 6);
    assert!(report.findings().iter().all(|finding| finding.verdict == Verdict::Proved), "{report}");
}

#[test]
fn a_schedule_of_version_1_keeps_its_kernels() {
    let compiler = Compiler::for_target("cuda:sm_90").unwrap();
    let version = |weights: &str| compiler.schedule_of(&program(weights)).unwrap().to_string()[..15].to_string();
    assert_eq!(version(SPELLINGS[0].1), "upat schedule 1");
    assert_eq!(version(SPELLINGS[1].1), "upat schedule 2");

    let stored = include_str!("../stored/version1_attention.schedule");
    let applied = compiler.schedule(stored.parse().unwrap()).schedule_of(&program(SPELLINGS[1].1)).unwrap();
    assert_eq!(applied.to_string(), stored);
}
