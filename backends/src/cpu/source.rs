//! A kernel in C: a function of one task, and an entry that unpacks its arguments and runs some tasks.

use crate::runtime::{Arg, Dialect, Signature};
use upat_engine::render::Renderer;
use upat_engine::{DType, Result};

pub const C: Dialect = Dialect { legal: crate::c::legal, ..Dialect::new("", kernel) };

/// Inside the loop over tasks, a compiler would keep each constant in a register throughout, and spill the accumulators.
const OUT_OF_LINE: &str = "__attribute__((noinline))";

fn kernel(renderer: &mut Renderer, signature: &Signature) -> Result<String> {
    let (mut params, mut values, name) = (Vec::new(), Vec::new(), Signature::NAME);
    for (place, param) in signature.params.iter().enumerate() {
        let (ty, constness) =
            (&param.ty, if param.is_written || matches!(param.arg, Arg::Own(_)) { "" } else { "const " });
        let is_scalar = matches!(param.arg, Arg::Scalar);
        params.push(if is_scalar {
            format!("{ty} {}", param.name)
        } else {
            format!("{constness}{ty} *restrict {}", param.name)
        });
        values.push(if is_scalar { format!("*(const {ty} *)args[{place}]") } else { format!("args[{place}]") });
    }
    let task = renderer.graph().operands(signature.command)[0];
    params.push(format!("{} {}", renderer.ty(DType::I64, 1)?, renderer.text(task)?));
    values.push("task".into());
    let (params, values, body) =
        (params.join(", "), values.join(", "), renderer.text(signature.body)?.replace('\n', "\n    "));
    Ok(format!(
        "{OUT_OF_LINE} static void {name}_task({params}) {{\n    {body}\n}}\n\n\
         void {name}(void *const *args, int64_t first, int64_t last) {{\n    \
         for (int64_t task = first; task < last; task++) {name}_task({values});\n}}"
    ))
}
