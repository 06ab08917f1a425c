//! A real model's Metal source, run on the host. `scripts/check_gpu_models.py` makes the model and compares the result.

use std::path::PathBuf;
use upat::{Compiler, Model};

/// The folder of arrays has `NAME.bin` and `NAME.shape` for each input. The first result goes to `result.bin` there.
#[test]
#[ignore = "scripts/check_gpu_models.py runs it"]
fn for_metal_on_the_host() {
    let folder = PathBuf::from(std::env::var_os("UPAT_ARRAYS").expect("UPAT_ARRAYS names a folder"));
    let device = crate::host::device("metal", true).0;
    let model = Model::open(std::env::var_os("UPAT_MODEL").expect("UPAT_MODEL names a file")).unwrap();
    let program = model.program().unwrap();
    let input = |param: &upat::Param| {
        let shape = std::fs::read_to_string(folder.join(format!("{}.shape", param.name))).unwrap();
        let shape: Vec<usize> = shape.split(' ').map(|size| size.parse().unwrap()).collect();
        let mut file = std::fs::File::open(folder.join(format!("{}.bin", param.name))).unwrap();
        device.read_bytes(param.dtype, shape, &mut file).unwrap()
    };
    let inputs: Vec<_> = program.params().iter().map(input).collect();
    let results = Compiler::new(&device).compile(&program).unwrap().run(&inputs).unwrap();
    results[0].write_bytes(&mut std::fs::File::create(folder.join("result.bin")).unwrap()).unwrap();
}
