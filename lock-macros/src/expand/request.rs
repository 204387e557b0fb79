//! Generates the expression that builds the `Request`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use super::arguments::{Arguments, NameArgument};
use super::context::Context;
use crate::parse::{BuilderCall, DurationArg, Key, Name, Policy};
use crate::syntax::tokens::{make_generated_span, respan_tokens};

/// Returns a block, so that nothing that it borrows or formats lives across an `await`.
pub(super) fn generate_request(context: &Context, arguments: &Arguments) -> TokenStream {
    let Context { options, core_path, support_path, label, .. } = context;
    let constructor_call = generate_constructor_call(context, arguments);
    let request = match &options.client {
        Some(client) => {
            let client = generate_borrow(client, client.span());
            quote!(#support_path::get_client(#client).#constructor_call)
        }
        None => quote!(#core_path::#constructor_call),
    };
    let prologue = &arguments.request_prologue;
    let builder_calls = options.builder_calls.iter().map(|call| generate_builder_call(context, call));
    quote!({ #prologue #request #(#builder_calls)* .label(#label) })
}

/// Returns `lock(name)` or `lock_all(names)`.
fn generate_constructor_call(context: &Context, arguments: &Arguments) -> TokenStream {
    let Context { options, support_path, label, .. } = context;
    match &options.name {
        Name::AllArguments | Name::Param { .. } => {
            let parts =
                arguments.name_arguments.iter().map(|argument| generate_name_argument(context, argument));
            quote!(lock(#support_path::derive_name(#label, &[#(#parts),*])))
        }
        Name::Key(key) => {
            let key = generate_key(context, key);
            quote!(lock(#key))
        }
        Name::Keys(keys) => {
            let keys = keys.iter().map(|key| generate_key(context, key));
            quote!(lock_all([#(&#keys as &dyn ::core::fmt::Display),*]))
        }
        Name::ComputedKeys(keys) => {
            let span = keys.span();
            let keys = match **keys {
                // An argument or a field is borrowed, because the body still needs it.
                Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => {
                    quote_spanned!(make_generated_span(span)=> #keys.iter())
                }
                _ => keys.to_token_stream(),
            };
            let names = respan_tokens(quote!(#support_path::to_name_parts(#keys)), span);
            quote!(lock_all(#names))
        }
    }
}

/// The local trait exists for its compile error, whose hint depends on the argument.
fn generate_name_argument(context: &Context, argument: &NameArgument) -> TokenStream {
    let support_path = &context.support_path;
    let NameArgument { cfg_attributes, variable, span, hint } = argument;
    let note = hint.replace('{', "{{").replace('}', "}}");
    let value = generate_borrow(variable, *span);
    let call = respan_tokens(quote!(__to_name_part(#value)), *span);
    quote! {
        #cfg_attributes &{
            #[diagnostic::on_unimplemented(
                message = "`{Self}` cannot be part of a lock's name, because it is not `Display`",
                label = "the lock's name is derived from this argument",
                note = #note
            )]
            trait NamePart: ::core::fmt::Display {}
            #[diagnostic::do_not_recommend]
            impl<T: ::core::fmt::Display + ?::core::marker::Sized> NamePart for T {}
            fn __to_name_part<T: NamePart + ?::core::marker::Sized>(__value: &T) -> #support_path::Part<&T> {
                #support_path::to_name_part(__value)
            }
            #call
        }
    }
}

fn generate_key(context: &Context, key: &Key) -> TokenStream {
    let template = match key {
        Key::Computed(name) => return generate_name_part(context, name, name.span()),
        Key::Template(template) => template,
    };
    let span = template.span;
    let parts = template.placeholders.iter().map(|placeholder| {
        let variable = respan_tokens(placeholder.find_variable(&context.variables), span);
        let fields = &placeholder.fields;
        generate_name_part(context, &quote_spanned!(span=> #variable #(.#fields)*), span)
    });
    let format_string = &template.format_string;
    quote!(::core::format_args!(#format_string #(, #parts)*))
}

fn generate_name_part(context: &Context, value: &impl ToTokens, span: Span) -> TokenStream {
    let support_path = &context.support_path;
    let value = generate_borrow(value, span);
    respan_tokens(quote!(#support_path::to_name_part(#value)), span)
}

fn generate_builder_call(context: &Context, builder_call: &BuilderCall) -> TokenStream {
    let Context { core_path, support_path, .. } = context;
    match builder_call {
        BuilderCall::Flag(method) => quote!(.#method()),
        BuilderCall::Duration(method, DurationArg::Literal(duration)) => {
            let seconds = duration.as_secs();
            let nanoseconds = duration.subsec_nanos();
            quote!(.#method(::core::time::Duration::new(#seconds, #nanoseconds)))
        }
        BuilderCall::Duration(method, DurationArg::Computed(duration)) => {
            quote!(.#method(#support_path::to_duration(#duration)))
        }
        BuilderCall::WaitForever => quote!(.wait_forever()),
        BuilderCall::OnLost(Policy::Cancel) => quote!(.on_lost(#core_path::OnLost::Cancel)),
        BuilderCall::OnLost(Policy::Finish) => quote!(.on_lost(#core_path::OnLost::Finish)),
        BuilderCall::Release(variant) => quote!(.release(#core_path::ReleaseMode::#variant)),
        BuilderCall::Permits(count) => quote!(.permits(#count)),
    }
}

/// `value` can be any expression, so it is parenthesised.
fn generate_borrow(value: impl ToTokens, span: Span) -> TokenStream {
    quote_spanned!(make_generated_span(span)=> &(#value))
}
