//! Emits the code for lists and loops.

use super::Emitter;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Result;
use upat_ops::Op;
use upat_ops::rule::{Func, Kind, Need, Term};

impl Emitter<'_> {
    /// What the pattern's `name..` matched, as a `Vec<Id>`.
    pub(super) fn spread(&mut self, name: &str) -> TokenStream {
        let slot = self.slot(Need::Operands(name.into()));
        self.local(quote!(cx.operands(#slot)))
    }

    /// The items of a list, as a `Vec<Id>`.
    pub(super) fn items(&mut self, list: &Term) -> Result<TokenStream> {
        let items = match &list.kind {
            Kind::Name(name) if self.case.pattern.any(&|part| part.kind == Kind::Spread(name.clone())) => {
                return Ok(self.spread(name));
            }
            Kind::Op(Op::List) => self.operands(&list.args).map(|operands| quote!(<[p::Id]>::to_vec(#operands)))?,
            Kind::Shape => self.value(&list.args[0]).map(|value| quote!(cx.graph().dims(#value).to_vec()))?,
            Kind::Operands(op) => {
                let op = crate::tree::op_path(*op);
                self.value(&list.args[0]).map(|value| quote!(cx.operands_of(#op, #value)?))?
            }
            Kind::Reindex => {
                let lists = list.args.iter().map(|list| self.items(list)).collect::<Result<Vec<_>>>()?;
                quote!(cx.graph().reindex(#(&#lists),*)?)
            }
            Kind::Slice => {
                let items = self.items(&list.args[0])?;
                let start = self.number(&list.args[1])?;
                let end = self.number(&list.args[2])?;
                quote!(cx.slice(&#items, #start, #end)?)
            }
            _ => self.value(list).map(|value| quote!(cx.items(#value)?))?,
        };
        Ok(self.local(items))
    }

    /// Operands, as a `&[Id]`.
    pub(super) fn operands(&mut self, args: &[Term]) -> Result<TokenStream> {
        if !args.iter().any(Term::is_several) {
            // Own ops come first, since a literal beside one takes its type.
            let mut order: Vec<usize> = (0..args.len()).collect();
            order.sort_by_key(|place| !args[*place].any(&|term| matches!(term.kind, Kind::Own(_))));
            let mut values = vec![TokenStream::new(); args.len()];
            for place in order {
                values[place] = self.value(&args[place])?;
            }
            return Ok(quote!(&[#(#values),*]));
        }
        let mut steps = Vec::new();
        for arg in args {
            steps.push(self.block(|this| match &arg.kind {
                Kind::Spread(name) => {
                    let items = this.spread(name);
                    Ok(quote!(list.extend(#items)))
                }
                Kind::Splice => this.items(&arg.args[0]).map(|items| quote!(list.extend(#items))),
                Kind::Each(_) => this.each(arg, |this, body| this.value(body).map(|value| quote!(list.push(#value)))),
                _ => this.value(arg).map(|value| quote!(list.push(#value))),
            })?);
        }
        let list = self.local(quote!({ let mut list = Vec::new(); #(#steps;)* list }));
        Ok(quote!(&#list))
    }

    /// A `for` statement. `step` emits what it does with the loop's body.
    fn each(&mut self, each: &Term, step: impl FnOnce(&mut Self, &Term) -> Result<TokenStream>) -> Result<TokenStream> {
        let Kind::Each(name) = &each.kind else { unreachable!("inference has checked that it is a loop") };
        let source = &each.args[1];
        let items = match source.kind {
            Kind::Range => {
                let start = self.number(&source.args[0])?;
                self.number(&source.args[1]).map(|end| quote!(cx.range(#start, #end)?))?
            }
            _ => self.items(source)?,
        };
        self.count += 1;
        let item = format_ident!("item{}", self.count);
        self.locals.insert(name.clone(), quote!(#item));
        let body = self.block(|this| {
            if let Some(condition) = each.args.get(2) {
                let condition = this.number(condition)?;
                this.code.extend(quote!(if !cx.decide(#condition)? { continue; }));
            }
            step(this, &each.args[0])
        })?;
        Ok(quote!(for #item in #items { #body; }))
    }

    pub(super) fn fold(&mut self, name: &str, first: &Term, each: &Term) -> Result<TokenStream> {
        let first = self.value(first)?;
        self.count += 1;
        let total = format_ident!("total{}", self.count);
        self.locals.insert(name.into(), quote!(#total));
        let body =
            self.block(|this| this.each(each, |this, next| this.value(next).map(|next| quote!(#total = #next))))?;
        Ok(quote!({ let mut #total = #first; #body; #total }))
    }

    /// A function of the guards' language that reads lists, as a `Number`.
    pub(super) fn of_lists(&mut self, function: Func, args: &[Term]) -> Result<TokenStream> {
        match function {
            Func::Len => {
                let lists = args.iter().map(|list| self.items(list)).collect::<Result<Vec<_>>>()?;
                Ok(quote!(p::Number::common_length(&[#(#lists.len()),*])))
            }
            Func::Position => {
                let items = self.items(&args[0])?;
                self.value(&args[1]).map(|wanted| quote!(cx.position(&#items, #wanted)))
            }
            _ => {
                let decides = function == Func::Any;
                let step = |this: &mut Self, condition: &Term| {
                    let next = this.number(condition)?;
                    Ok(
                        quote!({ verdict = verdict.then(#decides, #next); if verdict == p::Number::Bool(#decides) { break; } }),
                    )
                };
                let body = self.block(|this| this.each(&args[0], step))?;
                Ok(quote!({ let mut verdict = p::Number::Bool(!#decides); #body; verdict }))
            }
        }
    }
}
