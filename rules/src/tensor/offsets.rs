//! Takes the offsets out of a product of small integers, for an instruction that multiplies `u8` by `i8`.
//!
//! ```text
//! matmul(i32(x) - zero_point, w)
//! ```
//!
//! becomes `matmul(i32(x), w) - zero_point * reduce_add(w, [-2])`. Integers wrap, so that is exact.

use upat_engine::shipped::upat;

upat! {
    fn is_unsigned_byte(x) { 0 <= lo(x) && hi(x) <= 255 }

    fn is_signed_byte(x) { -128 <= lo(x) && hi(x) <= 127 }

    fn is_byte(x) { is_unsigned_byte(x) || is_signed_byte(x) }

    /// Whether it may be a byte less its zero point.
    fn is_small(x) { -255 <= lo(x) && hi(x) <= 255 }

    /// With fewer rows no instruction is used.
    fn has_rows(a) { !known(product(shape(a)[..-1]) < 5) }

    pub rules offsets {
        left_zero_point: matmul(s @ ((a: i32[.., k]) + expand(z: [] or z: [.., 1], _) * -1), b: [.., k, _])
            => matmul(a, b) - z * reduce_add(b, [-2]) if is_byte(a) && is_small(b) && has_rows(a) && !known(is_byte(s));
        left_offset: matmul(s @ ((a: i32[.., k]) + (z: [] or z: [.., 1])), b: [.., k, _])
            => matmul(a, b) + z * reduce_add(b, [-2]) if is_byte(a) && is_small(b) && has_rows(a) && !known(is_byte(s));
        left_constant: matmul((a: i32[.., k]) + C, b: [.., k, _])
            => matmul(a, b) + C * reduce_add(b, [-2]) if is_unsigned_byte(a) && C < 0 && is_small(b) && has_rows(a);
        right_zero_point: matmul(a: i32[.., k], s @ ((b: [.., k, _]) + expand(z: [] or z: [_] or z: [.., 1, _], _) * -1))
            => matmul(a, b) - reduce_add(a, [-1]) * z if is_byte(a) && is_byte(b) && has_rows(a) && !known(is_signed_byte(s));
        right_offset: matmul(a: i32[.., k], s @ ((b: [.., k, _]) + (z: [] or z: [_] or z: [.., 1, _])))
            => matmul(a, b) + reduce_add(a, [-1]) * z if is_byte(a) && is_byte(b) && has_rows(a) && !known(is_signed_byte(s));
        left_signed: matmul(a: i32[.., k], b: [.., k, _]) => matmul(a + 128, b) - 128 * reduce_add(b, [-2])
            if is_signed_byte(a) && is_signed_byte(b) && known(lo(a) < 0 && lo(b) < 0) && has_rows(a);
        right_unsigned: matmul(a: i32[.., k], b: [.., k, _]) => matmul(a, b - 128) + 128 * reduce_add(a, [-1])
            if is_unsigned_byte(a) && is_unsigned_byte(b) && known(hi(a) > 127 && hi(b) > 127) && has_rows(a);
    }
}
