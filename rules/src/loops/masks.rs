//! Predication, for the points of a tile that lie past the end of their axis.
//!
//! `masked(term, m, i)` is the term, but where `m` is false it stores nothing, adds nothing to a total over `i`, and
//! reads no memory at a place that depends on `i`. With `true` for `i`, it reads none at all.

use upat_engine::shipped::upat;

upat! {
    pub rules masks {
        mask_nothing: masked(x, true, _) => x;
        mask_operands: masked(f @ elementwise(xs..), m, i) or masked(f @ packed(xs..), m, i) => f(masked(x, m, i) for x in xs);
        mask_any_load: masked(load(p, at, own, fill), m, true) => load(p, masked(at, m, true), masked(own, m, true) & m, masked(fill, m, true));
        mask_padded_load: masked(load(p @ padded(_, axes), at, own, fill), m, i) => load(p, at, own, masked(fill, m, i)) if depends(axes, i);
        mask_load: masked(load(p, at, own, fill), m, i)
            => load(p, masked(at, m, i), if depends([at, own], i) { masked(own, m, i) & m } else { own }, masked(fill, m, i));

        mask_padded_store: masked(store(p @ padded(_, axes), at, x, own), m, i) => store(p, at, masked(x, m, i), own) if depends(axes, i);
        mask_store: masked(store(p, at, x, own), m, i) => store(p, masked(at, m, i), masked(x, m, i), own & m);
        // A register with a slot for each point may take any value at a point that is never stored.
        mask_update: masked(update(sets..), m, i: index) => update(
            set(r, if depends(r, slot(i)) { masked(x, m, i) } else { select(m, masked(x, m, i), r) }) for set(r, x) in sets
        );
        mask_parts: masked(whole @ (now or ahead or seq or implemented)(parts..), m, i) => whole(masked(part, m, i) for part in parts);
        mask_tile: masked(tile(r, digits, body), m, i) => tile(r, digits, masked(body, m, i));

        // The rest touch no memory.
        mask_rest: masked(x: int or float or bool, _, _) or masked(x @ (reset or join_lanes)(..), _, _) => x;
    }
}
