//! The tables that `upat!` emits, and the sets that users compose from them.

use super::{Apply, Matcher, Side};
use crate::{Graph, Id, OwnOp, Result, bail};
use std::fmt;
use std::marker::PhantomData;
use upat_ops::rule::Case;

/// How far float results may stray from the program as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Math {
    /// No fusing or skipping, and exact division.
    Strict,
    /// Keeps NaN, infinities, signed zeros and casts, but may fuse a multiply with an add and reorder a reduction.
    #[default]
    Default,
    /// Allows the algebra of real numbers.
    Fast,
}

impl std::str::FromStr for Math {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Math> {
        match name {
            "strict" => Ok(Math::Strict),
            "default" => Ok(Math::Default),
            "fast" => Ok(Math::Fast),
            _ => bail!("unknown math mode `{name}`; choose strict, default or fast"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rules,
    Explore,
    Lower,
    Spell,
    Check,
    Fact,
}

pub struct Rule {
    pub name: &'static str,
    pub text: &'static str,
    pub line: u32,
    /// The strictest mode in which it fires.
    pub math: Math,
    pub level: &'static str,
    pub overrides: bool,
    pub enabled: bool,
    pub has_rust: bool,
    pub roots: usize,
}

/// Tests a guard and builds a result.
type Applier = fn(&mut Apply) -> Option<Id>;

pub struct Set {
    pub name: &'static str,
    pub kind: Kind,
    pub file: &'static str,
    /// Whether it is one of upat's own.
    pub is_shipped: bool,
    pub whole_sums: bool,
    pub top_down: bool,
    /// Whether a rule has several roots.
    pub has_roots: bool,
    /// How many ops its deepest pattern has on one path.
    pub depth: usize,
    pub levels: &'static [(&'static str, Side)],
    pub rules: &'static [Rule],
    /// Each alternative of each rule, with its rule's number. One with several roots is followed by each root alone.
    pub cases: &'static [(usize, Applier)],
    /// The decision tree. It reports each case whose pattern matches.
    pub search: fn(&Graph, &mut Matcher),
    pub own_ops: fn() -> Vec<&'static OwnOp>,
    /// The cases of each rule as data, for the verifier.
    pub data: &'static [u8],
}

impl Set {
    pub fn decode(&self) -> Vec<Vec<Case>> {
        postcard::from_bytes(self.data).expect("the macro wrote these bytes")
    }
}

#[derive(Clone, Copy)]
pub struct RuleRef {
    pub set: &'static Set,
    pub number: usize,
}

impl PartialEq for RuleRef {
    fn eq(&self, other: &RuleRef) -> bool {
        std::ptr::eq(self.set, other.set) && self.number == other.number
    }
}

impl std::ops::Deref for RuleRef {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.set.rules[self.number]
    }
}

#[derive(Clone)]
pub(crate) struct Part {
    pub set: &'static Set,
    pub is_on: Vec<bool>,
    /// Whether its step is taken back where it undoes that of a set which does not give way.
    pub gives_way: bool,
}

/// Rules that `upat!` compiled. Sets compose with `+`; the first rule that matches wins.
///
/// `C` is the context that the set's `rust { }` blocks use.
pub struct RuleSet<C = ()> {
    pub(crate) parts: Vec<Part>,
    /// What could only be found wrong when the set was built.
    mistakes: Vec<String>,
    context: PhantomData<fn(&mut C)>,
}

impl RuleRef {
    /// The set that has only this rule.
    pub fn alone(self) -> RuleSet {
        let mut rules = RuleSet::__new(self.set);
        rules.retain(|other| other.number == self.number);
        rules
    }
}

impl<C> RuleSet<C> {
    #[doc(hidden)]
    pub fn __new(set: &'static Set) -> Self {
        let is_on = set.rules.iter().map(|rule| rule.enabled).collect();
        RuleSet { parts: vec![Part { set, is_on, gives_way: set.is_shipped }], ..RuleSet::default() }
    }

    #[doc(hidden)]
    pub fn __extend(mut self, mut parent: RuleSet<C>) -> Self {
        let set = self.parts[0].set;
        for rule in set.rules.iter().filter(|rule| rule.enabled) {
            let place = format!("{}:{}: `{}`", set.file, rule.line, rule.name);
            match (rule.overrides, parent.switch_off(rule.name)) {
                (true, false) => self.mistakes.push(format!("{place} overrides no rule of the set that it extends")),
                (false, true) => {
                    self.mistakes.push(format!("{place} is also in the set that it extends; add `override`"))
                }
                _ => {}
            }
        }
        self + parent
    }

    /// The names of the rules, in order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.rules().map(|rule| rule.set.rules[rule.number].name)
    }

    /// The set without the rule called `name`, or `set::name` where two sets use one name.
    pub fn without(mut self, name: &str) -> Result<Self> {
        if !self.switch_off(name) {
            let advice =
                crate::nearest(name, self.names()).map_or(String::new(), |near| format!("; did you mean `{near}`?"));
            bail!("there is no rule `{name}`{advice}");
        }
        Ok(self)
    }

    /// The same rules, as ones that give way to a user's.
    #[doc(hidden)]
    pub fn giving_way(mut self) -> Self {
        self.parts.iter_mut().for_each(|part| part.gives_way = true);
        self
    }

    /// The set without the rules of another.
    #[doc(hidden)]
    pub fn except(mut self, others: &RuleSet<C>) -> Self {
        self.retain(|rule| others.rules().all(|other| other != rule));
        self
    }

    /// Whether there was such a rule.
    #[doc(hidden)]
    pub fn switch_off(&mut self, name: &str) -> bool {
        let mut was_on = false;
        let (set, rule) = name.split_once("::").map_or((None, name), |(set, rule)| (Some(set), rule));
        for part in self.parts.iter_mut().filter(|part| set.is_none_or(|set| set == part.set.name)) {
            for (_, is_on) in part.set.rules.iter().zip(&mut part.is_on).filter(|(own, _)| own.name == rule) {
                was_on |= std::mem::replace(is_on, false);
            }
        }
        was_on
    }

    #[doc(hidden)]
    pub fn retain(&mut self, mut keeps: impl FnMut(RuleRef) -> bool) {
        for Part { set, is_on, .. } in &mut self.parts {
            is_on.iter_mut().enumerate().for_each(|(number, is_on)| *is_on &= keeps(RuleRef { set, number }));
        }
    }

    #[doc(hidden)]
    pub fn rules(&self) -> impl Iterator<Item = RuleRef> {
        self.parts.iter().flat_map(|Part { set, is_on, .. }| {
            (0..is_on.len()).filter(|number| is_on[*number]).map(|number| RuleRef { set, number })
        })
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        self.mistakes.first().map_or(Ok(()), |mistake| Err(crate::Error::new(mistake)))
    }

    /// Whether a rule says what release 0.1 could not, in which `matmul` and `argmax` were only their expansions.
    #[doc(hidden)]
    pub fn knows_composites(&self) -> bool {
        let has_new_term = self.parts.iter().any(|part| part.set.decode().iter().flatten().any(Case::speaks_of_shapes));
        has_new_term || self.own_ops().iter().any(|op| op.is_on_tensors())
    }

    /// The own ops that its rules name.
    #[doc(hidden)]
    pub fn own_ops(&self) -> Vec<&'static OwnOp> {
        self.parts.iter().flat_map(|part| (part.set.own_ops)()).collect()
    }

    #[doc(hidden)]
    pub fn retyped<D>(self) -> RuleSet<D> {
        RuleSet { parts: self.parts, mistakes: self.mistakes, context: PhantomData }
    }
}

impl RuleSet {
    /// The same rules, as a set that composes with those that use a context.
    pub fn with_context<C>(self) -> RuleSet<C> {
        self.retyped()
    }
}

impl<C> Default for RuleSet<C> {
    fn default() -> Self {
        RuleSet { parts: Vec::new(), mistakes: Vec::new(), context: PhantomData }
    }
}

impl<C> Clone for RuleSet<C> {
    fn clone(&self) -> Self {
        RuleSet { parts: self.parts.clone(), mistakes: self.mistakes.clone(), context: PhantomData }
    }
}

impl<C> std::ops::Add for RuleSet<C> {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self.mistakes.extend(other.mistakes);
        self
    }
}

impl<C> fmt::Debug for RuleSet<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
