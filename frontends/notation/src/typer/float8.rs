//! Ops on 8-bit floats. Those that only move elements work on their bits, and all others in `f32`.

use super::{Typer, Value};
use upat_engine::{DType, Group, Id, Op, Result, bail};

impl Typer {
    /// The bits of an 8-bit float; any other value as it is.
    pub(crate) fn plain_bits(&mut self, value: Id) -> Id {
        match self.graph.op(value) {
            _ if !self.graph.dtype(value).is_float8() => value,
            Op::Bitcast => self.graph.operands(value)[0],
            _ => self.with_bits(value, DType::U8),
        }
    }

    /// Takes bytes as 8-bit floats, or the other way. With any other `dtype` a value must have it already.
    pub(crate) fn with_bits(&mut self, value: Id, dtype: DType) -> Id {
        if self.graph.dtype(value) == dtype {
            return value;
        }
        self.graph.build(Op::Bitcast, &[value], Some(dtype), 0, 1).expect("both have 8 bits")
    }

    /// A cast, of any dtype to any other.
    pub fn convert(&mut self, mut value: Id, to: DType) -> Id {
        let from = self.graph.dtype(value);
        if from.is_float8() && from != to {
            let bits = self.plain_bits(value);
            value = self.graph.make(if from == DType::F8E4M3 { Op::FromE4m3 } else { Op::FromE5m2 }, &[bits]);
        }
        if from == to {
            return value;
        }
        if !to.is_float8() {
            return self.graph.cast(value, to);
        }
        // An integer that `f32` does not hold is far too large in any case.
        let float = if from == DType::F64 { value } else { self.graph.cast(value, DType::F32) };
        let bits = self.graph.make(if to == DType::F8E4M3 { Op::ToE4m3 } else { Op::ToE5m2 }, &[float]);
        self.with_bits(bits, to)
    }

    /// What `op` gives with the operands of this dtype widened, rounded once if it is a float.
    pub(crate) fn in_f32(
        &mut self,
        dtype: DType,
        operands: &[Id],
        op: impl FnOnce(&mut Self, &[Id]) -> Result<Id>,
    ) -> Result<Id> {
        let widen = |id: &Id| if self.graph.dtype(*id) == dtype { self.convert(*id, DType::F32) } else { *id };
        let wide: Vec<Id> = operands.iter().map(widen).collect();
        let result = op(self, &wide)?;
        Ok(if self.graph.dtype(result) == DType::F32 { self.convert(result, dtype) } else { result })
    }

    /// [`Typer::tensor_op`], for 8-bit floats too.
    pub(crate) fn any_tensor_op(&mut self, name: &str, args: &[Value]) -> Result<Id> {
        let mut dtypes = args.iter().flat_map(Value::nodes).map(|id| self.graph.dtype(id));
        let float8 = dtypes.find(|dtype| dtype.is_float8());
        match (Op::named(name), float8, args) {
            (Some(Op::Bitcast), _, [value, Value::Type(to)]) if to.is_float8() || float8.is_some() => {
                let value = self.typed(value, None)?;
                let from = self.graph.dtype(value);
                if self.body.is_some() || [from, *to].iter().any(|own| own.bits() != 8 || *own == DType::Bool) {
                    bail!(
                        "cannot bitcast {from} to {to}: both must be sized numbers of one width, in a tensor program"
                    );
                }
                let bits = self.plain_bits(value);
                let plain = if to.is_float8() { DType::U8 } else { *to };
                let bits = self.with_bits(bits, plain);
                Ok(self.with_bits(bits, *to))
            }
            (Some(op), Some(dtype), _) if op != Op::Iota && op != Op::Bitcast => self.on_float8(op, dtype, args),
            _ => self.tensor_op(name, args),
        }
    }

    fn on_float8(&mut self, op: Op, dtype: DType, args: &[Value]) -> Result<Id> {
        let only_moves = op.group() == Group::Movement || op == Op::Scatter;
        let mut args = args.to_vec();
        for (place, arg) in args.iter_mut().enumerate() {
            let mut prepare = |value: &Value| {
                let id = self.typed(value, Some(dtype))?;
                if self.graph.dtype(id) != dtype {
                    bail!("`{}` cannot take {dtype} and {}", op.name(), self.text(id));
                }
                Ok(Value::Node(if only_moves { self.plain_bits(id) } else { self.convert(id, DType::F32) }))
            };
            match &*arg {
                Value::List(parts) if op == Op::Concat => {
                    *arg = Value::List(parts.iter().map(prepare).collect::<Result<_>>()?)
                }
                _ if op != Op::Concat && op.info().operand(place) == Some(upat_engine::Slot::T) => *arg = prepare(arg)?,
                _ => {}
            }
        }
        let result = self.tensor_op(op.name(), &args)?;
        Ok(match self.graph.dtype(result) {
            _ if only_moves => self.with_bits(result, dtype),
            DType::F32 => self.convert(result, dtype),
            _ => result,
        })
    }
}
