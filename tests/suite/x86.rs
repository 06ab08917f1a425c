//! The device `x86`: its results at each level, its assembly, its memory, and when it is chosen.

use crate::devices::{self, agrees, is_thorough, small_inputs, tool};
use crate::{conformance, random, samples};
use std::process::Command;
use std::sync::Arc;
use upat::{Artifact, Compiler, Device, Kernel, Math, Program, Result, Stage, upat};
use upat_backends::{Backend, Call, Data, DataMut, Executable, Rendered};
use upat_engine::Graph;
use upat_engine::interp::Traffic;
use upat_planner::{Lowered, Options, Target};

const LEVELS: [&str; 4] = ["x86:avx512bf16", "x86:avx512vnni", "x86:avx512", "x86:avx2"];
const PAGE: usize = 1 << 16;

/// Those that this processor runs, the best first.
fn levels() -> Vec<&'static str> {
    let runs = |name: &&str| Device::open(name).inspect_err(|why| eprintln!("skipped: {why}")).is_ok();
    LEVELS.into_iter().filter(runs).collect()
}

/// A copy of some bytes between two pages that cannot be touched, at one of which it starts or ends.
struct Guarded {
    mapping: *mut u8,
    room: usize,
    start: usize,
    length: usize,
}

impl Guarded {
    fn new(bytes: &[u8], is_at_end: bool) -> Guarded {
        let room = bytes.len().next_multiple_of(PAGE);
        // SAFETY: the mapping is new, and only its middle is made accessible.
        let mapping = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let mapping = libc::mmap(std::ptr::null_mut(), room + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(mapping.add(PAGE), room, libc::PROT_READ | libc::PROT_WRITE), 0);
            mapping.cast()
        };
        let start = if is_at_end { PAGE + room - bytes.len() } else { PAGE };
        let mut guarded = Guarded { mapping, room, start, length: bytes.len() };
        guarded.bytes().copy_from_slice(bytes);
        guarded
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they lie in the accessible part.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.add(self.start), self.length) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: no slice of it outlives this.
        unsafe { libc::munmap(self.mapping.cast(), self.room + 2 * PAGE) };
    }
}

/// A backend, or its code, that gets each input, constant and result beside a guard page: once before it, and once after.
struct WithGuards<T>(T);

impl Backend for WithGuards<Arc<dyn Backend>> {
    fn describe(&self) -> Result<String> {
        self.0.describe()
    }

    fn target(&self) -> &Target {
        self.0.target()
    }

    fn render(&self, lowered: &mut Lowered, options: &Options) -> Result<Rendered> {
        self.0.render(lowered, options)
    }

    fn load(
        &self,
        program: &upat_engine::Program,
        graph: Graph,
        code: Rendered,
        _: bool,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(WithGuards(self.0.load(program, graph, code, false)?)))
    }
}

impl Executable for WithGuards<Box<dyn Executable>> {
    fn run(&self, call: Call) -> Result<Option<Traffic>> {
        let mut results = Vec::new();
        for is_at_end in [false, true] {
            let mut sources: Vec<Guarded> =
                call.inputs.iter().map(|own| Guarded::new(own.bytes(), is_at_end)).collect();
            results = call.outputs.iter_mut().map(|own| Guarded::new(own.bytes(), is_at_end)).collect();
            let inputs: Vec<Data> = sources.iter_mut().map(|own| Data::Host(own.bytes())).collect();
            let mut outputs: Vec<DataMut> = results.iter_mut().map(|own| DataMut::Host(own.bytes())).collect();
            self.0.run(Call { inputs: &inputs, outputs: &mut outputs, ..call })?;
        }
        call.outputs.iter_mut().zip(&mut results).for_each(|(own, result)| own.bytes().copy_from_slice(result.bytes()));
        Ok(None)
    }
}

fn guarded(name: &str) -> Device {
    Device::of_backend(name, Arc::new(WithGuards(upat_backends::open(name, &Default::default(), true).unwrap())))
}

#[test]
fn random_programs_stay_inside_their_buffers() {
    for (number, name) in (0..).zip(levels()) {
        let start = 200_000 + number * 5000;
        random::check(&guarded(name), start..start + if is_thorough() { 5000 } else { 100 });
    }
}

#[test]
fn each_level_conforms() {
    for (number, name) in levels().into_iter().enumerate() {
        let is_whole = is_thorough() || number == 0 || name == "x86:avx2";
        conformance::check(&Device::open(name).unwrap(), if is_whole { &[""] } else { &["layers"] }, &[]);
    }
}

#[test]
fn each_width_of_vector_is_right() {
    let dtypes = ["bool", "i8", "u16", "f16", "u32", "f32", "i64", "f64"];
    for (name, dtype) in levels().into_iter().flat_map(|name| dtypes.map(|dtype| (name, dtype))) {
        let text = format!(
            "fn f(x: {dtype}[3, 37], at: i32[37], far: i64[37], y: {dtype}[37, 3], z: {dtype}[n]) {{
                let moved = max(flip(x, [1]), pad(shrink(x, [[0, 3], [2, 37]]), [[0, 0], [1, 1]]));
                (select(take(x, at, 1) < take(x, far, 1), moved, permute(y, [1, 0])), argmax(x, 1), reduce_max(z, [0]))
            }}"
        );
        let program = Program::parse(&text).unwrap();
        let compiler = Compiler::new(&guarded(name));
        let usual = compiler.schedule_of(&program).unwrap().to_string();
        for lanes in [2, 4] {
            let narrow = |line: &str| match line.split_once(": ").filter(|_| line.contains("vectorise")) {
                Some((label, actions)) => {
                    let axis = actions.split("vectorise ").nth(1).unwrap().split(' ').next().unwrap();
                    let splits = actions.split(", ").filter(|action| action.starts_with("split"));
                    let splits: String = splits.map(|action| format!("{action}, ")).collect();
                    format!("{label}: {splits}vectorise {axis} by {lanes}\n")
                }
                None => format!("{line}\n"),
            };
            let compiler = compiler.clone().schedule(usual.lines().map(narrow).collect::<String>().parse().unwrap());
            let outcome = agrees(&compiler, &program, &small_inputs(&program, 0, |_| 11));
            assert!(outcome.is_ok(), "{name}, {dtype} by {lanes}: {outcome:?}");
        }
    }
}

/// More totals, positions and masks than there are registers, across loops and branches.
#[test]
fn values_that_are_spilled_come_back() {
    let product = Program::parse("fn f(a: f32[m, k], b: f32[k, 70]) { exp(matmul(a, b) * 0.01) }").unwrap();
    let terms: Vec<String> =
        (0..40).map(|shift| format!("shrink(pad(x, [[0, 0], [20, 20]]), [[0, m], [{shift}, n + {shift}]])")).collect();
    let shifted = Program::parse(&format!("fn f(x: i32[m, n]) {{ reduce_add({}, [0]) }}", terms.join(" + "))).unwrap();
    let locals: String = (0..24).map(|n| format!("let mut a{n} = x[{n}]; let mut b{n} = f32(x[{n}]);\n")).collect();
    let turns: String = (0..24)
        .map(|n| {
            format!(
                "if a{n} & 1 == 0 {{ a{n} += a{0} * i32(i); }} else {{ b{n} = b{0} - b{n} * 0.5; a{n} ^= 3; }}\n",
                (n + 7) % 24
            )
        })
        .collect();
    let stores: String = (0..24).map(|n| format!("x[{n}] = a{n} + i32(b{n});\n")).collect();
    let kernel =
        Kernel::parse(&format!("kernel fn f(x: i32[n]) {{ {locals} for i in 0..9 {{ {turns} }} {stores} }}")).unwrap();
    let launched = |device: &Device| {
        let mut x: Vec<i32> = (0..24).map(|n| n * n - 50).collect();
        kernel.clone().math(Math::Strict).forall(device, 1).run((&mut x[..],)).unwrap();
        x
    };
    for name in levels() {
        let compiler = Compiler::new(&guarded(name));
        agrees(&compiler, &shifted, &small_inputs(&shifted, 0, |_| 45)).unwrap();
        let usual = compiler.schedule_of(&product).unwrap().to_string();
        let (heading, _) = usual.split_once("]:").unwrap();
        let rest: String = usual[heading.len()..].lines().skip(1).map(|line| format!("\n{line}")).collect();
        let wide = format!("{heading}]: vectorise i1 by 8, unroll i0 by 15, unroll i1 by 3, unroll i2 by 2{rest}");
        agrees(&compiler.schedule(wide.parse().unwrap()), &product, &small_inputs(&product, 0, |_| 33)).unwrap();
        assert_eq!(launched(&Device::open(name).unwrap()), launched(&Device::open("interp").unwrap()), "{name}");
    }
}

#[test]
fn a_tile_stays_in_registers() {
    let floats = "fn f(a: f32[96, 256], b: f32[256, 256], c: f32[256]) { tanh(matmul(a, b) + c) }";
    let bytes = "fn f(a: i8[96, 256], b: i8[256, 256]) { matmul(i32(a), i32(b)) }";
    // AVX2 has 12 totals, and takes two terms in an iteration.
    for (target, program, step, steps) in [
        ("x86:avx512", floats, "vfmadd231ps", 24),
        ("x86:avx2", floats, "vfmadd231ps", 24),
        ("x86:avx2", bytes, "vpmaddwd", 24),
    ] {
        let text =
            Compiler::for_target(target).unwrap().emit(&Program::parse(program).unwrap(), Stage::Source).unwrap();
        let loops = text.split(".p2align 4").map(|rest| rest.split("    jl ").next().unwrap());
        let inner = loops.max_by_key(|body| body.matches(step).count()).unwrap();
        assert_eq!(inner.matches(step).count(), steps, "{inner}");
        assert!(!inner.contains("rsp") && !inner.contains("vmovaps"), "{inner}");
    }
}

#[test]
fn assembly_is_pinned() {
    let program = Program::parse("fn relu(a: f32, x: f32[n], y: f32[n]) { max(a * x + y, 0.0) }").unwrap();
    for level in ["avx512", "avx2"] {
        let name = format!("x86:{level}");
        let device = Device::open(&name).or_else(|_| Device::open(&format!("interp:lower:{name}"))).unwrap();
        agrees(&Compiler::new(&device), &program, &small_inputs(&program, 0, |_| 77)).unwrap();
        let compiler = Compiler::for_target(&name).unwrap();
        let text = compiler.assemble(&compiler.emit(&program, Stage::Source).unwrap(), Artifact::Asm).unwrap();
        insta::assert_snapshot!(format!("relu_{level}"), String::from_utf8(text).unwrap());
    }
}

/// So what is printed means to others what it does to us, also at a level that this processor lacks.
#[test]
fn another_assembler_takes_it() {
    let Some(clang) = devices::clang() else { return };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kernels.s");
    for (target, math) in [("x86:avx512bf16", Math::Fast), ("x86:avx2", Math::Strict)] {
        let compiler = Compiler::for_target(target).unwrap().math(math);
        for text in samples::FAMILIES {
            let source = compiler.emit(&Program::parse(text).unwrap(), Stage::Source).unwrap();
            std::fs::write(&path, compiler.assemble(&source, Artifact::Asm).unwrap()).unwrap();
            let output = Command::new(clang)
                .args(["--target=x86_64-linux-gnu", "-c", "-o", "/dev/null"])
                .arg(&path)
                .output()
                .unwrap();
            assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

#[test]
fn a_level_has_only_its_own_instructions() {
    let assemble = |target: &str, line: &str| Compiler::for_target(target).unwrap().assemble(line, Artifact::Asm);
    for (line, lacking, having) in [
        ("vaddps ymm16, ymm1, ymm2", "x86:avx2", "x86:avx512"),
        ("vpdpbusd ymm0, ymm1, ymm2", "x86:avx512", "x86:avx512vnni"),
    ] {
        assert!(assemble(having, line).is_ok());
        let error = assemble(lacking, line).unwrap_err().to_string();
        assert!(error.contains("line 1") && error.contains(line), "{error}");
    }
    let error = Compiler::for_target("x86:sse2").err().unwrap().to_string();
    assert!(error.contains("unknown level `x86:sse2`; choose avx2, avx512"), "{error}");
}

upat! {
    spell own {
        root: sqrt(x: f32<1>) => "({x} + 100)";
    }
}

#[test]
fn with_a_users_spellings_the_choice_is_c() {
    let Some(level) = levels().pop() else { return };
    let program = Program::parse("fn f(x: f32) { sqrt(x) }").unwrap();
    let compiler = Compiler::new(&Device::host().unwrap()).rules(Stage::Source, own());
    assert_eq!(compiler.compile(&program).unwrap().run([4.0f32]).unwrap()[0].to_vec::<f32>().unwrap(), [104.0]);
    assert!(compiler.emit(&program, Stage::Source).unwrap().contains("(x + 100)"));
    let error = Compiler::new(&Device::open(level).unwrap()).rules(Stage::Source, own()).compile(&program).unwrap_err();
    assert!(error.to_string().contains("takes no `spell` rules; use the device `cpu`"), "{error}");
    assert_eq!(Device::options().c_compiler("cc").host().unwrap().name(), "cpu");
}

#[test]
#[ignore = "another test runs it in a process of its own, whose memory no other test changes"]
fn alone_with_its_mappings() {
    let code = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains(" rwx"), "{maps}");
        maps.lines().filter(|line| line.contains(" r-xp ") && line.split_whitespace().count() == 5).count()
    };
    let device = Device::open("x86").unwrap();
    let before = code();
    let compiled = Compiler::new(&device).compile(&Program::parse("fn f(x: f32[n]) { x + 1.0 }").unwrap()).unwrap();
    assert_eq!(code(), before + 1);
    drop(compiled);
    assert_eq!(code(), before);
}

#[test]
#[cfg(target_os = "linux")]
fn code_is_never_writable_and_goes_with_its_program() {
    let Some(_) = levels().pop() else { return };
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--ignored", "--exact", "x86::alone_with_its_mappings"]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

#[test]
#[cfg(all(feature = "cli", target_os = "linux"))]
fn the_command_needs_no_c_compiler() {
    let Some(gcc) = levels().pop().and(tool(&["gcc"])) else { return };
    let folder = crate::command::Folder::with("fn f(x: f32[100]) { exp(x) }");
    assert!(folder.run("PATH= CC= run a.uop --check").unwrap().contains("agrees"));
    assert!(folder.run("PATH= CC=cc run a.uop").unwrap_err().contains("the C compiler `cc` was not found"));

    let named = folder.shell(
        "UPAT_PERF_MAP=1 \"$0\" run a.uop --device x86 >/dev/null & wait $!; cat /tmp/perf-$!.map; rm /tmp/perf-$!.map",
    );
    assert!(matches!(named.split_whitespace().collect::<Vec<_>>()[..], [_, _, "f_k0"]), "{named}");

    // This stands in for a system that lets no memory become code.
    let refusal = "#include <errno.h>\n#include <sys/mman.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int mprotect(void *p, size_t n, int how) { return how & PROT_EXEC ? (errno = EACCES, -1) : syscall(SYS_mprotect, p, n, how); }";
    std::fs::write(folder.path().join("strict.c"), refusal).unwrap();
    assert_eq!(folder.shell(&format!("{gcc} -shared -fPIC strict.c -o strict.so")), "");
    let strict = format!("CC= LD_PRELOAD={}", folder.path().join("strict.so").display());
    let error = folder.run(&format!("{strict} run a.uop --device x86")).unwrap_err();
    assert!(error.contains("no memory that code can run from; use the device `cpu`"), "{error}");
    assert!(folder.run(&format!("{strict} run a.uop --profile t.json")).unwrap().contains("cpu f_k0"));
}
