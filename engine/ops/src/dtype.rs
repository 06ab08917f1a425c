//! Element types, sets of them, and functions from one to another.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::{BitAnd, BitOr};

/// The type of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// A mathematical integer with known bounds; `i64` in buffers and files.
    Index,
    /// An 8-bit float with 3 bits of fraction and no infinities. Programs compute on it in `f32`.
    F8E4M3,
    /// An 8-bit float with 2 bits of fraction.
    F8E5M2,
    /// The type of statements and lists.
    #[doc(hidden)]
    Void,
}

use DType::*;

const TABLE: [(DType, &str, u32); 17] = [
    (Bool, "bool", 8),
    (I8, "i8", 8),
    (I16, "i16", 16),
    (I32, "i32", 32),
    (I64, "i64", 64),
    (U8, "u8", 8),
    (U16, "u16", 16),
    (U32, "u32", 32),
    (U64, "u64", 64),
    (F16, "f16", 16),
    (BF16, "bf16", 16),
    (F32, "f32", 32),
    (F64, "f64", 64),
    (Index, "index", 64),
    (F8E4M3, "f8e4m3", 8),
    (F8E5M2, "f8e5m2", 8),
    (Void, "void", 0),
];

impl DType {
    /// The name in the notation.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// The dtype with this name in the notation.
    pub fn named(name: &str) -> Option<DType> {
        DTypes::STORED.iter().find(|dtype| dtype.name() == name)
    }

    /// The width in memory, in bits.
    #[inline]
    pub const fn bits(self) -> u32 {
        TABLE[self as usize].2
    }

    /// The width in memory, in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    /// Whether this is one of the four float types of 16 bits or more.
    #[inline]
    pub const fn is_float(self) -> bool {
        DTypes::FLOAT.has(self)
    }

    /// Whether this is one of the two 8-bit float types.
    #[doc(hidden)]
    #[inline]
    pub const fn is_float8(self) -> bool {
        matches!(self, F8E4M3 | F8E5M2)
    }

    /// Whether this is a float type of any width.
    #[doc(hidden)]
    #[inline]
    pub const fn is_real(self) -> bool {
        self.is_float() || self.is_float8()
    }

    /// Whether this is a sized integer or `index`.
    #[inline]
    pub const fn is_int(self) -> bool {
        DTypes::INT.has(self)
    }

    /// Whether this is an integer type with negative values.
    #[inline]
    pub const fn is_signed(self) -> bool {
        DTypes::SIGNED.has(self) || matches!(self, Index)
    }

    /// The least and greatest value that an integer or `bool` can have in memory.
    #[doc(hidden)]
    #[inline]
    pub const fn limits(self) -> (i128, i128) {
        match self {
            Bool => (0, 1),
            _ if self.is_signed() => (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }

    /// The value of this integer type that has the low bits of `value`.
    #[doc(hidden)]
    #[inline]
    pub const fn wrap(self, value: i128) -> i128 {
        let spare = 128 - self.bits();
        if self.is_signed() { value << spare >> spare } else { ((value as u128) << spare >> spare) as i128 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DTypes(pub u32);

impl DTypes {
    pub const BOOL: Self = Self::of(&[Bool]);
    pub const SIGNED: Self = Self::of(&[I8, I16, I32, I64]);
    pub const UNSIGNED: Self = Self::of(&[U8, U16, U32, U64]);
    pub const FLOAT: Self = Self::of(&[F16, BF16, F32, F64]);
    pub const INT: Self = Self(Self::SIGNED.0 | Self::UNSIGNED.0 | Self::of(&[Index]).0);
    /// The integers that have a width.
    pub const WORD: Self = Self(Self::SIGNED.0 | Self::UNSIGNED.0);
    pub const BITS: Self = Self(Self::INT.0 | Self::BOOL.0);
    pub const NUMBER: Self = Self(Self::INT.0 | Self::FLOAT.0);
    /// The types that have a bit pattern of their own.
    pub const SIZED: Self = Self(Self::SIGNED.0 | Self::UNSIGNED.0 | Self::FLOAT.0);
    pub const VALUE: Self = Self(Self::NUMBER.0 | Self::BOOL.0);
    /// What a buffer can hold. Ops see an 8-bit float only as its bits.
    pub const STORED: Self = Self(Self::VALUE.0 | Self::of(&[F8E4M3, F8E5M2]).0);
    pub const U64: Self = Self::of(&[U64]);
    pub const ANY: Self = Self(Self::VALUE.0 | Self::of(&[Void]).0);

    const FAMILIES: [(&str, Self); 4] =
        [("int", Self::INT), ("signed", Self::SIGNED), ("unsigned", Self::UNSIGNED), ("float", Self::FLOAT)];

    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// The set that a type limit names: a dtype or a family.
    pub fn named(name: &str) -> Option<Self> {
        let family = Self::FAMILIES.iter().find(|family| family.0 == name).map(|family| family.1);
        family.or_else(|| DType::named(name).filter(|dtype| !dtype.is_float8()).map(Self::from))
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::FAMILIES.iter().map(|family| family.0).chain(Self::VALUE.iter().map(DType::name))
    }

    #[inline]
    pub const fn has(self, dtype: DType) -> bool {
        self.0 >> dtype as u32 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn within(self, other: Self) -> bool {
        self & other == self
    }

    pub fn iter(self) -> impl Iterator<Item = DType> + Clone {
        TABLE.iter().map(|row| row.0).filter(move |dtype| self.has(*dtype))
    }

    /// The member of a set of one.
    pub fn only(self) -> Option<DType> {
        (self.0.count_ones() == 1).then(|| TABLE[self.0.trailing_zeros() as usize].0)
    }
}

impl From<DType> for DTypes {
    fn from(dtype: DType) -> Self {
        Self(1 << dtype as u32)
    }
}

impl FromIterator<DType> for DTypes {
    fn from_iter<I: IntoIterator<Item = DType>>(dtypes: I) -> Self {
        dtypes.into_iter().fold(Self(0), |set, dtype| set | dtype.into())
    }
}

impl BitAnd for DTypes {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for DTypes {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for DTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if Self::VALUE.within(*self) {
            return f.write_str("any type");
        }
        let (mut left, mut names) = (*self, Vec::new());
        for (name, family) in Self::FAMILIES {
            if family.within(left) {
                left.0 &= !family.0;
                names.push(name);
            }
        }
        names.extend(left.iter().map(DType::name));
        f.write_str(&names.join(" or "))
    }
}

/// A function from a dtype to a dtype, as rules may write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TypeFn {
    Wider,
    Narrower,
    Signed,
    Unsigned,
}

impl TypeFn {
    pub const ALL: [(&str, TypeFn); 4] =
        [("wider", Self::Wider), ("narrower", Self::Narrower), ("signed", Self::Signed), ("unsigned", Self::Unsigned)];

    pub fn apply(self, dtype: DType) -> Option<DType> {
        let family = [DTypes::SIGNED, DTypes::UNSIGNED, DTypes::FLOAT].into_iter().find(|set| set.has(dtype))?;
        let (family, bits) = match self {
            Self::Wider => (family, dtype.bits() * 2),
            Self::Narrower => (family, dtype.bits() / 2),
            Self::Signed => (DTypes::SIGNED, dtype.bits()),
            Self::Unsigned => (DTypes::UNSIGNED, dtype.bits()),
        };
        family.iter().find(|found| found.bits() == bits)
    }
}
