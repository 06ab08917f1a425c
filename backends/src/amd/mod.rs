//! The AMD backend: HIP, built by clang with no ROCm, and run through HSA.

mod assembly;
mod device;
mod hsa;
mod rules;

use crate::c::{Keywords, integer_types};
use crate::gpu::{self, GpuBackend};
use crate::runtime::{Clang, Dialect, Settings};
pub use assembly::{Argument as AssemblyArgument, Assembly};
pub use hsa::PACKET_LAYOUT;
use std::sync::Arc;
use upat_engine::matrix::{MFMA, WMMA, WMMA_12};
use upat_engine::{Result, bail};
use upat_planner::{Gpu, Target};
use upat_rules::lower;

const KEYWORDS: Keywords = Keywords {
    kernel: |threads| format!("extern \"C\" __global__ void __launch_bounds__({})", threads.unwrap_or(1024)),
    global: "",
    restrict: "__restrict__",
    local: "__shared__",
};

/// What it would take from ROCm's headers.
const HEAD: &str = concat!(
    "#ifndef __global__\n#define __global__ __attribute__((global))\n#define __device__ __attribute__((device))\n",
    "#define __shared__ __attribute__((shared))\n#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))\n#endif\n",
    integer_types!()
);

const DIALECT: Dialect = Dialect {
    qualifier: "__device__ ",
    ..Dialect::new(HEAD, |renderer, signature| KEYWORDS.kernel(renderer, signature))
};

/// Clang 21 would write version 6, which ROCm before 6.3 does not load.
pub const CODE_OBJECT: &str = "-mcode-object-version=5";

/// What is assumed where there is no card to ask.
const USUAL: &str = "gfx1100";
const USUAL_UNITS: usize = 96;

/// The limits of a processor. A dispatch counts its threads along an axis in 32 bits.
pub fn limits(processor: &str) -> Result<Gpu> {
    let generation = processor
        .strip_prefix("gfx")
        .filter(|rest| rest.len() > 2 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let subgroup = match generation.map(|rest| &rest[..rest.len() - 2]) {
        Some("9") => 64,
        Some("10" | "11" | "12") => 32,
        _ => bail!("unknown architecture `{processor}`; AMD's are gfx9 to gfx12, named as gfx942 and gfx1100 are"),
    };
    Ok(Gpu {
        group_threads: 1024,
        group_size: [1024; 3],
        groups: [(1 << 22) - 1, 65535, 65535],
        local_bytes: 64 << 10,
        subgroup,
        buffers: 256,
    })
}

fn target(processor: &str, units: usize) -> Result<Target> {
    let own = gpu::exponentials() + lower::circular_by_table() + lower::unlinked();
    let mut target = gpu::target(format!("amd:{processor}"), limits(processor)?, units, own, rules::hip());
    target.lower.retain(|rule| !matches!(rule.name, "widen_f16" | "round_f16"));
    let terms = lower::matrix_terms() + lower::brain_matrix_terms();
    // The MFMA of gfx90a flushes subnormals.
    let units = [("gfx11", &WMMA), ("gfx120", &WMMA_12), ("gfx94", &MFMA), ("gfx95", &MFMA)];
    let unit = units.into_iter().find(|own| processor.starts_with(own.0));
    target.instructions.extend(unit.map(|(_, unit)| upat_planner::Instruction::Matrices { unit, terms }));
    Ok(target)
}

/// `variant` is a card's number or a processor's name.
pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let ordinal = variant.and_then(|text| text.parse().ok());
    let wanted =
        variant.filter(|_| ordinal.is_none()).map(|processor| limits(processor).map(|_| processor)).transpose()?;
    let card = || device::open(ordinal, wanted);
    let (target, driver) = match wanted {
        _ if runs => card().map(|(target, driver)| (target, Some(driver)))?,
        Some(processor) => (target(processor, USUAL_UNITS)?, None),
        None => (card().map(|card| card.0).or_else(|_| target(USUAL, USUAL_UNITS))?, None),
    };
    // Only our rules fuse a product into a sum, so the compiler may not.
    let flags =
        "-x hip --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -fuse-cuid=none -O3 -ffp-contract=off -w"
            .split(' ');
    let flags =
        flags.map(Into::into).chain([CODE_OBJECT.into(), target.name.replace("amd:", "--offload-arch=")]).collect();
    let toolchain = Arc::new(Clang { settings: settings.clone(), file: "kernels.hip", flags });
    Ok(GpuBackend { target, dialect: DIALECT, toolchain: Some(toolchain), driver, settings: settings.clone() })
}
