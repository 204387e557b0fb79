//! Moves the arguments into the locked body, so that they drop there, in their usual order.
//!
//! An `async` block captures only what it uses, and drops its captures in a different order. The body
//! therefore starts by rebinding every argument, as the compiler does for an `async fn`.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Attribute, Block, Expr, FnArg, Ident, Pat, PatType, ReceiverKind, Stmt, parse_quote};

use super::context::{Context, allow_generated_lints};
use super::instrument::Instrument;
use super::name_hint;
use crate::parse::{Function, FunctionKind, Name, Policy};
use crate::syntax::pattern::{for_each_binding, get_plain_variable, list_bindings, to_borrow_pattern};
use crate::syntax::tokens::{references_ident, respan_tokens};

const LINT_LEVELS: [&str; 4] = ["allow", "expect", "warn", "deny"];

#[derive(Default)]
pub(super) struct Arguments {
    /// The arguments that the lock's name is derived from.
    pub(super) name_arguments: Vec<NameArgument>,
    /// The first statements of the request. They borrow the variables of destructured arguments for
    /// the options, and check the bounds of `on_cancel`.
    pub(super) request_prologue: TokenStream,
    /// The first statements of the locked body.
    pub(super) body_prologue: TokenStream,
    /// The first statements of `on_busy`, which need not use or mutate any argument.
    pub(super) on_busy_prologue: TokenStream,
}

pub(super) struct NameArgument {
    pub(super) cfg_attributes: TokenStream,
    pub(super) variable: Ident,
    /// The location of the error if the argument is not `Display`.
    pub(super) span: Span,
    /// The fix that this error suggests.
    pub(super) hint: String,
}

/// The state of [`Arguments::extract`].
struct Extractor<'a> {
    context: &'a Context<'a>,
    /// False for a function that returns an `async` block, which determines its own captures.
    needs_rebinding: bool,
    /// Whether an unexpanded attribute reads the variables of the signature.
    is_stacked: bool,
    /// `instrument` would record a variable that replaces a pattern.
    has_instrument: bool,
    instrument: Option<Instrument>,
    /// Whether `param` could select one of several arguments.
    can_select_argument: bool,
    /// The variables that an option or another attribute may use.
    used_variables: Vec<Ident>,
    arguments: Arguments,
}

impl Arguments {
    /// Moves `mut` and patterns from the signature of `function` to the prologues.
    pub(super) fn extract(context: &Context, function: &mut Function) -> Self {
        let needs_rebinding = !matches!(function.kind, FunctionKind::AsyncBlock { .. });
        let has_second_lock = function.find_attribute("redission_lock").is_some();
        let has_instrument = function.find_attribute("instrument").is_some();
        let mut extractor = Extractor {
            context,
            needs_rebinding,
            is_stacked: has_second_lock || has_instrument,
            has_instrument,
            instrument: Instrument::find(function).filter(|_| needs_rebinding && !has_second_lock),
            can_select_argument: matches!(context.options.name, Name::AllArguments)
                && function.iter_arguments().count() > 1,
            used_variables: Vec::new(),
            arguments: Self::default(),
        };

        let mut argument_index = 0;
        for input in &mut function.item.signature.inputs {
            match input {
                FnArg::Receiver(receiver) => {
                    let variable = Ident::from(receiver.self_token);
                    extractor.require_send(&TokenStream::new(), &variable, variable.span());
                    // `self` cannot be rebound. As a capture it drops last, which is its usual position.
                    if needs_rebinding && !matches!(receiver.kind, ReceiverKind::Reference(..)) {
                        extractor.arguments.body_prologue.extend(quote!(let _ = &#variable;));
                    }
                }
                FnArg::Typed(argument) => {
                    extractor.add_argument(argument, argument_index);
                    argument_index += 1;
                }
            }
        }

        if !needs_rebinding {
            mark_rebound_variables_used(&mut function.item.statements, &extractor.used_variables);
        }
        if let Some(instrument) = extractor.instrument {
            instrument.defer_replacement(function, &context.support_path);
        }
        extractor.arguments
    }
}

impl Extractor<'_> {
    fn add_argument(&mut self, argument: &mut PatType, index: usize) {
        let options = self.context.options;
        let cfg_attributes = argument.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let cfg_attributes = quote!(#(#cfg_attributes)*);
        let span = argument.pat.span();
        let variables = list_bindings(&argument.pat);
        let is_in_name = options.name.is_derived_from(index);
        let hint = is_in_name.then(|| name_hint::format_hint(argument, self.can_select_argument));
        let lint_levels = if self.needs_rebinding { take_lint_levels(&mut argument.attrs) } else { quote!() };

        let is_deferred = !is_in_name
            && self.instrument.as_ref().is_some_and(|instrument| instrument.can_defer(&argument.pat));
        let keeps_pattern = self.has_instrument || (self.is_stacked && !variables.is_empty());
        let needs_variable = is_in_name || is_deferred || (self.needs_rebinding && !keeps_pattern);
        if needs_variable && get_plain_variable(&argument.pat).is_none() {
            let variable = format_ident!("__argument{}", index + 1, span = Span::mixed_site());
            let pattern = mem::replace(&mut *argument.pat, parse_quote!(#variable));
            let borrow_pattern = to_borrow_pattern(&pattern);
            let borrow = quote!(#cfg_attributes #[allow(unused_variables)] let #borrow_pattern = &#variable;);
            self.add_binding(&cfg_attributes, &quote!(), &quote!(mut #variable), &variable);
            self.add_binding(&cfg_attributes, &lint_levels, &pattern, &variable);
            self.arguments.request_prologue.extend(borrow.clone());
            if is_deferred && let Some(instrument) = &mut self.instrument {
                instrument.add_pattern(variable, pattern, borrow);
            }
        } else if self.needs_rebinding {
            for_each_binding(&mut argument.pat, |binding| {
                let mutability = if binding.by_ref.is_none() { binding.mutability.take() } else { None };
                let variable = &binding.ident;
                self.add_binding(&cfg_attributes, &lint_levels, &quote!(#mutability #variable), variable);
            });
        }

        for variable in variables {
            let is_in_option =
                options.raw_options.iter().any(|(_, value)| references_ident(value, &variable));
            if is_in_name || is_in_option || self.is_stacked {
                self.mark_used(&cfg_attributes, variable);
            }
        }
        for variable in list_bindings(&argument.pat) {
            self.require_send(&cfg_attributes, &variable, span);
        }
        if let (Some(hint), Some(variable)) = (hint, get_plain_variable(&argument.pat).cloned()) {
            self.arguments.name_arguments.push(NameArgument { cfg_attributes, variable, span, hint });
        }
    }

    fn add_binding(
        &mut self,
        cfg_attributes: &TokenStream,
        lint_levels: &TokenStream,
        pattern: &impl ToTokens,
        variable: &Ident,
    ) {
        let allow = allow_generated_lints();
        let statement = quote!(#allow let #pattern = #variable;);
        self.arguments.body_prologue.extend(quote!(#cfg_attributes #lint_levels #statement));
        self.arguments.on_busy_prologue.extend(quote! {
            #cfg_attributes #[allow(unused_variables, unused_mut)] #statement
        });
    }

    /// Suppresses `unused_variables` for a variable that only an option uses.
    fn mark_used(&mut self, cfg_attributes: &TokenStream, variable: Ident) {
        if self.needs_rebinding {
            let statement = generate_use(&variable);
            self.arguments.body_prologue.extend(quote!(#cfg_attributes #statement));
        }
        self.used_variables.push(variable);
    }

    fn require_send(&mut self, cfg_attributes: &TokenStream, variable: &Ident, span: Span) {
        if self.context.options.on_cancel == Policy::Finish {
            let support_path = &self.context.support_path;
            let argument = respan_tokens(quote!(&#variable), span);
            let check = respan_tokens(quote!(#support_path::require_send(#argument)), span);
            let allow = allow_generated_lints();
            self.arguments.request_prologue.extend(quote!(#cfg_attributes #allow #check;));
        }
    }
}

/// Returns a use of `variable` that is not a borrow. A borrowed variable stays in the future's layout
/// after it is moved.
fn generate_use(variable: &Ident) -> TokenStream {
    let allow = allow_generated_lints();
    quote!(#allow let _ = #variable;)
}

/// `#[async_trait]` shadows each argument with `let id = id;`, which is then unused if only an option
/// needs `id`. Adds a use after each such statement.
fn mark_rebound_variables_used(statements: &mut TokenStream, used_variables: &[Ident]) {
    let Ok(original_statements) = Block::parse_within.parse2(statements.clone()) else { return };
    *statements = TokenStream::new();
    for statement in original_statements {
        statement.to_tokens(statements);
        if let Stmt::Local(local) = &statement
            && let Pat::Ident(binding) = &local.pat
            && let Some(Expr::Path(source)) = local.init.as_ref().map(|init| &*init.expr)
            && source.path.is_ident(&binding.ident)
            && used_variables.contains(&binding.ident)
        {
            let cfg_attributes = local.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
            let statement = generate_use(&binding.ident);
            statements.extend(quote!(#(#cfg_attributes)* #statement));
        }
    }
}

/// Lints apply to the binding that the body uses, so their levels move with it.
fn take_lint_levels(attributes: &mut Vec<Attribute>) -> TokenStream {
    let is_lint_level =
        |attribute: &mut Attribute| LINT_LEVELS.iter().any(|level| attribute.path().is_ident(level));
    attributes.extract_if(.., is_lint_level).map(ToTokens::into_token_stream).collect()
}
