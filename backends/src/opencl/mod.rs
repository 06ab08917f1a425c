//! The OpenCL backend: OpenCL C 1.2, built by the driver.

#[cfg(feature = "opencl")]
mod device;
mod rules;

use crate::c::Keywords;
use crate::gpu::{self, GpuBackend};
use crate::runtime::{Dialect, Settings};
use upat_engine::{Result, RuleSet};
use upat_planner::{Gpu, Target};

const KEYWORDS: Keywords = Keywords {
    kernel: |threads| {
        format!(
            "__kernel {}void",
            threads.map_or(String::new(), |size| format!("__attribute__((reqd_work_group_size({size}, 1, 1))) "))
        )
    },
    global: "__global ",
    restrict: "restrict",
    local: "__local",
};

const DIALECT: Dialect = Dialect::new(
    "#pragma OPENCL FP_CONTRACT OFF\n\
           typedef char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;\n\
           typedef uchar uint8_t; typedef ushort uint16_t; typedef uint uint32_t; typedef ulong uint64_t;\n",
    |renderer, signature| KEYWORDS.kernel(renderer, signature),
);

/// `lacks` names the extensions that a device is without.
fn target(limits: Gpu, units: usize, lacks: impl Fn(&str) -> bool) -> Target {
    let needs = [("cl_khr_fp64", rules::no_doubles()), ("cl_khr_int64_base_atomics", rules::no_long_atomics())];
    let checks = needs.into_iter().filter(|need| lacks(need.0)).fold(RuleSet::default(), |all, need| all + need.1);
    // The standard lets its `tanh`, `erf` and `pow` be up to 16 ulp off.
    gpu::target(
        "opencl".into(),
        limits,
        units,
        gpu::exponentials() + checks + upat_rules::lower::unlinked(),
        rules::opencl(),
    )
}

pub fn open(variant: Option<&str>, settings: &Settings, runs: bool) -> Result<GpuBackend> {
    let ordinal = gpu::ordinal("opencl", variant)?;
    let (target, driver) = match runs {
        false => (target(gpu::USUAL, gpu::USUAL_UNITS, |_| false), None),
        #[cfg(feature = "opencl")]
        true => gpu::opened(("opencl", ordinal), || device::open(ordinal).inspect(gpu::keep_open))
            .map(|(target, driver)| (target, Some(driver)))?,
        #[cfg(not(feature = "opencl"))]
        true => return gpu::left_out("opencl", ordinal),
    };
    Ok(GpuBackend { target, dialect: DIALECT, toolchain: None, driver, settings: settings.clone() })
}
