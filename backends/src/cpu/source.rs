//! Lays out a C file: for each kernel a function of one task, and an entry that unpacks its arguments.

use crate::c;
use crate::runtime::{Arg, Commands};
use std::collections::HashMap;
use upat_engine::render::Renderer;
use upat_engine::{DType, Result, order};
use upat_rules::{Lowered, Options, Stage, Target};

/// Inside the loop over tasks, a compiler would keep each constant in a register throughout, and spill the accumulators.
const OUT_OF_LINE: &str = "__attribute__((noinline))";

pub struct Source {
    pub text: String,
    pub commands: Commands,
    /// The symbol that runs each command. Equal kernels share one.
    pub entries: Vec<String>,
}

pub fn render(lowered: &mut Lowered, target: &Target, options: &Options) -> Result<Source> {
    let root = lowered.root();
    let root = order(&mut lowered.graph, root);
    let (commands, rules) =
        (Commands::new(&lowered.graph, root), options.rules_for(Some(Stage::Source), target.spell.clone())?);
    let mut renderer = Renderer::new(&mut lowered.graph, &rules, &target.name, options.math);
    let (mut text, mut numbers, mut entries) = (String::new(), HashMap::new(), Vec::new());
    for function in &commands.functions {
        let function = renderer.text(*function)?;
        text += &format!("\n{}\n", renderer.name(&function, c::legal));
    }
    for (exec, schedule) in commands.kernels.iter().zip(&lowered.schedules) {
        let (written, task) = (renderer.graph().written(exec.body), renderer.graph().operands(exec.id)[0]);
        let (mut params, mut values) = (Vec::new(), Vec::new());
        for (place, &(id, arg)) in exec.args.iter().enumerate() {
            let (dtype, is_scalar) = (renderer.graph().dtype(id), renderer.graph().dims(id).is_empty());
            let (ty, name) = (renderer.ty(dtype, 1)?, renderer.text(id)?);
            let constness = if written.contains(&id) || matches!(arg, Arg::Own(_)) { "" } else { "const " };
            params.push(if is_scalar { format!("{ty} {name}") } else { format!("{constness}{ty} *restrict {name}") });
            values.push(if is_scalar { format!("*(const {ty} *)args[{place}]") } else { format!("args[{place}]") });
        }
        params.push(format!("{} {}", renderer.ty(DType::I64, 1)?, renderer.text(task)?));
        values.push("task".into());
        let function =
            format!("({}) {{\n    {}\n}}", params.join(", "), renderer.text(exec.body)?.replace('\n', "\n    "));
        let (function, next) = (renderer.name(&function, c::legal), numbers.len());
        let number = *numbers.entry(function).or_insert_with_key(|function| {
            let values = values.join(", ");
            text += &format!("\n{}{OUT_OF_LINE} static void kernel{next}{function}\n\n", c::comments(schedule));
            text += &format!("void run{next}(void *const *args, int64_t first, int64_t last) {{\n");
            text += &format!("    for (int64_t task = first; task < last; task++) kernel{next}({values});\n}}\n");
            next
        });
        entries.push(format!("run{number}"));
    }
    let (includes, definitions): (Vec<&str>, Vec<&str>) =
        renderer.needs().iter().map(String::as_str).partition(|need| need.starts_with('#'));
    let head: String = includes.iter().chain(&definitions).map(|need| format!("{need}\n")).collect();
    Ok(Source { text: head + &text, commands, entries })
}
