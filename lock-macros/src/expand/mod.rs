//! The third stage: generates the function, with its body inside a request.
//!
//! ```text
//! async fn withdraw(account: &str, amount: u64) -> Result<u64, Error> {
//!     let call = Call::new(async move {
//!         let request = lock(derive_name(LABEL, &[&account])).wait(..).label(LABEL);
//!         Ok(request.start_call().await?.run(async move { ..body.. }, Result::is_err))
//!     });
//!     convert_lock_error(call).await
//! }
//! ```

mod arguments;
mod call;
mod context;
mod instrument;
mod name_hint;
mod request;
mod signature;
mod spawn_blocking;

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse_quote;

use self::arguments::Arguments;
use self::context::Context;
pub(crate) use self::instrument::replace_arguments;
use crate::parse::{Function, Key, Name, Options};

pub(crate) fn expand_function(options: &Options, mut function: Function) -> TokenStream {
    let context = Context::new(options, &function);
    let arguments = Arguments::extract(&context, &mut function);
    function.item.statements = spawn_blocking::wrap_closures(function.item.statements, &context.support_path);
    let request = request::generate_request(&context, &arguments);
    let call = call::generate_call(&context, &arguments, request, &mut function);
    signature::generate_function(function, call)
}

/// Expands with only the options that determine the signature, so that `compile_error` is the only error.
pub(crate) fn expand_with_error(
    options: Options,
    mut function: Function,
    compile_error: TokenStream,
) -> TokenStream {
    function.item.attributes.push(parse_quote!(#[allow(unused_variables)]));
    let options = Options {
        name: Name::Key(Key::Computed(parse_quote!(""))),
        or_else: options.or_else,
        crate_path: options.crate_path,
        ..Options::default()
    };
    let item = expand_function(&options, function);
    quote!(#compile_error #item)
}
