//! Runs the source code that is emitted for a vendor's GPU on the host, under the headers in `tests/host`.

use crate::devices::{clang, tool};
use std::cell::UnsafeCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use upat::{Artifact, Compiler, Device, Error, Result};
use upat_backends::gpu::{Dispatch, Driver, Handle, Source, pack};
use upat_backends::metal::Binding;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host");

/// Builds a shared library of C++.
pub fn shared_library(source: &Path, library: &Path, flags: &[&str]) -> Result<()> {
    let mut command = Command::new(clang().unwrap());
    command.args("-x c++ -std=c++17 -w -O1 -ffp-contract=off -fno-strict-aliasing -fPIC -shared".split(' '));
    command.args(["-fno-threadsafe-statics", "-fvisibility-inlines-hidden", "-Wl,-Bsymbolic", "-I", FOLDER]);
    let output = command.arg(source).args(flags).args(["-lm", "-o"]).arg(library).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(Error::new(String::from_utf8_lossy(&output.stderr))) }
}

/// Builds a target's source for the host, with `run_NAME` for each kernel. Its functions of inline PTX are left out.
pub fn build_for_host(target: &str, source: &str, library: &Path) -> Result<()> {
    let (mut text, family) = (String::new(), target.split(':').next().unwrap());
    let definitions = source
        .split("\n__device__ static")
        .enumerate()
        .map(|(at, part)| if at == 0 { part.into() } else { format!("\n__device__ static{part}") });
    for definition in definitions {
        let end = if definition.trim_start().lines().next().unwrap_or("").ends_with('}') {
            definition[1..].find('\n').map(|at| at + 1)
        } else {
            definition.find("\n}").map(|at| at + 2)
        };
        let (own, rest) = definition.split_at(end.unwrap_or(definition.len()));
        text += &[if own.contains(" asm") { "" } else { own }, rest].concat();
    }
    let text = text.replace("alignas(32) threadgroup ", "alignas(32) static ");
    let text = text.replace("extern __shared__", "static").replace(" pool[];", " pool[99 << 10];");
    let kernels = source.lines().filter(|line| line.contains(" __global__ void") || line.contains("]] kernel void"));
    let kernels = kernels.map(|line| line.rsplit_once('(').unwrap().0.rsplit(' ').next().unwrap());
    let (entries, file): (String, _) =
        (kernels.map(|name| format!("ENTRY({name})\n")).collect(), library.with_extension("cpp"));
    std::fs::write(
        &file,
        format!(
            "#define WAVE {}\n#include \"{family}.h\"\n{text}{entries}",
            if target.contains("gfx9") { 64 } else { 32 }
        ),
    )
    .unwrap();
    // Metal's compiler uses fast math unless it is told not to.
    let is_fast = family == "metal" && !source.contains("#pragma METAL fp math_mode(safe)");
    shared_library(&file, library, if is_fast { &["-ffast-math"] } else { &[] })
}

/// Whether a target's own compiler is installed. A test goes on without it, except in CI.
pub fn has_compiler(target: &str) -> bool {
    if target == "metal" {
        return clang().is_some();
    }
    let outcome = Compiler::for_target(target)
        .unwrap()
        .assemble("", if target.contains("sm_") { Artifact::Sass } else { Artifact::Object });
    assert!(outcome.is_ok() || std::env::var_os("CI").is_none(), "{outcome:?}");
    outcome.inspect_err(|error| eprintln!("skipped: {error}")).is_ok()
        && clang().is_some()
        && tool(&["llvm-readelf-19", "llvm-readelf"]).is_some()
}

/// Waits until no queue has a thread. One lets go of its device just after its last list is done, and a double would
/// take that for a leak if the process ended first.
pub fn outlast_queue_threads() {
    let is_of_a_queue = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.trim() == "upat-queue")
    };
    while std::fs::read_dir("/proc/self/task").unwrap().flatten().any(is_of_a_queue) {
        std::thread::yield_now();
    }
}

/// A driver whose memory is the host's.
#[derive(Default)]
pub struct Host {
    /// The target whose source it runs; with none it only notes each launch.
    target: Option<String>,
    /// The source and the object that were loaded last, and the place of each argument of the last launch.
    pub last: Mutex<(String, Vec<u8>, Vec<std::ops::Range<usize>>)>,
}

#[repr(align(64))]
struct Line(UnsafeCell<[u8; 64]>);

// SAFETY: the runtime never copies to a buffer that a kernel is using.
unsafe impl Sync for Line {}

fn address(memory: &Handle) -> *mut u8 {
    memory.get::<Vec<Line>>()[0].0.get().cast()
}

/// The error with which a driver that runs nothing ends each launch.
pub const BUILT: &str = "it was only built";

/// A device that builds each program with the target's own compiler, and may then run its source here.
pub fn device(target: &str, runs: bool) -> (Device, Arc<Host>) {
    let (mut backend, host) = (
        upat_backends::gpu_backend(target, &upat_backends::Settings::from_environment().unwrap(), false).unwrap(),
        Arc::new(Host { target: runs.then(|| target.into()), ..Host::default() }),
    );
    (backend.driver, backend.settings.cache) =
        (Some(host.clone() as _), Some(PathBuf::from(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"))));
    (Device::of_backend(target, Arc::new(backend)), host)
}

impl Driver for Host {
    fn describe(&self) -> String {
        format!("{:?} on the host", self.target)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        Ok(Handle::new((0..bytes.div_ceil(64)).map(|_| Line([0xcd; 64].into())).collect::<Vec<_>>()))
    }

    fn write(&self, memory: &Handle, bytes: &[u8]) -> Result<()> {
        // SAFETY: the runtime copies no more than it allocated.
        unsafe { address(memory).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, memory: &Handle, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { address(memory).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn load(&self, source: &Source, object: &[u8]) -> Result<Handle> {
        *self.last.lock().unwrap() = (source.text(), object.into(), Vec::new());
        let (Some(target), folder) = (&self.target, tempfile::tempdir().unwrap()) else { return Ok(Handle::new(())) };
        build_for_host(target, &source.text(), &folder.path().join("kernels.so"))?;
        // SAFETY: it was just built from the source.
        Ok(Handle::new((
            unsafe { libloading::Library::new(folder.path().join("kernels.so")) }.map_err(Error::new)?,
            source.clone(),
        )))
    }

    fn submit(&self, _: Option<&Handle>, module: &Handle, dispatches: &[Dispatch]) -> Result<()> {
        let mut last = self.last.lock().unwrap();
        for Dispatch { kernel, groups, threads, args } in dispatches {
            let (block, sizes);
            ((block, last.2), sizes) = (
                pack(args.iter().map(|arg| arg.packed(|memory| address(memory) as u64))),
                [*groups, *threads].map(|sizes| sizes.map(|size| size as u32)),
            );
            let (library, source) =
                self.target.as_ref().map(|_| module.get::<(libloading::Library, Source)>()).ok_or(Error::new(BUILT))?;
            let value = |binding| match binding {
                Binding::Buffer(memory) => (address(memory) as usize).to_ne_bytes().into(),
                Binding::Bytes(bytes) => bytes,
            };
            let values: Vec<Vec<u8>> = upat_backends::metal::bindings(args).into_iter().map(value).collect();
            let each: Vec<*const u8> = values.iter().map(|value| value.as_ptr()).collect();
            let each = if self.target.as_deref() == Some("metal") { each.as_ptr() as usize } else { 0 };
            // SAFETY: this is the type of an `ENTRY`, and the kernel stays inside its buffers.
            unsafe {
                let run = library.get::<unsafe extern "C" fn(usize, *const u8, *const [u32; 3])>(
                    format!("run_{}", source.kernels[*kernel].name).as_bytes(),
                );
                run.map_err(Error::new)?(each, block.as_ptr(), sizes.as_ptr());
            }
        }
        Ok(())
    }
}
