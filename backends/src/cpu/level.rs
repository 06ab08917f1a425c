//! The families of processors, and what this machine is.

use super::rules;
use upat_engine::{DType, Math, Result, bail};
use upat_planner::{Instruction, Machine, Target};
use upat_rules::lower;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// With dot products of `bf16` too.
    Avx512Bf16,
    /// With dot products of bytes.
    Avx512Vnni,
    Avx512,
    Avx2,
    Sse2,
    NeonDot,
    Neon,
    /// Vectors of 16 bytes, left to the C compiler.
    Portable,
}

/// The best first.
const LEVELS: [(&str, Level); 8] = [
    ("avx512bf16", Level::Avx512Bf16),
    ("avx512vnni", Level::Avx512Vnni),
    ("avx512", Level::Avx512),
    ("avx2", Level::Avx2),
    ("sse2", Level::Sse2),
    ("neondot", Level::NeonDot),
    ("neon", Level::Neon),
    ("portable", Level::Portable),
];

/// What is assumed where the machine is not known.
pub const USUAL_THREADS: usize = 4;
pub const USUAL_CACHE: usize = 1 << 20;

impl Level {
    pub fn named(name: &str) -> Result<Level> {
        match LEVELS.iter().find(|level| level.0 == name) {
            Some(level) => Ok(level.1),
            None => bail!("unknown level `cpu:{name}`; choose {}", LEVELS.map(|level| level.0).join(", ")),
        }
    }

    pub fn name(self) -> &'static str {
        LEVELS[self as usize].0
    }

    pub fn host() -> Level {
        LEVELS.into_iter().map(|level| level.1).find(|level| level.runs_here()).unwrap_or(Level::Portable)
    }

    pub fn runs_here(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            let avx512 = avx2 && has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
            let vnni = avx512 && has!("avx512vnni");
            [vnni && has!("avx512bf16"), vnni, avx512, avx2, true, false, false, true][self as usize]
        }
        #[cfg(target_arch = "aarch64")]
        {
            let has_dot = std::arch::is_aarch64_feature_detected!("dotprod");
            matches!(self, Level::Portable | Level::Neon) || self == Level::NeonDot && has_dot
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        (self == Level::Portable)
    }

    pub fn is_arm(self) -> bool {
        matches!(self, Level::NeonDot | Level::Neon)
    }

    /// The best first.
    fn dot_products(self) -> Vec<Instruction> {
        let exact = |op, operands| Instruction::DotProduct { op, operands, total: DType::I32, math: Math::Strict };
        let pairs = exact(&rules::dot_of_pairs, [DType::I16; 2]);
        let bytes = exact(&rules::dot_of_bytes, [DType::U8, DType::I8]);
        // It takes subnormal numbers for 0.
        let halves = Instruction::DotProduct {
            op: &rules::dot_of_bf16,
            operands: [DType::BF16; 2],
            total: DType::F32,
            math: Math::Fast,
        };
        match self {
            Level::Avx512Bf16 => vec![halves, bytes, pairs],
            Level::Avx512Vnni => vec![bytes, pairs],
            Level::Avx512 | Level::Avx2 | Level::Sse2 => vec![pairs],
            Level::NeonDot => vec![exact(&rules::dot_of_signed_bytes, [DType::I8; 2])],
            Level::Neon | Level::Portable => Vec::new(),
        }
    }

    pub fn flags(self) -> Vec<&'static str> {
        let (below, own): (Level, &[&str]) = match self {
            Level::Avx512Bf16 => (Level::Avx512Vnni, &["-mavx512bf16"]),
            Level::Avx512Vnni => (Level::Avx512, &["-mavx512vnni"]),
            Level::Avx512 => {
                (Level::Avx2, &["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"])
            }
            Level::Avx2 => (Level::Sse2, &["-mavx2", "-mfma", "-mf16c"]),
            Level::NeonDot => (Level::Neon, &["-march=armv8.2-a+dotprod"]),
            Level::Sse2 | Level::Neon | Level::Portable => return Vec::new(),
        };
        [&below.flags(), own].concat()
    }

    pub fn target(self, threads: usize, cache_bytes: usize) -> Target {
        let (vector_bytes, vector_registers, has_fma, spell) = match self {
            Level::Avx512Bf16 => (64, 32, true, rules::avx512bf16()),
            Level::Avx512Vnni => (64, 32, true, rules::avx512vnni()),
            Level::Avx512 => (64, 32, true, rules::avx512()),
            Level::Avx2 => (32, 16, true, rules::avx2()),
            Level::Sse2 => (16, 16, false, rules::sse2()),
            Level::NeonDot => (16, 32, true, rules::neondot()),
            Level::Neon => (16, 32, true, rules::neon()),
            Level::Portable => (16, 16, false, crate::c::vectors()),
        };
        let mut rules = lower::machine_ops()
            + lower::exponential()
            + lower::exponential_doubles()
            + lower::circular()
            + lower::derived_functions()
            + lower::lane_by_lane()
            + lower::lanes()
            + crate::c::lower()
            + lower::unlinked();
        if vector_bytes < 64 {
            rules = rules + lower::scaling();
        }
        if self.flags().contains(&"-mf16c") {
            rules = rules.except(&(lower::f16_conversions() + lower::rounding()));
        }
        rules = if has_fma { rules::remainders() + rules } else { rules + lower::unfused() };
        let machine =
            Machine { vector_bytes, vector_registers, cache_bytes, threads, has_fma, prefers_i32: false, gpu: None };
        let mut target =
            Target { has_library: true, ..Target::new(format!("cpu:{}", self.name()), machine, rules, spell) };
        target.instructions = self.dot_products();
        target
    }
}

/// The size of this machine's second-level cache.
pub fn host_cache() -> usize {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").unwrap_or_default();
    let kibibytes = text.trim().strip_suffix('K').and_then(|size| size.parse::<usize>().ok());
    kibibytes.map_or(USUAL_CACHE, |size| (size << 10).clamp(256 << 10, 2 << 20))
}
