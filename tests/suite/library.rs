//! The library as a Rust program uses it.

use crate::devices::{agrees, cpu, small_inputs, to_bits};
use upat::{Compiled, Compiler, DType, Device, Program, Stage};

fn compile(text: &str) -> Compiled {
    Compiler::new(&cpu()).compile(&Program::parse(text).unwrap()).unwrap()
}

#[test]
fn the_builder_makes_what_the_parser_does() {
    let built = Program::build("main", |b| {
        let x = b.param("x", DType::F32, [b.dim("n"), b.literal(4)]);
        let y = (2.0 * x - b.scalar("s", DType::F32)).max(0.0).pad([[0, 0], [1, 1]], -1.0);
        [y.matmul(y.permute([1, 0])), x.gt(0).select(1, b.iota(4)).cast(DType::U8)].into()
    });
    let text = "fn main(x: f32[n, 4], s: f32) {
        let y = pad(max(2.0 * x - s, 0.0), [[0, 0], [1, 1]], -1.0);
        (matmul(y, permute(y, [1, 0])), u8(select(x > 0, 1, iota(4))))
    }";
    assert_eq!(built.unwrap().to_string(), Program::parse(text).unwrap().to_string());
}

#[test]
fn a_mistake_in_the_builder_names_its_line() {
    let error = Program::build("main", |b| (b.param("x", DType::F32, [4]) + b.iota(4)).exp().into()).unwrap_err();
    assert!(error.to_string().starts_with(&format!("{}:{}:", file!(), line!() - 1)), "{error}");
}

#[test]
fn slices_are_used_where_they_lie() {
    let compiled = compile("fn main(x: i32[n], by: i32) { (x * by, reduce_max(x, [0])) }");
    let (x, mut scaled, mut most) = ([9, 1, 5, 3], [0; 4], [0]);
    compiled
        .call()
        .arg("by", 2)
        .arg("x", (&x[1..], [3]))
        .out((&mut scaled[..3], [3]))
        .out((&mut most[..], [1]))
        .run()
        .unwrap();
    assert_eq!((scaled, most), ([2, 10, 6, 0], [5]));
}

#[test]
fn a_bad_call_writes_nothing() {
    let compiled = compile("fn main(x: f32[n in 2..=9], y: f32[n], k: index in 0..=20) { shrink(x + y, [[0, k]]) }");
    let (data, mut out) = ([1.0f32; 10], [[7.0f32; 2]; 10]);
    let call = |x: usize, y: usize, k: i64| {
        compiled.call().arg("x", (&data[..x], [x])).arg("y", (&data[..y], [y])).arg("k", k)
    };
    let calls = [
        call(3, 4, 2),
        call(10, 10, 2),
        call(3, 3, 21),
        call(3, 3, 4),
        call(3, 3, 1),
        call(3, 3, 2).arg("z", 1),
        call(3, 3, 2).arg("k", 1i64),
        compiled.call().arg("x", (&data[..3], [3])),
        compiled.call().arg("x", (&data[..2], [3])),
        compiled.call().arg("x", 1.0).arg("y", 1.0).arg("k", 1i64),
    ];
    let mut errors = String::new();
    for (call, out) in calls.into_iter().zip(&mut out) {
        errors += &format!("{}\n", call.out((&mut out[..], [2])).run().unwrap_err());
    }
    assert_eq!(out, [[7.0; 2]; 10]);
    insta::assert_snapshot!(errors);
}

#[test]
fn one_compilation_serves_any_size() {
    let program =
        Program::parse("fn main(a: f32[m, k], b: f32[k, n]) { let c = matmul(a, b); c - reduce_max(c, [1]) + f32(n) }")
            .unwrap();
    let compiled = Compiler::new(&cpu()).compile(&program).unwrap();
    for sizes in [[0, 3, 3], [3, 0, 3], [1, 1, 1], [7, 1500, 65], [600, 9, 300], [50, 2100, 130]] {
        let inputs = small_inputs(&program, 0, |name| sizes["mkn".find(name).unwrap()]);
        compiled.run(&inputs).unwrap()[0]
            .check_against(&crate::devices::interpret(&program, &inputs).unwrap()[0])
            .unwrap();
    }
}

#[test]
fn long_sums_stay_accurate_with_symbolic_sizes() {
    let (compiled, rows) = (compile("fn main(x: f32[n, a, b]) { reduce_add(x, [0]) }"), 1 << 24);
    let sums = compiled.run([(&vec![1.03125f32; rows * 2][..], [rows, 1, 2])]).unwrap();
    assert_eq!(sums[0].to_vec::<f32>().unwrap(), [17301504.0; 2]);
}

#[test]
fn an_empty_tensor_takes_no_time_however_long_its_other_axes() {
    let (nothing, long) = (&[0.0f32; 0][..], 2_000_000_000);
    let sum = compile("fn main(x: f32[a, b, c]) { reduce_add(flip(x, [1]), [0, 1, 2]) }")
        .run([(nothing, [long, 100_000, 0])]);
    assert_eq!(sum.unwrap()[0].to_vec::<f32>().unwrap(), [0.0]);
    assert_eq!(
        compile("fn main(x: f32[a, b]) { x - reduce_max(x, [1]) }").run([(nothing, [long, 0])]).unwrap()[0].shape(),
        [long, 0]
    );
}

#[test]
fn a_product_of_dimensions_is_checked_at_the_call() {
    let compiled = compile("fn main(x: f32[a, b, c]) { reduce_add(x, [0, 1, 2]) / f32(a * b * c) + f32(a * a * a) }");
    assert_eq!(compiled.run([(&[3.0f32; 8][..], [2, 2, 2])]).unwrap()[0].to_vec::<f32>().unwrap(), [11.0]);
    let error = compiled.run([(&[0.0f32; 0][..], [2_000_000_000, 0, 0])]).unwrap_err();
    assert!(error.message().starts_with("`a * a * a` is larger than 2^60"), "{error}");
}

#[test]
fn threads_may_call_at_once() {
    let compiled = compile("fn main(x: f32[n, 500]) { x - reduce_max(x, [1]) }");
    let work = |rows: usize| {
        let x: Vec<f32> = (0..rows * 500).map(|at| (at % 500 * rows) as f32).collect();
        let wanted: Vec<f32> = x.iter().map(|x| x - (499 * rows) as f32).collect();
        (0..50).for_each(|_| {
            assert_eq!(compiled.run([(&x[..], [rows, 500])]).unwrap()[0].to_vec::<f32>().unwrap(), wanted)
        });
    };
    std::thread::scope(|scope| (1..5).for_each(|number| drop(scope.spawn(move || work(number * 70)))));
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let text = "fn main(x: f32[300, 2100]) { let y = sin(x); (reduce_add(y, [0, 1]), reduce_add(y, [0]), matmul(y, permute(y, [1, 0]))) }";
    let program = Program::parse(text).unwrap();
    let inputs = small_inputs(&program, 0, |_| 0);
    let [one, two] = [1, 2].map(|threads| {
        let device = Device::options().threads(threads).open("cpu").unwrap();
        Compiler::new(&device)
            .cache(false)
            .compile(&program)
            .unwrap()
            .run(&inputs)
            .unwrap()
            .iter()
            .map(|result| to_bits(result).unwrap())
            .collect::<Vec<_>>()
    });
    assert!(one == two);
}

#[test]
fn own_rules_change_the_code_and_keep_the_result() {
    upat::upat! {
        rules mine {
            triple: (x: float) * 3.0 => x + x + x;
        }
    }
    let program = Program::parse("fn main(x: f32[8]) { x * 3.0 }").unwrap();
    let (plain, own) = (Compiler::new(&cpu()), Compiler::new(&cpu()).rules(Stage::Simplify, mine()));
    assert!(plain.emit(&program, Stage::Source).unwrap().contains("3.0f"));
    assert!(!own.emit(&program, Stage::Source).unwrap().contains("3.0f"));
    agrees(&own, &program, &small_inputs(&program, 0, |_| 0)).unwrap();
}

#[test]
fn the_cache_is_used_and_mended() {
    let folder = tempfile::tempdir().unwrap();
    let (log, script) = (folder.path().join("log"), folder.path().join("compile"));
    std::fs::write(&script, format!("echo >> '{}'\nexec cc \"$@\"\n", log.display())).unwrap();
    let program = Program::parse("fn main(x: f32) { x + 1.0 }").unwrap();
    let compilations = |flags: &str| {
        let device = Device::options()
            .cache(folder.path())
            .c_compiler(format!("sh {} {flags}", script.display()))
            .open("cpu")
            .unwrap();
        assert_eq!(
            Compiler::new(&device).compile(&program).unwrap().run([2.0f32]).unwrap()[0].to_vec::<f32>().unwrap(),
            [3.0]
        );
        std::fs::read(&log).unwrap().len()
    };
    assert_eq!([compilations(""), compilations(""), compilations("-g")], [1, 1, 2]);
    for entry in std::fs::read_dir(folder.path().join("v1")).unwrap() {
        std::fs::File::options().write(true).open(entry.unwrap().path()).unwrap().set_len(1000).unwrap();
    }
    assert_eq!([compilations(""), compilations("")], [3, 3]);
}

#[test]
fn the_check_can_fail() {
    let device = Device::open("interp").unwrap();
    let floats = |values: [f32; 2]| device.upload(&values, [2]).unwrap();
    assert!(floats([1.0, 1.00001]).check_against(&floats([1.0, 1.0])).is_ok());
    assert!(floats([f32::NAN, 0.0]).check_against(&floats([f32::NAN, 0.0])).is_ok());
    for wrong in [1.0001, f32::NAN, f32::INFINITY] {
        assert!(floats([1.0, wrong]).check_against(&floats([1.0, 1.0])).is_err());
    }
    let ints = |value: i64| device.upload(&[value], [1]).unwrap();
    assert!(ints(1 << 60).check_against(&ints((1 << 60) + 1)).is_err());
}

#[test]
fn a_needed_expansion_cannot_be_switched_off() {
    for (rule, target, dtype, value) in [
        ("abs_signed", "cpu:avx2", "i32", "abs(x)"),
        ("half_binary", "opencl", "f16", "x * x"),
        ("values::saturate", "cuda:sm_90", "f32", "i32(x)"),
        ("max_float", "metal", "f32", "max(x, x * x)"),
        ("round_bf16", "llvm:avx2", "f32", "bf16(x)"),
        ("narrow_binary", "webgpu", "u8", "x * x < 9"),
    ] {
        let compiler = Compiler::for_target(target).unwrap().without(rule);
        let emit = |value: &str| {
            compiler.emit(&Program::parse(&format!("fn f(x: {dtype}[64]) {{ {value} }}"))?, upat::Stage::Source)
        };
        assert!(emit(value).unwrap_err().message().contains(&format!("needs the rule `{rule}`")));
        emit("flip(x, [0])").unwrap();
    }
    let (compiler, program) = (Compiler::new(&cpu()), Program::parse("fn f(x: i32[9] in 0..=99) { x / 7 }").unwrap());
    compiler.clone().without("div_by_product").cost("mul", 3).compile(&program).unwrap();
    assert_eq!(
        compiler.cost("mull", 3).compile(&program).unwrap_err().message(),
        "there is no op `mull` to give a cost"
    );
}
