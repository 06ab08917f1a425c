//! Reads and writes NumPy's `.npy` files.

use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;
use upat::{Buffer, DType, Device, Error, Result};

/// NumPy has no `bf16` of its own; its extensions save one as two raw bytes.
const CODES: [(DType, &str); 13] = [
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
];
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

pub fn read(device: &Device, path: &Path) -> Result<Buffer> {
    let file = std::fs::File::open(path).map_err(Error::new)?;
    let (length, mut reader) =
        (file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len()), BufReader::new(file));
    let header = npyz::NpyHeader::from_reader(&mut reader)
        .map_err(|error| Error::new(format_args!("it is not a .npy file: {error}")))?;
    let code = if let npyz::DType::Plain(code) = header.dtype() { code.to_string() } else { header.dtype().descr() };
    let Some(&(dtype, _)) = CODES.iter().find(|known| code.get(1..) == Some(known.1)) else {
        return Err(Error::new(format_args!("its dtype {code} is not a real number or a bool")));
    };
    let shape: Vec<usize> = header.shape().iter().map(|size| *size as usize).collect();
    let bytes = shape.iter().fold(dtype.bytes(), |bytes, size| bytes.saturating_mul(*size));
    let left = length.zip(reader.stream_position().ok()).map(|(length, read)| length.saturating_sub(read));
    if let Some(left) = left.filter(|left| *left < bytes as u64) {
        return Err(Error::new(format_args!(
            "it is cut short: {dtype}{shape:?} takes {bytes} bytes, and it has {left}"
        )));
    }
    let (is_swapped, is_fortran) = (!code.starts_with([NATIVE, '|']), header.order() == npyz::Order::Fortran);
    if !is_swapped && !is_fortran {
        return device.read_bytes(dtype, shape, &mut reader);
    }
    let mut stored = Vec::new();
    reader.take(bytes as u64).read_to_end(&mut stored).map_err(Error::new)?;
    let (width, mut ordered) = (dtype.bytes(), Vec::with_capacity(stored.len()));
    if is_swapped {
        stored.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    for mut position in (0..bytes / width).filter(|_| stored.len() == bytes) {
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
