//! Lists, and the constant tensors that lists of literals stand for.

use super::sizes::MOST_RANK;
use super::{Form, Typer, Value};
use std::rc::Rc;
use std::sync::Arc;
use upat_engine::{Constant, DType, Facts, Id, Number, Result, Role, Type, bail, eval};

const MOST_ELEMENTS: usize = 1 << 24;

/// A tensor literal that has no type yet.
#[derive(Default)]
pub(crate) struct Table {
    shape: Vec<usize>,
    numbers: Vec<Number>,
    /// That of an element which has one, such as `true` or `f16(1)`.
    dtype: Option<DType>,
    /// Whether an element is a quotient of integers.
    divides: bool,
}

fn is_list(value: &Value) -> bool {
    matches!(value, Value::List(_))
}

impl Typer {
    /// Lists nest two deep, as the pairs of `pad` do. What lies deeper can only be a tensor literal, and becomes one.
    pub fn list(&mut self, mut items: Vec<Value>) -> Result<Value> {
        for item in &mut items {
            match item {
                Value::Tuple(_) => bail!("a list holds only values, or lists of values"),
                Value::List(inner) if inner.iter().any(is_list) => *item = self.untyped_table(self.table(item)?),
                _ => {}
            }
        }
        Ok(Value::List(items.into()))
    }

    /// A list as a tensor literal; any other value as it is.
    pub(crate) fn tabled(&mut self, value: &Value) -> Result<Value> {
        if !is_list(value) {
            return Ok(value.clone());
        }
        let table = self.table(value)?;
        match table.dtype {
            Some(dtype) => self.typed_table(&table, dtype).map(Value::Node),
            None => Ok(self.untyped_table(table)),
        }
    }

    fn untyped_table(&mut self, table: Rc<Table>) -> Value {
        let is_float = table.numbers.iter().any(|number| matches!(number, Number::Float(_)));
        let divides = table.divides;
        self.untyped(Form::Table(table), is_float, divides)
    }

    fn table(&self, value: &Value) -> Result<Rc<Table>> {
        if self.body.is_some() {
            bail!("expected a value, found a list");
        }
        let scalar =
            |number, dtype, divides| Ok(Rc::new(Table { shape: Vec::new(), numbers: vec![number], dtype, divides }));
        let items = match value {
            Value::List(items) => Some(items),
            Value::Untyped(number) => match &self.untyped[*number].form {
                Form::Literal(literal) => return scalar(*literal, None, self.untyped[*number].divides),
                Form::Table(table) => return Ok(table.clone()),
                Form::Op(..) => None,
            },
            Value::Node(id) => match self.graph.number(*id) {
                Some(number) if self.graph.dims(*id).is_empty() => {
                    return scalar(number, Some(self.graph.dtype(*id)), false);
                }
                _ => None,
            },
            _ => None,
        };
        let Some(items) = items else { bail!("a tensor literal holds only literals; `concat` joins other values") };
        let mut table = Table::default();
        for (place, item) in items.iter().enumerate() {
            let row = self.table(item)?;
            if place > 0 && row.shape != table.shape {
                bail!(
                    "the rows of a tensor literal must have one shape, and these have {:?} and {:?}",
                    table.shape,
                    row.shape
                );
            }
            if let Some((first, other)) = table.dtype.zip(row.dtype).filter(|pair| pair.0 != pair.1) {
                bail!("a tensor literal cannot hold both {first} and {other}");
            }
            if table.numbers.len() + row.numbers.len() > MOST_ELEMENTS || row.shape.len() == MOST_RANK {
                bail!(
                    "a tensor literal has at most {MOST_ELEMENTS} elements and {MOST_RANK} axes; use a `const` parameter"
                );
            }
            table.shape.clone_from(&row.shape);
            table.numbers.extend(&row.numbers);
            table.dtype = table.dtype.or(row.dtype);
            table.divides |= row.divides;
        }
        table.shape.insert(0, items.len());
        Ok(Rc::new(table))
    }

    pub(crate) fn typed_table(&mut self, table: &Table, dtype: DType) -> Result<Id> {
        let dtype = table.dtype.unwrap_or(dtype);
        let mut bytes = vec![0; table.numbers.len() * dtype.bytes()];
        for (at, number) in table.numbers.iter().enumerate() {
            eval::write(dtype, &mut bytes, at, super::bits_of(*number, dtype)?);
        }
        Ok(self.tensor_literal(dtype, &table.shape, bytes))
    }

    /// The tensor with these elements. Equal literals are one value.
    pub fn tensor_literal(&mut self, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Id {
        let dims: Vec<Id> = shape.iter().map(|size| self.graph.index(*size as i64)).collect();
        let ty = Type { dtype, lanes: 1, shape: self.graph.shape(&dims) };
        let elements: Vec<u64> = (0..bytes.len() / dtype.bytes()).map(|at| eval::read(dtype, &bytes, at)).collect();
        let first = elements.first().copied().unwrap_or(0);
        if elements.iter().all(|bits| *bits == first) {
            return self.graph.bits(ty, first);
        }
        let graph = &mut self.graph;
        *self.literals.entry((ty, bytes)).or_insert_with_key(|(_, bytes)| {
            let values = || elements.iter().map(|bits| eval::to_int(dtype, *bits));
            let facts = match values().min().zip(values().max()) {
                Some((lo, hi)) if dtype.is_int() => Facts::between(lo, hi),
                _ => Facts::stored(dtype),
            };
            let variable = graph.declare("table", ty, Role::Constant(graph.constants().len()), facts);
            graph.add_constant(Constant { variable, elements: Some(Arc::new(bytes.clone())), is_literal: true });
            variable
        })
    }
}
