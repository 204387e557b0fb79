//! What expansions of `#[redission_lock]` call. Not public API.
//!
//! The traits here exist for their compile errors, which state how to fix the attribute.

mod blocking_argument;
mod call;
mod name;
mod not_future;
mod option_values;
mod output;

pub use blocking_argument::Parameter;
pub use call::{Call, SendArgument, call_fallback, finish_on_cancel, require_send, wrap_in_ok};
pub use futures_util::future::Either;
pub use lock_macros::replace_arguments;
pub use name::{NamePart, Part, derive_name, to_name_part, to_name_parts};
pub use not_future::{FutureProbe, require_not_future};
pub use option_values::{IntoDuration, get_client, to_duration};
pub use output::{FromLockError, IsResult, Output, apply_or_else, get_error_converter, unwrap_output};
