//! A backend from outside that runs groups of threads. `examples/backend` is one that runs tasks.

use crate::devices::clang;
use crate::host::build_for_host;
use std::sync::Mutex;
use upat::backend::{Argument, Backend, KernelText, Launch, Place, Target, c, float_functions, machine_ops};
use upat::queue::{CommandList, Slot};
use upat::{Compiler, Conformance, Device, Error, Math, Program, Result, RuleSet, Stage};

upat::upat! {
    spell on_fibres extends c {
        override truth: type bool<1> => "bool";
        group: group_id(AXIS: T, _) => unary "({T})(&blockIdx.x)[{AXIS}]";
        thread: local_id(AXIS: T, _) => unary "({T})(&threadIdx.x)[{AXIS}]";
        barrier: barrier(_) => statement "__syncthreads();";
    }

    lower loose {
        flushes: (a: f32) - b => select((abs(a + -b) < 1.1754944e-38) & (a + -b != 0.0), 0.0, a + -b);
        by_reciprocal: (a: f32) / b => a * (1.0 / b) if rust { graph.number(a).is_none() };
    }

    lower inexact {
        #[math(default)]
        third: (a: f32) / 3.0 => a * 0.33333334;
    }
}

struct Fibres {
    target: Target,
    panics: bool,
}

/// A target that runs tasks, with these rules before the usual ones.
fn tasks(first: RuleSet) -> Target {
    Target::new("fibres", first + float_functions() + machine_ops(), on_fibres())
}

fn groups(first: RuleSet) -> Target {
    tasks(first).groups(64, 16 << 10, 8)
}

fn device(target: Target) -> Result<Device> {
    Device::with_backend(Fibres { target, panics: false })
}

// SAFETY: it copies bytes as they are, and its kernels are spelled as the shipped ones are.
unsafe impl Backend for Fibres {
    type Memory = Mutex<Vec<u8>>;
    type Code = libloading::Library;

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn kernel(KernelText { name, params, body, .. }: &KernelText) -> String {
        let (mut head, mut own) = (Vec::new(), String::new());
        for upat::backend::Param { name, ty, place, length, .. } in params {
            match place {
                Place::Scalar => head.push(format!("{ty} {name}")),
                Place::Global => head.push(format!("{ty} *{name}")),
                _ => {
                    own += &format!(
                        "{}{ty} {name}[{}];\n",
                        if *place == Place::Group { "static " } else { "" },
                        length.unwrap()
                    )
                }
            }
        }
        format!("static __global__ void {name}({}) {{\n{own}{body}\n}}", head.join(", "))
    }

    fn allocate(&self, bytes: usize) -> Result<Self::Memory> {
        Ok(Mutex::new(vec![0; bytes]))
    }

    fn write(&self, memory: &Self::Memory, bytes: &[u8]) -> Result<()> {
        memory.lock().map(|mut own| own[..bytes.len()].copy_from_slice(bytes)).map_err(Error::new)
    }

    fn read(&self, memory: &Self::Memory, bytes: &mut [u8]) -> Result<()> {
        memory.lock().map(|own| bytes.copy_from_slice(&own[..bytes.len()])).map_err(Error::new)
    }

    fn load(&self, source: &str) -> Result<Self::Code> {
        let folder = tempfile::tempdir().unwrap();
        build_for_host("cuda", source, &folder.path().join("kernels.so"))?;
        // SAFETY: it was just built from the source.
        unsafe { libloading::Library::new(folder.path().join("kernels.so")) }.map_err(Error::new)
    }

    fn run(&self, code: &Self::Code, Launch { name, groups, threads, args, .. }: &Launch<Self::Memory>) -> Result<()> {
        assert!(!self.panics && threads.iter().product::<usize>() <= 64);
        let word = |arg: &Argument<Self::Memory>| match arg {
            Argument::Buffer(memory) => memory.lock().unwrap().as_mut_ptr() as u64,
            Argument::Scalar(bits) => *bits,
            _ => unreachable!("only tasks have room"),
        };
        let (words, sizes) =
            (args.iter().map(word).collect::<Vec<_>>(), [groups, threads].map(|sizes| sizes.map(|size| size as u32)));
        let each: Vec<&u64> = words.iter().collect();
        // SAFETY: this is the type of an `ENTRY`, and the kernel stays inside its buffers.
        unsafe {
            let run =
                code.get::<unsafe extern "C" fn(*const &u64, usize, *const [u32; 3])>(format!("run_{name}").as_bytes());
            run.map(|run| run(each.as_ptr(), 0, sizes.as_ptr())).map_err(Error::new)
        }
    }
}

#[test]
fn its_groups_run_the_schedules() {
    if clang().is_some() {
        let parts: &[&str] = if crate::devices::is_thorough() {
            &["schedules", "hazards"]
        } else {
            &["schedules/softmax", "schedules/causal"]
        };
        crate::conformance::check(&device(groups(RuleSet::default())).unwrap(), parts, &[]);
    }
}

#[test]
fn it_may_use_the_leeway_of_its_standard() {
    let Some(_) = clang() else { return };
    let passes = |flushes_subnormals, division_ulps| {
        let device = device(groups(loose()).leeway(flushes_subnormals, division_ulps)).unwrap();
        Conformance::of_some(&device, "ops/f32", |_| ()).is_ok()
    };
    assert_eq!([passes(true, 3), passes(false, 3), passes(true, 0)], [true, false, false]);
}

#[test]
fn what_its_target_says_reaches_the_code() {
    let lowered = |target: Target, math: Math, text: &str| {
        let compiler = Compiler::new(&device(target).unwrap()).math(math);
        compiler.emit(&Program::parse(text).unwrap(), Stage::Lower).unwrap()
    };
    let plain = || groups(RuleSet::default());
    let axpy = "fn f(x: f32[9], y: f32[9]) { x * y + exp(y) }";
    assert!(lowered(plain(), Math::Default, axpy).contains("fma("));
    assert!(!lowered(plain().without_fma(), Math::Default, axpy).contains("fma("));

    let third = "fn f(x: f32[9]) { x / 3.0 }";
    assert!(lowered(groups(inexact()), Math::Strict, third).contains("0.33333334"));
    assert!(lowered(groups(inexact()).with_library(), Math::Strict, third).contains("/ 3.0"));

    let sums = "fn f(x: f32[4, 4096]) { reduce_add(x, [1]) }";
    let subgroups_first = tasks(RuleSet::default()).subgroups(32).groups(64, 16 << 10, 8);
    assert!(lowered(subgroups_first, Math::Default, sums).contains("exchange("));
    assert!(!lowered(plain(), Math::Default, sums).contains("exchange("));

    assert!(device(tasks(RuleSet::default()).subgroups(32)).unwrap_err().message().contains("needs `groups`"));
    assert!(device(plain().cost("mull", 3)).unwrap_err().message().contains("no op `mull`"));
}

#[test]
fn its_panic_on_a_queue_becomes_an_error() {
    let Some(_) = clang() else { return };
    let device = Device::with_backend(Fibres { target: groups(RuleSet::default()), panics: true }).unwrap();
    let mut list = CommandList::new();
    list.exec(&Compiler::new(&device).compile(&Program::parse("fn f() { iota(3) }").unwrap()).unwrap(), [], [Slot(0)]);
    let (queue, out) = (device.queue().unwrap(), device.zeros::<i64>([3]).unwrap().share());
    assert_eq!(
        queue.submit(&list, [(&out).into()]).and_then(|_| queue.wait()).unwrap_err().message(),
        "command 0: it panicked"
    );
}
