//! An opcode's modifiers. Each is taken as it is understood, and one that is left is an error.

use crate::Result;
use crate::types::{Space, Type};

pub struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Opcode<'a> {
        let mut parts = text.split('.');
        Opcode { name: parts.next().unwrap_or(text), modifiers: parts.collect() }
    }

    /// Takes the first modifier to which `meaning` gives one.
    pub fn take<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let place = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(place))
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take(|modifier| choices.contains(&modifier).then_some(modifier))
    }

    pub fn has(&mut self, modifier: &str) -> bool {
        self.one_of(&[modifier]).is_some()
    }

    pub fn demand(&mut self, modifiers: &[&str]) -> Result<()> {
        match modifiers.iter().find(|modifier| !self.has(modifier)) {
            Some(missing) => Err(format!("it needs `.{missing}`")),
            None => Ok(()),
        }
    }

    /// Takes those that change nothing where one thread runs at a time and there is no cache.
    pub fn ignore(&mut self, modifiers: &[&str]) {
        self.modifiers.retain(|modifier| !modifiers.contains(modifier));
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.take(Type::named).ok_or("it needs a type".into())
    }

    pub fn space(&mut self) -> Space {
        self.take(Space::named).unwrap_or(Space::Generic)
    }

    pub fn finish(&self) -> Result<()> {
        match self.modifiers.first() {
            Some(left) => Err(format!("the interpreter does not know `.{left}` here")),
            None => Ok(()),
        }
    }
}
