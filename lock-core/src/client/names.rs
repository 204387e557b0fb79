//! The lock names of a request.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::mem;
use std::sync::Arc;

use super::Client;
use crate::call::OneOrMany;
use crate::error::LockError;
use crate::protocol::Key;

const MAX_DISTINCT_NAMES: usize = 1000;
/// Bounds the time spent on an endless iterator that repeats a few names.
const MAX_LISTED_NAMES: usize = 100_000;
/// Enough for most names, which are written in several pieces.
const INITIAL_NAME_CAPACITY: usize = 24;

#[derive(Clone, Debug)]
pub(super) enum Names {
    One(String),
    /// Sorted, since calls that acquire names in one order cannot deadlock.
    Many(BTreeSet<String>),
    /// The reason is reported when the request runs.
    Invalid(&'static str),
}

impl Names {
    pub(super) fn from_name(name: &dyn Display) -> Self {
        format_name(name).map_or_else(Self::Invalid, Self::One)
    }

    pub(super) fn from_names(names: impl IntoIterator<Item: Display>) -> Self {
        collect_names(names).map_or_else(Self::Invalid, Self::Many)
    }

    /// Moves the names into keys in the namespace of `client`.
    pub(super) fn take_keys(&mut self, client: &Client) -> Result<OneOrMany<Arc<Key>>, LockError> {
        match self {
            Self::One(name) => client.make_key(mem::take(name)).map(OneOrMany::One),
            Self::Many(names) => {
                let keys = mem::take(names).into_iter().map(|name| client.make_key(name));
                keys.collect::<Result<_, _>>().map(OneOrMany::Many)
            }
            Self::Invalid(reason) => Err(LockError::invalid(*reason)),
        }
    }
}

fn collect_names(names: impl IntoIterator<Item: Display>) -> Result<BTreeSet<String>, &'static str> {
    let mut distinct_names = BTreeSet::new();
    for (index, name) in names.into_iter().enumerate() {
        if index == MAX_LISTED_NAMES {
            return Err("`keys` accepts at most 100,000 items, duplicates included; remove the duplicates");
        }
        distinct_names.insert(format_name(&name)?);
        if distinct_names.len() > MAX_DISTINCT_NAMES {
            return Err("`keys` accepts at most 1,000 distinct names; use one lock for the whole set");
        }
    }
    if distinct_names.is_empty() {
        return Err("`keys` is empty; it needs at least one name");
    }
    Ok(distinct_names)
}

fn format_name(name: &dyn Display) -> Result<String, &'static str> {
    let mut text = String::with_capacity(INITIAL_NAME_CAPACITY);
    match write!(text, "{name}") {
        Ok(()) => Ok(text),
        Err(_) => {
            Err("the lock's name could not be formatted: its `Display` implementation returned an error")
        }
    }
}
