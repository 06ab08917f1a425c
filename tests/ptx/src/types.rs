//! The types that instructions name, and the state spaces.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Predicate,
    Bits,
    Signed,
    Unsigned,
    Float,
    /// `bf16`
    Brain,
    /// `tf32`: an `f32` whose low 13 bits do not count.
    Tensor,
    /// `f16x2`
    FloatPair,
    /// `bf16x2`
    BrainPair,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

pub const F16: Type = Type { kind: Kind::Float, bits: 16 };
pub const BF16: Type = Type { kind: Kind::Brain, bits: 16 };
pub const F32: Type = Type { kind: Kind::Float, bits: 32 };
pub const F64: Type = Type { kind: Kind::Float, bits: 64 };
pub const S32: Type = Type { kind: Kind::Signed, bits: 32 };

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "bf16" => (Kind::Brain, 16),
            "tf32" => (Kind::Tensor, 32),
            "f16x2" => (Kind::FloatPair, 32),
            "bf16x2" => (Kind::BrainPair, 32),
            "b8" | "b16" | "b32" | "b64" => (Kind::Bits, name[1..].parse().ok()?),
            "s8" | "s16" | "s32" | "s64" => (Kind::Signed, name[1..].parse().ok()?),
            "u8" | "u16" | "u32" | "u64" => (Kind::Unsigned, name[1..].parse().ok()?),
            "f16" | "f32" | "f64" => (Kind::Float, name[1..].parse().ok()?),
            _ => return None,
        };
        Some(Type { kind, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Predicate | Kind::Bits | Kind::Signed | Kind::Unsigned)
    }

    /// The low bits of a register, extended by their sign or by zeros.
    pub fn extend(self, register: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.kind == Kind::Signed { ((register << spare) as i64 >> spare) as u64 } else { register & self.mask() }
    }

    /// The integer in a register.
    pub fn integer(self, register: u64) -> i128 {
        let extended = self.extend(register);
        if self.kind == Kind::Signed { (extended as i64).into() } else { extended.into() }
    }

    /// The bits of the integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.kind == Kind::Signed { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(least, least + i128::from(self.mask())) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn named(name: &str) -> Option<Space> {
        match name {
            "global" => Some(Space::Global),
            "const" => Some(Space::Constant),
            "shared" | "shared::cta" => Some(Space::Shared),
            "local" => Some(Space::Local),
            "param" => Some(Space::Parameter),
            _ => None,
        }
    }

    /// What `cvta` adds to an address in this space, to make a generic one.
    pub fn window(self) -> u64 {
        match self {
            Space::Generic | Space::Global => 0,
            Space::Constant => 1 << 60,
            Space::Shared => 2 << 60,
            Space::Local => 3 << 60,
            Space::Parameter => 4 << 60,
        }
    }
}
