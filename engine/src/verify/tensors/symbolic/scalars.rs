//! What elementwise ops mean.
//!
//! An integer with a width is a polynomial that equals it modulo its type's size, and is wrapped only where that
//! matters. A truth is any integer, and holds if that is positive. A float is a real, or else a code: an integer that
//! is negated when the float is, and of which each other op is only some function.

use super::super::algebra::{Atom, Function, Poly, by_cases};
use super::{Family, Flow, Reader, Type, sizes, unsupported};
use crate::{DType, DTypes, Number, Op, eval};
use num_traits::ToPrimitive;

/// The greatest power of `exp` that is written as one.
const MOST_POWER: i32 = 8;

/// An op on mathematical integers, if it is arithmetic.
pub fn on_integers(op: Op, operands: &[Poly]) -> Option<Poly> {
    let truncated = |a: &Poly, b: &Poly| match a.is_natural() && b.is_natural() {
        true => a.floor_div(b),
        false => a.abs().quotient(&b.abs()) * a.sign() * b.sign(),
    };
    let power =
        |count: &Poly| count.as_int().filter(|count| (0..63).contains(count)).map(|count| Poly::from(1 << count));
    Some(match (op, operands) {
        (Op::Add, [a, b]) => a + b,
        (Op::Sub, [a, b]) => a - b,
        (Op::Mul, [a, b]) => a * b,
        (Op::Neg, [a]) => -a,
        (Op::Abs, [a]) => a.abs(),
        (Op::Max, [a, b]) => a.greater(b),
        (Op::Min, [a, b]) => a.lesser(b),
        (Op::Div, [a, b]) => truncated(a, b),
        (Op::Rem, [a, b]) => a - b * truncated(a, b),
        (Op::FloorDiv, [a, b]) => a.floor_div(b),
        (Op::FloorMod, [a, b]) => a - b * a.floor_div(b),
        (Op::Shl, [a, b]) => a * power(b)?,
        (Op::Shr, [a, b]) => a.quotient(&power(b)?),
        _ => return None,
    })
}

fn on_truths(op: Op, a: &Poly, b: &Poly) -> Poly {
    match op {
        Op::Not => a.not(),
        Op::And => a * b,
        Op::Or => a.select(&1.into(), b),
        _ => a.select(&b.not(), b),
    }
}

fn code(value: f64) -> Poly {
    ((i128::from(value.abs().to_bits()) + 1) * if value.is_sign_negative() { -1 } else { 1 }).into()
}

fn decoded(code: i128) -> f64 {
    f64::from_bits((code.abs() - 1) as u64).copysign(code as f64)
}

/// `exp` of a sum is a product.
fn exp(exponent: &Poly) -> Poly {
    let factor = |(monomial, coefficient): (&Vec<_>, &num_rational::BigRational)| {
        let power = coefficient.to_i32().filter(|power| coefficient.is_integer() && power.abs() <= MOST_POWER);
        let term = Poly::term(monomial.clone(), coefficient.clone());
        let power = power.unwrap_or(if term.leads_with_minus() { -1 } else { 1 });
        let base = term * Poly::from(i128::from(power)).power(-1);
        match base.as_call_of(Op::Log.name()) {
            Some(args) => args[0].power(power),
            None => Function::real(Function::EXP).of(&[base]).power(power),
        }
    };
    by_cases(std::slice::from_ref(exponent), &|args| args[0].terms().map(factor).product())
}

impl Reader<'_> {
    pub(super) fn zero(&mut self, ty: Type) -> Flow<Poly> {
        self.literal(Number::Int(0), ty)
    }

    pub(super) fn literal(&mut self, number: Number, ty: Type) -> Flow<Poly> {
        let value = number.as_f64();
        match (self.found.family(ty)?, number) {
            (Family::Float, Number::Int(whole)) => self.computed(whole.into(), ty),
            (Family::Float, _) if self.found.meaning.is_over_reals => {
                Poly::decimal(value).map_or_else(|| unsupported(format!("`{number}` as a real")), Ok)
            }
            (Family::Float, _) if value.is_infinite() => {
                let op = if value < 0.0 { Op::ReduceMax } else { Op::ReduceMin };
                self.reduction(op, ty, |_, _| Ok(0.into()), &[0.into()])
            }
            (Family::Float, _) => Ok(code(value)),
            _ => Ok(number.as_int().unwrap_or(value as i128).into()),
        }
    }

    /// A number of the guards' language, as a value of this type.
    pub(super) fn computed(&mut self, value: Poly, ty: Type) -> Flow<Poly> {
        if self.found.family(ty)? != Family::Float || self.found.meaning.is_over_reals {
            return Ok(value);
        }
        let cast = Function::named(format!("integer as {}", self.found.types.name(ty)));
        Ok(by_cases(&[value], &|args| match args[0].as_int() {
            Some(whole) if whole.abs() < 1 << f64::MANTISSA_DIGITS => code(whole as f64),
            _ => cast.of(args),
        }))
    }

    /// The number that an element stands for: an integer wrapped to its type, or a truth as 0 or 1.
    pub(super) fn exact(&mut self, element: &Poly, ty: Type) -> Flow<Poly> {
        Ok(match self.found.family(ty)? {
            Family::Bool if element.lies_below(&2.into()) => element.clone(),
            Family::Bool => element.is_positive(),
            // Each function gives a value of its own type.
            Family::Word => {
                by_cases(std::slice::from_ref(element), &|args| match args[0].as_atom().map(|atom| &**atom) {
                    Some(Atom::Apply(..)) => args[0].clone(),
                    _ => self.wrapped(&args[0], ty),
                })
            }
            _ => element.clone(),
        })
    }

    /// The least and the greatest value, if the type is one integer with a width.
    pub(super) fn limits(&self, ty: Type) -> Vec<Poly> {
        let word = self.found.types.dtypes(ty).only().filter(|dtype| DTypes::WORD.has(*dtype));
        word.iter().flat_map(|dtype| [dtype.limits().0.into(), dtype.limits().1.into()]).collect()
    }

    fn wrapped(&self, value: &Poly, ty: Type) -> Poly {
        let name = format!("{} {}", Function::WRAP, self.found.types.name(ty));
        let wrap = Function { bounds: self.limits(ty), ..Function::named(name) };
        by_cases(std::slice::from_ref(value), &|args| match args[0].as_int() {
            Some(whole) if self.found.types.dtypes(ty).iter().all(|dtype| dtype.wrap(whole) == whole) => whole.into(),
            _ => wrap.of(args),
        })
    }

    /// `from` is the type of the first operand.
    pub(super) fn elementwise(&mut self, op: Op, elements: &[Poly], from: Type, to: Type) -> Flow<Poly> {
        if (Op::Within..=Op::FarCos).contains(&op) {
            return unsupported(format!("`{}` on tensors", op.name()));
        }
        let family = self.found.family(from)?;
        let is_ring = matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Neg);
        let has_codes = family == Family::Float && !self.found.meaning.is_over_reals;
        if let Some(value) = (is_ring && !has_codes).then(|| on_integers(op, elements)).flatten() {
            return Ok(value);
        }
        let operands = elements.iter().map(|element| self.exact(element, from)).collect::<Flow<Vec<_>>>()?;
        let a = &operands[0];
        let b = &operands[operands.len() - 1];
        match (op, family) {
            (Op::Rounded, _) => Ok(a.clone()),
            (Op::Cast, _) => self.cast(a, from, to),
            (Op::Max | Op::Min, _) => self.extreme(op, &operands, from),
            _ if has_codes => self.on_codes(op, &operands, from, to),
            (Op::Lt | Op::Le | Op::Eq | Op::Ne, _) => Ok(sizes::compare(op, a, b)),
            (_, Family::Bool) => Ok(on_truths(op, a, b)),
            (_, Family::Float) => self.on_reals(op, &operands, from, to),
            (_, Family::Index) => {
                on_integers(op, &operands).map_or_else(|| self.some_function(op, &operands, from, to), Ok)
            }
            _ => self.some_function(op, &operands, from, to),
        }
    }

    fn cast(&mut self, value: &Poly, from: Type, to: Type) -> Flow<Poly> {
        let families = (self.found.family(from)?, self.found.family(to)?);
        let [sources, targets] = [from, to].map(|ty| self.found.types.dtypes(ty));
        let holds = |source: DType, target: DType| {
            target.limits().0 <= source.limits().0 && source.limits().1 <= target.limits().1
        };
        let always_fits = || sources.iter().all(|source| targets.iter().all(|target| holds(source, target)));
        match families {
            _ if self.found.types.find(from) == self.found.types.find(to) => Ok(value.clone()),
            (Family::Float, Family::Float) if self.found.meaning.is_over_reals => Ok(value.clone()),
            (Family::Float, _) => self.some_function(Op::Cast, std::slice::from_ref(value), from, to),
            (_, Family::Float) => self.computed(value.clone(), to),
            (_, Family::Bool) => Ok(value.is_zero().not()),
            (Family::Word | Family::Bool, _) if always_fits() => Ok(value.clone()),
            (Family::Index, Family::Index) => Ok(value.clone()),
            (_, Family::Index) => {
                // Only a `u64` may be too large.
                let is_large = self.found.choices.among([false, true])?;
                self.found.types.limit(
                    from,
                    if is_large {
                        DType::U64.into()
                    } else {
                        sources.iter().filter(|own| *own != DType::U64).collect()
                    },
                )?;
                Ok(if is_large { self.wrapped(value, to) } else { value.clone() })
            }
            _ => Ok(self.wrapped(value, to)),
        }
    }

    fn on_codes(&mut self, op: Op, operands: &[Poly], from: Type, to: Type) -> Flow<Poly> {
        match (op, operands) {
            (Op::Neg, [a]) => Ok(-a),
            (Op::Sub, [a, b]) => self.some_function(Op::Add, &[a.clone(), -b], from, to),
            (Op::Ne, _) => self.some_function(Op::Eq, operands, from, to).map(|equal| equal.is_positive().not()),
            _ => self.some_function(op, operands, from, to),
        }
    }

    /// The product in a `matmul`, which for a 16-bit float is not rounded to its type.
    pub(super) fn term_of_product(&mut self, factors: &[Poly], ty: Type) -> Flow<Poly> {
        let halves = DTypes::of(&[DType::F16, DType::BF16]);
        if self.found.family(ty)? != Family::Float
            || self.found.meaning.is_over_reals
            || (self.found.types.dtypes(ty) & halves).is_empty()
        {
            return self.elementwise(Op::Mul, factors, ty, ty);
        }
        let product =
            Function { commutes: true, ..Function::named(format!("product of {}", self.found.types.name(ty))) };
        Ok(by_cases(factors, &|factors| without_signs(factors, |sizes| product.of(sizes))))
    }

    fn on_reals(&mut self, op: Op, operands: &[Poly], from: Type, to: Type) -> Flow<Poly> {
        let a = &operands[0];
        let root = || Function::real(Function::SQRT).of(operands);
        Ok(match (op, operands) {
            (Op::Abs, _) => a.abs(),
            (Op::Fma, [_, b, c]) => a * b + c,
            (Op::Div, [_, b]) => {
                // A product is 0 only if a factor is.
                match b.as_term().filter(|term| !term.0.iter().any(|factor| factor.0.is_truth())) {
                    Some((factors, _)) => {
                        let factors = factors.iter().filter(|factor| !factor.0.is_call_of(Function::EXP));
                        factors.for_each(|factor| self.need(Poly::from(factor.0.clone()).is_zero().not()));
                    }
                    None => self.need(b.is_zero().not()),
                }
                a * b.power(-1)
            }
            (Op::Sqrt, _) => {
                self.need(Poly::from(0).is_at_most(a));
                root()
            }
            (Op::Rsqrt, _) => {
                self.need(a.is_positive());
                root().power(-1)
            }
            (Op::Exp, _) => exp(a),
            (Op::Log, _) => {
                self.need(a.is_positive());
                let log = Function::real(op.name());
                by_cases(operands, &|args| {
                    args[0].as_call_of(Function::EXP).map_or_else(|| log.of(args), |inner| inner[0].clone())
                })
            }
            (Op::Bitcast, _) => return unsupported("the bits of a real"),
            _ => {
                if matches!(op, Op::Rem | Op::Log2 | Op::Log1p | Op::Tan | Op::Asin | Op::Acos | Op::Pow) {
                    self.need(Function::named(format!("domain of {}", op.name())).of(operands).is_positive());
                }
                self.some_function(op, operands, from, to)?
            }
        })
    }

    /// An op of which no more is known than its symmetries, and its value on constants.
    fn some_function(&mut self, op: Op, operands: &[Poly], from: Type, to: Type) -> Flow<Poly> {
        let has_codes = self.found.family(from)? == Family::Float && !self.found.meaning.is_over_reals;
        self.found.family(to)?;
        let name = format!("{} from {} to {}", op.name(), self.found.types.name(from), self.found.types.name(to));
        let function = Function { commutes: op.commutes(), ..self.function(name, to)? };
        let apply = |args: &[Poly]| self.folded(op, args, from, to).unwrap_or_else(|| function.of(args));
        let without = |args: &[Poly], neutral: f64| match args {
            [value, other] if *other == code(neutral) => value.clone(),
            [other, value] if *other == code(neutral) && op.commutes() => value.clone(),
            _ => apply(args),
        };
        Ok(by_cases(operands, &|args| match op {
            Op::Mul | Op::Div if has_codes => without_signs(args, |sizes| without(sizes, 1.0)),
            Op::Add if has_codes => without(args, -0.0),
            Op::Abs if has_codes && args[0].leads_with_minus() => apply(&[-&args[0]]),
            _ => apply(args),
        }))
    }

    /// The value of an op on constants, if it is the same at each dtype. Of reals it is taken only from 0 to 0 or 1.
    fn folded(&self, op: Op, args: &[Poly], from: Type, to: Type) -> Option<Poly> {
        let args: Vec<i128> = args.iter().map(Poly::as_int).collect::<Option<_>>()?;
        let is_over_reals = self.found.meaning.is_over_reals;
        let at = |(from, to): (DType, DType)| {
            let bits = |arg: &i128| match from.is_float() {
                true if is_over_reals => (*arg == 0).then_some(0),
                true => Number::Float(decoded(*arg)).to_bits(from),
                false => Number::Int(*arg).to_bits(from),
            };
            let bits: Vec<u64> = args.iter().map(bits).collect::<Option<_>>()?;
            (op != Op::Bitcast).then_some(())?;
            match Number::from_bits(to, eval::scalar(op, to, from, &bits)?) {
                Number::Float(value) if is_over_reals => [0.0, 1.0].contains(&value).then(|| (value as i128).into()),
                Number::Float(value) => value.is_finite().then(|| code(value)),
                other => Some(other.as_int().unwrap_or(other.holds().into()).into()),
            }
        };
        let [sources, targets] = [from, to].map(|ty| self.found.types.dtypes(ty));
        let is_same = self.found.types.find(from) == self.found.types.find(to);
        let pairs = sources.iter().flat_map(|from| targets.iter().map(move |to| (from, to)));
        let mut values = pairs.filter(|(from, to)| !is_same || from == to).map(at);
        let first = values.next()?;
        first.clone().filter(|_| values.all(|value| value == first))
    }
}

/// A function of codes that is negated when an argument is.
fn without_signs(args: &[Poly], function: impl Fn(&[Poly]) -> Poly) -> Poly {
    let sign = |arg: &Poly| Poly::from(if arg.leads_with_minus() { -1 } else { 1 });
    function(&args.iter().map(|arg| arg * sign(arg)).collect::<Vec<_>>()) * args.iter().map(sign).product::<Poly>()
}
