//! The form of loops: lists of actions on it, rules of a user's on it, and instructions that are described.

use crate::devices::{agrees, cpu, from_values, is_thorough, small_inputs, to_values};
use crate::samples;
use upat::backend::{Coordinate, Fragment, Instruction, MatrixUnit};
use upat::{Compiler, DType, Device, Program, Schedule, Stage};

upat::upat! {
    fn unsigned_byte(word, number) { i32(word >> 8 * number & 255) }

    fn signed_byte(word, number) { i32(word << (24 - 8 * number)) >> 24 }

    fn product(a, b, number) { unsigned_byte(a, number) * signed_byte(b, number) }

    /// x86's `vpdpbusd`.
    op dpbusd(total: i32, a: u32, b: u32) -> i32 { total + product(a, b, 0) + product(a, b, 1) + product(a, b, 2) + product(a, b, 3) }

    spell vnni {
        dot: dpbusd(total: i32<16>, a, b) => "dpbusd({total}, {a}, {b})" needs "#include <immintrin.h>" needs r#"
            __attribute__((target("avx512vnni"))) static {i32} dpbusd({i32} total, {u32} a, {u32} b) {{
                return ({i32})_mm512_dpbusd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
            }}"#;
    }
}

fn with_vnni(compiler: Compiler) -> Compiler {
    compiler
        .instruction(Instruction::dot_product(&dpbusd, [DType::U8, DType::I8]).unwrap())
        .rules(Stage::Source, vnni())
}

#[test]
fn a_plain_matmul_uses_a_dot_product_from_outside() {
    for shapes in ["a: u8[13, 64], b: i8[64, 40]", "a: u8[m, k], b: i8[k, n]", "b: u8[37, 33], a: i8[9, 37]"] {
        let program = Program::parse(&format!("fn f({shapes}) {{ matmul(i32(a), i32(b)) }}")).unwrap();
        let source = with_vnni(Compiler::for_target("cpu:avx512").unwrap()).emit(&program, Stage::Source).unwrap();
        assert!(source.contains("= dpbusd(acc"), "{source}");
        let mut devices =
            vec![Device::open("interp:loops:avx512").unwrap(), Device::open("interp:lower:avx512").unwrap()];
        // At any other level the op is expanded.
        #[cfg(target_arch = "x86_64")]
        devices.extend((is_x86_feature_detected!("avx512vnni") || !is_x86_feature_detected!("avx512f")).then(cpu));
        for device in devices {
            agrees(&with_vnni(Compiler::new(&device)), &program, &small_inputs(&program, 0, |_| 21)).expect(shapes);
        }
    }
}

#[test]
fn a_description_must_be_what_its_op_means() {
    let message = |operands| Instruction::dot_product(&dpbusd, operands).err().unwrap().to_string();
    assert!(message([DType::I8, DType::I8]).contains("but the dot product of i8 and i8 is"));
    assert!(message([DType::BF16; 2]).contains("must be declared as `(total: f32, a: u32, b: u32) -> f32`"));
    assert!(message([DType::I8, DType::I16]).contains("two types of 8 bits or two of 16"));
}

/// Rows by the thread, and columns by the thread and the lane.
const EIGHT_BY_EIGHT: Fragment =
    Fragment::new(2, Coordinate::new(&[[1, 8, 1]], &[]), Coordinate::new(&[[8, 4, 1]], &[[1, 2, 4]]));

upat::upat! {
    check floats {
        any: (_: f32) * _ => allow;
    }

    rules unpeeled {
        one_loop: blocks(s, (segments or remainder)(..), body) => blocks(s, in_turn(), body);
    }

    rules broken {
        no_lanes: tile(r, [copies, vectorised(_)], body) => tile(r, [copies], body);
    }
}

#[test]
fn a_matrix_instruction_from_outside_is_run_by_its_description() {
    static UNIT: MatrixUnit = MatrixUnit::new([8; 3], [EIGHT_BY_EIGHT; 2], EIGHT_BY_EIGHT);
    static ROUNDING: MatrixUnit = UNIT.rounding_to_tf32();
    static TOO_DEEP: MatrixUnit = MatrixUnit::new([8, 8, 16], [EIGHT_BY_EIGHT; 2], EIGHT_BY_EIGHT);
    let program = Program::parse(samples::FAMILIES[0]).unwrap();
    let plain = Compiler::new(&Device::open("interp:schedule:cuda:sm_90").unwrap());
    let compiler = plain.clone().instruction(Instruction::matrices(&UNIT, floats()).unwrap());
    assert!(compiler.emit(&program, Stage::Schedule).unwrap().contains("matrix_product"));
    agrees(&compiler, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
    assert!(Instruction::matrices(&TOO_DEEP, floats()).unwrap_err().message().contains("count to [8, 16]"));

    let nearly_one = 1.0 + 1.0 / 8192.0;
    let left = vec![nearly_one; 13 * 37];
    let right = vec![1f32; 37 * 70];
    for (unit, factor) in [(&UNIT, nearly_one), (&ROUNDING, 1.0)] {
        let compiler = plain.clone().instruction(Instruction::matrices(unit, floats()).unwrap());
        let product = Program::parse("fn f(a: f32[13, 37], b: f32[37, 70]) { matmul(a, b) }").unwrap();
        let results = compiler.compile(&product).unwrap().run([(&left[..], [13, 37]), (&right[..], [37, 70])]).unwrap();
        assert_eq!(results[0].to_vec::<f32>().unwrap()[0], 37.0 * factor);
    }
}

#[test]
fn a_rule_on_loops_is_applied_and_its_result_checked() {
    let compiler = Compiler::new(&Device::open("interp:schedule:avx2").unwrap());
    for text in samples::FAMILIES {
        let program = Program::parse(text).unwrap();
        let changed = compiler.clone().rules(Stage::Loops, unpeeled());
        assert!(!changed.emit(&program, Stage::Loops).unwrap().contains("segments"));
        agrees(&changed, &program, &small_inputs(&program, 0, |_| 21)).expect(text);
    }
    let program = Program::parse(samples::FAMILIES[0]).unwrap();
    let error = compiler.clone().rules(Stage::Loops, broken()).emit(&program, Stage::Loops).unwrap_err();
    assert!(error.message().contains("the last digit of a tile is its lanes"), "{error}");
    let error = compiler.without("jam_fold").emit(&program, Stage::Loops).unwrap_err();
    assert!(error.message().contains("no kernel can be made without the rule `jam_fold`"), "{error}");
}

/// An action that may suit a line of a schedule.
fn random_action(line: &str, rng: &mut fastrand::Rng) -> String {
    let (label, actions) = line.split_once(':').unwrap();
    if line.contains(" threads ") || line.contains("subgroups") {
        let (part, _) = rng.choice(actions.split(',').collect::<Vec<_>>()).unwrap().trim().rsplit_once(' ').unwrap();
        return format!("{part} {}", 1 << rng.u32(0..6));
    }
    let axis = rng.usize(..=label.matches([',', ';']).count());
    match rng.u32(0..10) {
        0..3 => format!("split i{axis} by {}", rng.choice([1, 2, 3, 5, 8, 16, 24]).unwrap()),
        3..5 => format!("vectorise i{axis} by {}", 2 << rng.u32(0..3)),
        5..7 => format!("unroll i{axis} by {}", rng.u32(2..5)),
        7 => format!("transpose i{axis}"),
        8 => format!("pack for i{axis}"),
        _ => "accumulate in memory".into(),
    }
}

/// Gives one line of each program's schedule one random action after another, and counts those taken and refused.
fn try_random_actions(target: &str) -> [usize; 2] {
    let compilers =
        ["loops", "schedule"].map(|stage| Compiler::new(&Device::open(&format!("interp:{stage}:{target}")).unwrap()));
    let seeds = 60_000..if is_thorough() { 61_000 } else { 60_020 };
    let mut counts = [0, 0];
    for (seed, text) in (0..).zip(samples::FAMILIES.map(String::from).into_iter().chain(seeds.map(samples::program))) {
        let program = Program::parse(&text).unwrap();
        let inputs = small_inputs(&program, seed, |name| samples::dim(name).min(21));
        let mut lines: Vec<String> =
            compilers[0].schedule_of(&program).unwrap().to_string().lines().map(String::from).collect();
        let mut rng = fastrand::Rng::with_seed(seed);
        let Some(place) = rng.choice((0..lines.len()).filter(|place| lines[*place].contains("]:")).collect::<Vec<_>>())
        else {
            continue;
        };
        let usual = lines[place].clone();
        lines[place] = format!("{}: as written", usual.split_once(':').unwrap().0);
        for _ in 0..if is_thorough() { 12 } else { 4 } {
            let mut longer = lines.clone();
            longer[place] += &format!(", {}", random_action(&usual, &mut rng));
            let schedule: Schedule = longer.join("\n").parse().unwrap();
            if let Err(refusal) = compilers[0].clone().schedule(schedule.clone()).schedule_of(&program) {
                assert!(refusal.message().contains("of the schedule"), "{refusal}\n{text}\n{schedule}");
                counts[1] += 1;
                continue;
            }
            for compiler in &compilers {
                agrees(&compiler.clone().schedule(schedule.clone()), &program, &inputs)
                    .unwrap_or_else(|error| panic!("{error}\n{text}\n{schedule}"));
            }
            lines = longer;
            counts[0] += 1;
        }
    }
    eprintln!("on {target}, {} random actions were right and {} refused", counts[0], counts[1]);
    counts
}

#[test]
fn random_actions_for_a_cpu_are_refused_or_right() {
    assert!(try_random_actions("avx2").iter().all(|count| *count >= 30));
}

#[test]
fn random_actions_for_a_gpu_are_refused_or_right() {
    assert!(try_random_actions("cuda:sm_90").iter().all(|count| *count >= 30));
}

#[test]
fn argmax_is_one_fold_that_keeps_the_first_of_a_tie_and_any_nan() {
    let devices = [
        "interp:loops:avx2",
        "interp:lower:avx512",
        "interp:loops:cuda:sm_90",
        "interp:lower:cuda:sm_90",
        "interp:lower:webgpu",
        "cpu",
    ];
    for (dtype, shape, axis) in [
        ("f32", "9, 100", 1),
        ("f32", "100, 40", 0),
        ("f16", "3, n", 1),
        ("f64", "70001", 0),
        ("i8", "2500, 20", 0),
        ("bool", "4, 50", 1),
        ("i32", "5, 1", 1),
    ] {
        let program =
            Program::parse(&format!("fn f(x: {dtype}[{shape}]) {{ (argmax(x, {axis}), argmin(x, {axis})) }}")).unwrap();
        let formulas = Compiler::new(&cpu()).emit(&program, Stage::Simplify).unwrap();
        assert!(!formulas.contains("reduce_") && !formulas.contains("global"), "{formulas}");
        let tied = small_inputs(&program, 0, |_| 37).remove(0);
        let values = to_values(&tied).unwrap();
        let spoilt = values.iter().enumerate().map(|(at, value)| if at % 293 == 170 { f64::NAN } else { *value });
        let lowest = values.iter().map(|_| f64::NEG_INFINITY);
        let mut inputs = small_inputs(&program, 0, |_| 37);
        if tied.dtype().is_float() {
            inputs.extend([
                from_values(tied.dtype(), tied.shape(), spoilt),
                from_values(tied.dtype(), tied.shape(), lowest),
            ]);
        }
        for name in devices.into_iter().filter(|name| !name.ends_with("webgpu") || dtype != "f64") {
            let compiler = Compiler::new(&Device::open(name).unwrap());
            for input in inputs.chunks(1) {
                agrees(&compiler, &program, input)
                    .unwrap_or_else(|error| panic!("{dtype}[{shape}] on {name}: {error}"));
            }
        }
    }
}
