//! Addressing modes, and the loads and stores that need no mask register.

use crate::cpu::outgrows_caches;
use upat_engine::shipped::upat;
use upat_rules::lower;

upat! {
    /// It leaves room for the lanes of a vector.
    fn fits_offset(bytes) { bytes >= -(1 << 31) && bytes < (1 << 31) - 64 }

    #[top_down]
    #[part_of(x86)]
    pub lower select {
        constant_index: lower::place(base, I: i64, SCALE: i64, OFFSET: i64) => lower::place(base, 0, 1, OFFSET + I * SCALE)
            if I != 0 && fits_offset(OFFSET + I * SCALE);
        added_offset: lower::place(base, (i: i64) + C, SCALE: i64, OFFSET: i64) => lower::place(base, i, SCALE, OFFSET + C * SCALE)
            if fits_offset(OFFSET + C * SCALE);
        subtracted_offset: lower::place(base, (i: i64) - C, SCALE: i64, OFFSET: i64) => lower::place(base, i, SCALE, OFFSET - C * SCALE)
            if fits_offset(OFFSET - C * SCALE);
        scaled_index: lower::place(base, (i: i64) * C, SCALE: i64, offset) => lower::place(base, i, SCALE * C, offset)
            if is_pow2(C) && SCALE * C <= 8;

        // What the innermost loop leaves alone goes to the base, which is then computed outside it.
        added_base: lower::place(base: i64, outer + i, scale, offset) => lower::place(base + outer * scale, i, scale, offset)
            if depth(outer) < depth(i);
        subtracted_base: lower::place(base: i64, i - outer, scale, offset) => lower::place(base - outer * scale, i, scale, offset)
            if depth(outer) < depth(i);
    }

    pub spell spelled {
        buffer: pointer(p) => "{p}";

        load: read_at(_, address, true, _) => "move $out, {address}";
        load_if: read_at(_, address, m: bool<1>, fill) => "
            test {m}, {m}
            jz $done
            move +{fill}, {address}
            $done:";

        // A line that is written whole, and that no cache will still hold when it is read, need not be fetched first.
        stream: write_at(p, address, v: T<N>, true) => "
            lea rax, {address}
            test al, {N * bits(T) / 8 - 1}
            jnz $again
            vmovntps [rax], {v}
            jmp $done
            $again:
            vmovups [rax], {v}
            $done:" if N * bits(T) >= 256 && rust { outgrows_caches(graph, p) };
        store: write_at(_, address, v, true) => "move {address}, {v}";
        store_if: write_at(_, address, v, m: bool<1>) => "
            test {m}, {m}
            jz $done
            move {address}, {v}
            $done:";
    }
}
