//! A backend from outside that runs groups of threads. `examples/backend` is one that runs tasks.

use crate::devices::clang;
use crate::host::build_for_host;
use std::sync::Mutex;
use upat::backend::{Argument, Backend, KernelText, Launch, Place, Target, c, float_functions, machine_ops};
use upat::queue::{CommandList, Slot};
use upat::{Compiler, Device, Error, Program, Result};

upat::upat! {
    spell on_fibres extends c {
        override truth: type bool<1> => "bool";
        group: group_id(AXIS: T, _) => unary "({T})(&blockIdx.x)[{AXIS}]";
        thread: local_id(AXIS: T, _) => unary "({T})(&threadIdx.x)[{AXIS}]";
        barrier: barrier(_) => statement "__syncthreads();";
    }
}

struct Fibres {
    panics: bool,
}

// SAFETY: it copies bytes as they are, and its kernels are spelled as the shipped ones are.
unsafe impl Backend for Fibres {
    type Memory = Mutex<Vec<u8>>;
    type Code = libloading::Library;

    fn target(&self) -> Target {
        Target::new("fibres", float_functions() + machine_ops(), on_fibres()).groups(64, 16 << 10, 8)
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
        crate::conformance::check(&Device::with_backend(Fibres { panics: false }).unwrap(), parts, &[]);
    }
}

#[test]
fn its_panic_on_a_queue_becomes_an_error() {
    let (true, device, mut list) =
        (clang().is_some(), Device::with_backend(Fibres { panics: true }).unwrap(), CommandList::new())
    else {
        return;
    };
    list.exec(&Compiler::new(&device).compile(&Program::parse("fn f() { iota(3) }").unwrap()).unwrap(), [], [Slot(0)]);
    let (queue, out) = (device.queue().unwrap(), device.zeros::<i64>([3]).unwrap().share());
    assert_eq!(
        queue.submit(&list, [(&out).into()]).and_then(|_| queue.wait()).unwrap_err().message(),
        "command 0: it panicked"
    );
}
