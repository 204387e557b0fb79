//! Converts the expressions that options accept to the types of the request's methods.

use std::borrow::Borrow;
use std::time::Duration;

use crate::Client;

/// Coerces the value of `client`, which can be anything that dereferences to a [`Client`].
pub fn get_client(client: &Client) -> &Client {
    client
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Duration`",
    label = "only a literal number is read as seconds",
    note = "wrap it in `Duration::from_secs(...)`"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Duration;
}

#[diagnostic::do_not_recommend]
impl<T: Borrow<Duration>> IntoDuration for T {
    fn into_duration(self) -> Duration {
        *self.borrow()
    }
}

pub fn to_duration(value: impl IntoDuration) -> Duration {
    value.into_duration()
}
