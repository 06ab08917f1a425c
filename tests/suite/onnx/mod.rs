//! ONNX models: their names, sizes, files and mistakes. `scripts/check_onnx.py` tests each operator's values.
#![cfg(feature = "cli")]

pub mod write;

use crate::command::Folder;
use crate::devices::{cpu, gpus};
use prost::Message;
use upat::{Compiled, Compiler, Dim, Model, Program, Stage};
use upat_onnx::proto;
use write::*;

fn program(model: &proto::Model) -> upat::Result<Program> {
    Model::open(save(model, tempfile::tempdir().unwrap().path()))?.program()
}

fn compiled(model: &proto::Model) -> Compiled {
    Compiler::new(&cpu()).compile(&program(model).unwrap()).unwrap()
}

/// The error, after the name of the file.
fn error(model: &proto::Model) -> String {
    program(model).unwrap_err().to_string().split_once("m.onnx: ").unwrap().1.into()
}

fn first(compiled: &Compiled, x: &[f32], shape: &[usize]) -> Vec<f32> {
    compiled.run([(x, shape)]).unwrap()[0].to_vec().unwrap()
}

/// A linear layer whose result is cut into heads, with sizes as PyTorch's older exporter writes them.
fn heads() -> proto::Model {
    let weights = [
        floats("fc.weight", &[4, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, -1.0]),
        integers("first", &[2], &[0, 1]),
        integers("rest", &[2], &[-1, 2]),
    ];
    let nodes = [
        node("turned = Transpose fc.weight", []),
        node("sums = MatMul in=put:0 turned", []),
        node("shape = Shape sums", []),
        node("outer = Gather shape first", []),
        node("sizes = Concat outer rest", [int("axis", 0)]),
        node("heads/0 = Reshape sums sizes", []),
    ];
    model(graph([input("in=put:0", FLOAT, "batch length 2")], "heads/0 sizes", weights, nodes))
}

#[test]
fn one_compilation_serves_each_size_by_the_models_names() {
    let program = program(&heads()).unwrap();
    assert_eq!(program.params()[0].dims, [Dim::Named("batch".into()), Dim::Named("length".into()), Dim::Fixed(2)]);
    assert_eq!(Program::parse(&program.to_string()).unwrap().params(), program.params());
    for device in [cpu()].into_iter().chain(gpus()) {
        let compiled = Compiler::new(&device).compile(&program).unwrap();
        for [batch, length] in [[1, 1], [3, 5], [2, 0]] {
            let x = [3.0f32, 1.0].repeat(batch * length);
            let heads = compiled.call().arg("in=put:0", (&x[..], [batch, length, 2])).result("heads/0").unwrap();
            assert_eq!(heads.shape(), [batch, length, 2, 2]);
            assert_eq!(heads.to_vec::<f32>().unwrap(), [3.0, 1.0, 4.0, 2.0].repeat(batch * length));
        }
    }
}

#[test]
fn kernels_and_errors_carry_the_names_of_nodes() {
    let mut model = heads();
    model.graph.as_mut().unwrap().nodes[1].name = "layer\n#error 1 \\".into();
    let source = Compiler::for_target("cpu:avx2").unwrap().emit(&program(&model).unwrap(), Stage::Source).unwrap();
    assert!(source.contains("// `layer?#error 1 \\`\n"), "{source}");

    let sum = |shape| {
        write::model(graph(
            [input("x", FLOAT, shape)],
            "y",
            [floats("b", &[2], &[1.0, 2.0])],
            [node("y = Add x b", [])],
        ))
    };
    assert!(error(&sum("3")).starts_with("the node `/y/Add` (Add): `+` cannot broadcast f32[3] and f32[2]"));
    let late = compiled(&sum("n")).run([(&[0.0f32; 3][..], [3])]).unwrap_err();
    assert!(
        late.message().starts_with("the node `/y/Add` (Add): ") && late.message().ends_with("with n = 3"),
        "{late}"
    );
    let odd = write::model(graph([input("x", FLOAT, "3")], "y", [], [node("y = Relu x", [int("slope", 2)])]));
    assert_eq!(error(&odd), "the node `/y/Relu` (Relu): its attribute `slope` is not supported");
}

#[test]
fn one_error_names_all_operators_that_are_not_supported() {
    let nodes = [
        node("a = NonZero x", []),
        node("b = my:Thing a", []),
        node("c = my:Thing b", []),
        node("y = If c", [branch("then_branch", node("t = Det x", []))]),
    ];
    assert_eq!(
        error(&model(graph([input("x", FLOAT, "3")], "y", [], nodes))),
        "these operators are not supported:\n  Det, in the node `/t/Det`\n  \
         NonZero, in the node `/a/NonZero`: the shape of its output depends on data\n  my.Thing, in the node `/b/Thing`"
    );
}

#[test]
fn an_input_that_decides_a_shape_becomes_a_constant() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = [input("x", FLOAT, "n"), input("shape", INT64, "2"), input("bias", FLOAT, "")];
    let nodes = [node("rows = Reshape x shape", []), node("y = Add rows bias", [])];
    let path = save(&model(graph(inputs, "y", [floats("bias", &[], &[1.0])], nodes)), folder.path());
    let open = || Model::open(&path).unwrap();
    assert!(open().program().unwrap_err().message().contains("depends on the value of the input `shape`"));
    let x = (&[1.0f32, 2.0][..], [2]);
    let offered = || open().input("shape", (&[-1i64, 1][..], [2])).unwrap().input("x", x).unwrap();
    for (model, wanted) in
        [(offered(), "f32[2, 1] = [2.0, 3.0]"), (offered().input("bias", 5.0f32).unwrap(), "f32[2, 1] = [6.0, 7.0]")]
    {
        let compiled = Compiler::new(&cpu()).compile(&model.program().unwrap()).unwrap();
        assert_eq!(compiled.run([x]).unwrap()[0].to_string(), wanted);
    }
    assert!(open().input("shape", 1i64).unwrap_err().message().starts_with("`shape` takes i64[2]"));
}

#[test]
fn a_dimension_that_is_given_as_one_can_broadcast() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = [input("a", FLOAT, "n"), input("b", FLOAT, "m")];
    let path = save(&model(graph(inputs, "y", [], [node("y = Add a b", [])])), folder.path());
    let with = |m| Model::open(&path).unwrap().dim("n", 1).dim("m", m).program().unwrap();
    assert_eq!(with(1).params()[0].dims, [Dim::Named("n".into())]);
    let sums = Compiler::new(&cpu()).compile(&with(2)).unwrap().run([(&[1.0f32][..], [1]), (&[2.0, 3.0][..], [2])]);
    assert_eq!(sums.unwrap()[0].to_vec::<f32>().unwrap(), [3.0, 4.0]);
}

#[test]
fn a_branch_folds_is_chosen_at_the_call_or_asks_for_a_size() {
    let with = |shape: &str, otherwise: &str| {
        let branches = [branch("then_branch", node("a = Neg x", [])), branch("else_branch", node(otherwise, []))];
        let nodes = [node("n = Size x", []), node("is_two = Equal n two", []), node("y = If is_two", branches)];
        model(graph([input("x", FLOAT, shape)], "y", [integers("two", &[], &[2])], nodes))
    };
    assert_eq!(first(&compiled(&with("2", "b = Flatten x")), &[1.0, 2.0], &[2]), [-1.0, -2.0]);
    let either = compiled(&with("n", "b = Identity x"));
    assert_eq!([first(&either, &[1.0], &[1]), first(&either, &[1.0, 2.0], &[2])].concat(), [1.0, -1.0, -2.0]);
    assert!(error(&with("n", "b = Flatten x")).contains("depends on the dimension `n`"));
    let folder = tempfile::tempdir().unwrap();
    let fixed = Model::open(save(&with("n", "b = Flatten x"), folder.path())).unwrap().dim("n", 3).program().unwrap();
    assert_eq!(fixed.params()[0].dims, [Dim::Fixed(3)]);
}

/// `f0` is a leaky rectifier whose slope is an attribute, and each later function calls the one before it so often.
fn with_functions(count: usize, calls: usize) -> proto::Model {
    let reference = proto::Attribute { name: "alpha".into(), reference: "alpha".into(), ..Default::default() };
    let mut model = model(graph([input("x", FLOAT, "1")], "y", [], [node(&format!("y = my:f{} x", count - 1), [])]));
    for number in 0..count {
        let op = if number == 0 { "LeakyRelu".into() } else { format!("my:f{}", number - 1) };
        model.functions.push(proto::Function {
            name: format!("f{number}"),
            domain: "my".into(),
            inputs: vec!["v0".into()],
            outputs: vec![format!("v{calls}")],
            nodes: (0..calls).map(|call| node(&format!("v{} = {op} v{call}", call + 1), [reference.clone()])).collect(),
            defaults: vec![proto::Attribute {
                name: "alpha".into(),
                float: 1.0 / (number + 1) as f32,
                ..Default::default()
            }],
            ..Default::default()
        });
    }
    model
}

#[test]
fn a_recurrent_layer_takes_any_length() {
    let weights = [floats("w", &[1, 1, 1], &[0.5]), floats("r", &[1, 1, 1], &[-2.0])];
    let nodes = [node("all last = RNN x w r", [int("hidden_size", 1)])];
    let layer = compiled(&model(graph([input("x", FLOAT, "length 1 1")], "all", weights, nodes)));
    for length in [1, 300] {
        let x: Vec<f32> = (0..length).map(|t| (t % 7) as f32).collect();
        let mut state = 0.0;
        for (x, own) in x.iter().zip(first(&layer, &x, &[length, 1, 1])) {
            assert!((own - (0.5 * x - 2.0 * state).tanh()).abs() < 1e-6);
            state = own;
        }
    }
}

#[test]
fn the_smallest_have_nan_last_and_an_empty_sequence_gives_zeros() {
    let nodes = [node("y places = TopK x k", [int("largest", 0)])];
    let smallest = compiled(&model(graph([input("x", FLOAT, "5")], "y", [integers("k", &[1], &[3])], nodes)));
    assert_eq!(first(&smallest, &[3.0, f32::NAN, f32::INFINITY, f32::NAN, 0.0], &[5]), [0.0, 3.0, f32::INFINITY]);

    let weights = [floats("w", &[1, 1, 1], &[0.5]), raw("lengths", 6, &[1], vec![0; 4])];
    let nodes = [node("all last = RNN x w w _ lengths w", [int("hidden_size", 1)])];
    let layer = compiled(&model(graph([input("x", FLOAT, "2 1 1")], "last", weights, nodes)));
    assert_eq!(first(&layer, &[1.0, 1.0], &[2, 1, 1]), [0.0]);
}

#[test]
fn a_loop_that_only_its_condition_ends_is_refused() {
    let nodes = [node("y = Loop trips _ x", [])];
    let endless = model(graph([input("x", FLOAT, "2")], "y", [integers("trips", &[], &[i64::MAX])], nodes));
    assert!(error(&endless).contains("a `while` is not supported"), "{}", error(&endless));
}

#[test]
fn random_operators_have_their_distributions() {
    const COUNT: usize = 100_000;
    let moments = |op: &str, shape: &[usize], x: &[f32], attributes: &[proto::Attribute]| {
        let nodes = [node(&format!("drawn = {op} x"), attributes.to_vec()), node("y = Cast drawn", [int("to", 1)])];
        let y = first(&compiled(&model(graph([input("x", FLOAT, "m n")], "y", [], nodes))), x, shape);
        [1, 2].map(|power| y.iter().map(|own| f64::from(*own).powi(power)).sum::<f64>() / COUNT as f64)
    };
    let like = |op: &str| moments(op, &[2, COUNT / 2], &vec![0.25; COUNT], &[]);
    let logits = [1f32, 0.0, 3.0].map(f32::ln);
    for (found, wanted) in [
        (like("RandomUniformLike"), [0.5, 1.0 / 3.0]),
        (like("RandomNormalLike"), [0.0, 1.0]),
        (like("Bernoulli"), [0.25, 0.25]),
        (moments("Multinomial", &[1, 3], &logits, &[int("sample_size", COUNT as i64)]), [1.5, 3.0]),
    ] {
        assert!(found.iter().zip(wanted).all(|(own, wanted)| (own - wanted).abs() < 0.02), "{found:?} for {wanted:?}");
    }
}

#[test]
fn functions_are_inlined_within_limits() {
    assert_eq!(first(&compiled(&with_functions(2, 2)), &[-16.0], &[1]), [-1.0]);
    assert!(error(&with_functions(40, 1)).starts_with("its branches and functions nest more than 32 deep"));
    assert_eq!(error(&with_functions(30, 2)), "it has more than 1000000 nodes once its functions are inlined");
    let mut circle = with_functions(1, 1);
    circle.functions[0].nodes = vec![node("v1 = my:f0 v0", [])];
    assert!(error(&circle).contains("nest more than"));
}

/// Three columns of 4-bit weights, in blocks of 16.
fn four_bits() -> proto::Model {
    let weights = [
        raw("w", 2, &[3, 1, 8], [[0x98; 8], [0x0f; 8], [0x21; 8]].concat()),
        floats("s", &[3], &[1.0, 2.0, 0.5]),
        raw("q", 22, &[3], vec![0x7f, 0x08]),
    ];
    let nodes = [
        node("sums = com.microsoft:MatMulNBits x w s", [int("K", 4), int("N", 3), int("block_size", 16)]),
        node("bias = DequantizeLinear q s", [int("axis", 0)]),
        node("y = Add sums bias", []),
    ];
    model(graph([input("x", FLOAT, "n 4")], "y", weights, nodes))
}

#[test]
fn weights_of_four_bits() {
    assert_eq!(
        first(&compiled(&four_bits()), &[1.0, 10.0, 2.0, 0.0], &[1, 4]),
        [10.0 - 1.0, -118.0 + 14.0, -40.5 - 4.0]
    );
}

#[test]
fn external_data_lies_whole_in_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let [folder, blobs] = ["snapshot", "blobs"].map(|name| root.path().join(name));
    [&folder, &blobs].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let run = |location: &str, offset: &str| {
        let pairs = [("location", location), ("offset", offset)]
            .map(|(key, value)| proto::Pair { key: key.into(), value: value.into() });
        let weights = proto::Tensor { data_location: 1, external_data: pairs.into(), ..floats("w", &[2], &[]) };
        let path = save(&model(graph([input("x", FLOAT, "2")], "y", [weights], [node("y = Mul x w", [])])), &folder);
        let compiled = Compiler::new(&cpu()).compile(&Model::open(path)?.program()?)?;
        Ok::<_, upat::Error>(first(&compiled, &[1.0, 10.0], &[2]))
    };
    let data = [&[0][..], &2f32.to_le_bytes(), &3f32.to_le_bytes()].concat();
    [&folder, &blobs].iter().for_each(|folder| std::fs::write(folder.join("w.bin"), &data).unwrap());
    std::os::unix::fs::symlink("../blobs/w.bin", folder.join("link")).unwrap();
    assert_eq!(run("w.bin", "1").unwrap(), [2.0, 30.0]);
    let cause = |location: &str, offset| run(location, offset).unwrap_err().to_string();
    assert!(cause("w.bin", "2").contains("the initializer `w`: its data file `w.bin` is cut short"));
    assert!(cause("gone.bin", "1").contains("gone.bin: No such file"));
    for outside in ["../blobs/w.bin", blobs.join("w.bin").to_str().unwrap(), "link"] {
        assert!(cause(outside, "1").contains(&format!("`{outside}` lies outside the model's folder")));
    }
    // In Hugging Face's cache the model is a link too.
    std::fs::rename(folder.join("m.onnx"), blobs.join("m.onnx")).unwrap();
    std::os::unix::fs::symlink("../blobs/m.onnx", folder.join("m.onnx")).unwrap();
    assert_eq!(run("link", "1").unwrap(), [2.0, 30.0]);
}

#[test]
fn each_command_takes_a_model() {
    let folder = Folder::with("");
    save(&heads(), folder.path());
    let run = |line: &str| folder.run(&format!("{line} m.onnx --dim batch=1 --dim length=2"));
    assert!(run("run --check").unwrap().contains("sizes: i64[4] = [1, 2, -1, 2]\ncheck: agrees"));
    for (line, sign) in [
        ("emit", "// `/sums/MatMul`"),
        ("simplify", "const `fc.weight`"),
        ("schedule", "upat schedule"),
        ("trace", "at_"),
        ("traffic", "sectors"),
        ("export -o out", "m_upat.weights"),
        ("run --profile t.json", "/sums/MatMul"),
    ] {
        assert!(run(line).unwrap().contains(sign), "{line}");
    }
    run("export -o out").unwrap();
    assert!(run("run -o y.npy").unwrap_err().ends_with("They are: heads/0, sizes\n"));

    run("run -o all.npz -o all.safetensors -o heads/0=one.npy").unwrap();
    std::fs::write(
        folder.path().join("a.uop"),
        "fn main(const heads_0: f32[1, 2, 2, 2], sizes: i64[4]) { (heads_0, sizes) }",
    )
    .unwrap();
    let read = folder.run("run a.uop --inputs all.npz").unwrap();
    assert_eq!(folder.run("run a.uop --inputs all.safetensors").unwrap(), read);
    assert_eq!(folder.run("run a.uop --input heads_0=one.npy --inputs all.npz").unwrap(), read);
    assert!(run("run").unwrap().contains(read.lines().next().unwrap()));
    assert!(folder.run("export a.uop -o other").unwrap_err().contains("`heads_0` has no value"));

    std::fs::write(folder.path().join("a.uop"), "fn main() { f32([[[3, 1]]]) }").unwrap();
    folder.run("run a.uop -o x.npy").unwrap();
    assert!(folder.run("run m.onnx --input in=put:0=x.npy").unwrap().contains("[3.0, 1.0, 4.0, 2.0]"));
}

#[test]
fn a_cut_file_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = heads().encode_to_vec();
    let path = folder.path().join("cut.onnx");
    for length in 0..bytes.len() {
        std::fs::write(&path, &bytes[..length]).unwrap();
        let message = Model::open(&path).unwrap_err().to_string();
        assert!(message.contains("cut.onnx: it is ") && message.contains("cut short"), "{message}");
    }
}

/// `UPAT_ONNX_SAMPLES` names a folder of more models to start from.
#[test]
fn the_onnx_reader_survives_damage() {
    let pool = node("y i = MaxPool c", [ints("kernel_shape", &[2]), ints("strides", &[2]), int("ceil_mode", 1)]);
    let windows = [node("c = Conv x w", [ints("pads", &[1, 1]), ints("dilations", &[2])]), pool];
    let windows = model(graph([input("x", FLOAT, "1 1 n")], "y i", [floats("w", &[2, 1, 1], &[1.0, 2.0])], windows));
    let mut samples: Vec<Vec<u8>> =
        [heads(), four_bits(), with_functions(3, 2), windows].iter().map(Message::encode_to_vec).collect();
    let folder = tempfile::tempdir().unwrap();
    let read = |bytes: &[u8]| {
        let path = folder.path().join("m.onnx");
        std::fs::write(&path, bytes).unwrap();
        Model::open(&path).and_then(|model| model.program()).is_ok()
    };
    for entry in std::env::var_os("UPAT_ONNX_SAMPLES").into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap())
    {
        samples.extend(Some(std::fs::read(entry.unwrap().path()).unwrap()).filter(|bytes| read(bytes)));
    }
    crate::mutants::survive(&samples, 10_000, |_| 256 << 20, read);
}

#[test]
fn the_manual_lists_the_operators() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");
    if std::env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        std::fs::write(path, upat_onnx::operator_page()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), upat_onnx::operator_page(), "INSTA_UPDATE=always writes it");
}
