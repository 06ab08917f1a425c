//! Checks and builds scans, scatters and sorts, and notes the results that take over an argument's buffer.

use super::{Typer, Value};
use upat_engine::print::excerpt;
use upat_engine::{DType, Id, Op, Overwrite, Result, Role, bail};

impl Typer {
    /// `args` are those after `x`, of which the last is the axis.
    pub(crate) fn ordered(&mut self, op: Op, x: Id, args: &[Value]) -> Result<Id> {
        let dtype = self.graph.dtype(x);
        if !op.info().dtypes.has(dtype) {
            bail!("`{}` takes {}, not {dtype}; cast first, as in `i32(..)`", op.name(), op.info().dtypes);
        }
        let place = self.axis(&args[args.len() - 1], x)?;
        let axis = self.graph.index(place as i64);
        match args {
            [indices, updates, _] => self.scatter(op, x, indices, updates, axis),
            [count, _] => {
                let count = self.at_least(count, 0, "`k`")?;
                self.require(count, Op::Le, self.graph.dims(x)[place], |this| {
                    format!(
                        "cannot take the top {} along axis {place} of {}",
                        excerpt(&this.graph, count),
                        this.text(x)
                    )
                })?;
                Ok(self.graph.make(op, &[x, count, axis]))
            }
            _ => Ok(self.graph.make(op, &[x, axis])),
        }
    }

    fn scatter(&mut self, op: Op, x: Id, indices: &Value, updates: &Value, axis: Id) -> Result<Id> {
        let indices = self.typed(indices, Some(DType::Index))?;
        let Some(taken) = self.graph.apply(Op::Take, &[x, indices, axis]) else {
            bail!("`{}` needs integer indices, not {}", op.name(), self.text(indices));
        };
        let updates = self.typed(updates, Some(self.graph.dtype(x)))?;
        let failure = |this: &Self| {
            format!("`{}` needs updates of {}, but is given {}", op.name(), this.text(taken), this.text(updates))
        };
        let wanted = self.graph.dims(taken).to_vec();
        let given = self.graph.dims(updates).to_vec();
        if self.graph.dtype(updates) != self.graph.dtype(x) || given.len() > wanted.len() {
            bail!("{}", failure(self));
        }
        for (own, size) in given.iter().rev().zip(wanted.iter().rev()) {
            if self.graph.int(*own) != Some(1) {
                self.equate(*own, *size, failure)?;
            }
        }
        self.limit_size(taken)?;
        let updates = self.expand(updates, &wanted);
        Ok(self.graph.make(op, &[x, indices, updates, axis]))
    }

    /// `value`, which must be a result, and is then written where the argument for `param` lies.
    pub(crate) fn overwrite(&mut self, param: &Value, value: &Value) -> Result<Value> {
        let param = self.typed(param, None)?;
        let role = (self.graph.op(param) == Op::Var).then(|| self.graph.variable(param).role);
        let Some(Role::Param(number)) = role.filter(|_| !self.graph.dims(param).is_empty()) else {
            bail!("only a parameter that is a tensor, and no constant, can be overwritten");
        };
        let name = self.graph.variable(param).name.clone();
        if self.overwrites.iter().any(|known| known.0 == number) {
            bail!("`{name}` is overwritten twice");
        }
        let value = self.typed_as(value, param, &name)?;
        self.overwrites.push((number, value));
        Ok(Value::Node(value))
    }

    /// Gives each overwritten parameter one of the results.
    pub(crate) fn overwritten(&self, results: &[Id]) -> Result<Vec<Overwrite>> {
        let mut found = Vec::<Overwrite>::new();
        for &(param, value) in &self.overwrites {
            let is_free = |result: &usize| results[*result] == value && found.iter().all(|own| own.result != *result);
            let Some(result) = (0..results.len()).find(is_free) else {
                bail!("what overwrites `{}` must be one of the results", self.graph.variable(self.params[param]).name);
            };
            found.push(Overwrite { param, result });
        }
        Ok(found)
    }
}
