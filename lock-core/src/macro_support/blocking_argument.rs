//! Selects by type whether to wrap the argument of a function named `spawn_blocking`.
//!
//! The attribute cannot tell tokio's function from an unrelated one with the same name. Method
//! resolution decides instead: where the bounds of a method do not hold, the call resolves through
//! `Deref` to [`PassThrough`]. An argument is therefore wrapped only if it is callable without
//! arguments and the callee is generic over its type.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::client::TaskContext;

/// `P` is the type of the callee's parameter, and is still unresolved if the callee is generic.
pub struct Parameter<P>(PhantomData<P>);

impl<P> Parameter<P> {
    #[expect(clippy::new_without_default, reason = "only expansions call it")]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// Unifies `P` with the type that the callee expects.
    pub fn infer_type(self) -> P {
        unreachable!("expansions call `infer_type` only under `if false`")
    }

    pub fn with_argument<A>(self, _argument: &A) -> Argument<P, A> {
        Argument(PhantomData)
    }
}

pub struct Argument<P, A>(PhantomData<(P, A)>);

impl<P: FnOnce() -> Q, A: FnOnce() -> R, Q, R> Argument<P, A> {
    pub fn with_wrapper<W>(self, make_wrapper: fn(A, TaskContext) -> W) -> Wrapper<P, A, W> {
        Wrapper { make_wrapper, parameter: PhantomData }
    }
}

pub struct Wrapper<P, A, W> {
    make_wrapper: fn(A, TaskContext) -> W,
    parameter: PhantomData<P>,
}

/// Applies only if the parameter can have the wrapper's type, which excludes `fn()` and `Box<dyn FnOnce()>`.
impl<A, W> Wrapper<W, A, W> {
    pub fn wrap_argument(self, argument: A) -> W {
        (self.make_wrapper)(argument, TaskContext::capture())
    }
}

/// The fallback methods, which leave the argument unchanged.
pub struct PassThrough;

impl PassThrough {
    pub fn with_wrapper<W>(&self, _make_wrapper: fn(fn(), TaskContext) -> W) -> Self {
        Self
    }

    pub fn wrap_argument<A>(&self, argument: A) -> A {
        argument
    }
}

impl<P, A> Deref for Argument<P, A> {
    type Target = PassThrough;

    fn deref(&self) -> &PassThrough {
        &PassThrough
    }
}

impl<P, A, W> Deref for Wrapper<P, A, W> {
    type Target = PassThrough;

    fn deref(&self) -> &PassThrough {
        &PassThrough
    }
}
