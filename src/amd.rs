//! Hand-written assembly for AMD's GPUs. It is assembled by clang, with no ROCm and no card.
//!
//! ```
//! use upat::Device;
//! use upat::amd::Assembly;
//!
//! # if upat::Compiler::for_target("amd:gfx1100")?.assemble("", upat::Artifact::Object).is_err() { return Ok(()); }
//! // Each thread of one group stores `value` to its element of `x`.
//! let text = "
//!     .text
//!     .globl fill
//!     .p2align 8
//!     .type fill, @function
//! fill:
//!     s_load_b64 s[2:3], s[0:1], 0    // x
//!     s_load_b32 s4, s[0:1], 8        // value
//!     v_lshlrev_b32 v0, 2, v0
//!     s_waitcnt lgkmcnt(0)
//!     v_mov_b32 v1, s4
//!     global_store_b32 v0, v1, s[2:3]
//!     s_endpgm
//!
//!     .rodata
//!     .p2align 6
//!     .amdhsa_kernel fill
//!         .amdhsa_user_sgpr_kernarg_segment_ptr 1
//!         .amdhsa_kernarg_size 12
//!         .amdhsa_wavefront_size32 1
//!         .amdhsa_next_free_vgpr 2
//!         .amdhsa_next_free_sgpr 5
//!     .end_amdhsa_kernel";
//! let assembly = Assembly::new(text, "gfx1100")?;
//! assert!(assembly.code_object().starts_with(b"\x7fELF"));
//!
//! let device = Device::open("null:amd:gfx1100")?; // or "amd", with such a card
//! let mut x = device.zeros::<u32>([32])?;
//! // SAFETY: the 32 threads stay inside `x`.
//! unsafe { assembly.launch(&device, "fill", [1, 1, 1], [32, 1, 1], (&mut x, 7u32))? };
//! assert!(device.take_stream()?.report().contains("fill"));
//! # Ok::<(), upat::Error>(())
//! ```

use crate::{Arguments, Device, Error, ErrorKind, Result};
use std::sync::Arc;
use upat_backends::Settings;

/// Kernels in gfx assembly, as LLVM's assembler reads it, and their code object. A clone shares that.
///
/// Each kernel has a `.globl` label and an `.amdhsa_kernel` block. `upat emit FILE --target amd --stage asm` gives such text.
#[derive(Clone)]
pub struct Assembly(Arc<upat_backends::Assembly>);

impl Assembly {
    /// Assembles `text` for a processor such as `gfx1100` or `gfx942`.
    pub fn new(text: &str, processor: &str) -> Result<Assembly> {
        let assembly = upat_backends::Assembly::new(text, processor, &Settings::from_environment()?)?;
        Ok(Assembly(Arc::new(assembly)))
    }

    /// The ELF file that AMD's runtime loads.
    pub fn code_object(&self) -> &[u8] {
        &self.0.code_object
    }

    /// Runs a kernel on `amd` or `null:amd`, as so many groups of so many threads, and waits for it.
    ///
    /// Each argument is a real scalar, or a whole buffer of the device, which is passed as its address. They are laid
    /// out in order, with natural alignment, and must fill `.amdhsa_kernarg_size` if that is stated. Padding up to a
    /// multiple of 8 bytes counts, so a last scalar that is too narrow is not noticed.
    ///
    /// # Safety
    ///
    /// Nothing checks the kernel's accesses. It must stay inside its buffers, and write only those given as `&mut`.
    pub unsafe fn launch<'a>(
        &self,
        device: &Device,
        kernel: &str,
        groups: [usize; 3],
        threads: [usize; 3],
        args: impl Arguments<'a>,
    ) -> Result<()> {
        let mut args = args.into_vec();
        let mut plain = Vec::new();
        for (number, arg) in args.iter_mut().enumerate() {
            let about = |error| Error::because(format_args!("argument {number}"), error).with_kind(ErrorKind::Argument);
            plain.push(arg.for_assembly().map_err(about)?);
        }
        let outcome = self.0.launch(&*device.backend, kernel, [groups, threads], &plain, device.recorder());
        outcome.map_err(|error| error.or_kind(ErrorKind::Device))
    }
}

impl std::fmt::Debug for Assembly {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Assembly").finish_non_exhaustive()
    }
}
