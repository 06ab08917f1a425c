//! The fields of the format's structs, and how to read and write one.

use crate::Result;
use std::fmt;
use upat_engine::bail;

/// Fields in order, with no gaps: `name:type` or `name:type*count`. A `c` is a byte of text, and `_` is reserved.
pub type Layout = &'static str;

pub const FILE: Layout = "magic_number:u32 version_major:u32 version_minor:u32 flags:u32 chunk_offset:i32 second:i32 \
    minute:i32 hour:i32 day_in_month:i32 month:i32 year:i32 day_in_week:i32 day_in_year:i32 is_daylight_savings:i32";
pub const CHUNK: Layout = "type:u8 index:u8 _:u16 minor_version:u16 major_version:u16 size_in_bytes:i32 _:i32";

const CPU: Layout = "vendor_id:c*16 processor_brand:c*48 _:u32*2 cpu_timestamp_freq:u64 clock_speed:u32 \
    num_logical_cores:u32 num_physical_cores:u32 system_ram_size:u32";
const ASIC: Layout = "flags:u64 trace_shader_core_clock:u64 trace_memory_clock:u64 device_id:i32 device_revision_id:i32 \
    vgprs_per_simd:i32 sgprs_per_simd:i32 shader_engines:i32 compute_unit_per_shader_engine:i32 simd_per_compute_unit:i32 \
    wavefronts_per_simd:i32 minimum_vgpr_alloc:i32 vgpr_alloc_granularity:i32 minimum_sgpr_alloc:i32 \
    sgpr_alloc_granularity:i32 hardware_contexts:i32 gpu_type:u32 gfxip_level:u32 gpu_index:i32 gds_size:i32 \
    gds_per_shader_engine:i32 ce_ram_size:i32 ce_ram_size_graphics:i32 ce_ram_size_compute:i32 \
    max_number_of_dedicated_cus:i32 vram_size:i64 vram_bus_width:i32 l2_cache_size:i32 l1_cache_size:i32 lds_size:i32 \
    gpu_name:c*256 alu_per_clock:f32 texture_per_clock:f32 prims_per_clock:f32 pixels_per_clock:f32 \
    gpu_timestamp_frequency:u64 max_shader_core_clock:u64 max_memory_clock:u64 memory_ops_per_clock:u32 \
    memory_chip_type:u32 lds_granularity:u32 cu_mask:u16*64 _:c*128 active_pixel_packer_mask:u32*4 _:c*16 \
    gl1_cache_size:u32 instruction_cache_size:u32 scalar_cache_size:u32 mall_cache_size:u32 _:c*4";
const API: Layout = "api_type:u32 api_major_version:u16 api_minor_version:u16 profiling_mode:u32 _:u32 \
    profiling_mode_data:u32*128 instruction_trace_mode:u32 _:u32 instruction_trace_data:u64";
const DESCRIPTOR: Layout = "shader_engine_index:i32 sqtt_version:u32 instrumentation_spec_version:i16 \
    instrumentation_api_version:i16 compute_unit_index:i32";
const TABLE: Layout = "offset:u32 flags:u32 record_size:u32 record_count:u32";
const QUEUES: Layout = "queue_info_table_record_count:u32 queue_info_table_size:u32 queue_event_table_record_count:u32 \
    queue_event_table_size:u32";
const COUNTERS: Layout = "flags:u32 preamble_size:u32 num_timestamps:u32 num_spm_counter_info:u32 \
    spm_counter_info_size:u32 sample_interval:u32";

pub const CODE_OBJECT: Layout = "size:u32";
pub const LOADER_EVENT: Layout = "loader_event_type:u32 _:u32 base_address:u64 code_object_hash:u64*2 time_stamp:u64";
pub const PIPELINE: Layout = "api_pso_hash:u64 pipeline_hash:u64*2 api_level_obj_name:c*64";
pub const QUEUE: Layout = "queue_id:u64 queue_context:u64 queue_type:u8 engine_type:u8 _:u16 _:u32";
pub const QUEUE_EVENT: Layout = "event_type:u32 sqtt_cb_id:u32 frame_index:u64 queue_info_index:u32 \
    submit_sub_index:u32 api_id:u64 cpu_timestamp:u64 gpu_timestamps:u64*2";

/// Each chunk's name, its type, the major and minor version that is written, and what follows its header.
pub const KINDS: [(&str, u8, [u16; 2], Layout); 11] = [
    ("asic_info", 0, [0, 5], ASIC),
    ("sqtt_desc", 1, [0, 2], DESCRIPTOR),
    ("sqtt_data", 2, [0, 0], "offset:i32 size:i32"),
    ("api_info", 3, [0, 2], API),
    ("queue_event_timings", 5, [1, 1], QUEUES),
    ("clock_calibration", 6, [0, 0], "cpu_timestamp:u64 gpu_timestamp:u64 _:u64"),
    ("cpu_info", 7, [0, 0], CPU),
    ("spm_db", 8, [2, 0], COUNTERS),
    ("code_object_database", 9, [0, 0], "offset:u32 flags:u32 size:u32 record_count:u32"),
    ("code_object_loader_events", 10, [1, 0], TABLE),
    ("pso_correlation", 11, [0, 0], TABLE),
];

/// What the numbers in some fields mean.
const MEANINGS: [(&str, &str); 10] = [
    ("sqtt_version", "5=2.2 6=2.3 7=2.4 11=3.2 12=3.3"),
    ("gpu_type", "1=integrated 2=discrete 3=virtual"),
    ("gfxip_level", "1=gfx6 2=gfx7 3=gfx8 4=gfx8.1 5=gfx9 7=gfx10.1 9=gfx10.3 12=gfx11 13=gfx11.5 16=gfx12 17=gfx11.7"),
    (
        "memory_chip_type",
        "1=DDR 2=DDR2 3=DDR3 4=DDR4 5=DDR5 16=GDDR3 17=GDDR4 18=GDDR5 19=GDDR6 32=HBM 33=HBM2 34=HBM3 48=LPDDR4 49=LPDDR5",
    ),
    ("api_type", "0=DirectX12 1=Vulkan 2=generic 3=OpenCL 5=HIP"),
    ("instruction_trace_mode", "0=off 1=frame 2=pipeline"),
    ("profiling_mode", "0=present 1=markers 2=index 3=tag"),
    ("queue_type", "1=universal 2=compute 3=DMA"),
    ("engine_type", "1=universal 2=compute 3=exclusive 4=DMA"),
    ("event_type", "0=submit 1=signal 2=wait 3=present"),
];

/// The value of a field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An integer of any width.
    Int(i128),
    /// An `f32`.
    Float(f32),
    /// Text, up to its first zero byte.
    Text(String),
    /// An array of integers, without the zeros at its end.
    List(Vec<u64>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Int(number) => number.fmt(f),
            Value::Float(number) => number.fmt(f),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::List(items) => {
                write!(f, "[{}]", items.iter().map(|item| format!("{item:#x}")).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

pub fn meaning(field: &str, value: &Value) -> Option<&'static str> {
    let (known, number) = (MEANINGS.iter().find(|known| known.0 == field)?, format!("{value}="));
    known.1.split(' ').find_map(|pair| pair.strip_prefix(&number))
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    class: u8,
    width: usize,
    count: usize,
}

pub fn fields(layout: Layout, start: usize) -> impl Iterator<Item = Field> {
    layout.split_ascii_whitespace().scan(start, |end, text| {
        let (name, ty) = text.split_once(':')?;
        let (ty, count) = ty.split_once('*').unwrap_or((ty, "1"));
        let (width, count) = (ty[1..].parse().unwrap_or(8) / 8, count.parse().ok()?);
        Some(Field {
            name,
            offset: std::mem::replace(end, *end + width * count),
            class: ty.as_bytes()[0],
            width,
            count,
        })
    })
}

pub fn size(layout: Layout) -> usize {
    fields(layout, 0).last().map_or(0, Field::end)
}

impl Field {
    pub fn end(self) -> usize {
        self.offset + self.width * self.count
    }

    /// None if the bytes end before it does, as those of an older version may.
    pub fn read(self, bytes: &[u8]) -> Option<Value> {
        let bytes = bytes.get(self.offset..self.end())?;
        let used = &bytes
            [..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| (last + 1).next_multiple_of(self.width))];
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        Some(match (self.class, 128 - 8 * self.width) {
            (b'c', _) => Value::Text(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into()),
            _ if self.count > 1 => Value::List(used.chunks(self.width).map(word).collect()),
            (b'f', _) => Value::Float(f32::from_bits(word(bytes) as u32)),
            (b'i', spare) => Value::Int(i128::from(word(bytes)) << spare >> spare),
            _ => Value::Int(word(bytes).into()),
        })
    }

    /// Writes a value as it prints, or by the name of its meaning.
    pub fn write(self, bytes: &mut [u8], text: &str) -> Result<()> {
        let (name, bits, room) = (self.name, 8 * self.width, self.end() - self.offset);
        let range = if self.class == b'i' { -1 << (bits - 1)..1 << (bits - 1) } else { 0..1i128 << bits };
        let integer = |text: &str| {
            let mut known = MEANINGS.iter().filter(|known| known.0 == name).flat_map(|known| known.1.split(' '));
            let text = known.find_map(|pair| pair.strip_suffix(text)?.strip_suffix('=')).unwrap_or(text);
            match text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16)) {
                Ok(number) if range.contains(&number) => Ok(number.to_le_bytes()[..self.width].to_vec()),
                _ => bail!("`{name}` takes an integer in {}..={}, not `{text}`", range.start, range.end - 1),
            }
        };
        let mut new = match self.class {
            b'c' => [text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text).as_bytes(), &[0]]
                .concat(),
            b'f' => text.parse::<f32>().map_or_else(
                |_| bail!("`{name}` takes a number, not `{text}`"),
                |number| Ok(number.to_le_bytes().into()),
            )?,
            _ if self.count == 1 => integer(text)?,
            _ => text
                .split([',', ' ', '[', ']'])
                .filter(|item| !item.is_empty())
                .map(integer)
                .collect::<Result<Vec<_>>>()?
                .concat(),
        };
        if new.len() > room {
            bail!(
                "`{name}` has room for {} {}",
                self.count - usize::from(self.class == b'c'),
                if self.class == b'c' { "bytes" } else { "numbers" }
            );
        }
        new.resize(room, 0);
        bytes[self.offset..self.end()].copy_from_slice(&new);
        Ok(())
    }
}
