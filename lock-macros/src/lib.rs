//! The [`macro@redission_lock`] attribute. Depend on `lock-core`, which re-exports it.
//!
//! An expansion has three stages: `parse`, `validate` and `expand`. The last two import `parse`, and
//! all three import the helpers in `syntax`. The generated code only builds a request and runs it;
//! the behaviour is in `lock-core`.

mod expand;
mod parse;
mod syntax;
mod validate;

#[cfg(test)]
mod consistency_tests;

use proc_macro::TokenStream;
use quote::quote;

use crate::parse::{Function, Options};

#[doc = include_str!("manual.md")]
#[proc_macro_attribute]
pub fn redission_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The item is emitted after any error, so that its callers report no errors of their own.
    let function = match syn::parse2::<Function>(item.clone()) {
        Ok(function) => function,
        Err(error) => {
            let error = error.into_compile_error();
            return quote!(#error #item).into();
        }
    };
    let (options, parse_result) = Options::parse(options.into());
    let result = match parse_result {
        Ok(()) => validate::validate_options(&options, &function),
        Err(error) => Err(error.into_compile_error()),
    };
    match result {
        Ok(()) => expand::expand_function(&options, function).into(),
        Err(compile_error) => expand::expand_with_error(options, function, compile_error).into(),
    }
}

/// The second stage of an expansion above `#[instrument]`. Not public API.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn replace_arguments(replacement: TokenStream, item: TokenStream) -> TokenStream {
    expand::replace_arguments(replacement.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
