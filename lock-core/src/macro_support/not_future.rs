//! Rejects a blocking function that returns a future, which would run after the release.
//!
//! The attribute cannot see through an alias or an associated type, so method resolution decides: where
//! the bounds of a method do not hold, the call resolves through `Deref` to the next candidate.

use std::marker::PhantomData;
use std::ops::Deref;

/// Classifies an output type `T`: first as a `Result` with a future, then as a future.
pub struct FutureProbe<T>(DirectProbe<T>);

pub struct DirectProbe<T>(PhantomData<T>);

pub struct IsFuture;

pub struct OtherType;

impl<T> FutureProbe<T> {
    pub fn new(_output: &T) -> Self {
        Self(DirectProbe(PhantomData))
    }
}

impl<T: IntoFuture, E> FutureProbe<Result<T, E>> {
    pub fn classify_type(&self) -> IsFuture {
        IsFuture
    }
}

impl<T: IntoFuture> DirectProbe<T> {
    pub fn classify_type(&self) -> IsFuture {
        IsFuture
    }
}

impl OtherType {
    pub fn classify_type(&self) -> Self {
        Self
    }
}

impl<T> Deref for FutureProbe<T> {
    type Target = DirectProbe<T>;

    fn deref(&self) -> &DirectProbe<T> {
        &self.0
    }
}

impl<T> Deref for DirectProbe<T> {
    type Target = OtherType;

    fn deref(&self) -> &OtherType {
        &OtherType
    }
}

#[diagnostic::on_unimplemented(
    message = "this blocking function returns a future, which would run without the lock",
    label = "the lock is released before this is awaited",
    note = "make this an `async fn` that awaits the future, or move a `Guard` into the future"
)]
pub trait NotFuture {}

#[diagnostic::do_not_recommend]
impl NotFuture for OtherType {}

pub fn require_not_future(_class: impl NotFuture) {}
