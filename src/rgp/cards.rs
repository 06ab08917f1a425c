//! The chunks that describe a card and its host.

use super::Chunk;
use crate::Result;
use std::fmt::Display;
use upat_engine::bail;

/// The usual card with each chip and count of compute units, from AMD's published figures: its processor, the chip's
/// name and PCI id, and then its compute units, shader engines, memory in GiB, the bus's width, second-level and last
/// caches in MiB, and the clocks of the cores and the memory in MHz.
const MODELS: [(&str, &str, u16, [u64; 8]); 11] = [
    ("gfx942", "MI300X", 0x74a1, [304, 32, 192, 8192, 4, 256, 2100, 1300]),
    ("gfx950", "MI350X", 0x75a0, [256, 32, 288, 8192, 4, 256, 2200, 2000]),
    ("gfx1100", "NAVI31", 0x744c, [96, 6, 24, 384, 6, 96, 2500, 1250]),
    ("gfx1100", "NAVI31", 0x744c, [84, 6, 20, 320, 6, 80, 2400, 1250]),
    ("gfx1100", "NAVI31", 0x744c, [80, 6, 16, 256, 6, 64, 2245, 1125]),
    ("gfx1101", "NAVI32", 0x747e, [60, 3, 16, 256, 4, 64, 2430, 1219]),
    ("gfx1101", "NAVI32", 0x747e, [54, 3, 12, 192, 2, 48, 2544, 1125]),
    ("gfx1102", "NAVI33", 0x7480, [32, 2, 8, 128, 2, 32, 2655, 1125]),
    ("gfx1200", "NAVI44", 0x7590, [32, 2, 16, 128, 4, 32, 3130, 1250]),
    ("gfx1201", "NAVI48", 0x7550, [64, 4, 16, 256, 8, 64, 2970, 1250]),
    ("gfx1201", "NAVI48", 0x7550, [56, 4, 16, 256, 8, 64, 2520, 1250]),
];

#[derive(Clone, Debug)]
pub struct Card {
    processor: String,
    /// The generation, and the step within it.
    version: (u64, u64),
    units: u64,
    engines: u64,
    arrays_per_engine: u64,
    simds_per_unit: u64,
    waves_per_simd: u64,
    local_kib: u64,
}

impl Card {
    pub fn named(processor: &str) -> Result<Card> {
        let Some((_, _, _, [units, engines, ..])) = MODELS.into_iter().find(|model| model.0 == processor) else {
            let mut known = MODELS.map(|model| model.0).to_vec();
            known.dedup();
            bail!("no card is known for `{processor}`; choose {}", known.join(", "))
        };
        let number: u64 = processor[3..].parse().expect("the table has no letter there");
        let (arrays_per_engine, simds_per_unit, waves_per_simd) = if number < 1000 { (1, 4, 8) } else { (2, 2, 16) };
        let (version, local_kib) = ((number / 100, number / 10 % 10), if number == 950 { 160 } else { 64 });
        Ok(Card {
            processor: processor.into(),
            version,
            units,
            engines,
            arrays_per_engine,
            simds_per_unit,
            waves_per_simd,
            local_kib,
        })
    }

    /// From the positive properties that Linux's driver gives.
    pub fn captured(property: impl Fn(&str) -> Result<u64>) -> Result<Card> {
        let (target, arrays_per_engine, simds_per_unit) =
            (property("gfx_target_version")?, property("simd_arrays_per_engine")?, property("simd_per_cu")?);
        let (version, processor) = (
            (target / 10000, target / 100 % 100),
            format!("gfx{}{:x}{:x}", target / 10000, target / 100 % 100, target % 100),
        );
        if !(9..=12).contains(&version.0) {
            bail!("its card is a {processor}, and only gfx9 to gfx12 are known");
        }
        let (units, engines) =
            (property("simd_count")? / simds_per_unit, property("array_count")?.div_ceil(arrays_per_engine));
        let (waves_per_simd, local_kib) = (property("max_waves_per_simd")?, property("lds_size_in_kb")?);
        Ok(Card { processor, version, units, engines, arrays_per_engine, simds_per_unit, waves_per_simd, local_kib })
    }

    pub fn trace_version(&self) -> &'static str {
        ["2.3", "2.4", "3.2", "3.3"][self.version.0 as usize - 9]
    }

    /// What the capture does not say is the usual card's, or 0 for a chip that is not known. Clocks of 0 would confuse
    /// the viewer, so those are then the ones that Mesa puts in their place.
    pub fn chunk(&self) -> Result<Chunk> {
        let model = MODELS
            .into_iter()
            .filter(|model| model.0 == self.processor)
            .min_by_key(|model| model.3[0].abs_diff(self.units));
        let (_, name, id, [_, _, gib, bus, second_mib, last_mib, core_mhz, memory_mhz]) =
            model.unwrap_or(("", &self.processor, 0, [0, 0, 0, 0, 0, 0, 1300, 687]));
        let (is_cdna, units) = (self.version.0 == 9, self.units.div_ceil(self.engines));
        let level = match self.version {
            (10, ..3) => "gfx10.1",
            (10, _) => "gfx10.3",
            (11, 5..) => "gfx11.5",
            (generation, _) => &format!("gfx{generation}"),
        };
        let vector_registers = match self.processor.as_str() {
            "gfx1100" | "gfx1101" | "gfx1151" | "gfx1200" | "gfx1201" => 1536,
            _ if is_cdna => 512,
            _ => 1024,
        };
        let (scalar_registers, scalar_step, memory, memory_ops) =
            if is_cdna { (800, 16, "HBM3", 4) } else { (2048, 128, "GDDR6", 16) };
        let mask = (1u32 << units.div_ceil(self.arrays_per_engine).min(16)) - 1;
        let masks = (0..2 * self.engines.min(32))
            .map(|array| if array % 2 < self.arrays_per_engine { format!("{mask} ") } else { "0 ".into() });
        let ([core_clock, memory_clock], is_known) =
            ([core_mhz, memory_mhz].map(|mhz| mhz * 1_000_000), model.is_some());
        let fields: &[(&str, &dyn Display)] = &[
            ("gpu_name", &name),
            ("device_id", &id),
            ("gfxip_level", &level),
            ("gpu_type", &if is_known { "discrete" } else { "0" }),
            ("shader_engines", &self.engines),
            ("compute_unit_per_shader_engine", &units),
            ("cu_mask", &masks.collect::<String>()),
            ("simd_per_compute_unit", &self.simds_per_unit),
            ("wavefronts_per_simd", &self.waves_per_simd),
            ("vgprs_per_simd", &vector_registers),
            ("minimum_vgpr_alloc", &4),
            ("vgpr_alloc_granularity", &8),
            ("sgprs_per_simd", &scalar_registers),
            ("minimum_sgpr_alloc", &scalar_step),
            ("sgpr_alloc_granularity", &scalar_step),
            ("hardware_contexts", &8),
            ("lds_size", &(self.local_kib << 10)),
            ("lds_granularity", &512),
            ("l1_cache_size", &(32 << 10)),
            ("gl1_cache_size", &if is_cdna { 0 } else { 256 << 10 }),
            ("instruction_cache_size", &(if is_cdna { 64 } else { 32 } << 10)),
            ("scalar_cache_size", &(16 << 10)),
            ("l2_cache_size", &(second_mib << 20)),
            ("mall_cache_size", &(last_mib << 20)),
            ("vram_size", &(gib << 30)),
            ("vram_bus_width", &bus),
            ("memory_chip_type", &if is_known { memory } else { "0" }),
            ("memory_ops_per_clock", &memory_ops),
            ("prims_per_clock", &if is_cdna { 0 } else { self.engines }),
            ("gpu_timestamp_frequency", &100_000_000),
            ("max_shader_core_clock", &core_clock),
            ("trace_shader_core_clock", &core_clock),
            ("max_memory_clock", &memory_clock),
            ("trace_memory_clock", &memory_clock),
        ];
        Chunk::new("asic_info", fields, &[])
    }
}

/// The start of a text that a field of so many bytes can hold.
pub fn shortened(text: &str, room: usize) -> &str {
    (0..room).rev().find_map(|end| text.get(..end)).unwrap_or("")
}

/// This machine's, since a capture says nothing of its own host.
pub fn host() -> Result<Chunk> {
    let text: String =
        ["/proc/cpuinfo", "/proc/meminfo"].iter().filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let find = |key: &str| {
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .find(|line| line.0.trim() == key)
            .map_or("", |line| line.1.trim())
    };
    let number = |key: &str| find(key).split(['.', ' ']).next().and_then(|digits| digits.parse::<u64>().ok());
    let threads = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let fields: &[(&str, &dyn Display)] = &[
        ("vendor_id", &shortened(find("vendor_id"), 16)),
        ("processor_brand", &shortened(find("model name"), 48)),
        ("cpu_timestamp_freq", &1_000_000_000),
        ("clock_speed", &number("cpu MHz").unwrap_or(0)),
        ("num_logical_cores", &number("siblings").unwrap_or(threads)),
        ("num_physical_cores", &number("cpu cores").unwrap_or(threads)),
        ("system_ram_size", &(number("MemTotal").unwrap_or(0) >> 10)),
    ];
    Chunk::new("cpu_info", fields, &[])
}
