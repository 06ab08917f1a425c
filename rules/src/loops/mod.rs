//! Rules that make the loops of kernels, change them and lower them, and those on their statements and vectors.

mod actions;
mod axes;
mod folds;
mod instructions;
mod kinds;
mod masks;
mod nests;
mod softmax;
mod stages;
mod statements;
mod vectors;

pub use folds::fused_steps;
pub use softmax::{rescaling, scaled_sums, shares, softmax_forms, unrounded_halves};
pub use statements::{aligned_runs, scalars, statements};
use upat_engine::RuleSet;
use upat_engine::shipped::upat;
pub use vectors::{shuffled_loads, vectors};

upat! {
    /// What holds of the form of loops.
    pub check well_formed {
        formula_left: (define or at or loops_of or reduce_add or reduce_mul or reduce_max or reduce_min or place_of_max or place_of_min)(..)
            => deny "a formula has no loops";
        action_left: (act or job_loops or nested or merge or masked or pipelined)(..) => deny "an action was not carried out";
        loose_tile: tile(_, _, (serial or blocks or fold or seq or stage or group_stage)(..)) => deny "a tile holds only a statement";
        whole_tile: tile(_, [_.., vectorised(_)], _) => allow;
        other_tile: tile(..) => deny "the last digit of a tile is its lanes";
        register_set: set(register(..) or splat(register(..)), _) => allow;
        other_set: set(..) => deny "only a register can be set";
    }

    pub check scheduled {
        formulas: (define or at or axis or reduce_add or reduce_mul or reduce_max or reduce_min)(..)
            => deny "a formula was not scheduled";
    }
}

/// Those that make the form of loops, and carry out actions on it.
pub fn actions() -> RuleSet {
    let making =
        nests::positions() + nests::nests() + nests::chunks() + stages::layouts() + instructions::dot_products();
    let changing = axes::axis_actions() + actions::loop_actions() + folds::fold_actions() + stages::stage_actions();
    let special = instructions::instruction_actions() + softmax::dependent_folds() + crate::ordered::loops();
    making + changing + special + actions::descent() + folds::merges() + masks::masks()
}

/// Those that lower it to statements.
pub fn lowering() -> RuleSet {
    let kinds = kinds::grids() + kinds::tails() + kinds::tiles() + kinds::bodies() + kinds::copies_ahead();
    kinds + folds::joins() + folds::merges() + masks::masks()
}
