//! Runs the statements of a tensor program: `let mut`, assignments, `for` loops and launches.

use super::{Run, Scope};
use crate::syntax::parser::{Code, Step};
use crate::typer::{Value, suggest};
use upat_engine::{Op, Result, bail};

/// A loop whose body is being read.
pub(crate) struct OpenBlock<'a> {
    /// The names that were visible before it.
    outer: Scope<'a>,
    /// The `let mut` names that it carries.
    carried: Vec<(&'a str, Value)>,
}

/// The names that are assigned in the body of a loop, with which `code` starts.
fn assigned<'a>(code: &[(Code<'a>, usize)]) -> Vec<&'a str> {
    let mut names = Vec::new();
    let mut depth = 0;
    for (step, _) in code {
        match step {
            Code::Kernel(Step::For(_) | Step::While) => depth += 1,
            Code::Kernel(Step::EndLoop) if depth == 0 => break,
            Code::Kernel(Step::EndLoop) => depth -= 1,
            Code::Kernel(Step::Assign(name, _)) if !names.contains(name) => names.push(*name),
            _ => {}
        }
    }
    names
}

impl<'a> Run<'_, 'a> {
    /// `rest` is the code after the step.
    pub(crate) fn tensor_step(
        &mut self,
        step: &Step<'a>,
        rest: &[(Code<'a>, usize)],
        stack: &mut Vec<Value>,
        scope: &mut Scope<'a>,
        blocks: &mut Vec<OpenBlock<'a>>,
    ) -> Result<()> {
        let mut pop = |count: usize| stack.split_off(stack.len() - count);
        match *step {
            Step::LetMut(name) => drop(scope.insert(name, self.typer.new_variable(pop(1).remove(0)))),
            Step::Assign(name, op) => {
                let Some(target) = scope.get(name) else {
                    bail!("unknown name `{name}`{}", suggest(name, scope.keys().copied()))
                };
                let mut value = pop(1).remove(0);
                if let Some(op) = op {
                    let old = self.typer.current(target.clone());
                    value = self.typer.elementwise(op, &[old, value])?;
                }
                self.typer.set_variable(name, target, value)?;
            }
            Step::For(name) => blocks.push(self.open_loop(name, &pop(3), &assigned(rest), scope)?),
            Step::EndLoop => {
                if !matches!(pop(1)[0], Value::Nothing) {
                    bail!("the body of a loop has no value; assign it to a `let mut` name");
                }
                let OpenBlock { outer, carried } = blocks.pop().expect("the parser matches each end with a start");
                let nexts: Vec<Value> = carried.iter().map(|own| self.typer.current(own.1.clone())).collect();
                for ((name, target), last) in carried.iter().zip(self.typer.end_tensor_loop(&nexts)?) {
                    self.typer.set_variable(name, target, Value::Node(last))?;
                }
                *scope = outer;
            }
            Step::Drop => bail!("a function ends with its result; remove this `;`"),
            Step::Element(..) | Step::Store(..) => {
                bail!("only a `kernel` function indexes arrays; a tensor has `take`, `shrink` and `scatter`")
            }
            Step::If => bail!("only a `kernel` function has `if`; a tensor has `select`"),
            _ => bail!("only a `kernel` function has `while`, `break`, `continue` and `return`"),
        }
        Ok(())
    }

    /// `range` has the start, the end and the step.
    fn open_loop(
        &mut self,
        name: &'a str,
        range: &[Value],
        assigned: &[&'a str],
        scope: &mut Scope<'a>,
    ) -> Result<OpenBlock<'a>> {
        let typer = &mut self.typer;
        let variable =
            |name: &&'a str| Some((*name, scope.get(name).filter(|own| matches!(own, Value::Mutable(_)))?.clone()));
        let carried: Vec<(&str, Value)> = assigned.iter().filter_map(variable).collect();
        let firsts: Vec<(&str, Value)> = carried.iter().map(|own| (own.0, typer.current(own.1.clone()))).collect();

        let step = typer.at_least(&range[2], 1, "a loop's step")?;
        let (counter, values) = if typer.graph.int(step) == Some(1) {
            typer.begin_loop(name, [&range[0], &range[1]], &firsts)?
        } else {
            let start = typer.size(&range[0])?;
            let names = [("start", Value::Node(start)), ("end", range[1].clone()), ("by", Value::Node(step))];
            let count = typer.formula("floordiv(end - start + by - 1, by)", names)?;
            let zero = Value::Node(typer.graph.index(0));
            let (number, values) = typer.begin_loop(name, [&zero, &count], &firsts)?;
            let distance = typer.checked(Op::Mul, &[number, step])?;
            (typer.checked(Op::Add, &[start, distance])?, values)
        };
        for ((name, target), value) in carried.iter().zip(values) {
            typer.set_variable(name, target, Value::Node(value))?;
        }
        let outer = scope.clone();
        scope.insert(name, Value::Node(counter));
        Ok(OpenBlock { outer, carried })
    }

    /// `launch(kernel, [groups], [threads], arguments..)` or `forall(kernel, count, arguments..)`.
    pub(crate) fn launch(&mut self, how: &str, args: &[Value], offset: usize) -> Result<Value> {
        let (size_count, usage) = if how == "forall" { (1, "count") } else { (2, "[groups], [threads]") };
        let Some((&Value::Kernel(number), rest)) = args.split_first().filter(|_| args.len() > size_count) else {
            bail!("`{how}` takes a `kernel` function and its sizes: `{how}(kernel, {usage}, arguments..)`");
        };
        let function = &self.module.functions[number];
        let (sizes, args) = rest.split_at(size_count);
        self.check_count(function, args.len())?;
        let args: Vec<_> =
            function.params.iter().zip(args).map(|(param, arg)| (param.name, param.dtype, arg.clone())).collect();
        let place = self.module.source.place(offset);
        let (open, args) = self.typer.begin_launch(sizes, &args, place.clone())?;
        self.typer.place_requirements(|| place.clone());
        let result = self.enter(function, args, offset)?;
        self.typer.end_launch(function.name, open, &result)
    }
}
