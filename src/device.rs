//! Devices: where programs run and buffers lie.

use crate::buffer::{byte_count, bytes_of, stored};
use crate::{Buffer, DType, Element, Error, ErrorKind, Result};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use upat_backends::gpu::Allocation;
use upat_backends::{Backend, Memory, Profile, Recorder, Settings, Storage};
use upat_engine::bail;

/// Something that runs programs. A clone is the same device.
///
/// ```
/// let device = upat::Device::options().threads(1).open("cpu")?;
/// let buffer = device.upload(&[1i32, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(buffer.shape(), [2, 3]);
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) state: Arc<State>,
}

pub(crate) struct State {
    pub name: Arc<str>,
    pub recorder: Option<Recorder>,
    pub progress: crate::queue::Progress,
}

/// How to open a [`Device`]. What is not set comes from the environment: `CC`, `UPAT_CACHE` and `UPAT_THREADS`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions(Settings, pub(crate) Option<Profile>);

impl DeviceOptions {
    /// The C compiler for `cpu`, gcc or clang, with any arguments of its own.
    pub fn c_compiler(mut self, command: impl Into<OsString>) -> Self {
        self.0.c_compiler = Some(command.into());
        self
    }

    /// The folder that keeps compiled code.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.cache = Some(folder.into());
        self
    }

    /// The most threads that a call on `cpu` or `x86` uses.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = Some(threads.max(1));
        self
    }

    /// Notes the device's compilations, kernels and copies in a profile. A GPU then waits for each kernel.
    pub fn profile(mut self, profile: &Profile) -> Self {
        self.1 = Some(profile.clone());
        self
    }

    /// Whether a null device also runs its target's compiler.
    pub fn null_compiles(mut self, compiles: bool) -> Self {
        self.0.null_compiles = compiles;
        self
    }

    /// Whether a null device's buffers may be read, as zeros.
    pub fn null_reads(mut self, allows: bool) -> Self {
        self.0.null_reads = allows;
        self
    }

    /// Opens the device called `name`.
    pub fn open(self, name: &str) -> Result<Device> {
        let backend =
            upat_backends::open(name, &self.settings()?, true).map_err(|error| error.or_kind(ErrorKind::Device))?;
        Device::new(name, backend, self.1.as_ref())
    }

    /// Opens the best device for this machine's processor, as [`Device::host`] does.
    pub fn host(self) -> Result<Device> {
        let (name, backend) = upat_backends::open_host(&self.settings()?)?;
        Device::new(name, backend, self.1.as_ref())
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let (own, usual) = (self.0.clone(), Settings::from_environment()?);
        Ok(Settings {
            c_compiler: own.c_compiler.or(usual.c_compiler),
            cache: own.cache.or(usual.cache),
            threads: own.threads.or(usual.threads),
            null_compiles: own.null_compiles,
            null_reads: own.null_reads,
            ..usual
        })
    }
}

impl Device {
    /// Opens one of [`Device::names`], or a variant such as `cpu:avx2` or `opencl:1`.
    pub fn open(name: &str) -> Result<Device> {
        Device::options().open(name)
    }

    /// Opens the best device for this machine's processor. That is `x86`, which needs no C compiler, if the processor has
    /// AVX2, the system lets code be made in memory, and no C compiler is named. Otherwise it is `cpu`.
    ///
    /// Your own `spell` rules are C, so a program that has some is compiled as for `cpu` in any case.
    ///
    /// ```
    /// let device = upat::Device::host()?;
    /// assert!(["x86", "cpu"].contains(&device.name()));
    /// # Ok::<(), upat::Error>(())
    /// ```
    pub fn host() -> Result<Device> {
        Device::options().host()
    }

    /// Options for opening a device.
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// The names of the devices that this build knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        upat_backends::DEVICES.into_iter()
    }

    /// The name by which it was opened. Each null device but the first has its number in it.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// A line on what it is, or an error that says why it cannot run programs.
    pub fn describe(&self) -> Result<String> {
        self.backend.describe()
    }

    /// Waits for the calls and copies that were made with no [`Queue`](crate::Queue), and gives their error.
    ///
    /// On `cuda` they return before they are done. Reading a buffer waits by itself, so this serves to time them.
    pub fn wait(&self) -> Result<()> {
        self.backend.driver().map_or(Ok(()), |driver| driver.finish(None))
    }

    /// A buffer of zeros.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Buffer> {
        self.read_bytes(T::DTYPE, shape, &mut std::io::repeat(0))
    }

    /// A buffer with a copy of `elements`, in row-major order.
    pub fn upload<T: Element>(&self, elements: &[T], shape: impl AsRef<[usize]>) -> Result<Buffer> {
        if byte_count(T::DTYPE, shape.as_ref())? != size_of_val(elements) {
            bail!(Argument: "{} elements do not fill the shape {:?}", elements.len(), shape.as_ref());
        }
        self.read_bytes(T::DTYPE, shape, &mut bytes_of(elements))
    }

    /// A buffer whose elements are read as bytes, in this machine's order.
    pub fn read_bytes(
        &self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        reader: &mut impl std::io::Read,
    ) -> Result<Buffer> {
        let (shape, driver) = (shape.as_ref(), self.backend.driver().filter(|_| !shape.as_ref().is_empty()));
        let bytes = byte_count(dtype, shape)?;
        if driver.is_some() && self.backend.is_null() {
            return self.allocate(dtype, shape);
        }
        let mut memory = driver.map_or(Ok(()), |driver| driver.admits(bytes)).and_then(|()| Memory::zeroed(bytes))?;
        reader
            .read_exact(&mut memory)
            .map_err(|error| Error::because(format_args!("cannot read {dtype}{shape:?}"), error))?;
        if dtype == DType::Bool {
            memory.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        self.holding(stored(dtype), shape.to_vec(), memory)
    }

    fn holding(&self, dtype: DType, shape: Vec<usize>, memory: Memory) -> Result<Buffer> {
        let driver = self.backend.driver().filter(|_| !shape.is_empty());
        let recorder = self.recorder().filter(|_| driver.is_some());
        let storage = Recorder::copy([None, recorder], memory.len(), || {
            let storage = Storage::new(memory, driver)?;
            recorder.map_or(Ok(()), |_| storage.data().settle()).map(|()| storage)
        });
        let storage = storage.map_err(|error| error.or_kind(ErrorKind::Device))?;
        Ok(Buffer { dtype, shape, storage, device: self.state.clone() })
    }

    /// A buffer of the host's as one of this device, with no copy if its memory is the host's too.
    #[doc(hidden)]
    pub fn adopt(&self, buffer: Buffer) -> Result<Buffer> {
        match buffer.storage {
            _ if self.backend.is_null() && !buffer.shape.is_empty() => self.allocate(buffer.dtype, &buffer.shape),
            Storage::Host(memory) => self.holding(buffer.dtype, buffer.shape, memory),
            Storage::Device(_) => Ok(buffer),
        }
    }

    /// What a null device has been sent since this was last asked. It keeps about a million words.
    pub fn take_stream(&self) -> Result<crate::queue::Stream> {
        self.backend.as_null().map_or_else(
            || bail!("only a null device keeps its stream, and this is `{}`", self.name()),
            |null| Ok(null.take_stream()),
        )
    }

    #[doc(hidden)]
    pub fn of_backend(name: &str, backend: Arc<dyn Backend>) -> Device {
        Device::new(name, backend, None).expect("only a null device that is full has no room for a timeline")
    }

    pub(crate) fn new(name: &str, backend: Arc<dyn Backend>, profile: Option<&Profile>) -> Result<Device> {
        let name: Arc<str> = match backend.as_null().map(|null| null.number) {
            Some(number @ 1..) if !name.contains(&format!("null:{number}")) => {
                name.replacen("null", &format!("null:{number}"), 1).into()
            }
            _ => name.into(),
        };
        let (recorder, progress) =
            (profile.map(|profile| Recorder::new(profile, &name)), crate::queue::Progress::new(&*backend)?);
        Ok(Device { backend, state: Arc::new(State { name, recorder, progress }) })
    }

    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.state.recorder.as_ref()
    }

    /// A buffer that must be written in full before anything reads it.
    pub(crate) fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Buffer> {
        let driver = self.backend.driver().filter(|_| !shape.is_empty() || self.backend.is_null());
        let storage = match (driver, byte_count(dtype, shape)?) {
            (Some(driver), bytes) => Storage::Device(Allocation::new(driver, bytes)?),
            (None, bytes) => Storage::Host(Memory::zeroed(bytes)?),
        };
        Ok(Buffer { dtype: stored(dtype), shape: shape.to_vec(), storage, device: self.state.clone() })
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
