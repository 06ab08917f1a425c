//! The dtypes that a tensor may have. They are narrowed only when its meaning depends on them.

use super::{Choices, Flow, only_if};
use crate::{DType, DTypes};
use upat_ops::TypeFn;
use upat_ops::rule::Class;

/// Dtypes on which each op has one meaning.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Float,
    Word,
    Index,
    Bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type(usize);

#[derive(Clone, Copy)]
enum Entry {
    Among(DTypes),
    Same(Type),
}

#[derive(Clone, Default)]
pub struct Types {
    entries: Vec<Entry>,
    /// Each type that is a function of another.
    derived: Vec<(Type, TypeFn, Type)>,
}

impl Types {
    pub(super) fn among(&mut self, dtypes: DTypes) -> Type {
        self.entries.push(Entry::Among(dtypes));
        Type(self.entries.len() - 1)
    }

    pub(super) fn any(&mut self) -> Type {
        self.among(DTypes::VALUE)
    }

    pub(super) fn of_classes(&mut self, classes: &[Class]) -> Vec<Type> {
        let types: Vec<Type> = classes.iter().map(|class| self.among(class.dtypes & DTypes::VALUE)).collect();
        for (class, ty) in classes.iter().zip(&types) {
            self.derived.extend(class.from.map(|(function, from)| (*ty, function, types[from])));
        }
        types
    }

    pub fn find(&self, ty: Type) -> Type {
        if let Entry::Same(same) = self.entries[ty.0] { self.find(same) } else { ty }
    }

    pub fn dtypes(&self, ty: Type) -> DTypes {
        match self.entries[ty.0] {
            Entry::Among(dtypes) => dtypes,
            Entry::Same(same) => self.dtypes(same),
        }
    }

    /// The function and the type from which it follows, if any.
    pub fn source(&self, ty: Type) -> Option<(TypeFn, Type)> {
        self.derived.iter().find(|row| self.find(row.0) == self.find(ty)).map(|row| (row.1, row.2))
    }

    /// Two types have one name only if they are the same.
    pub(super) fn name(&self, ty: Type) -> String {
        self.dtypes(ty).only().map_or_else(|| format!("T{}", self.find(ty).0), |dtype| dtype.to_string())
    }

    pub(super) fn limit(&mut self, ty: Type, dtypes: DTypes) -> Flow<()> {
        let left = self.dtypes(ty) & dtypes;
        let root = self.find(ty);
        self.entries[root.0] = Entry::Among(left);
        only_if(!left.is_empty())
    }

    pub(super) fn unify(&mut self, a: Type, b: Type) -> Flow<()> {
        let [a, b] = [a, b].map(|ty| self.find(ty));
        self.limit(a, self.dtypes(b))?;
        if a != b {
            self.entries[b.0] = Entry::Same(a);
        }
        Ok(())
    }

    pub(super) fn family(&mut self, ty: Type, choices: &mut Choices) -> Flow<Family> {
        let families = [
            (Family::Float, DTypes::FLOAT),
            (Family::Word, DTypes::WORD),
            (Family::Index, DType::Index.into()),
            (Family::Bool, DTypes::BOOL),
        ];
        let possible = families.into_iter().filter(|family| !(family.1 & self.dtypes(ty)).is_empty());
        let (family, dtypes) = choices.among(possible)?;
        self.limit(ty, dtypes).map(|()| family)
    }
}
