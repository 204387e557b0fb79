//! A list that nearly always has one item, and then needs no allocation.

use std::ops::Deref;
use std::sync::Arc;

/// A non-empty list with a constant-time `clone`.
#[derive(Clone)]
pub(crate) enum OneOrMany<T> {
    One(T),
    Many(Arc<[T]>),
}

impl<T> OneOrMany<T> {
    /// Whether a clone of this list shares its items.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Many(items) if Arc::strong_count(items) > 1)
    }

    pub(crate) fn map<U>(&self, convert: impl Fn(&T) -> U) -> OneOrMany<U> {
        match self {
            Self::One(item) => OneOrMany::One(convert(item)),
            Self::Many(items) => OneOrMany::Many(items.iter().map(convert).collect()),
        }
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Many(items) => items,
        }
    }
}
