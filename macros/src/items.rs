//! Parses what `upat!` holds: sets of rules, helpers and own ops.

use crate::template::{self, Hole, Part, Spelling};
use crate::terms::{Terms, is_upper, unknown};
use crate::tokens::Cursor;
use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::quote;
use syn::{Error, Result};
use upat_ops::Op;
use upat_ops::rule::{Kind, Term};

#[derive(Default)]
pub struct File {
    /// Whether its rules are among upat's own.
    pub is_shipped: bool,
    pub terms: Terms,
    pub sets: Vec<Set>,
    pub helpers: Vec<Helper>,
    pub ops: Vec<OwnOp>,
    /// The name of each `fact` set, and the term that asks it.
    pub facts: Vec<(String, Kind)>,
    pub errors: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetKind {
    Rules,
    Explore,
    Lower,
    Spell,
    Check,
    Fact,
}

#[derive(Clone)]
pub struct Set {
    /// The attributes and visibility of the function that is made.
    pub head: TokenStream,
    pub kind: SetKind,
    pub name: Ident,
    /// The set under whose name its rules are known, if that is another.
    pub part_of: Option<String>,
    pub context: Option<(Ident, TokenStream)>,
    pub extends: Option<TokenStream>,
    pub whole_sums: bool,
    pub top_down: bool,
    /// Each level's name and side, the tightest first.
    pub levels: Vec<(String, Ident)>,
    pub rules: Vec<Rule>,
}

#[derive(Clone)]
pub struct Rule {
    pub name: Ident,
    pub text: String,
    /// 0 for an exact rule, 1 for `default` and 2 for `fast`.
    pub math: usize,
    pub cfg: Vec<TokenStream>,
    pub overrides: bool,
    pub two_way: bool,
    pub pattern: Term,
    pub result: Term,
    pub guard: Option<Term>,
    pub spelling: Option<Spelling>,
}

pub struct Helper {
    pub name: String,
    pub params: Vec<String>,
    pub body: Term,
}

pub struct OwnOp {
    pub params: Vec<Ident>,
    /// A `lower` set of one rule, the op's default expansion.
    pub expansion: Set,
    /// Of an op on tensors, a set of one rule that takes the list of its operands to the list of its sizes.
    pub shape: Option<Set>,
    pub evaluation: Option<Group>,
}

pub fn parse(stream: TokenStream, is_shipped: bool) -> File {
    let mut file = File { is_shipped, ..File::default() };
    let mut input = Cursor::new(stream, Span::call_site());
    while !input.is_done() {
        if let Err(error) = file.item(&mut input) {
            file.errors.push(error);
            break;
        }
    }
    file
}

fn attributes(input: &mut Cursor) -> Result<Vec<Group>> {
    let mut found = Vec::new();
    while input.eat("#") {
        found.push(input.group(Delimiter::Bracket).map_or_else(|| input.error("expected `[`"), Ok)?);
    }
    Ok(found)
}

impl File {
    fn item(&mut self, input: &mut Cursor) -> Result<()> {
        let mut attributes = attributes(input)?;
        let mut flag = |name: &str| attributes.extract_if(.., |group| group.stream().to_string() == name).count() > 0;
        let (whole_sums, top_down) = (flag("whole_sums"), flag("top_down"));
        let part_of =
            attributes.extract_if(.., |group| Cursor::inside(group).text(0) == "part_of").last().map(|group| {
                let mut attribute = Cursor::inside(&group);
                attribute.place += 1;
                Cursor::inside(&attribute.expect_group(Delimiter::Parenthesis)?).word("a set's name")
            });
        let part_of = part_of.transpose()?.map(|name| name.to_string());
        let start = input.place;
        if input.eat("pub") {
            input.group(Delimiter::Parenthesis);
        }
        let visibility = input.since(start);
        let word = input.word("`rules`, `explore`, `lower`, `spell`, `check`, `fact`, `op` or `fn`")?;
        let kind = match word.to_string().as_str() {
            "fn" => return self.helper(input),
            "rules" => SetKind::Rules,
            "explore" => SetKind::Explore,
            "lower" | "op" => SetKind::Lower,
            "spell" => SetKind::Spell,
            "check" => SetKind::Check,
            "fact" => SetKind::Fact,
            other => {
                let kinds = ["rules", "explore", "lower", "spell", "check", "fact", "op", "fn"];
                return Err(unknown(other, word.span(), "kind of set", kinds));
            }
        };
        let (head, name) = (quote!(#(# #attributes)* #visibility), input.word("a name")?);
        let (context, extends, levels, rules) = Default::default();
        let mut set = Set { head, kind, name, part_of, context, extends, whole_sums, top_down, levels, rules };
        if word == "op" {
            return self.own_op(input, set);
        }
        if kind == SetKind::Fact {
            let name = &set.name;
            self.facts.push((name.to_string(), self.terms.fact(quote!(#name))));
            if !input.is_group(0, Delimiter::Brace) {
                return input.error("expected `{`");
            }
        }
        if let Some(group) = input.group(Delimiter::Parenthesis) {
            let mut inner = Cursor::inside(&group);
            let name = inner.word("a name for the context")?;
            inner.expect(":")?;
            set.context = Some((name, group.stream().into_iter().skip(2).collect()));
        }
        if input.eat("extends") {
            let start = input.place;
            while !input.is_done() && !input.is_group(0, Delimiter::Brace) {
                input.place += 1;
            }
            set.extends = Some(input.since(start));
        }
        let mut body = Cursor::inside(&input.expect_group(Delimiter::Brace)?);
        while !body.is_done() {
            if let Err(error) = self.entry(&mut body, &mut set) {
                self.errors.push(error);
                while !body.is_done() && !body.eat(";") {
                    body.place += 1;
                }
            }
        }
        self.sets.push(set);
        Ok(())
    }

    fn helper(&mut self, input: &mut Cursor) -> Result<()> {
        let name = input.word("a name")?;
        let is_reserved = Op::named(&name.to_string()).is_some_and(|op| !op.can_be_hidden());
        if is_reserved || self.helpers.iter().any(|helper| name == helper.name) {
            return Err(Error::new(name.span(), format!("`{name}` already names an op or a helper")));
        }
        let mut params = Cursor::inside(&input.expect_group(Delimiter::Parenthesis)?);
        let params = params.separated(|input| Ok(input.word("a name")?.to_string()))?;
        let body = self.terms.block(&mut Cursor::inside(&input.expect_group(Delimiter::Brace)?))?;
        self.helpers.push(Helper { name: name.to_string(), params, body });
        Ok(())
    }

    /// `(x: T @ float) -> T { expansion } rust { evaluation }`, with shapes if it is not elementwise.
    fn own_op(&mut self, input: &mut Cursor, mut expansion: Set) -> Result<()> {
        let start = input.place - 1;
        let name = expansion.name.clone();
        let mut params = Vec::new();
        let operands = Cursor::inside(&input.expect_group(Delimiter::Parenthesis)?).separated(|input| {
            let param = input.word("a name")?;
            input.expect(":")?;
            let text = param.to_string();
            let kind = if is_upper(&text) { Kind::Constant(text) } else { Kind::Name(text) };
            let value = Term::new(kind, vec![], self.terms.mark(param.span()));
            params.push(param);
            self.terms.typed(value, input)
        })?;
        input.expect("->")?;
        let at = self.terms.mark(input.span());
        let limit = self.terms.limit(input)?;
        let sizes = if input.is_group(0, Delimiter::Bracket) { Some(self.terms.term(input)?) } else { None };
        if sizes.is_none() && operands.iter().any(|operand| operand.any(&|term| term.kind == Kind::Shaped)) {
            return Err(self
                .terms
                .error(at, "an operand has a shape, so the result needs one too, as in `-> f32[m, n]`"));
        }
        let body = self.terms.block(&mut Cursor::inside(&input.expect_group(Delimiter::Brace)?))?;
        let limited = |term: Term| Term::new(Kind::Limit(limit.clone()), vec![term], at);
        let rule = Rule {
            pattern: limited(Term::new(self.terms.own(quote!(#name)), operands.clone(), at)),
            result: limited(body),
            name,
            text: input.source_since(start),
            math: 0,
            cfg: Vec::new(),
            overrides: false,
            two_way: false,
            guard: None,
            spelling: None,
        };
        let pattern = Term::new(Kind::Op(Op::List), operands, at);
        let shape =
            sizes.map(|result| Set { rules: vec![Rule { pattern, result, ..rule.clone() }], ..expansion.clone() });
        expansion.rules.push(rule);
        if shape.is_some() && input.text(0) == "rust" {
            return input.error("an op on tensors is evaluated by its expansion");
        }
        let evaluation = if input.eat("rust") { Some(input.expect_group(Delimiter::Brace)?) } else { None };
        self.ops.push(OwnOp { params, expansion, shape, evaluation });
        Ok(())
    }

    /// A rule, a helper, or a `spell` set's levels.
    fn entry(&mut self, input: &mut Cursor, set: &mut Set) -> Result<()> {
        let attributes = attributes(input)?;
        if input.eat("fn") {
            return self.helper(input);
        }
        if set.kind == SetKind::Spell && input.text(1) != ":" && input.eat("levels") {
            while set.levels.is_empty() || input.eat(",") {
                let side = ["left", "right"].iter().position(|side| input.eat(side));
                let side = Ident::new(side.map_or("Neither", |side| ["Left", "Right"][side]), Span::call_site());
                set.levels.push((input.word("a level's name")?.to_string(), side));
            }
            return input.expect(";");
        }
        let (math, cfg) = rule_attributes(&attributes)?;
        let (start, overrides) = (input.place, input.eat("override"));
        if overrides && set.extends.is_none() {
            input.place = start;
            return input.error("`override` needs a set that `extends` another");
        }
        let name = input.word("a rule's name")?;
        input.expect(":")?;
        let at = self.terms.mark(input.span());
        let pattern = match set.kind == SetKind::Spell && input.eat("type") {
            true => {
                Term::new(Kind::Limit(self.terms.limit(input)?), vec![Term::new(Kind::Op(Op::Type), vec![], at)], at)
            }
            false => self.terms.term(input)?,
        };
        if input.text(0) == "<=>" && set.kind != SetKind::Explore {
            return input.error("a two-way rule would loop here; put it in an `explore` set");
        }
        let two_way = input.eat("<=>");
        if !two_way {
            input.expect("=>")?;
        }
        let (result, spelling) = match set.kind {
            SetKind::Spell | SetKind::Check => {
                let levels = set.levels.iter().map(|level| level.0.as_str()).collect();
                let context =
                    template::Context { is_check: set.kind == SetKind::Check, levels, extends: set.extends.is_some() };
                let (holes, spelling) = template::parse(&mut self.terms, input, &context, &pattern)?;
                (Term::new(Kind::Text, holes, at), Some(spelling))
            }
            SetKind::Fact => {
                let value = Term::new(Kind::Exact, vec![self.terms.guard(input)?], at);
                let spelling = Spelling { level: String::new(), parts: vec![Part::Hole(Hole::Free)] };
                (Term::new(Kind::Text, vec![value], at), Some(spelling))
            }
            _ => (self.terms.term(input)?, None),
        };
        let guard = if input.eat("if") { Some(self.terms.guard(input)?) } else { None };
        let text = input.source_since(start);
        input.expect(";")?;
        set.rules.push(Rule { name, text, math, cfg, overrides, two_way, pattern, result, guard, spelling });
        Ok(())
    }
}

fn rule_attributes(attributes: &[Group]) -> Result<(usize, Vec<TokenStream>)> {
    let (mut math, mut cfg) = (0, Vec::new());
    for attribute in attributes {
        let mut input = Cursor::inside(attribute);
        let word = input.word("an attribute")?;
        match word.to_string().as_str() {
            "doc" => {}
            "cfg" => cfg.push(input.expect_group(Delimiter::Parenthesis)?.stream()),
            "math" => {
                let mode = Cursor::inside(&input.expect_group(Delimiter::Parenthesis)?);
                let found = ["strict", "default", "fast"].iter().position(|name| *name == mode.text(0));
                math = found.map_or_else(|| mode.error("expected `default` or `fast`"), Ok)?;
            }
            other => return Err(unknown(other, word.span(), "attribute", ["math", "cfg"])),
        }
    }
    Ok((math, cfg))
}
