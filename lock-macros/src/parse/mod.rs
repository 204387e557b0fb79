//! The first stage: tokens to a [`Function`] and its [`Options`].

mod duration;
mod function;
mod name;
mod options;

pub(crate) use duration::DurationArg;
pub(crate) use function::{Function, FunctionItem, FunctionKind};
pub(crate) use name::{Key, Name};
pub(crate) use options::{BuilderCall, Options, Policy};
