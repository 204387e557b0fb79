//! Moves argument patterns out of the signature after a lower `#[instrument]` has read them.
//!
//! `#[instrument]` records the variables in the signature, but what a pattern there leaves to `_` or
//! `..` drops after the release. The first stage therefore keeps those patterns, and adds a second
//! attribute below `#[instrument]` that replaces each of them with one variable.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{FnArg, Ident, Meta, Pat, Result, Token, parenthesized, parse_quote};

use crate::parse::{Function, FunctionItem};
use crate::syntax::pattern::{get_plain_variable, has_unbound_part, list_bindings};
use crate::syntax::tokens::{is_ident, references_ident};

pub(super) struct Instrument {
    attribute_index: usize,
    /// The tokens of its `fields(..)` option.
    fields: TokenStream,
    /// Each replacement variable, and the pattern that `#[instrument]` reads instead.
    patterns: Vec<(Ident, Pat)>,
    /// Statements that bind the variables of those patterns by reference, for the span.
    borrow_statements: TokenStream,
}

impl Instrument {
    pub(super) fn find(function: &Function) -> Option<Self> {
        let attribute_index = function.find_attribute("instrument")?;
        let fields = match &function.item.attributes[attribute_index].meta {
            Meta::List(options) => {
                let is_not_fields = |token: &TokenTree| !is_ident(token, "fields");
                options.tokens.clone().into_iter().skip_while(is_not_fields).nth(1).into_token_stream()
            }
            Meta::Path(_) | Meta::NameValue(_) => TokenStream::new(),
        };
        Some(Self { attribute_index, fields, patterns: Vec::new(), borrow_statements: TokenStream::new() })
    }

    /// Whether `pattern` needs the second stage. An expression in `fields(..)` might not compile if
    /// its variable became a reference, so such a pattern stays in the signature.
    pub(super) fn can_defer(&self, pattern: &Pat) -> bool {
        has_unbound_part(pattern)
            && !list_bindings(pattern).iter().any(|variable| references_ident(&self.fields, variable))
    }

    pub(super) fn add_pattern(&mut self, variable: Ident, pattern: Pat, borrow_statement: TokenStream) {
        self.patterns.push((variable, pattern));
        self.borrow_statements.extend(borrow_statement);
    }

    /// Restores the patterns in the signature, and passes the final arguments to the second stage.
    pub(super) fn defer_replacement(self, function: &mut Function, support_path: &TokenStream) {
        let Self { attribute_index, patterns, borrow_statements, .. } = self;
        if patterns.is_empty() {
            return;
        }
        let inputs = &mut function.item.signature.inputs;
        let attribute = parse_quote!(#[#support_path::replace_arguments((#inputs) #borrow_statements)]);
        function.item.attributes.insert(attribute_index + 1, attribute);

        for (variable, pattern) in patterns {
            for input in inputs.iter_mut() {
                if let FnArg::Typed(argument) = input
                    && get_plain_variable(&argument.pat) == Some(&variable)
                {
                    *argument.pat = pattern.clone();
                }
            }
        }
    }
}

/// The second stage. `replacement` is the argument list in parentheses, then statements to prepend.
pub(crate) fn replace_arguments(replacement: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut item: FunctionItem = syn::parse2(item)?;
    let parse_replacement = |input: ParseStream| {
        let content;
        parenthesized!(content in input);
        Ok((content.parse_terminated(FnArg::parse, Token![,])?, input.parse::<TokenStream>()?))
    };
    let (inputs, borrow_statements) = parse_replacement.parse2(replacement)?;
    let statements = item.statements;
    item.signature.inputs = inputs;
    item.statements = quote!(#borrow_statements #statements);
    Ok(item.into_token_stream())
}
