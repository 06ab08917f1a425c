//! The law behind an online softmax, and the forms in which it is recognised.
//!
//! A softmax weighs each score against the row's greatest, which is known only at the row's end. If a weight against
//! an old maximum, times the weight of that against a new one, is the weight against the new one, then totals can be
//! kept against the maximum so far, and rescaled when it grows.

use upat_engine::shipped::upat;

upat! {
    /// Brings a weight to a function of `score - maximum`.
    pub rules softmax_forms {
        difference: (x: float) + -y => x - y;

        // Scaled apart, a score and the maximum can overflow where their difference does not.
        #[math(fast)]
        unfused: fma(a: float, b, c) => a * b + c;
        #[math(fast)]
        unrounded: rounded(x: float) => x;
        #[math(fast)]
        negated_factor: (x: float) + -y * c => x - y * c;
        #[math(fast)]
        opposite_factor: (x: float) * A + y * B => (x - y) * A if A == -B;
        #[math(fast)]
        shared_factor: (x: float) * c - y * c => (x - y) * c;
        #[math(fast)]
        shared_divisor: (x: float) / c - y / c => (x - y) / c;
    }

    /// Computes in `f32` what was rounded to 16 bits on the way.
    pub rules unrounded_halves {
        #[math(fast)]
        no_rounding: f32(cast(x: f32): f16 or bf16) => x;
        #[math(fast)]
        wide_function: f32(f @ (exp or exp2 or neg or rounded)(x: f16 or bf16)) => f(f32(x));
        #[math(fast)]
        wide_arithmetic: f32(f @ (+ or - or * or /)(a: f16 or bf16, b)) => f(f32(a), f32(b));
    }

    /// Leaves the factors of a sum as a matrix instruction takes them.
    pub rules scaled_sums {
        #[math(fast)]
        scale_outside: reduce_add(f32(a: f16 or bf16) * C * b, axes) => reduce_add(f32(a) * b, axes) * C;
    }

    /// Brings a weight's share of the sum to a quotient.
    pub rules shares {
        #[math(fast)]
        by_reciprocal: (x: float) * (1.0 / y) => x / y;
    }

    /// Merges passes over the same blocks. The planner has shown by `rescaling` that this is right.
    pub rules dependent_folds {
        // The weight of a score against the maximum so far, and the factor that rescales what was weighed against the
        // `old` one. A row that has seen only `-inf` has no maximum to subtract yet.
        running_weights: online_terms(weight, score, most: T @ float, old: T, VANISHES) => {
            let base = select(most == -inf, 0.0, most);
            let scale = replace(weight, [[most, base], [score, old]]);
            [replace(weight, [[most, base]]), if VANISHES { scale } else { select(old == -inf, T(1.0), scale) }]
        };
        // A total, and its share of the sum, as they are where the softmax is done as written. There a row that has
        // keys, but none in view, is NaN.
        finished_totals: online_totals(total: T @ float, sum: T, most: T, has_keys)
            => [select((most == -inf) & has_keys, nan, total), select(has_keys, total / sum, 0.0)];

        // A fold whose result goes to `most` has that after each block, and in `old` what it had before.
        running_fold: act(running(most, old, first, rows), seq(fold(states, blocks(s, tail, body)), finish..)) => {
            let step = seq(nested(rows, update(set(old, most))), fold(states, body), finish..);
            seq(fold([state(most, first, most, most)], blocks(s, tail, step)))
        };
        // A later fold reads that value in the same pass, and rescales its total first.
        rescaled_fold: act(
            rescaled(scale, ranges),
            seq(seq(fold([earlier..], blocks(s, tail, leading)), finished..), seq(fold([own @ state(total, ..)], blocks(s, tail, body)), finish..))
        ) => {
            let step = seq(leading, nested(ranges, update(set(total, total * scale))), body);
            seq(fold([earlier.., own], blocks(s, tail, step)), finished.., finish..)
        };
    }

    pub rules rescaling {
        #[math(fast)]
        rescale_exp: exp(x - old) * exp(old - new) => exp(x - new);
        #[math(fast)]
        rescale_exp2: exp2(x - old) * exp2(old - new) => exp2(x - new);
        #[math(fast)]
        rescale_exp_times: exp((x - old) * c) * exp((old - new) * c) => exp((x - new) * c);
        #[math(fast)]
        rescale_exp2_times: exp2((x - old) * c) * exp2((old - new) * c) => exp2((x - new) * c);
        #[math(fast)]
        rescale_exp_over: exp((x - old) / c) * exp((old - new) / c) => exp((x - new) / c);
        #[math(fast)]
        rescale_exp2_over: exp2((x - old) / c) * exp2((old - new) / c) => exp2((x - new) / c);
    }
}
