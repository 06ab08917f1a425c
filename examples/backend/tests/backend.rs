use upat::{Compiler, Conformance, Device, Program, Stage};

fn device() -> Device {
    Device::with_backend(upat_rust_backend::Rust::default()).unwrap()
}

#[test]
fn it_passes_the_conformance_suite() {
    let quick = ["ops/i8", "ops/f16", "kernels", "schedules/softmax"];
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
