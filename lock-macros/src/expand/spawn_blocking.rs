//! Makes the closure of each `spawn_blocking(..)` in the body keep the lock until it ends.
//!
//! Cancelling the body does not stop such a closure. The search is over tokens, so that it covers
//! macro invocations and tolerates an incomplete body. It cannot resolve names, so the generated code
//! selects by type whether to wrap the argument: see `blocking_argument` in `lock-core`.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, Token};

use crate::syntax::expression::strip_invisible_groups;
use crate::syntax::tokens::{contains_token, is_ident, is_punct};

/// Macros whose input is data, not code to run.
const QUOTING_MACROS: [&str; 4] = ["stringify", "quote", "quote_spanned", "parse_quote"];

/// The index of the closure among a call's arguments, counted from the end. This is the same in
/// method syntax and in path syntax, where the receiver is the first argument.
const CLOSURE_INDEX_BY_FUNCTION: [(&str, usize); 2] = [("spawn_blocking", 0), ("spawn_blocking_on", 1)];

pub(super) fn wrap_closures(tokens: TokenStream, support_path: &TokenStream) -> TokenStream {
    let mut output: Vec<TokenTree> = Vec::new();
    for token in tokens {
        let TokenTree::Group(group) = &token else {
            output.push(token);
            continue;
        };
        // A rebuilt group loses the spans of its delimiters, so an unaffected one is reused.
        if is_quoting_macro(&output)
            || !(contains_function_name(group) || find_closure_index(&output).is_some())
        {
            output.push(token);
            continue;
        }
        let mut content = wrap_closures(group.stream(), support_path);
        if group.delimiter() == Delimiter::Parenthesis
            && let Some(closure_index) = find_closure_index(&output)
            && let Some(arguments) = wrap_argument(content.clone(), closure_index, support_path)
        {
            content = arguments;
        }
        let mut new_group = Group::new(group.delimiter(), content);
        new_group.set_span(group.span());
        output.push(new_group.into());
    }
    output.into_iter().collect()
}

fn get_closure_index(token: &TokenTree) -> Option<usize> {
    CLOSURE_INDEX_BY_FUNCTION.into_iter().find(|(name, _)| is_ident(token, name)).map(|(_, index)| index)
}

fn contains_function_name(group: &Group) -> bool {
    contains_token(&group.stream(), &|token| get_closure_index(token).is_some())
}

fn is_quoting_macro(preceding_tokens: &[TokenTree]) -> bool {
    let [.., name, bang] = preceding_tokens else { return false };
    is_punct(bang, '!') && QUOTING_MACROS.iter().any(|macro_name| is_ident(name, macro_name))
}

/// Returns the closure's index if `preceding_tokens` end in the callee of a call to rewrite.
fn find_closure_index(preceding_tokens: &[TokenTree]) -> Option<usize> {
    match strip_turbofish(preceding_tokens) {
        [.., keyword, _] if is_ident(keyword, "fn") => None,
        // A `$function:path` or `$function:expr` fragment of a `macro_rules!` macro.
        [.., TokenTree::Group(fragment)] if fragment.delimiter() == Delimiter::None => {
            find_closure_index(&Vec::from_iter(fragment.stream()))
        }
        [.., name] => get_closure_index(name),
        [] => None,
    }
}

/// Returns `tokens` without a trailing `::<..>`.
fn strip_turbofish(tokens: &[TokenTree]) -> &[TokenTree] {
    let mut depth = 0;
    let mut remaining = tokens;
    while let [prefix @ .., last] = remaining {
        let is_arrow = prefix.last().is_some_and(|previous| is_punct(previous, '-'));
        if is_punct(last, '>') && !is_arrow {
            depth += 1;
        } else if depth == 0 {
            break;
        } else if is_punct(last, '<') {
            depth -= 1;
        }
        if depth == 0 {
            return match prefix {
                [path @ .., first, second] if is_punct(first, ':') && is_punct(second, ':') => path,
                _ => tokens,
            };
        }
        remaining = prefix;
    }
    tokens
}

/// Returns `None` if `arguments` are incomplete, or the one at `closure_index` cannot be a task.
fn wrap_argument(
    arguments: TokenStream,
    closure_index: usize,
    support_path: &TokenStream,
) -> Option<TokenStream> {
    let mut arguments = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(arguments).ok()?;
    let argument = arguments.iter_mut().nth_back(closure_index)?;
    match strip_invisible_groups(argument) {
        Expr::Closure(closure) if !closure.inputs.is_empty() => return None,
        Expr::Lit(_) | Expr::Reference(_) => return None,
        _ => {}
    }
    // `match` keeps the argument's temporaries alive during the call. The wrapper is a closure of the
    // same kind as `__function`, and captures that first, so that it drops while the lock is held.
    *argument = Expr::Verbatim(quote_spanned! {Span::mixed_site()=>
        match (#support_path::Parameter::new(), #argument) {
            (__parameter, __argument) => if false {
                __parameter.infer_type()
            } else {
                __parameter
                    .with_argument(&__argument)
                    .with_wrapper(|mut __function, __context| move || {
                        let _ = &__function;
                        __context.enter(|| __function())
                    })
                    .wrap_argument(__argument)
            }
        }
    });
    Some(arguments.into_token_stream())
}
