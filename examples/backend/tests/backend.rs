use upat::{Compiler, Conformance, Device, Program, Stage};

fn device() -> Device {
    Device::with_backend(upat_rust_backend::Rust::default()).unwrap()
}

#[test]
fn it_passes_the_conformance_suite() {
    let quick = ["ops/i8", "ops/f16", "kernels", "schedules/softmax", "schedules/product", "layers/one_row"];
    for part in if std::env::var_os("UPAT_THOROUGH").is_some() { &[""][..] } else { &quick } {
        let found = Conformance::of_some(&device(), part, |_| ());
        assert!(found.is_ok() && found.refused().count() == 0, "{found}");
    }
}

#[test]
fn its_source_is_pinned() {
    let program = Program::parse("fn halve(x: i32[n], by: i32) { max(x / by, 0) }").unwrap();
    let (compiler, x) = (Compiler::new(&device()), [-8, 8, 9]);
    let halves = compiler.compile(&program).unwrap().call().arg("x", (&x[..], [3])).arg("by", 2).results().unwrap();
    assert_eq!(halves[0].to_vec::<i32>().unwrap(), [0, 4, 4]);
    insta::assert_snapshot!(compiler.emit(&program, Stage::Source).unwrap());
}

#[test]
fn its_vectors_its_instruction_and_its_rule_on_loops_are_used() {
    let device = Device::with_backend(upat_rust_backend::Rust::with_vectors()).unwrap();
    let quick = ["schedules/product", "schedules/transpose", "schedules/norm", "schedules/pool"];
    for part in if std::env::var_os("UPAT_THOROUGH").is_some() { &["schedules"][..] } else { &quick } {
        let found = Conformance::of_some(&device, part, |_| ());
        assert!(found.is_ok() && found.refused().count() == 0, "{found}");
    }
    let program = Program::parse("fn f(a: i8[5, 18], b: i8[18, 6]) { matmul(i32(a), i32(b)) }").unwrap();
    let compiler = Compiler::new(&device);
    let source = compiler.emit(&program, Stage::Source).unwrap();
    assert!(source.contains("[i32; 4]") && source.contains("dot_of_bytes(acc"), "{source}");
    assert!(!compiler.emit(&program, Stage::Loops).unwrap().contains("segments"));
    let a: Vec<i8> = (0..90).map(|at| (at * 37) as i8).collect();
    let b: Vec<i8> = (0..108).map(|at| (at * 91) as i8).collect();
    let product = |at: usize| (0..18).map(|k| i32::from(a[at / 6 * 18 + k]) * i32::from(b[k * 6 + at % 6])).sum();
    let found = compiler.compile(&program).unwrap().run([(&a[..], [5, 18]), (&b[..], [18, 6])]).unwrap();
    assert_eq!(found[0].to_vec::<i32>().unwrap(), (0..30).map(product).collect::<Vec<i32>>());
}
