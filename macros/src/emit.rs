//! Emits the function for each set, with its static tables, and the static for each own op.

use crate::items::{File, OwnOp, Rule, Set, SetKind};
use crate::lints::Lints;
use crate::tree::Tree;
use crate::{apply, cases, plan};
use proc_macro2::{Literal, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Result};
use upat_ops::rule::{Case, Kind, Need, Term};

/// The size of the matcher's register file.
const REGISTERS: usize = 128;

pub fn file(engine: &TokenStream, mut file: File) -> TokenStream {
    let (mut errors, mut code) = (std::mem::take(&mut file.errors), TokenStream::new());
    for set in &file.sets {
        let (Set { head, name, .. }, (tables, _)) = (set, tables(&file, set, &mut errors));
        if set.kind == SetKind::Fact {
            code.extend(quote! {
                #[allow(warnings, clippy::all, clippy::pedantic)]
                #head static #name: #engine::Fact = { use #engine::__private as p; #tables #engine::Fact::__new(&SET) };
            });
            continue;
        }
        let context = set.context.as_ref().map_or(quote!(()), |context| context.1.clone());
        let parent = set.extends.iter();
        code.extend(quote! {
            #head fn #name() -> #engine::RuleSet<#context> {
                #[allow(warnings, clippy::all, clippy::pedantic)]
                let set = { use #engine::__private as p; #tables &SET };
                #engine::RuleSet::__new(set) #(.__extend(#parent()))*
            }
        });
    }
    for op in &file.ops {
        code.extend(own_op(engine, &file, op, &mut errors));
    }
    code.extend(errors.iter().map(Error::to_compile_error));
    code
}

fn own_op(engine: &TokenStream, file: &File, op: &OwnOp, errors: &mut Vec<Error>) -> TokenStream {
    let (Set { head, name, .. }, params) = (&op.expansion, &op.params);
    let shape = op.shape.as_ref().map_or(quote!(None), |set| {
        let (tables, _) = tables(file, set, errors);
        quote!(Some({ #tables &SET }))
    });
    let (tables, _) = tables(file, &op.expansion, errors);
    let cases = cases::cases(file, &op.expansion.rules[0], op.expansion.kind);
    let signature = cases.iter().flatten().flat_map(|case| {
        let call = case.pattern.core();
        call.args.iter().chain([call]).map(|term| {
            let (class, dtypes) = (term.class, case.classes[term.class].dtypes.0);
            let from = case.classes[class].from.map_or(quote!(None), |(function, from)| {
                let function = format_ident!("{function:?}");
                quote!(Some((p::TypeFn::#function, #from)))
            });
            quote!(p::OwnSlot { class: #class, dtypes: p::DTypes(#dtypes), from: #from })
        })
    });
    let evaluate = op.evaluation.as_ref().map_or(quote!(None), |body| {
        let (places, body) = (0..params.len(), body.stream());
        quote!(Some(|operands| { #(let #params = operands[#places];)* p::Number::from({ #body }) }))
    });
    let text = name.to_string();
    quote! {
        #[allow(warnings, clippy::all, clippy::pedantic)]
        #head static #name: #engine::OwnOp = {
            use #engine::__private as p;
            #tables
            #engine::OwnOp::__new(#text, &[#(#signature),*], &SET, #shape, #evaluate)
        };
    }
}

/// The items that make up `static SET`, and the cases of each rule that has no mistake.
fn tables(file: &File, set: &Set, errors: &mut Vec<Error>) -> (TokenStream, Vec<Vec<Case>>) {
    let mut compiler = Compiler { file, set, tree: Tree::default(), items: TokenStream::new(), cases: Vec::new() };
    let (mut lints, mut rules, mut data) = (Lints::new(file, set), Vec::new(), Vec::new());
    for rule in &set.rules {
        let compiled = cases::cases(file, rule, set.kind).and_then(|mut cases| {
            lints.check(rule, &cases)?;
            compiler.rule(rule, rules.len(), &mut cases).map(|()| cases)
        });
        match compiled {
            Ok(cases) => {
                rules.push(describe(rule, &cases));
                data.push(cases);
            }
            Err(error) => errors.push(error),
        }
    }
    let Compiler { tree, items, cases, .. } = compiler;
    let search = tree.emit(&file.terms.paths);
    let name = set.part_of.clone().unwrap_or_else(|| set.name.to_string());
    let kind = format_ident!("{}", format!("{:?}", set.kind));
    let (Set { whole_sums, top_down, .. }, paths) = (set, &file.terms.paths);
    let levels = set.levels.iter().map(|(name, side)| quote!((#name, p::Side::#side)));
    let is_shipped = file.is_shipped;
    let is_proved = !matches!(set.kind, SetKind::Spell | SetKind::Check | SetKind::Fact);
    let has_roots = data.iter().flatten().any(|case| case.roots().len() > 1);
    let depth = data.iter().flatten().map(|case| case.pattern.depth()).max().unwrap_or(0);
    let bytes = postcard::to_allocvec(if is_proved { &data[..] } else { &[] }).expect("cases serialise");
    let bytes = Literal::byte_string(&bytes);
    let tables = quote! {
        #search
        #items
        static SET: p::Set = p::Set {
            name: #name,
            kind: p::Kind::#kind,
            file: file!(),
            is_shipped: #is_shipped,
            whole_sums: #whole_sums,
            top_down: #top_down,
            has_roots: #has_roots,
            depth: #depth,
            levels: &[#(#levels),*],
            rules: &[#(#rules),*],
            cases: &[#(#cases),*],
            search,
            own_ops: || vec![#(&#paths),*],
            data: #bytes,
        };
    };
    (tables, data)
}

fn describe(rule: &Rule, cases: &[Case]) -> TokenStream {
    let Rule { text, overrides, cfg, .. } = rule;
    let (name, line) = (rule.name.to_string(), rule.name.span().unwrap().line() as u32);
    let math = format_ident!("{}", ["Strict", "Default", "Fast"][rule.math]);
    let level = rule.spelling.as_ref().map_or("", |spelling| &spelling.level);
    let enabled = if cfg.is_empty() { quote!(true) } else { quote!(cfg!(all(#(#cfg),*))) };
    let has_rust = cases.iter().any(Case::has_rust);
    let roots = cases.iter().map(|case| case.roots().len()).max().unwrap_or(1);
    quote!(p::Rule {
        name: #name, text: #text, line: #line, math: p::Math::#math,
        level: #level, overrides: #overrides, enabled: #enabled, has_rust: #has_rust, roots: #roots,
    })
}

struct Compiler<'a> {
    file: &'a File,
    set: &'a Set,
    tree: Tree,
    items: TokenStream,
    /// The rows of the table of cases.
    cases: Vec<TokenStream>,
}

impl Compiler<'_> {
    fn rule(&mut self, rule: &Rule, number: usize, cases: &mut [Case]) -> Result<()> {
        if cases.iter().any(|case| case.roots().len() != cases[0].roots().len()) {
            return Err(Error::new(rule.name.span(), "each alternative of a rule must have as many roots"));
        }
        let bodies = cases.iter().map(|case| apply::emit(self.file, self.set, rule, case));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        for (case, (body, needs)) in cases.iter_mut().zip(bodies) {
            self.case(rule, number, case, body, &needs)?;
            case.slots = needs;
            self.check_own_ops(case);
            // Each of several roots is also matched by itself, so that the driver can find those that go together.
            for (place, root) in case.roots().iter().enumerate().filter(|_| case.roots().len() > 1) {
                let (body, needs) = apply::emit_key(case, place);
                self.case(rule, number, &Case { pattern: root.clone(), ..case.clone() }, body, &needs)?;
            }
        }
        Ok(())
    }

    fn case(&mut self, rule: &Rule, number: usize, case: &Case, body: TokenStream, needs: &[Need]) -> Result<()> {
        let has_one_root = rule.pattern.kind != Kind::Roots;
        let finds_terms =
            matches!(self.set.kind, SetKind::Rules | SetKind::Explore) && has_one_root && plan::has_sum(case);
        for in_sums in [false, true].into_iter().filter(|in_sums| finds_terms || !in_sums) {
            let (tests, used) = plan::plan(case, self.cases.len(), needs, self.set.kind != SetKind::Spell, in_sums);
            if used > REGISTERS {
                return Err(Error::new(rule.name.span(), "this pattern is too large; split the rule"));
            }
            self.tree.insert(tests);
        }
        let name = format_ident!("apply{}", self.cases.len());
        let cfg = &rule.cfg;
        let signature = quote!(fn #name(cx: &mut p::Apply) -> Option<p::Id>);
        self.items.extend(match cfg.is_empty() {
            true => quote!(#signature { #body }),
            false => {
                quote!(#[cfg(all(#(#cfg),*))] #signature { #body } #[cfg(not(all(#(#cfg),*)))] #signature { None })
            }
        });
        self.cases.push(quote!((#number, #name)));
        Ok(())
    }

    /// Only rustc can look up another crate's op, so it checks the types, on the author's token.
    fn check_own_ops(&mut self, case: &Case) {
        for root in case.terms() {
            root.walk(&mut |term| {
                let Kind::Own(number) = term.kind else { return };
                let path = &self.file.terms.paths[number];
                let is_declared_here = self.file.ops.iter().any(|op| std::ptr::eq(&op.expansion, self.set));
                if !is_declared_here && !term.args.iter().any(Term::is_several) {
                    let dtypes = term.args.iter().chain([term]).map(|term| case.classes[term.class].dtypes.0);
                    let span = Span::call_site()
                        .located_at(self.file.terms.spans.get(term.at as usize).map_or(path.span(), |at| *at));
                    let message = "this op does not take operands of this number or type";
                    self.items.extend(
                        quote_spanned!(span=> const _: () = assert!(#path.__accepts(&[#(#dtypes),*]), #message);),
                    );
                }
            });
        }
    }
}
