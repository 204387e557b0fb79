//! The second stage: checks the options against each other and against the function.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::ext::IdentExt;
use syn::{Error, FnArg, ReceiverKind, Result};

use crate::parse::{BuilderCall, Function, Name, Options, Policy};
use crate::syntax::types::{has_borrow, is_static};

/// Sets of mutually exclusive options, each with the reason and the fix.
const EXCLUSIVE_OPTIONS: [(&[&str], &str); 8] = [
    (&["param", "key", "keys"], "both name the lock, so remove one"),
    (&["read", "write", "fair", "permits"], "both select the lock kind, so remove one"),
    (&["fenced", "read", "permits"], "a fencing token requires a single holder, so remove one"),
    (&["fenced", "keys"], "a fencing token belongs to one lock, so use `key`"),
    (&["min_hold", "read"], "a read lock does not exclude other readers, so remove one"),
    (&["once", "read", "permits"], "`once` requires a single holder, so remove one"),
    (&["once", "keys"], "`once` records the success of one name, so use `key`"),
    (&["once", "min_hold"], "`once` repeats a call that failed and `min_hold` does not, so remove one"),
];

/// The error is a `compile_error!` invocation.
pub(crate) fn validate_options(
    options: &Options,
    function: &Function,
) -> std::result::Result<(), TokenStream> {
    check_combinations(options)
        .and_then(|()| check_blocking_options(options, function))
        .and_then(|()| check_release_mode(options))
        .and_then(|()| check_param(&options.name, function))
        .and_then(|()| check_placeholders(&options.name, function))
        .and_then(|()| check_owned_arguments(options, function))
        .map_err(Error::into_compile_error)?;
    check_job_key(options, function)
}

fn check_combinations(options: &Options) -> Result<()> {
    for (exclusive_names, fix) in EXCLUSIVE_OPTIONS {
        let all_options = options.raw_options.iter().map(|(option, _)| option);
        let mut members = all_options.filter(|option| exclusive_names.iter().any(|name| option == name));
        if let (Some(first), Some(second)) = (members.next(), members.next()) {
            return Err(Error::new(second.span(), format!("`{second}` conflicts with `{first}`: {fix}")));
        }
    }
    Ok(())
}

/// Rejects the options that stop or detach a body, which a blocking function cannot do.
fn check_blocking_options(options: &Options, function: &Function) -> Result<()> {
    if !function.is_blocking() {
        return Ok(());
    }
    let cancels_on_loss =
        options.builder_calls.iter().any(|call| matches!(call, BuilderCall::OnLost(Policy::Cancel)));
    for (option, _) in &options.raw_options {
        let message = match option.to_string().as_str() {
            "on_cancel" => "a blocking function cannot be cancelled; remove `on_cancel`",
            "max_hold" => {
                "`max_hold` stops the body, and a blocking body cannot be stopped; remove it, and give \
                 the blocking calls their own timeouts"
            }
            "on_lost" if cancels_on_loss => {
                "a blocking body cannot be stopped; remove `on_lost`, so that `lock_core::current()` shows \
                 a loss and the call returns `Lost`"
            }
            _ => continue,
        };
        return Err(Error::new(option.span(), message));
    }
    Ok(())
}

fn check_release_mode(options: &Options) -> Result<()> {
    let is_background =
        |call: &BuilderCall| matches!(call, BuilderCall::Release(mode) if mode == "Background");
    match options.find_option("once").or(options.find_option("min_hold")) {
        Some(option) if options.builder_calls.iter().any(is_background) => {
            let message = format!(
                "`release = \"background\"` has no effect with `{option}`, which determines how the hold ends; \
                 remove `release`"
            );
            Err(Error::new(option.span(), message))
        }
        _ => Ok(()),
    }
}

fn check_param(name: &Name, function: &Function) -> Result<()> {
    let Name::Param { index, span } = name else { return Ok(()) };
    let fix = match function.iter_arguments().count() {
        argument_count if *index < argument_count => return Ok(()),
        0 => "no arguments; remove `param`, or name the lock with `key`".to_owned(),
        1 => "one argument; write `param = 1`".to_owned(),
        argument_count => format!("{argument_count} arguments; write a number from 1 to {argument_count}"),
    };
    let signature = &function.item.signature;
    let receiver_note = if signature.receiver().is_some() { ", not counting `self`," } else { "" };
    Err(Error::new(*span, format!("`param` is out of range: `{}`{receiver_note} has {fix}", signature.ident)))
}

fn check_placeholders(name: &Name, function: &Function) -> Result<()> {
    let variables = function.list_variables();
    for template in name.iter_templates() {
        for placeholder in &template.placeholders {
            if placeholder.find_variable(&variables).is_some() {
                continue;
            }
            let name = &placeholder.variable_name;
            let mut fix = format!("write `{{{{{name}}}}}` for braces in the name");
            if !variables.is_empty() {
                let choices: Vec<_> = variables.iter().map(|variable| format!("`{variable}`")).collect();
                fix = format!("use {}, or {fix}", choices.join(" or "));
            }
            let message = format!("`{}` has no argument `{name}`; {fix}", function.item.signature.ident);
            return Err(Error::new(template.span, message));
        }
    }
    Ok(())
}

/// Rejects borrowed arguments under `on_cancel = "finish"`. The compiler's own lifetime error does
/// not mention the option, and cannot be customised.
fn check_owned_arguments(options: &Options, function: &Function) -> Result<()> {
    if options.on_cancel == Policy::Cancel {
        return Ok(());
    }
    for input in &function.item.signature.inputs {
        let (is_borrowed, replacement) = match input {
            FnArg::Typed(argument) => {
                (has_borrow(&argument.ty), "an owned type, such as `String` or `Arc<T>`")
            }
            FnArg::Receiver(receiver) => {
                let is_borrowed = match &receiver.kind {
                    ReceiverKind::Reference(_, lifetime, _) => !is_static(lifetime.as_ref()),
                    ReceiverKind::Typed(_, receiver_type) => has_borrow(receiver_type),
                    _ => false,
                };
                (is_borrowed, "`self` or `self: Arc<Self>`")
            }
        };
        if is_borrowed {
            let message = format!(
                "`on_cancel = \"finish\"` requires `Send + 'static` arguments, because the body can outlive \
                 its caller; replace this borrow with {replacement}"
            );
            return Err(Error::new_spanned(input, message));
        }
    }
    Ok(())
}

/// Rejects `min_hold` or `once` on a name that is derived from the function's path. The message needs
/// `module_path!()`, which only the compiler can evaluate, so it is not a [`syn::Error`].
fn check_job_key(options: &Options, function: &Function) -> std::result::Result<(), TokenStream> {
    let Some(option) = options.find_option("min_hold").or(options.find_option("once")) else { return Ok(()) };
    if !matches!(options.name, Name::AllArguments) || function.iter_arguments().next().is_some() {
        return Ok(());
    }
    let function_name = function.item.signature.ident.unraw();
    let message = format!(
        "`{option}` on a function without arguments requires a `key`, because the derived name differs \
         between crates and is the same for all types in a module; write `key = \"job:{function_name}\"`"
    );
    if option == "once" {
        return Err(Error::new(option.span(), message).into_compile_error());
    }
    let prefix =
        format!("{message}, or, to keep the Redis key of version 0.1.0 during a deploy, `key = \"lock:");
    let suffix = format!("::{function_name}\"`");
    Err(quote_spanned! {option.span()=>
        ::core::compile_error! { ::core::concat!(#prefix, ::core::module_path!(), #suffix) }
    })
}
