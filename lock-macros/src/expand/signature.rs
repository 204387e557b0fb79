//! Generates the function around the call.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::VisitMut;
use syn::{AssocType, FnArg, ReceiverKind, Signature, Type, parse_quote};

use super::call::Call;
use crate::parse::{Function, FunctionKind};
use crate::syntax::return_type;
use crate::syntax::types::is_reference_or_primitive;

/// An `async fn` with a by-value argument becomes a `fn` that returns `impl Future`. That type must
/// capture the lifetimes of the other arguments in every edition:
///
/// ```edition2021
/// #[lock_core::redission_lock(param = 1)]
/// async fn get_suffix(text: &str, prefix: String) -> Option<&str> {
///     text.strip_prefix(&prefix)
/// }
/// ```
pub(super) fn generate_function(function: Function, call: Call) -> TokenStream {
    // Other macros recognise only an `async fn` or an `async` block.
    let needs_async = call.prologue.is_some() || function.has_macro_attribute();
    let Function { mut item, kind } = function;
    let Call { prologue, expression } = call;
    let statements = quote!(#prologue #expression.await);
    let future = if needs_async { quote!(async move { #statements }) } else { expression.clone() };

    item.statements = match kind {
        FunctionKind::Blocking => {
            item.signature.asyncness = None;
            quote!(#prologue #expression)
        }
        FunctionKind::AsyncFn if needs_async || has_only_small_arguments(&item.signature) => statements,
        // The future of an `async fn` has its own storage for the arguments, in addition to the body's.
        FunctionKind::AsyncFn => {
            let output = remove_async(&mut item.signature);
            // These tokens have this crate's edition, so the type captures every lifetime in scope.
            item.signature.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
            future
        }
        FunctionKind::AsyncBlock { box_pin: None } => future,
        FunctionKind::AsyncBlock { box_pin: Some(box_pin) } => quote!(#box_pin(#future)),
        FunctionKind::TokioEntryPoint { future_variable, mut runtime_statements } => {
            let mut visitor = ReplaceFutureOutput(remove_async(&mut item.signature));
            for statement in &mut runtime_statements {
                visitor.visit_stmt_mut(statement);
            }
            quote!(let #future_variable = #future; #(#runtime_statements)*)
        }
    };
    item.into_token_stream()
}

fn has_only_small_arguments(signature: &Signature) -> bool {
    signature.inputs.iter().all(|input| match input {
        FnArg::Receiver(receiver) => matches!(receiver.kind, ReceiverKind::Reference(..)),
        FnArg::Typed(argument) => is_reference_or_primitive(&argument.ty),
    })
}

/// Removes `async` from `signature`, and returns its output type.
fn remove_async(signature: &mut Signature) -> Type {
    let output = return_type::get_output(signature);
    signature.asyncness = None;
    output
}

/// Updates tokio's `dyn Future<Output = T>` annotations, after the return-type rule has changed `T`.
struct ReplaceFutureOutput(Type);

impl VisitMut for ReplaceFutureOutput {
    fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
        if binding.ident == "Output" {
            binding.ty = self.0.clone();
        }
    }
}
