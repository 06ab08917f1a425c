//! Hand-written gfx assembly: its code object, the kernels in that, and their launches.

use super::{CODE_OBJECT, limits};
use crate::gpu::{Allocation, Dispatch, Driver, Handle, Kernel, Source, Value, lock, pack};
use crate::runtime::{Artifact, Backend, Clang, Launch, Recorder, Settings, Toolchain};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;
use upat_engine::{ErrorKind, Result, bail};

pub struct Assembly {
    processor: String,
    pub code_object: Vec<u8>,
    kernels: Vec<Descriptor>,
    /// The code on each card that has run it.
    modules: Mutex<Vec<(Weak<dyn Driver>, Handle)>>,
}

/// What an `.amdhsa_kernel` block states.
struct Descriptor {
    name: String,
    /// 0 if it is not stated.
    argument_bytes: usize,
}

pub enum Argument<'a> {
    Buffer(&'a Arc<Allocation>),
    Scalar { bytes: usize, bits: u64 },
}

/// The kernels that an ELF file exports: the dynamic symbols `NAME.kd`, each of which is the address of a descriptor.
fn descriptors(elf: &[u8]) -> Option<Vec<Descriptor>> {
    const SECTION_BYTES: usize = 64;
    const SYMBOL_BYTES: usize = 24;
    const DYNAMIC_SYMBOLS: usize = 11;
    let number = |at: usize, width: usize| {
        let bytes = elf.get(at..)?.get(..width)?;
        Some(bytes.iter().rfold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    let first_section = number(0x28, 8)?;
    let section = |index: usize| first_section + index * SECTION_BYTES;
    let table = (0..number(0x3c, 2)?).map(section).find(|header| number(header + 4, 4) == Some(DYNAMIC_SYMBOLS))?;
    let names = number(section(number(table + 40, 4)?) + 24, 8)?;
    let first_symbol = number(table + 24, 8)?;
    let mut found = Vec::new();
    for symbol in (first_symbol..first_symbol + number(table + 32, 8)?).step_by(SYMBOL_BYTES) {
        let name = std::ffi::CStr::from_bytes_until_nul(elf.get(names + number(symbol, 4)?..)?).ok()?;
        if let Some(name) = name.to_string_lossy().strip_suffix(".kd") {
            let home = section(number(symbol + 6, 2)?);
            let offset = number(symbol + 8, 8)?.checked_sub(number(home + 16, 8)?)?;
            let descriptor = number(home + 24, 8)?.checked_add(offset)?;
            found.push(Descriptor { name: name.into(), argument_bytes: number(descriptor.checked_add(8)?, 4)? });
        }
    }
    Some(found)
}

impl Assembly {
    pub fn new(text: &str, processor: &str, settings: &Settings) -> Result<Assembly> {
        limits(processor)?;
        let flags = ["--target=amdgcn-amd-amdhsa", &format!("-mcpu={processor}"), CODE_OBJECT].map(Into::into).into();
        let clang = Clang { settings: settings.clone(), file: "kernels.s", flags };
        let code_object = clang.build(text, Artifact::Object).map_err(|error| error.or_kind(ErrorKind::Toolchain))?;
        let Some(kernels) = descriptors(&code_object).filter(|kernels| !kernels.is_empty()) else {
            bail!("the assembly has no kernel; each needs a `.globl` label and an `.amdhsa_kernel` block")
        };
        Ok(Assembly { processor: processor.into(), code_object, kernels, modules: Mutex::default() })
    }

    fn kernel(&self, name: &str) -> Result<usize> {
        self.kernels.iter().position(|kernel| kernel.name == name).map_or_else(
            || {
                let names: Vec<&str> = self.kernels.iter().map(|kernel| kernel.name.as_str()).collect();
                bail!(Argument: "the assembly has no kernel `{name}`; it has: {}", names.join(", "))
            },
            Ok,
        )
    }

    fn check_sizes(&self, groups: [usize; 3], threads: [usize; 3]) -> Result<()> {
        let most = limits(&self.processor)?.group_threads;
        if !(1..=most).contains(&threads.iter().fold(1, |all: usize, count| all.saturating_mul(*count))) {
            bail!(Argument: "a group has 1 to {most} threads, not {threads:?}");
        }
        if (0..3).any(|axis| groups[axis].saturating_mul(threads[axis]) > u32::MAX as usize) {
            bail!(Argument: "{groups:?} groups of {threads:?} are too many: an axis has fewer than 2^32 threads");
        }
        Ok(())
    }

    fn module(&self, driver: &Arc<dyn Driver>) -> Result<Handle> {
        let mut modules = lock(&self.modules);
        if let Some((_, module)) = modules.iter().find(|known| known.0.ptr_eq(&Arc::downgrade(driver))) {
            return Ok(module.clone());
        }
        let kernel = |own: &Descriptor| Kernel {
            name: own.name.clone(),
            text: String::new(),
            threads: None,
            read_only: Vec::new(),
            shared_bytes: 0,
        };
        let source = Source { head: String::new(), kernels: self.kernels.iter().map(kernel).collect() };
        let module = driver.load(&source, &self.code_object)?;
        modules.push((Arc::downgrade(driver), module.clone()));
        Ok(module)
    }

    /// Runs a kernel, and waits for it. `sizes` are its groups and the threads of each.
    pub fn launch(
        &self,
        backend: &dyn Backend,
        name: &str,
        sizes: [[usize; 3]; 2],
        args: &[Argument],
        recorder: Option<&Recorder>,
    ) -> Result<()> {
        let target = &backend.target().name;
        let Some(driver) = backend.driver().filter(|_| target.strip_prefix("amd:") == Some(&self.processor)) else {
            bail!(Argument: "the assembly is for `amd:{}`, and the device is `{target}`", self.processor)
        };
        let kernel = self.kernel(name)?;
        let [groups, threads] = sizes;
        self.check_sizes(groups, threads)?;
        let mut values = Vec::new();
        let mut bytes = 0;
        for (number, arg) in args.iter().enumerate() {
            values.push(match *arg {
                Argument::Scalar { bytes, bits } => Value::Scalar { bytes, bits },
                Argument::Buffer(buffer) if Arc::ptr_eq(&buffer.driver, driver) => {
                    buffer.pass_to(None)?;
                    bytes += buffer.size as u64;
                    Value::Buffer(buffer.memory.clone())
                }
                Argument::Buffer(_) => bail!(Argument: "argument {number} lies on another device"),
            });
        }
        let given = pack(values.iter().map(|value| value.packed(|_| 0))).0.len();
        let stated = self.kernels[kernel].argument_bytes;
        if stated != 0 && stated != given && stated != given.next_multiple_of(8) {
            bail!(Argument: "`{name}` takes {stated} bytes of arguments, but is given {given}");
        }
        if groups.contains(&0) {
            return Ok(());
        }

        let launch = Launch {
            name: name.into(),
            origin: "".into(),
            groups,
            threads,
            flops: 0.0,
            bytes,
            step: 0,
            shape: Default::default(),
        };
        if let Some(machine) = backend.as_null() {
            return machine.launch(launch, &values, recorder);
        }
        let module = self.module(driver)?;
        let start = Instant::now();
        driver.submit(None, &module, &[Dispatch { kernel, groups, threads, args: values }]).and(driver.finish(None))?;
        recorder.inspect(|recorder| recorder.kernel(launch, start, start.elapsed()));
        Ok(())
    }
}
