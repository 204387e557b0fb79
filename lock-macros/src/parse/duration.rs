//! Parses the values of `wait`, `lease`, `max_hold`, `min_hold` and `once`.

use std::time::Duration;

use syn::{Error, Expr, Lit};

use crate::syntax::expression::{Sign, get_literal};

const MIN_LEASE: Duration = Duration::from_millis(100);
/// The maximum of `lease`, `min_hold` and `once`: 30 days.
const MAX_TTL: Duration = Duration::from_hours(30 * 24);

pub(crate) enum DurationArg {
    Literal(Duration),
    /// An expression, which is validated at each call.
    Computed(Box<Expr>),
}

impl DurationArg {
    pub(super) fn parse(option_name: &str, value: Expr) -> syn::Result<Self> {
        let result = match get_literal(&value) {
            None => return Ok(Self::Computed(Box::new(value))),
            Some((Sign::Minus, _)) => Err(format_negative_error(option_name)),
            Some((Sign::Plus, literal)) => {
                parse_literal(option_name, literal).and_then(|duration| check_range(option_name, duration))
            }
        };
        result.map(Self::Literal).map_err(|message| Error::new_spanned(value, message))
    }
}

fn format_negative_error(option_name: &str) -> String {
    let fix = match option_name {
        "wait" => "write `wait = 0` to try once, or `wait = \"forever\"`",
        "lease" => "omit it, because every lease is renewed",
        _ => "omit it to disable it",
    };
    format!("`{option_name}` cannot be negative; {fix}")
}

fn parse_literal(option_name: &str, literal: &Lit) -> Result<Duration, String> {
    let duration = match literal {
        _ if !literal.suffix().is_empty() => None,
        Lit::Int(seconds) => seconds.base10_parse().ok().map(Duration::from_secs),
        Lit::Float(seconds) => {
            seconds.base10_parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        }
        Lit::Str(text) if text.value() == "forever" => {
            return Err(format!(
                "only `wait` accepts \"forever\"; give `{option_name}` a duration, or omit it"
            ));
        }
        Lit::Str(text) => humantime::parse_duration(&text.value()).ok(),
        _ => None,
    };
    duration.ok_or_else(|| {
        format!(
            "`{option_name}` is not a valid duration; write seconds, as in `{option_name} = 5`, \
             or a string with units, such as \"500ms\", \"2m\" or \"1h 30m\""
        )
    })
}

fn check_range(option_name: &str, duration: Duration) -> Result<Duration, String> {
    match option_name {
        "lease" if !(MIN_LEASE..=MAX_TTL).contains(&duration) => {
            Err(format!("`lease` must be from 100 ms to 30 days, got {duration:?}; a bare number is seconds"))
        }
        "max_hold" | "min_hold" | "once" if duration.is_zero() => {
            Err(format!("`{option_name}` cannot be zero; omit it to disable it"))
        }
        "min_hold" | "once" if duration > MAX_TTL => Err(format!(
            "`{option_name}` must be at most 30 days, got {duration:?}; a bare number is seconds"
        )),
        _ => Ok(duration),
    }
}
