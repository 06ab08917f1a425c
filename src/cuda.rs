//! CUDA code as a library: built for any NVIDIA GPU with none present, linked with other code, saved, and run.
//!
//! ```no_run
//! use upat::cuda::{Capability, Library};
//! use upat::{Device, Kernel};
//!
//! let functions = Library::of_functions("fn cube(x: f32) { x * x * x }")?;
//! let kernel = Kernel::parse(
//!     "extern fn cube(x: f32) -> f32;
//!      kernel fn cubes(x: f32[n]) { x[global_id(0)] = cube(x[global_id(0)]); }",
//! )?;
//! let library = Library::of_kernel(&kernel)?;
//! library.link(&functions)?;
//! println!("{}", library.log("sm_90".parse::<Capability>()?)?);
//! library.save("cubes.upatlib")?;
//!
//! let cubes = Library::load("cubes.upatlib")?.kernel()?;
//! cubes.forall(&Device::open("cuda")?, 2).run((&mut [2.0f32, 3.0][..],))?;
//! # Ok::<(), upat::Error>(())
//! ```

use crate::{Compiled, Compiler, Device, Error, Kernel, Program, Result};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
pub use upat_backends::cuda::Capability;
use upat_backends::cuda::{self, Code};
use upat_backends::{Backend, Built};
use upat_engine::bail;
use upat_notation::Module;

/// A program, a kernel or some device functions, as CUDA code. A clone is the same library.
///
/// Each form is built once for each capability, and is asked for with a [`Capability`], or with `None` for that of the
/// current card. Asking finalises the library, and so does being linked; it cannot change after that.
#[derive(Clone)]
pub struct Library(Arc<cuda::Library>);

fn or_current(capability: impl Into<Option<Capability>>) -> Result<Capability> {
    let current = || {
        cuda::capability_of(
            Device::open("cuda").map_err(|error| error.note("with no card, name a capability"))?.backend.target(),
        )
    };
    capability.into().map_or_else(current, Ok)
}

impl Library {
    fn new(code: Code, options: upat_planner::Options) -> Result<Library> {
        cuda::Library::new(code, options).map(|library| Library(Arc::new(library)))
    }

    /// A tensor program, with the rules, math mode and schedule of `compiler`, whose own target plays no part.
    pub fn of_program(program: &Program, compiler: &Compiler) -> Result<Library> {
        Library::new(Code::Program(program.0.clone()), compiler.options.clone())
    }

    /// A kernel whose parameters all state their types.
    pub fn of_kernel(kernel: &Kernel) -> Result<Library> {
        Library::new(Code::Kernel(kernel.as_typed()?), kernel.options().clone())
    }

    /// Each function of `text` that states its types, for other libraries to call as `extern`.
    pub fn of_functions(text: &str) -> Result<Library> {
        Library::new(
            Code::Functions(Arc::new(Module::parse("<source>", text, &[])?.device_functions()?)),
            Default::default(),
        )
    }

    /// The most registers that a thread may have.
    pub fn max_registers(&self, count: u32) -> Result<()> {
        self.0.set_registers(count)
    }

    /// Keeps what a debugger needs, and switches the optimiser off.
    pub fn debug(&self) -> Result<()> {
        self.0.add_flags(&["-G"], &["-g"])
    }

    /// Keeps the lines of the source, for a profiler.
    pub fn line_info(&self) -> Result<()> {
        self.0.add_flags(&["-lineinfo"], &["-lineinfo"])
    }

    /// Adds one of NVRTC's flags.
    pub fn flag(&self, flag: &str) -> Result<()> {
        self.0.add_flags(&[flag], &[])
    }

    /// Links a library of device functions, and all that it links. Each is taken once, however often it is reached.
    pub fn link(&self, functions: &Library) -> Result<()> {
        self.0.link(&functions.0)
    }

    /// Links a `.cu`, `.ptx`, `.cubin`, `.fatbin`, `.o` or `.a` file, which is read now.
    pub fn link_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.link_file(path.as_ref())
    }

    /// Ends all changes.
    pub fn finalise(&self) {
        self.0.finalise();
    }

    /// Its own CUDA C.
    pub fn source(&self, capability: impl Into<Option<Capability>>) -> Result<String> {
        Ok(self.0.build(or_current(capability)?)?.source.clone())
    }

    /// Its own PTX.
    pub fn ptx(&self, capability: impl Into<Option<Capability>>) -> Result<String> {
        self.0.ptx(or_current(capability)?)
    }

    /// Its machine code, with all that it links.
    pub fn cubin(&self, capability: impl Into<Option<Capability>>) -> Result<Vec<u8>> {
        Ok(self.0.linked(or_current(capability)?)?.0)
    }

    /// The linker's log, with each kernel's registers, spills and shared memory.
    pub fn log(&self, capability: impl Into<Option<Capability>>) -> Result<String> {
        Ok(self.0.linked(or_current(capability)?)?.1)
    }

    /// The cubin as text, from `nvdisasm`.
    pub fn sass(&self, capability: impl Into<Option<Capability>>) -> Result<String> {
        self.0.sass(or_current(capability)?)
    }

    /// Writes the source, PTX, cubin and log for each capability that it has been asked for, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.0.to_bytes()?;
        upat_backends::write_all(&[path.as_ref().into()], |_, file| file.write_all(&bytes))
    }

    /// A saved library, which runs with no compiler. It holds machine code, so load only what you trust.
    pub fn load(path: impl AsRef<Path>) -> Result<Library> {
        let library = std::fs::read(&path).map_err(Error::of).and_then(|bytes| cuda::Library::from_bytes(&bytes));
        library.map(|library| Library(Arc::new(library))).map_err(|error| Error::in_file("load", path.as_ref(), error))
    }

    fn on(&self, backend: &dyn Backend) -> Result<(Code, Built)> {
        self.0.on(backend
            .as_gpu()
            .map_or_else(|| bail!("this needs a `cuda` device, not `{}`", backend.target().name), Ok)?)
    }

    fn mismatch<T>(&self, wanted: &str) -> Result<T> {
        let own = match self.0.code() {
            Code::Program(_) => "a tensor program",
            Code::Kernel(_) => "a kernel",
            Code::Functions(_) => "only device functions",
        };
        bail!("the library `{}` has {own}, and no {wanted}", self.0.name)
    }

    /// Its tensor program on a card. The program of a loaded library has its signature but not its body.
    pub fn compiled(&self, device: &Device) -> Result<Compiled> {
        let Code::Program(_) = self.0.code() else { return self.mismatch("tensor program") };
        let (code, built) = self.on(&*device.backend)?;
        Ok(Compiled { program: Program(code.program().clone()), built: built.into(), device: device.clone() })
    }

    /// Its kernel, to launch on any card that it suits.
    pub fn kernel(&self) -> Result<Kernel> {
        let (Code::Kernel(kernel), library) = (self.0.code(), self.clone()) else { return self.mismatch("kernel") };
        Ok(Kernel::prebuilt(&kernel, move |device| match library.on(&*device.backend)? {
            (Code::Kernel(kernel), built) => Ok((kernel, built)),
            _ => library.mismatch("kernel"),
        }))
    }
}

impl std::fmt::Debug for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Library").field(&self.0.name).finish()
    }
}
