//! Merges the tests of a set's patterns into one decision tree, and emits it as small functions.

use crate::plan::{Bound, Factor, Head, Literal, Test};
use proc_macro2::{Literal as Number, TokenStream};
use quote::{format_ident, quote};
use std::collections::HashMap;

/// The most tests that one function holds, roughly. rustc's time grows faster than a function's size.
const FUNCTION_SIZE: usize = 48;

#[derive(Default)]
pub struct Tree {
    branches: Vec<(Test, Tree)>,
    places: HashMap<Test, usize>,
}

impl Tree {
    pub fn insert(&mut self, tests: Vec<Test>) {
        let mut tree = self;
        for test in tests {
            let place = *tree.places.entry(test.clone()).or_insert(tree.branches.len());
            if place == tree.branches.len() {
                tree.branches.push((test, Tree::default()));
            }
            tree = &mut tree.branches[place].1;
        }
    }

    /// The function `search` and those that it calls.
    pub fn emit(&self, paths: &[TokenStream]) -> TokenStream {
        let mut emitter = Emitter { paths, functions: Vec::new() };
        let (body, functions) = (emitter.tree(self).0, emitter.functions);
        quote!(fn search(g: &p::Graph, m: &mut p::Matcher) { #body } #(#functions)*)
    }
}

/// Code, and the number of tests in it.
type Code = (TokenStream, usize);

struct Emitter<'a> {
    paths: &'a [TokenStream],
    functions: Vec<TokenStream>,
}

pub fn op_path(op: upat_ops::Op) -> TokenStream {
    let name = format_ident!("{op:?}");
    quote!(p::Op::#name)
}

pub fn literal(value: Literal) -> TokenStream {
    match value {
        Literal::Int(value) => quote!(p::Number::Int(#value)),
        Literal::Float(bits) => quote!(p::Number::Float(f64::from_bits(#bits))),
        Literal::Bool(value) => quote!(p::Number::Bool(#value)),
    }
}

fn bound_path(bound: &Bound) -> TokenStream {
    match bound {
        Bound::In(register) => quote!(p::Bound::In(#register)),
        Bound::Rest(sum, sign) => quote!(p::Bound::Rest(#sum, #sign)),
        Bound::Operands(node, before, after) => quote!(p::Bound::Operands(#node, #before, #after)),
    }
}

impl Emitter<'_> {
    fn function(&mut self, (body, _): Code) -> Code {
        let name = format_ident!("search{}", self.functions.len());
        self.functions.push(quote!(#[inline(never)] fn #name(g: &p::Graph, m: &mut p::Matcher) { #body }));
        (quote!(#name(g, m);), 1)
    }

    /// The parts one after another, moved into functions as far as they are too many for one.
    fn join(&mut self, parts: Vec<Code>) -> Code {
        let mut chunks: Vec<Code> = vec![Code::default()];
        for (code, size) in parts {
            if chunks.last().is_some_and(|chunk| chunk.1 > 0 && chunk.1 + size > FUNCTION_SIZE) {
                chunks.push(Code::default());
            }
            let chunk = chunks.last_mut().expect("there is a first chunk");
            chunk.0.extend(code);
            chunk.1 += size;
        }
        if chunks.len() == 1 && chunks[0].1 <= FUNCTION_SIZE {
            return chunks.remove(0);
        }
        let calls = chunks.into_iter().map(|chunk| self.function(chunk)).collect();
        self.join(calls)
    }

    fn tree(&mut self, tree: &Tree) -> Code {
        let mut parts = Vec::new();
        // The branches that ask for an op in one register share a loop and a `match`.
        let mut switches = Vec::new();
        for (test, below) in &tree.branches {
            let (body, size) = self.tree(below);
            let code = (self.test(test, body), size + 1);
            let Test::Node { of, head: Head::Op(op), .. } = test else {
                parts.push(code);
                continue;
            };
            entry::<_, Vec<Code>>(entry(&mut switches, *of), *op).push(code);
        }
        for (of, arms) in switches {
            let (ops, mut bodies): (Vec<_>, Vec<_>) = arms.into_iter().map(|(op, codes)| (op_path(op), codes)).unzip();
            let is_large = bodies.iter().flatten().map(|code| code.1).sum::<usize>() > FUNCTION_SIZE;
            let bodies: Vec<Code> = bodies.drain(..).map(|codes| self.arm(codes, is_large)).collect();
            let size = bodies.iter().map(|body| body.1).sum::<usize>().min(FUNCTION_SIZE);
            let bodies = bodies.into_iter().map(|body| body.0);
            parts.push((
                quote!(for (id, n) in g.members(m.id(#of)) { match n.op { #(#ops => { #bodies })* _ => {} } }),
                size,
            ));
        }
        self.join(parts)
    }

    fn arm(&mut self, codes: Vec<Code>, is_large: bool) -> Code {
        let size = codes.iter().map(|code| code.1).sum();
        let body: TokenStream = codes.into_iter().map(|code| code.0).collect();
        if !is_large || size < 4 {
            return (body, size);
        }
        let name = format_ident!("search{}", self.functions.len());
        let signature = quote!(fn #name(g: &p::Graph, m: &mut p::Matcher, id: p::Id, n: &p::Node));
        self.functions.push(quote!(#[inline(never)] #signature { #body }));
        (quote!(#name(g, m, id, n);), 1)
    }

    fn test(&self, test: &Test, body: TokenStream) -> TokenStream {
        let factor = |factor: &Factor| match factor {
            Factor::Is(value) => quote!(p::Factor::Is(#value)),
            Factor::Into(register, sign) => quote!(p::Factor::Into(#register, #sign)),
        };
        let condition = match test {
            Test::Node { of, head, into, count, exactly } => {
                let enter = quote!(m.enter(id, n, #into, #count, #exactly));
                let is_head = match head {
                    Head::Op(_) => return quote!(if #enter { #body }),
                    Head::Own(number) => {
                        let path = &self.paths[*number];
                        quote!(g.is_own(n, &#path))
                    }
                    Head::Elementwise => quote!(n.op.is_elementwise()),
                    Head::Sum => quote!(n.is_sum()),
                };
                return quote!(for (id, n) in g.members(m.id(#of)) { if #is_head && #enter { #body } });
            }
            Test::Sizes { of, into, count, exactly } => quote!(m.sizes(g, #of, #into, #count, #exactly)),
            Test::Last { list, before, into, count } => quote!(m.last(g, #list, #before, #into, #count)),
            Test::Unbroadcast { of, into } => {
                return quote!(for source in g.unbroadcast(m.id(#of)) { m.put(#into, source); #body });
            }
            Test::Broadcasts(node, values) => quote!(m.broadcasts(g, #node, &[#(#values),*])),
            Test::SameOperands(a, b) => {
                let [a, b] = [a, b].map(bound_path);
                quote!(m.same_operands(g, [#a, #b]))
            }
            Test::Swap(first) => return quote!(for _ in 0..m.orders(#first) { #body m.swap(#first); }),
            Test::Constant { of, into } => quote!(m.constant(g, #of, #into)),
            Test::Literal(of, value) => {
                let value = literal(*value);
                quote!(m.literal(g, #of, #value))
            }
            Test::Same(a, b) => quote!(m.same(#a, #b)),
            Test::Types(of, dtypes) => {
                let dtypes = Number::u32_unsuffixed(dtypes.0);
                quote!(m.types(g, #of, #dtypes))
            }
            Test::SameType(a, b) => quote!(m.same_type(g, #a, #b)),
            Test::Lanes(of, count) => quote!(g.lanes(m.id(#of)) == #count),
            Test::CountLanes { of, into } => return quote!(m.count_lanes(g, #of, #into); #body),
            Test::Open { of, into } => quote!(m.open(g, #of, #into)),
            Test::Pick { sum, into, factor: by } => {
                let (by, into) = (factor(by), into.map_or(quote!(None), |into| quote!(Some(#into))));
                return quote!(for term in m.terms(#sum) { if m.pick(#sum, term, #into, #by) { #body m.undo(); } });
            }
            Test::Take { sum, value, sign, factor: by } => {
                let (by, sign) = (factor(by), sign.map_or(quote!(None), |sign| quote!(Some(#sign))));
                return quote!(if m.take(g, #sum, #value, #sign, #by) { #body m.undo(); });
            }
            Test::Left(sum, any) => quote!(m.any_left(#sum) == #any),
            Test::Found { case, kept, bound, in_sums } => {
                let kept = kept.map_or(quote!(None), |kept| quote!(Some(#kept)));
                let bound = bound.iter().map(bound_path);
                return quote!(m.found(#case, #in_sums, #kept, &[#(#bound),*]););
            }
        };
        quote!(if #condition { #body })
    }
}

/// The value under `key` in a short list that keeps its order.
fn entry<K: PartialEq, V: Default>(list: &mut Vec<(K, V)>, key: K) -> &mut V {
    let place = list.iter().position(|known| known.0 == key).unwrap_or_else(|| {
        list.push((key, V::default()));
        list.len() - 1
    });
    &mut list[place].1
}
