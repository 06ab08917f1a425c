//! The CUDA backend: CUDA C, built by NVRTC and nvJitLink and run by NVIDIA's driver.

#[cfg(feature = "cuda")]
mod context;
#[cfg(feature = "cuda")]
mod device;
#[cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports, reason = "only its version is asked then"))]
mod driver;
mod library;
#[cfg(feature = "cuda")]
mod module;
#[cfg(feature = "cuda")]
mod pool;
mod rules;
mod saved;
#[cfg(feature = "cuda")]
mod staging;
mod toolchain;

use crate::c::{Keywords, integer_types};
use crate::gpu::{self, GpuBackend};
use crate::runtime::{Dialect, Settings};
pub use library::{Build, Code, Library};
use std::sync::Arc;
pub use toolchain::Nvidia;
use upat_engine::matrix::{M16N8K8, M16N8K8_WORDS, M16N8K16, M16N8K32};
use upat_engine::{Error, Result, bail};
use upat_planner::{Gpu, Instruction, Target};
use upat_rules::lower;

const KEYWORDS: Keywords = Keywords {
    kernel: |threads| format!("extern \"C\" __global__ void GROUP_OF({})", threads.unwrap_or(LIMITS.group_threads)),
    global: "",
    restrict: "__restrict__",
    local: "__shared__",
};

const HEAD: &str = concat!(
    "#ifdef UPAT_LIMITS_REGISTERS\n#define GROUP_OF(threads)\n#else\n#define GROUP_OF(threads) __launch_bounds__(threads)\n#endif\n",
    integer_types!()
);

const DIALECT: Dialect = Dialect {
    qualifier: "__device__ ",
    static_local_bytes: LIMITS.local_bytes,
    ..Dialect::new(HEAD, |renderer, signature| KEYWORDS.kernel(renderer, signature))
};

/// The same on each card. A kernel's arguments take at most 4 KB.
pub const LIMITS: Gpu = Gpu {
    group_threads: 1024,
    group_size: [1024, 1024, 64],
    groups: [(1 << 31) - 1, 65535, 65535],
    local_bytes: 48 << 10,
    subgroup: 32,
    buffers: 256,
};
/// What each card since sm_80 gives a group that asks for it at its launch.
const LARGE_LOCAL_BYTES: usize = 99 << 10;
const USUAL_UNITS: usize = 128;

/// A generation of NVIDIA's GPUs. It parses from and prints as `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability(pub(crate) u32);

impl Capability {
    /// What is assumed where there is no card to ask.
    const USUAL: Capability = Capability(80);

    /// Whether a card of this generation runs machine code that was built for `other`.
    fn runs(self, other: Capability) -> bool {
        self.0 / 10 == other.0 / 10 && other <= self
    }
}

impl std::str::FromStr for Capability {
    type Err = Error;

    fn from_str(name: &str) -> Result<Capability> {
        match name.strip_prefix("sm_").and_then(|number| number.parse().ok()) {
            Some(number @ 50..1000) => Ok(Capability(number)),
            _ => bail!("unknown architecture `{name}`; NVIDIA's are named as sm_90 is"),
        }
    }
}

impl std::fmt::Display for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

fn target(capability: Capability, units: usize) -> Target {
    let limits = if capability.0 >= 80 { Gpu { local_bytes: LARGE_LOCAL_BYTES, ..LIMITS } } else { LIMITS };
    // Its library has each function within 4 ulp.
    let mut target = Target {
        has_library: true,
        ..gpu::target(format!("cuda:{capability}"), limits, units, Default::default(), rules::cuda())
    };
    target.lower = target.lower.except(&lower::f16_conversions());
    target.instructions = instructions(capability);
    if capability.0 >= 80 {
        target.lower.retain(|rule| rule.name != "round_bf16");
    }
    target
}

fn instructions(capability: Capability) -> Vec<Instruction> {
    match capability.0 {
        80.. => vec![
            Instruction::Matrices { unit: &M16N8K16, terms: lower::matrix_terms() + lower::brain_matrix_terms() },
            Instruction::Matrices { unit: &M16N8K32, terms: lower::byte_matrix_terms() },
            Instruction::Matrices { unit: &M16N8K8_WORDS, terms: lower::short_matrix_terms() },
            Instruction::MatrixLoads,
            Instruction::CopiesAhead,
        ],
        75.. => vec![Instruction::Matrices { unit: &M16N8K8, terms: lower::matrix_terms() }, Instruction::MatrixLoads],
        _ => Vec::new(),
    }
}

/// The capability that a CUDA target is for.
pub fn capability_of(target: &Target) -> Result<Capability> {
    match target.name.split_once(':') {
        Some(("cuda" | "ptx", capability)) => capability.parse(),
        _ => bail!("this needs a `cuda` device, not `{}`", target.name),
    }
}

/// `variant` is a card's number or a capability.
pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let (ordinal, wanted) = match variant.map(|text| (text, text.parse::<usize>())) {
        Some((text, Err(_))) => (None, Some(text.parse::<Capability>()?)),
        variant => (variant.and_then(|variant| variant.1.ok()), None),
    };
    #[cfg(feature = "cuda")]
    let card = || {
        device::find(ordinal, wanted).and_then(|ordinal| gpu::opened(("cuda", Some(ordinal)), || device::open(ordinal)))
    };
    #[cfg(not(feature = "cuda"))]
    let card = || gpu::left_out("cuda", ordinal);
    let (target, driver) = match wanted {
        _ if runs => card().map(|(target, driver): gpu::Opened| (target, Some(driver)))?,
        Some(capability) => (target(capability, USUAL_UNITS), None),
        None => (card().map_or_else(|_| target(Capability::USUAL, USUAL_UNITS), |card| card.0), None),
    };
    let mut toolchain = Nvidia::new(settings, capability_of(&target)?);
    toolchain.is_for_this_driver = runs;
    Ok(GpuBackend {
        target,
        dialect: DIALECT,
        toolchain: Some(Arc::new(toolchain)),
        driver,
        settings: settings.clone(),
    })
}
