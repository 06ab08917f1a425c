//! Reads and writes NumPy's `.npy` files.

use std::io::{self, Read, Write};
use upat::{Buffer, DType, Device, Error, Result};
use upat_engine::bail;

/// NumPy has no `bf16` and no 8-bit floats of its own. They are saved as raw bytes.
const CODES: [(DType, &str); 15] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::BF16, "V2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::F8E4M3, "V1"),
    (DType::F8E5M2, "V1"),
];
/// Other names that NumPy reads, of those that mean the same on each machine.
const ALIASES: [(&str, DType); 15] = [
    ("?", DType::Bool),
    ("b", DType::I8),
    ("B", DType::U8),
    ("h", DType::I16),
    ("H", DType::U16),
    ("i", DType::I32),
    ("I", DType::U32),
    ("q", DType::I64),
    ("Q", DType::U64),
    ("e", DType::F16),
    ("f", DType::F32),
    ("d", DType::F64),
    ("half", DType::F16),
    ("single", DType::F32),
    ("double", DType::F64),
];
const MOST_HEADER_BYTES: u64 = 1 << 16;
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// A file's header, as NumPy writes it today. npyz would take any memory that they ask for, and multiply
/// their sizes unchecked.
fn header_of(reader: &mut impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let mut more = |bytes: &mut Vec<u8>, count: u64| reader.take(count).read_to_end(bytes).map_err(Error::of);
    more(&mut bytes, 8)?;
    if !bytes.starts_with(b"\x93NUMPY") {
        bail!("it is not a .npy, .npz or safetensors file");
    }
    if let Some(version @ (0 | 4..)) = bytes.get(6) {
        bail!("its format has the version {version}, and only 1 to 3 are known");
    }
    let width = if bytes.get(6) > Some(&1) { 4 } else { 2 };
    more(&mut bytes, width)?;
    let length = bytes.iter().skip(8).rev().fold(0, |length, byte| length << 8 | u64::from(*byte));
    if length > MOST_HEADER_BYTES || more(&mut bytes, length)? < length as usize {
        bail!("its header is cut short, or longer than that of any array of numbers");
    }
    let text = String::from_utf8_lossy(&bytes[bytes.len() - length as usize..]);
    if text.matches(['(', '[', '{']).count() > 2 {
        bail!("it holds records, and no plain numbers");
    }
    let sizes = text.split(['(', ')']).nth(1).unwrap_or("").split(',').map(|size| size.trim().trim_end_matches('L'));
    let count = sizes
        .filter(|size| !size.is_empty())
        .try_fold(1u64, |all, size| all.checked_mul(size.parse::<u64>().ok()?.max(1)));
    if count.is_none_or(|count| count > 1 << 60) || text.contains('[') || text.matches(',').count() > 70 {
        bail!("its shape is damaged, or has too many axes or elements");
    }
    Ok(modern(&text))
}

/// A header without Python 2's `2L` and `u'..'`, and with its dtype as a byte order and a code.
fn modern(header: &str) -> String {
    let mut parts: Vec<String> = header.split(['\'', '"']).map(Into::into).collect();
    parts.iter_mut().step_by(2).for_each(|between| *between = between.trim_end_matches('u').replace('L', ""));
    if let Some(dtype) = parts.iter().position(|part| part == "descr").and_then(|key| parts.get_mut(key + 2)) {
        let order = dtype.chars().next().filter(|order| "<>".contains(*order)).unwrap_or(NATIVE);
        let name = dtype.trim_start_matches(['<', '>', '=', '|']);
        let is_named = |known: &&(DType, &str)| numpy_name(known.0) == name || ALIASES.contains(&(name, known.0));
        *dtype = format!("{order}{}", CODES.iter().find(is_named).map_or(name, |known| known.1));
    }
    parts.join("'")
}

pub fn numpy_name(dtype: DType) -> String {
    match dtype.name().split_at(1) {
        _ if dtype == DType::F8E4M3 => "float8_e4m3fn".into(),
        _ if dtype == DType::F8E5M2 => "float8_e5m2".into(),
        ("f", bits) => format!("float{bits}"),
        ("i", bits) => format!("int{bits}"),
        ("u", bits) => format!("uint{bits}"),
        _ => (if dtype == DType::Bool { "bool" } else { "bfloat16" }).into(),
    }
}

/// `length` is that of all that the reader has, if that is known. Raw bytes are of the `wanted` dtype, if they can be.
pub fn read(device: &Device, reader: impl Read, length: Option<u64>, wanted: Option<DType>) -> Result<Buffer> {
    let mut reader = reader.take(length.unwrap_or(u64::MAX));
    let text = header_of(&mut reader)?;
    // That is how `ml_dtypes` saves its `float8_e5m2`.
    let wanted = if text.contains("f1'") { Some(DType::F8E5M2) } else { wanted };
    let text = text.replace("f1'", "V1'");
    let start = [&b"\x93NUMPY\x03\x00"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let header =
        npyz::NpyHeader::from_reader(&start[..]).map_err(|error| Error::because("its header is damaged", error))?;
    let code = if let npyz::DType::Plain(code) = header.dtype() { code.to_string() } else { header.dtype().descr() };
    let suiting = CODES.iter().filter(|known| code.get(1..) == Some(known.1));
    let Some(&(dtype, _)) = suiting.min_by_key(|known| Some(known.0) != wanted) else {
        return Err(Error::new(format_args!("its dtype {code} is not a real number or a bool")));
    };
    let shape: Vec<usize> = header.shape().iter().map(|size| *size as usize).collect();
    let bytes = shape.iter().fold(dtype.bytes(), |bytes, size| bytes.saturating_mul(*size));
    let (is_swapped, is_fortran) = (!code.starts_with([NATIVE, '|']), header.order() == npyz::Order::Fortran);
    if !is_swapped && !is_fortran && length.is_some() && reader.limit() >= bytes as u64 {
        return device.read_bytes(dtype, shape, &mut reader);
    }
    // Memory is taken only as the data comes.
    let mut stored = Vec::new();
    if reader.take(bytes as u64).read_to_end(&mut stored).map_err(Error::of)? < bytes {
        bail!("it is cut short: {dtype}{shape:?} takes {bytes} bytes, and it has {}", stored.len());
    }
    let (width, mut ordered) = (dtype.bytes(), Vec::with_capacity(stored.len()));
    if is_swapped {
        stored.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    if !is_fortran {
        return device.read_bytes(dtype, shape, &mut &stored[..]);
    }
    for mut position in 0..bytes / width {
        let mut source = 0;
        for (size, stride) in shape.iter().zip(header.strides()).rev() {
            (source, position) = (source + position % size * *stride as usize, position / size);
        }
        ordered.extend_from_slice(&stored[source * width..][..width]);
    }
    device.read_bytes(dtype, &shape, &mut &ordered[..])
}

pub fn write(buffer: &Buffer, writer: &mut impl Write) -> io::Result<()> {
    let code = CODES.iter().find(|known| known.0 == buffer.dtype()).map_or("", |known| known.1);
    let shape: String = buffer.shape().iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{NATIVE}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // With the 10 bytes before it and its newline, the header fills whole blocks of 64.
    let text = format!("{text:0$}\n", (text.len() + 11).next_multiple_of(64) - 11);
    writer.write_all(&[b"\x93NUMPY\x01\x00", &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat())?;
    buffer.write_bytes(writer)
}
