//! The future of an annotated function.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use crate::LockError;
use crate::client::StartedCall;

pin_project! {
    /// Polls `acquire`, then the future that it returns. Both contain the function's arguments, so
    /// they share storage, which nested `async` blocks would not.
    #[project = CallProjection]
    pub enum Call<A, B> {
        Acquiring { #[pin] acquire: A },
        Running { #[pin] body: B },
    }
}

impl<A: Future<Output = Result<B, LockError>>, B> Call<A, B> {
    pub fn new(acquire: A) -> Self {
        Self::Acquiring { acquire }
    }

    /// A separate function, so that its temporary copies of `B` are not on the stack during the
    /// body's polls.
    fn poll_acquire(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), LockError>> {
        if let CallProjection::Acquiring { acquire } = self.as_mut().project() {
            let body = ready!(acquire.poll(context))?;
            self.set(Self::Running { body });
        }
        Poll::Ready(Ok(()))
    }
}

impl<A, B, T> Future for Call<A, B>
where
    A: Future<Output = Result<B, LockError>>,
    B: Future<Output = Result<T, LockError>>,
{
    type Output = Result<T, LockError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                CallProjection::Acquiring { .. } => ready!(self.as_mut().poll_acquire(context))?,
                CallProjection::Running { body } => return body.poll(context),
            }
        }
    }
}

pub fn wrap_in_ok<F: Future>(future: F) -> impl Future<Output = Result<F::Output, LockError>> {
    future.map(Ok)
}

/// Evaluates `on_busy` for a blocking function. The bound lets the closure return a borrow of its captures.
pub fn call_fallback<T>(on_busy: impl FnOnce() -> T) -> Result<T, LockError> {
    Ok(on_busy())
}

/// Implements `on_cancel = "finish"`. The compiler quotes the line of a violated bound, comment included.
pub fn finish_on_cancel<F, T>(
    call: StartedCall,
    body: F,
    is_failure: fn(&T) -> bool,
) -> impl Future<Output = Result<T, LockError>>
where
    F: Future<Output = T> + Send + 'static, // Required by `on_cancel = "finish"`.
    T: Send + 'static,                      // Required by `on_cancel = "finish"`.
{
    call.run_to_end(body, is_failure)
}

#[diagnostic::on_unimplemented(
    message = "`on_cancel = \"finish\"` requires `Send + 'static` arguments, and `{Self}` is not `Send`",
    label = "this argument moves to a separate task",
    note = "use a `Send` type, such as `Arc` instead of `Rc`, or add a `Send + 'static` bound"
)]
pub trait SendArgument {}

#[diagnostic::do_not_recommend]
impl<T: Send> SendArgument for T {}

pub fn require_send<T: SendArgument>(_argument: &T) {}
