//! Spans, and searches in raw tokens.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::Ident;
use syn::ext::IdentExt;

/// Returns a span whose errors point at `location`, and which lints treat as generated code.
pub(crate) fn make_generated_span(location: Span) -> Span {
    Span::call_site().located_at(location)
}

/// Returns `tokens` with their errors reported at `location`. Name resolution is unchanged.
pub(crate) fn respan_tokens(tokens: impl ToTokens, location: Span) -> TokenStream {
    let respan = |mut token: TokenTree| {
        token.set_span(token.span().located_at(location));
        token
    };
    tokens.into_token_stream().into_iter().map(respan).collect()
}

/// Whether any token outside a group's delimiters, at any depth, satisfies `predicate`.
pub(crate) fn contains_token(tokens: &TokenStream, predicate: &impl Fn(&TokenTree) -> bool) -> bool {
    tokens.clone().into_iter().any(|token| match &token {
        TokenTree::Group(group) => contains_token(&group.stream(), predicate),
        _ => predicate(&token),
    })
}

pub(crate) fn is_ident(token: &TokenTree, name: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == name)
}

pub(crate) fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// Whether `variable` occurs in `tokens`, as an identifier or as a placeholder in a string.
pub(crate) fn references_ident(tokens: &TokenStream, variable: &Ident) -> bool {
    contains_token(tokens, &|token| match token {
        TokenTree::Ident(ident) => ident == variable,
        TokenTree::Literal(literal) => {
            let text = literal.to_string();
            let mut names = text.split('{').skip(1).filter_map(|rest| rest.split(['}', '.', ':']).next());
            names.any(|name| variable == name || variable.unraw() == name)
        }
        TokenTree::Group(_) | TokenTree::Punct(_) => false,
    })
}
