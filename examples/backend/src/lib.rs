//! A backend that uses only upat's public API. Its kernels are Rust, which `rustc` builds, and they run on one thread.
//!
//! ```
//! let device = upat::Device::with_backend(upat_rust_backend::Rust::default())?;
//! let twice = upat::Compiler::new(&device).compile(&upat::Program::parse("fn twice(x: f32[n]) { x + x }")?)?;
//! assert_eq!(twice.run([(&[1.5f32][..], [1])])?[0].to_vec::<f32>()?, [3.0]);
//! # Ok::<(), upat::Error>(())
//! ```

mod rules;

use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use upat::backend::{Argument, Backend, Instruction, KernelText, Launch, Place, Target, float_functions, machine_ops};
use upat::{DType, Error, Result};

#[derive(Default)]
pub struct Rust {
    has_vectors: bool,
    /// Held by whatever touches a buffer.
    busy: Mutex<()>,
}

/// Words that may change behind a shared reference.
pub struct Memory(Vec<AtomicU64>);

impl Memory {
    fn start(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }
}

impl Rust {
    /// The same, with what a fast backend adds: vectors, an instruction, a cost and a rule on loops.
    pub fn with_vectors() -> Rust {
        Rust { has_vectors: true, ..Rust::default() }
    }

    fn hold(&self) -> MutexGuard<'_, ()> {
        self.busy.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: `read` copies what is in the memory, and the conformance suite holds the kernels to the interpreter.
unsafe impl Backend for Rust {
    type Memory = Memory;
    type Code = libloading::Library;

    fn target(&self) -> Target {
        let target = Target::new("rust", rules::arrays() + float_functions() + machine_ops(), rules::rust())
            .units(1)
            .head("#![allow(warnings, unconditional_panic, arithmetic_overflow)]\n");
        if !self.has_vectors {
            return target;
        }
        let dot = Instruction::dot_product(&rules::dot_of_bytes, [DType::I8; 2]).expect("its expansion is that sum");
        target.vectors(16, 8).instruction(dot).cost("select", 3).loops(rules::short_loops())
    }

    fn kernel(KernelText { name, params, task, body, .. }: &KernelText) -> String {
        let bind = |(number, param): (usize, &upat::backend::Param)| match param.place {
            Place::Scalar => format!("    let {} = *args.add({number}).cast::<{}>();\n", param.name, param.ty),
            _ => format!("    let {} = *args.add({number}) as *mut {};\n", param.name, param.ty),
        };
        let bindings: String = params.iter().enumerate().map(bind).collect();
        let task = task.as_deref().unwrap_or("_");
        let body = body.replace('\n', "\n    ");
        format!(
            "#[no_mangle]\npub unsafe extern \"C\" fn {name}(args: *const u64, {task}: i64) {{\n{bindings}    {body}\n}}"
        )
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let mut words = Vec::new();
        words.try_reserve_exact(bytes.div_ceil(8)).map_err(Error::new)?;
        words.resize_with(bytes.div_ceil(8), AtomicU64::default);
        Ok(Memory(words))
    }

    fn write(&self, memory: &Memory, bytes: &[u8]) -> Result<()> {
        let _held = self.hold();
        assert!(bytes.len() <= size_of_val(&memory.0[..]));
        // SAFETY: the bytes fit, and nothing else touches them now.
        unsafe { memory.start().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, memory: &Memory, bytes: &mut [u8]) -> Result<()> {
        let _held = self.hold();
        assert!(bytes.len() <= size_of_val(&memory.0[..]));
        // SAFETY: as in `write`.
        unsafe { memory.start().copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn load(&self, source: &str) -> Result<libloading::Library> {
        let folder = tempfile::tempdir().map_err(Error::new)?;
        let [input, library] = ["kernels.rs", "kernels.so"].map(|name| folder.path().join(name));
        std::fs::write(&input, source).map_err(Error::new)?;
        let flags =
            ["--edition=2021", "--crate-type=cdylib", "-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols", "-o"];
        let output = Command::new("rustc").arg(input).args(flags).arg(&library).output().map_err(Error::new)?;
        if !output.status.success() {
            return Err(Error::new(String::from_utf8_lossy(&output.stderr)));
        }
        // SAFETY: it was just built from kernels, which have no initialisers.
        unsafe { libloading::Library::new(library) }.map_err(Error::new)
    }

    fn run(&self, code: &libloading::Library, launch: &Launch<Memory>) -> Result<()> {
        let _held = self.hold();
        let mut rooms = Vec::new();
        let mut args = Vec::new();
        for arg in &launch.args {
            args.push(match *arg {
                Argument::Buffer(memory) => memory.start() as u64,
                Argument::Scalar(bits) => bits,
                Argument::Room(bytes) => {
                    rooms.push(self.allocate(bytes)?);
                    rooms[rooms.len() - 1].start() as u64
                }
                _ => return Err(Error::new("this kind of argument is new")),
            });
        }
        // SAFETY: `kernel` gave the function this type, and it stays inside the buffers that upat has sized for it.
        unsafe {
            let kernel =
                code.get::<unsafe extern "C" fn(*const u64, i64)>(launch.name.as_bytes()).map_err(Error::new)?;
            (0..launch.groups[0] as i64).for_each(|task| kernel(args.as_ptr(), task));
        }
        Ok(())
    }
}
