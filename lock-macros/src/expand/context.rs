//! The inputs that every part of an expansion shares.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;
use syn::ext::IdentExt;

use crate::parse::{Function, Options};

pub(super) struct Context<'a> {
    pub(super) options: &'a Options,
    /// The path of `lock-core`.
    pub(super) core_path: TokenStream,
    /// The path of its `macro_support` module.
    pub(super) support_path: TokenStream,
    /// An expression for the function's module path and name.
    pub(super) label: TokenStream,
    /// The variables of the original signature, `self` included.
    pub(super) variables: Vec<Ident>,
}

impl<'a> Context<'a> {
    pub(super) fn new(options: &'a Options, function: &Function) -> Self {
        let core_path = options.get_core_path();
        let label_suffix = format!("::{}", function.item.signature.ident.unraw());
        Self {
            options,
            support_path: quote!(#core_path::__private),
            core_path,
            label: quote!(::core::concat!(::core::module_path!(), #label_suffix)),
            variables: function.list_variables(),
        }
    }
}

/// Returns the attribute for generated statements that shadow an argument, or use one such as `_id`.
pub(super) fn allow_generated_lints() -> TokenStream {
    quote!(#[allow(clippy::shadow_same, clippy::used_underscore_binding, clippy::no_effect_underscore_binding)])
}
