//! Generates the expression that acquires the lock, runs the body and reports a `LockError`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Type, parse_quote};

use super::arguments::Arguments;
use super::context::{Context, allow_generated_lints};
use crate::parse::{Function, Options, Policy};
use crate::syntax::return_type;
use crate::syntax::tokens::{contains_token, is_ident, is_punct, make_generated_span, respan_tokens};

/// The options that are evaluated after the request is built.
const FALLBACK_OPTIONS: [&str; 2] = ["on_busy", "or_else"];

pub(super) struct Call {
    /// A statement that must run directly in the function, before `expression`.
    pub(super) prologue: Option<TokenStream>,
    /// A future, or the output of a blocking function.
    pub(super) expression: TokenStream,
}

/// Also applies the return-type rule to the signature of `function`.
pub(super) fn generate_call(
    context: &Context,
    arguments: &Arguments,
    request: TokenStream,
    function: &mut Function,
) -> Call {
    let support_path = &context.support_path;
    let body_type = return_type::get_body_type(&mut function.item.signature);
    let allow = allow_generated_lints();
    let request_statement = quote_spanned!(Span::mixed_site()=> #allow let __request = #request;);
    let (prologue, request_statement) = if function.is_blocking() || has_early_return(context.options) {
        (Some(request_statement), None)
    } else {
        (None, Some(request_statement))
    };

    let mut body = TokenStream::new();
    function.item.braces.surround(&mut body, |body| function.item.statements.to_tokens(body));
    let body = generate_typed_block(&arguments.body_prologue, &body, &body_type);
    let on_busy = context.options.on_busy.as_ref().map(|value| {
        let block = quote_spanned!(make_generated_span(value.span())=> { #value });
        generate_typed_block(&arguments.on_busy_prologue, &block, &body_type)
    });
    let outcome = if function.is_blocking() {
        generate_blocking_call(context, &body, on_busy, &body_type)
    } else {
        let start = generate_start(context, &body, on_busy, &body_type);
        quote!(#support_path::Call::new(async move { #request_statement #start }))
    };
    Call { prologue, expression: apply_return_type_rule(context, &outcome, &body_type, function) }
}

/// Whether an option of the request contains `?` or `return`, which must exit the annotated function.
fn has_early_return(options: &Options) -> bool {
    let is_early_return = |token: &_| is_punct(token, '?') || is_ident(token, "return");
    options.raw_options.iter().any(|(option, value)| {
        !FALLBACK_OPTIONS.iter().any(|name| option == name) && contains_token(value, &is_early_return)
    })
}

/// Returns an expression that acquires `__request`, and yields the future to run next.
fn generate_start(
    context: &Context,
    body: &TokenStream,
    on_busy: Option<TokenStream>,
    body_type: &Type,
) -> TokenStream {
    let Context { options, core_path, support_path, .. } = context;
    let body = quote_spanned!(Span::mixed_site()=> async move #body);
    let is_failure = quote_spanned!(Span::mixed_site()=> |__output: &#body_type| #support_path::Output(__output).is_failure());
    let mut run = match options.on_cancel {
        Policy::Cancel => quote_spanned!(Span::mixed_site()=> __call.run(#body, #is_failure)),
        Policy::Finish => {
            quote_spanned!(Span::mixed_site()=> #support_path::finish_on_cancel(__call, #body, #is_failure))
        }
    };
    let mut busy_arm = None;
    if let Some(on_busy) = on_busy {
        let on_busy = quote_spanned!(Span::mixed_site()=> async move #on_busy);
        run = quote!(#support_path::Either::Left(#run));
        busy_arm = Some(quote! {
            ::core::result::Result::Err(#core_path::LockError::Busy { .. }) => {
                ::core::result::Result::Ok(#support_path::Either::Right(#support_path::wrap_in_ok(#on_busy)))
            }
        });
    }
    quote_spanned! {Span::mixed_site()=>
        match __request.start_call().await {
            ::core::result::Result::Ok(__call) => ::core::result::Result::Ok(#run),
            #busy_arm
            ::core::result::Result::Err(__error) => ::core::result::Result::Err(__error),
        }
    }
}

/// Returns an expression that acquires `__request`, calls `body` and yields a `Result` with its output.
fn generate_blocking_call(
    context: &Context,
    body: &TokenStream,
    on_busy: Option<TokenStream>,
    body_type: &Type,
) -> TokenStream {
    let Context { core_path, support_path, .. } = context;
    let span = body_type.span();
    let located_path = respan_tokens(support_path, span);
    let output = quote_spanned!(Span::mixed_site().located_at(span)=> __output);
    let check = quote_spanned! {make_generated_span(span)=>
        #located_path::require_not_future(#located_path::FutureProbe::new(#output).classify_type())
    };
    let busy_arm = on_busy.map(|on_busy| {
        quote_spanned! {Span::mixed_site()=>
            ::core::result::Result::Err(#core_path::LockError::Busy { .. }) => {
                #support_path::call_fallback(move || #on_busy)
            }
        }
    });
    quote_spanned! {Span::mixed_site()=>
        match __request.start_call_blocking() {
            ::core::result::Result::Ok(__call) => __call.run_blocking(move || #body, |__output| {
                #check;
                #support_path::Output(__output).is_failure()
            }),
            #busy_arm
            ::core::result::Result::Err(__error) => ::core::result::Result::Err(__error),
        }
    }
}

/// Returns the block of an `async` expression or a closure.
///
/// The unreachable `return` fixes the type before `block` is checked, so that `?` and `return` infer.
/// The `let` coerces the last expression, and drops its temporaries before the arguments.
fn generate_typed_block(prologue: &TokenStream, block: &TokenStream, body_type: &Type) -> TokenStream {
    quote_spanned! {Span::mixed_site()=>
        {
            #prologue
            let __output: #body_type = if let ::core::option::Option::Some(__output) =
                ::core::option::Option::None::<#body_type>
            {
                #[allow(unreachable_code)]
                return __output;
            } else #block;
            #[allow(unreachable_code)]
            __output
        }
    }
}

/// `outcome` is a `Result<body_type, LockError>`, or a future of one. Converts that to the function's
/// output, or changes the function's output to it.
fn apply_return_type_rule(
    context: &Context,
    outcome: &TokenStream,
    body_type: &Type,
    function: &mut Function,
) -> TokenStream {
    let Context { options, core_path, support_path, label, .. } = context;
    let unwrap_output = if function.is_blocking() {
        quote!(::core::result::Result::unwrap_or_else)
    } else {
        quote!(#support_path::unwrap_output)
    };
    if let Some(fallback) = &options.or_else {
        return quote_spanned! {Span::mixed_site()=>
            #unwrap_output(#outcome, move |__error| {
                #support_path::apply_or_else::<#body_type>(__error, #label, #fallback)
            })
        };
    }
    if return_type::is_result(body_type) {
        let span = body_type.span();
        let function_path = respan_tokens(quote!(#support_path::get_error_converter), span);
        let converter = quote_spanned!(make_generated_span(span)=> #function_path::<#body_type>());
        return quote!(#unwrap_output(#outcome, #converter));
    }
    return_type::wrap_in_result(&mut function.item.signature, core_path);
    function.item.attributes.push(parse_quote!(#[allow(clippy::missing_errors_doc)]));
    outcome.clone()
}
