//! The functions that kernels call, which are the interpreter's.

use crate::machine::write;
use upat_engine::{DType, Op, eval};

/// The bytes of each of a call's two operands and of its result, which lie at the start of the caller's frame.
const VECTOR_BYTES: usize = 64;
pub const ROOM_BYTES: usize = 3 * VECTOR_BYTES;

/// The general registers that values may have and that a function may change.
const CHANGED: [&str; 7] = ["rcx", "rsi", "rdi", "r8", "r9", "r10", "r11"];

/// `function` is what [`symbol`] gives. `lanes` has a bit for each lane to compute.
extern "C" fn evaluate(room: &mut [u8; ROOM_BYTES], function: u32, lanes: u32) {
    let op = Op::ALL[function as usize / 2];
    let dtype = [DType::F32, DType::F64][function as usize % 2];
    let count = VECTOR_BYTES / dtype.bytes();
    for lane in (0..count).filter(|lane| lanes >> lane & 1 == 1) {
        let operands = [lane, count + lane].map(|place| eval::read(dtype, room, place));
        let value = eval::scalar(op, dtype, dtype, &operands).expect("these functions are total");
        eval::write(dtype, room, 2 * count + lane, value);
    }
}

/// The value of `upat_evaluate`, or of a name such as `sin_f32`.
pub fn symbol(name: &str) -> Option<i128> {
    if name == "upat_evaluate" {
        return Some((evaluate as *const ()).addr() as i128);
    }
    let op = Op::named(name.split('_').next()?)?;
    Some(2 * op as i128 + i128::from(name.ends_with("_f64")))
}

/// The routine `upat_library`. It keeps each register, so that a call costs nothing where it is skipped.
pub fn routine(has_avx512: bool) -> String {
    let (vector, vectors, masks) = if has_avx512 { ("zmm", 32, 8) } else { ("ymm", 16, 0) };
    let mut kept: Vec<(&str, String)> = (0..vectors).map(|number| ("vmovups", format!("{vector}{number}"))).collect();
    kept.extend((1..masks).map(|number| ("kmovw", format!("k{number}"))));
    kept.extend(CHANGED.map(|register| ("mov", register.into())));

    let mut text = String::from("\nupat_library:\n    push rbp\n    mov rbp, rsp\n    and rsp, -64\n");
    write(&mut text, format_args!("    sub rsp, {}\n", VECTOR_BYTES * kept.len()));
    for (place, (mnemonic, register)) in kept.iter().enumerate() {
        write(&mut text, format_args!("    {mnemonic} [rsp + {}], {register}\n", VECTOR_BYTES * place));
    }
    text +=
        "    lea rdi, [rbp + 16]\n    mov esi, eax\n    vzeroupper\n    mov rax, offset upat_evaluate\n    call rax\n";
    for (place, (mnemonic, register)) in kept.iter().enumerate() {
        write(&mut text, format_args!("    {mnemonic} {register}, [rsp + {}]\n", VECTOR_BYTES * place));
    }
    text + "    mov rsp, rbp\n    pop rbp\n    ret\n"
}
