//! Parses the attribute's option list.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Lit, LitStr, Path, Result, Token};

use super::duration::DurationArg;
use super::name::Name;
use crate::syntax::expression::{Sign, get_literal, get_string_literal, strip_invisible_groups};

/// Every option's name, and an example value if it takes one.
const OPTIONS: [(&str, Option<&str>); 20] = [
    ("param", Some("1")),
    ("key", Some("\"order:{id}\"")),
    ("keys", Some("[\"account:{from}\", \"account:{to}\"]")),
    ("wait", Some("5")),
    ("lease", Some("10")),
    ("max_hold", Some("60")),
    ("min_hold", Some("60")),
    ("once", Some("\"24h\"")),
    ("on_busy", Some("()")),
    ("on_cancel", Some("\"finish\"")),
    ("on_lost", Some("\"finish\"")),
    ("release", Some("\"background\"")),
    ("or_else", Some("|error| ...")),
    ("client", Some("self.locks")),
    ("crate", Some("\"path::to::lock_core\"")),
    ("read", None),
    ("write", None),
    ("fair", None),
    ("fenced", None),
    ("permits", Some("3")),
];

#[derive(Default)]
pub(crate) struct Options {
    /// Each option's name and the tokens of its value, in source order.
    pub(crate) raw_options: Vec<(Ident, TokenStream)>,
    pub(crate) name: Name,
    /// The options that are methods of `Request`.
    pub(crate) builder_calls: Vec<BuilderCall>,
    pub(crate) on_busy: Option<Expr>,
    pub(crate) on_cancel: Policy,
    pub(crate) or_else: Option<Expr>,
    pub(crate) client: Option<Expr>,
    pub(crate) crate_path: Option<Path>,
}

pub(crate) enum BuilderCall {
    /// A method without arguments.
    Flag(Ident),
    Duration(Ident, DurationArg),
    WaitForever,
    OnLost(Policy),
    Permits(Expr),
    /// A variant of `ReleaseMode`.
    Release(Ident),
}

/// The value of `on_cancel` or `on_lost`: what happens to a running body.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Policy {
    #[default]
    Cancel,
    Finish,
}

impl Options {
    /// Returns the valid options, and the combined errors of the invalid ones.
    pub(crate) fn parse(tokens: TokenStream) -> (Self, Result<()>) {
        let mut options = Self::default();
        let mut errors = Vec::new();
        let parse_list = |input: ParseStream| {
            while !input.is_empty() {
                let (option, value) = parse_entry(input)?;
                if let Err(error) = options.add_option(&option, value) {
                    errors.push(error);
                }
            }
            Ok(())
        };
        let syntax_error = parse_list.parse2(tokens).err();
        let combined_error = errors.into_iter().chain(syntax_error).reduce(|mut combined, error| {
            combined.combine(error);
            combined
        });
        (options, combined_error.map_or(Ok(()), Err))
    }

    pub(crate) fn find_option(&self, option_name: &str) -> Option<&Ident> {
        self.raw_options.iter().map(|(option, _)| option).find(|option| *option == option_name)
    }

    /// Returns the path of `lock-core`.
    pub(crate) fn get_core_path(&self) -> TokenStream {
        self.crate_path.as_ref().map_or_else(|| quote!(::lock_core), ToTokens::to_token_stream)
    }

    fn add_option(&mut self, option: &Ident, value: Option<Expr>) -> Result<()> {
        let option_name = option.to_string();
        check_form(option, value.as_ref())?;
        if self.find_option(&option_name).is_some() {
            return Err(Error::new(option.span(), format!("duplicate option `{option}`; remove one")));
        }
        self.raw_options.push((option.clone(), value.to_token_stream()));

        let method = Ident::new(&option_name, Span::call_site());
        let Some(value) = value else {
            self.builder_calls.push(BuilderCall::Flag(method));
            return Ok(());
        };
        match option_name.as_str() {
            "param" => self.name = Name::parse_param(&value)?,
            "key" => self.name = Name::parse_key(value)?,
            "keys" => self.name = Name::parse_keys(value)?,
            "on_busy" => self.on_busy = Some(parse_on_busy(value)?),
            "on_cancel" => self.on_cancel = parse_policy(option, &value)?,
            "or_else" => self.or_else = Some(value),
            "client" => self.client = Some(value),
            "crate" => self.crate_path = Some(parse_crate(&value)?),
            "on_lost" => self.builder_calls.push(BuilderCall::OnLost(parse_policy(option, &value)?)),
            "release" => self.builder_calls.push(parse_release(&value)?),
            "permits" => self.builder_calls.push(parse_permits(value)?),
            "wait" if get_string_literal(&value).is_some_and(|text| text.value() == "forever") => {
                self.builder_calls.push(BuilderCall::WaitForever);
            }
            _ => {
                let duration = DurationArg::parse(&option_name, value)?;
                self.builder_calls.push(BuilderCall::Duration(method, duration));
            }
        }
        Ok(())
    }
}

fn parse_entry(input: ParseStream) -> Result<(Ident, Option<Expr>)> {
    let option = Ident::parse_any(input).map_err(|error| {
        Error::new(error.span(), "expected an option, such as `param = 1` or `key = \"order:{id}\"`")
    })?;
    let value = match input.parse::<Option<Token![=]>>()? {
        Some(_) if !input.is_empty() && !input.peek(Token![,]) => {
            Some(strip_invisible_groups(&input.parse()?).clone())
        }
        _ => None,
    };
    if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
        return Err(input.error("expected `,`; options are written as in `param = 1, wait = 5, fair`"));
    }
    Ok((option, value))
}

/// Checks that `option` exists, and that it has a value if and only if it takes one.
fn check_form(option: &Ident, value: Option<&Expr>) -> Result<()> {
    let Some((_, example)) = OPTIONS.into_iter().find(|(name, _)| option == name) else {
        let names = OPTIONS.map(|(name, _)| name).join(", ");
        return Err(Error::new(option.span(), format!("unknown option `{option}`; use one of: {names}")));
    };
    match (example, value) {
        (Some(example), None) => {
            Err(Error::new(option.span(), format!("`{option}` needs a value, as in `{option} = {example}`")))
        }
        (None, Some(value)) => {
            Err(Error::new_spanned(value, format!("`{option}` takes no value; write `{option}` alone")))
        }
        _ => Ok(()),
    }
}

fn parse_crate(value: &Expr) -> Result<Path> {
    get_string_literal(value).and_then(|text| text.parse_with(Path::parse_mod_style).ok()).ok_or_else(|| {
        Error::new_spanned(value, "expected a path in quotes, as in `crate = \"path::to::lock_core\"`")
    })
}

fn parse_on_busy(value: Expr) -> Result<Expr> {
    if matches!(value, Expr::Closure(_)) {
        let message = "`on_busy` is the function's return value, not a closure; write `on_busy = ()` or \
            `on_busy = Ok(...)`, or put the closure in parentheses if the function returns one";
        return Err(Error::new_spanned(value, message));
    }
    Ok(value)
}

fn parse_policy(option: &Ident, value: &Expr) -> Result<Policy> {
    match get_string_literal(value).map(LitStr::value).as_deref() {
        Some("cancel") => Ok(Policy::Cancel),
        Some("finish") => Ok(Policy::Finish),
        _ => {
            let message = format!("expected `{option} = \"cancel\"` or `{option} = \"finish\"`");
            Err(Error::new_spanned(value, message))
        }
    }
}

fn parse_release(value: &Expr) -> Result<BuilderCall> {
    let variant = match get_string_literal(value).map(LitStr::value).as_deref() {
        Some("wait") => "Wait",
        Some("background") => "Background",
        _ => {
            return Err(Error::new_spanned(
                value,
                "expected `release = \"wait\"` or `release = \"background\"`",
            ));
        }
    };
    Ok(BuilderCall::Release(Ident::new(variant, Span::call_site())))
}

fn parse_permits(value: Expr) -> Result<BuilderCall> {
    let is_valid = match get_literal(&value) {
        None => true,
        Some((Sign::Plus, Lit::Int(count))) => count.base10_parse::<u32>().is_ok_and(|count| count > 0),
        Some(_) => false,
    };
    if !is_valid {
        let message = format!("`permits` must be a `u32` of at least 1, got {}", value.to_token_stream());
        return Err(Error::new_spanned(value, message));
    }
    Ok(BuilderCall::Permits(value))
}
