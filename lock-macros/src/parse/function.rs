//! Parses the annotated function. Its body stays raw tokens, so that an incomplete one still expands.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    Attribute, Block, Error, Expr, ExprAsync, FnArg, Ident, PatType, Result, Signature, Stmt, Token,
    Visibility, braced, token,
};

use crate::syntax::tokens::{contains_token, is_ident};
use crate::syntax::{pattern, return_type};

/// Attributes that the compiler and its tools handle themselves, so that no macro reads the function.
const INERT_ATTRIBUTES: [&str; 13] = [
    "allow",
    "cfg",
    "clippy",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "rustfmt",
    "warn",
];

/// A function of any kind, with an unparsed body.
pub(crate) struct FunctionItem {
    pub(crate) attributes: Vec<Attribute>,
    visibility: Visibility,
    pub(crate) signature: Signature,
    pub(crate) braces: token::Brace,
    inner_attributes: Vec<Attribute>,
    pub(crate) statements: TokenStream,
}

/// A function that can be locked. `item.statements` are the statements that run under the lock.
pub(crate) struct Function {
    pub(crate) item: FunctionItem,
    pub(crate) kind: FunctionKind,
}

pub(crate) enum FunctionKind {
    AsyncFn,
    /// A plain `fn` that does not return a future. Its signature has `async` until it is generated, so
    /// that its whole return type counts as its output.
    Blocking,
    /// A plain `fn` that only returns an `async` block, as `#[async_trait]` generates.
    AsyncBlock {
        /// The `Box::pin` around the block.
        box_pin: Option<Box<Expr>>,
    },
    /// The output of `#[tokio::main]` or `#[tokio::test]`, with `async` restored to its signature.
    TokioEntryPoint {
        /// The variable that the `async` block is assigned to.
        future_variable: Ident,
        /// The statements that build the runtime and block on `future_variable`.
        runtime_statements: Vec<Stmt>,
    },
}

impl Function {
    pub(crate) fn is_blocking(&self) -> bool {
        matches!(self.kind, FunctionKind::Blocking)
    }

    /// Returns the arguments other than `self`.
    pub(crate) fn iter_arguments(&self) -> impl Iterator<Item = &PatType> {
        self.item.signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        })
    }

    /// Returns `self` and the variables that the arguments bind.
    pub(crate) fn list_variables(&self) -> Vec<Ident> {
        let receiver = self.item.signature.receiver().map(|receiver| receiver.self_token.into());
        let bindings = self.iter_arguments().flat_map(|argument| pattern::list_bindings(&argument.pat));
        receiver.into_iter().chain(bindings).collect()
    }

    /// Returns the index of the unexpanded attribute whose path ends in `name`.
    pub(crate) fn find_attribute(&self, name: &str) -> Option<usize> {
        let has_name =
            |attribute: &Attribute| attribute.path().segments.last().is_some_and(|last| last.ident == name);
        self.item.attributes.iter().position(has_name)
    }

    /// Whether another macro will expand this attribute's output.
    pub(crate) fn has_macro_attribute(&self) -> bool {
        let mut roots = self.item.attributes.iter().filter_map(|attribute| attribute.path().segments.first());
        roots.any(|root| !INERT_ATTRIBUTES.iter().any(|name| root.ident == name))
    }
}

impl Parse for FunctionItem {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let keyword_span = input.fork().parse::<TokenTree>()?.span();
        let signature = input.parse().map_err(|_| {
            Error::new(keyword_span, "`#[redission_lock]` only applies to functions; put it on a `fn`")
        })?;
        if input.peek(Token![;]) {
            return Err(
                input.error("this function has no body; put `#[redission_lock]` on each implementation")
            );
        }

        let content;
        let braces = braced!(content in input);
        let inner_attributes = content.call(Attribute::parse_inner)?;
        let statements = content.parse()?;
        Ok(Self { attributes, visibility, signature, braces, inner_attributes, statements })
    }
}

impl ToTokens for FunctionItem {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature, braces, inner_attributes, statements } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature));
        braces.surround(tokens, |tokens| tokens.extend(quote!(#(#inner_attributes)* #statements)));
    }
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut item: FunctionItem = input.parse()?;
        if item.signature.asyncness.is_some() {
            return Ok(Self { item, kind: FunctionKind::AsyncFn });
        }
        if let Ok((kind, statements)) = parse_tokio_entry_point.parse2(item.statements.clone()) {
            item.signature.asyncness = Some(Default::default());
            return Ok(Self { item: FunctionItem { statements, ..item }, kind });
        }
        if let Some(const_token) = item.signature.constness {
            return Err(Error::new(const_token.span, "a `const fn` cannot acquire a lock; remove `const`"));
        }
        let has_future_output = return_type::find_output(&mut item.signature).is_some();
        let message = match parse_async_block(item.statements.clone()) {
            Some((kind, statements)) if has_future_output => {
                return Ok(Self { item: FunctionItem { statements, ..item }, kind });
            }
            Some(_) => {
                "the return type does not show the future's output; make this an `async fn`, or write \
                 `impl Future<Output = T>` or `Pin<Box<dyn Future<Output = T>>>`"
            }
            None if has_future_output && return_type::names_future(&item.signature) => {
                "code outside the returned future would run without the lock; \
                 make this an `async fn`, or make its whole body one `async move { ... }` block"
            }
            // The expansion rejects a future that the spelling of the type does not show.
            None => {
                item.signature.asyncness = Some(Default::default());
                return Ok(Self { item, kind: FunctionKind::Blocking });
            }
        };
        Err(Error::new(item.signature.fn_token.span, message))
    }
}

/// Parses `let body = async { .. };`, followed by statements that call `Builder` and `block_on`.
fn parse_tokio_entry_point(input: ParseStream) -> Result<(FunctionKind, TokenStream)> {
    input.parse::<Token![let]>()?;
    let future_variable: Ident = input.parse()?;
    input.parse::<Token![=]>()?;
    input.parse::<Token![async]>()?;
    let content;
    braced!(content in input);
    let statements = content.parse()?;
    input.parse::<Token![;]>()?;

    let remaining_tokens: TokenStream = input.fork().parse()?;
    let contains_ident = |name| contains_token(&remaining_tokens, &|token| is_ident(token, name));
    if future_variable != "body" || !contains_ident("Builder") || !contains_ident("block_on") {
        return Err(input.error("expected the output of `#[tokio::main]`"));
    }
    let runtime_statements = input.call(Block::parse_within)?;
    Ok((FunctionKind::TokioEntryPoint { future_variable, runtime_statements }, statements))
}

/// Parses a body that is exactly `async { .. }` or `Box::pin(async { .. })`.
fn parse_async_block(body: TokenStream) -> Option<(FunctionKind, TokenStream)> {
    let (box_pin, future) = match syn::parse2(body).ok()? {
        Expr::Call(call) if is_box_pin(&call.func) && call.args.len() == 1 => {
            (Some(call.func), call.args.into_iter().next()?)
        }
        future => (None, future),
    };
    let Expr::Async(ExprAsync { block, .. }) = future else { return None };
    let statements = block.stmts;
    Some((FunctionKind::AsyncBlock { box_pin }, quote!(#(#statements)*)))
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let last_two_segments = function.path.segments.iter().rev().take(2);
    last_two_segments.map(|segment| segment.ident.to_string()).eq(["pin", "Box"])
}
