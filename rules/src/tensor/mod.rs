//! Rules on whole tensors.

mod indexing;
mod movement;
mod offsets;
mod parts;
mod products;
mod sums;
mod weights;
mod winograd;

pub use indexing::{elements, indexed, turned_buffers};
pub use offsets::offsets;
use upat_engine::RuleSet;
use upat_engine::shipped::upat;

/// The equal forms among which the e-graph chooses.
pub fn forms() -> RuleSet {
    movement::movement()
        + parts::gathers()
        + parts::slices()
        + products::products()
        + sums::factors()
        + weights::weights()
}

/// Those that trade products for additions and copies.
pub fn fewer_products() -> RuleSet {
    winograd::winograd() + products::symmetric()
}

upat! {
    /// Gives each reduction the type that it accumulates in.
    pub rules reductions {
        widen_reduction: r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x: T @ f16 or bf16, axes)
            => T(r(f32(x), axes));
        index_reduction: r @ (reduce_add or reduce_mul or reduce_max or reduce_min)(x: index, axes)
            => within(index(r(i64(x), axes)), lo(r), hi(r));
    }

    /// Fuses products into sums. This is done on tensors, where a value is still one node however often it is recomputed.
    pub lower contract {
        #[math(default)]
        fuse_add: (a: f32 or f64) * b + c => fma(a, b, c);
        #[math(default)]
        fuse_sub: (a: f32 or f64) * b - c => fma(a, b, -c);
        #[math(default)]
        fuse_sub_from: c - (a: f32 or f64) * b => fma(-a, b, c);
    }
}
