//! One call: acquiring its locks, running its body under them, and releasing them.

mod acquire;
mod acquire_multi;
mod acquire_single;
mod guard;
mod hold;
mod hold_ref;
mod locks;
mod long_wait;
mod one_or_many;
mod options;
mod reentrancy;
mod supervisor;
mod work_stealing;

pub(crate) use acquire::Acquisition;
pub use guard::Guard;
pub use hold::Hold;
pub(crate) use locks::AcquiredLocks;
pub(crate) use one_or_many::OneOrMany;
pub use options::OnLost;
pub(crate) use options::{CallDefaults, Options};
pub use reentrancy::current;
pub(crate) use reentrancy::{capture_frames, is_inside_body, mark_if_nested, with_frames};
pub(crate) use supervisor::{call_blocking_body, supervise_body, supervise_task};
