//! The rules of no particular hardware, one folder for each form of a program.
//!
//! This crate is internal to `upat` and promises nothing. Depend on `upat` instead.

pub mod loops;
pub mod lower;
pub mod ordered;
pub mod scalar;
pub mod tensor;

use upat_engine::RuleSet;

/// All of them.
pub fn shipped() -> RuleSet {
    let on_scalars = scalar::all() + scalar::cases() + scalar::tidy();
    let on_tensors = tensor::forms() + tensor::reductions() + tensor::contract() + upat_engine::composites();
    let on_vectors = loops::vectors() + loops::shuffled_loads() + loops::aligned_runs() + loops::scalars();
    let checks = tensor::indexed() + loops::scheduled() + lower::lowered();
    let on_loops = loops::statements() + loops::softmax_forms() + loops::shares() + loops::rescaling();
    let on_halves = loops::unrounded_halves() + loops::scaled_sums();
    let scheduling = structural() + loops::fused_steps() + loops::well_formed();
    let for_targets = tensor::offsets() + tensor::fewer_products() + tensor::turned_buffers();
    let in_order = ordered::wide_scans() + ordered::sorts() + ordered::statements();
    on_scalars
        + on_tensors
        + in_order
        + tensor::elements()
        + for_targets
        + on_vectors
        + on_loops
        + on_halves
        + scheduling
        + lower::all()
        + checks
}

/// Those without which no kernel can be made. They cannot be switched off.
pub fn structural() -> RuleSet {
    loops::actions() + loops::lowering().except(&loops::actions())
}
