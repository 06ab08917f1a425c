//! Devices: where programs run and buffers lie.

use crate::buffer::{byte_count, bytes_of, stored};
use crate::{Buffer, DType, Element, Error, Result};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use upat_backends::gpu::Allocation;
use upat_backends::{Backend, Memory, Settings, Storage};
use upat_engine::bail;

/// Something that runs programs. A clone is the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    name: Arc<str>,
}

/// How to open a [`Device`]. What is not set comes from the environment: `CC`, `UPAT_CACHE` and `UPAT_THREADS`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions(Settings);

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

    /// The most threads that a call on `cpu` uses.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = Some(threads.max(1));
        self
    }

    /// Opens the device called `name`.
    pub fn open(self, name: &str) -> Result<Device> {
        let (Settings { c_compiler, cache, threads, .. }, usual) = (self.0, Settings::from_environment()?);
        let settings = Settings {
            c_compiler: c_compiler.or(usual.c_compiler),
            cache: cache.or(usual.cache),
            threads: threads.or(usual.threads),
            ..usual
        };
        Ok(Device { backend: upat_backends::open(name, &settings, true)?, name: name.into() })
    }
}

impl Device {
    /// Opens one of [`Device::names`], or a variant such as `cpu:avx2` or `opencl:1`.
    pub fn open(name: &str) -> Result<Device> {
        Device::options().open(name)
    }

    /// Options for opening a device.
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// The names of the devices that this build knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        upat_backends::DEVICES.into_iter()
    }

    /// The name by which it was opened.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A line on what it is, or an error that says why it cannot run programs.
    pub fn describe(&self) -> Result<String> {
        self.backend.describe()
    }

    /// A buffer of zeros.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Buffer> {
        self.read_bytes(T::DTYPE, shape, &mut std::io::repeat(0))
    }

    /// A buffer with a copy of `elements`, in row-major order.
    pub fn upload<T: Element>(&self, elements: &[T], shape: impl AsRef<[usize]>) -> Result<Buffer> {
        if byte_count(T::DTYPE, shape.as_ref())? != size_of_val(elements) {
            bail!("{} elements do not fill the shape {:?}", elements.len(), shape.as_ref());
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
        let mut memory = driver.map_or(Ok(()), |driver| driver.admits(bytes)).and_then(|()| Memory::zeroed(bytes))?;
        reader
            .read_exact(&mut memory)
            .map_err(|error| Error::new(format_args!("cannot read {dtype}{shape:?}: {error}")))?;
        if dtype == DType::Bool {
            memory.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Buffer { dtype: stored(dtype), shape: shape.to_vec(), storage: Storage::new(memory, driver)? })
    }

    #[doc(hidden)]
    pub fn of_backend(name: &str, backend: Arc<dyn Backend>) -> Device {
        Device { backend, name: name.into() }
    }
}

/// A buffer that must be written in full before anything reads it.
pub(crate) fn allocate(backend: &(dyn Backend + 'static), dtype: DType, shape: &[usize]) -> Result<Buffer> {
    let storage = match (backend.driver().filter(|_| !shape.is_empty()), byte_count(dtype, shape)?) {
        (Some(driver), bytes) => Storage::Device(Allocation::new(driver, bytes)?),
        (None, bytes) => Storage::Host(Memory::zeroed(bytes)?),
    };
    Ok(Buffer { dtype: stored(dtype), shape: shape.to_vec(), storage })
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.name).finish()
    }
}
