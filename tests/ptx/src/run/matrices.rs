//! `ldmatrix` and `mma.sync`.
//!
//! One register of a warp's 32 lanes holds 8 lines of 16 bytes. Lane `l` has word `l % 4` of line `l / 4`.

use super::memory::{Memory, little_endian};
use super::thread::Thread;
use crate::Result;
use crate::floats::{Rounding, rounded, value};
use crate::kernel::{Address, Product, Register};
use crate::types::{F32, S32, Type};

/// Lane `8 * m + r` gives the address of row `r` of matrix `m`.
pub fn load(
    warp: &mut [Thread],
    memory: &Memory,
    results: &[Register],
    address: &Address,
    transposes: bool,
) -> Result<()> {
    let row = |thread: &Thread| memory.read(&[], address.space, thread.address(address), 16);
    let rows = warp[..8 * results.len()].iter().map(row).collect::<Result<Vec<_>>>()?;
    for (matrix, result) in rows.chunks(8).zip(results) {
        let element = |row: usize, column: usize| little_endian(&matrix[row][2 * column..][..2]);
        for (lane, thread) in warp.iter_mut().enumerate() {
            let line = lane / 4;
            let places = [lane % 4 * 2, lane % 4 * 2 + 1];
            let [low, high] = places.map(|place| if transposes { element(place, line) } else { element(line, place) });
            thread.set(*result, high << 16 | low);
        }
    }
    Ok(())
}

/// An operand's rows or columns, each with its terms. Its registers go down the lines first, and then along the terms.
fn gather(warp: &[Thread], registers: &[Register], ty: Type, lines: usize) -> [[f64; 32]; 16] {
    let in_a_word = 32 / ty.bits as usize;
    let mut matrix = [[0.0; 32]; 16];
    for (number, register) in registers.iter().enumerate() {
        let first_line = number % (lines / 8) * 8;
        let first_word = number / (lines / 8) * 4;
        for (lane, thread) in warp.iter().enumerate() {
            for place in 0..in_a_word {
                let bits = thread.registers[*register] >> (place * ty.bits as usize) & ty.mask();
                let element = if ty.is_integer() { ty.extend(bits) as i64 as f64 } else { value(ty, bits) };
                matrix[first_line + lane / 4][(first_word + lane % 4) * in_a_word + place] = element;
            }
        }
    }
    matrix
}

/// The ISA leaves the rounding of floats open. Tensor cores are known to cut a sum off, and so does this.
pub fn multiply(warp: &mut [Thread], product: &Product) {
    let rows = gather(warp, &product.a, product.types[0], product.rows);
    let columns = gather(warp, &product.b, product.types[1], 8);
    for (lane, thread) in warp.iter_mut().enumerate() {
        let mut totals = [0; 4];
        for (number, before) in product.c.iter().enumerate() {
            let row = &rows[lane / 4 + number / 2 * 8][..product.terms];
            let column = &columns[lane % 4 * 2 + number % 2];
            let sum: f64 = row.iter().zip(column).map(|(a, b)| a * b).sum();
            let before = thread.registers[*before];
            totals[number] = match product.types[0].is_integer() {
                true if product.saturates => S32.saturate(S32.integer(before) + sum as i128),
                true => before.wrapping_add(sum as i64 as u64),
                false => rounded(F32, value(F32, before) + sum, Rounding::Zero),
            };
        }
        product.d.iter().zip(totals).for_each(|(result, total)| thread.set(*result, total));
    }
}
