//! A fault that applies to one matching request.

use tokio::sync::watch;

use crate::wait::await_with_timeout;

/// What happens to the matching request. Later requests on its connection are queued behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It reaches the server when the handle is dropped, even if the client has disconnected.
    HoldRequest,
    /// It runs, and its reply reaches the client when the handle is dropped.
    HoldReply,
    /// It does not run, and the connection closes.
    LoseRequest,
    /// It runs, and the connection closes before the reply.
    LoseReply,
}

/// A handle to an injected fault. Dropping it forwards the held bytes, or cancels a pending fault.
#[must_use = "dropping the handle cancels the fault"]
pub struct FaultHandle(watch::Receiver<bool>);

impl FaultHandle {
    /// Waits until a request has triggered the fault.
    pub async fn wait_until_triggered(&self) {
        let mut triggered = self.0.clone();
        let result =
            await_with_timeout("the fault to trigger", triggered.wait_for(|triggered| *triggered)).await;
        result.expect("the connection closed before the fault triggered");
    }

    pub fn is_triggered(&self) -> bool {
        *self.0.borrow()
    }
}

/// An injected fault that has not triggered yet.
pub(super) struct PendingFault {
    text: String,
    fault: Fault,
    triggered: watch::Sender<bool>,
}

pub(super) fn create_fault(text: &str, fault: Fault) -> (PendingFault, FaultHandle) {
    let (triggered, observer) = watch::channel(false);
    (PendingFault { text: text.to_owned(), fault, triggered }, FaultHandle(observer))
}

impl PendingFault {
    /// Removes and returns the first of `pending_faults` that matches `request`.
    pub fn take(pending_faults: &mut Vec<Self>, request: &[u8]) -> Option<Self> {
        pending_faults.retain(|fault| !fault.triggered.is_closed());
        let is_match = |fault: &Self| String::from_utf8_lossy(request).contains(&fault.text);
        Some(pending_faults.remove(pending_faults.iter().position(is_match)?))
    }

    pub fn applies_to_reply(&self) -> bool {
        matches!(self.fault, Fault::HoldReply | Fault::LoseReply)
    }

    /// Returns whether the matching bytes are forwarded.
    pub async fn trigger_fault(self) -> bool {
        self.triggered.send_replace(true);
        let holds = matches!(self.fault, Fault::HoldRequest | Fault::HoldReply);
        if holds {
            self.triggered.closed().await;
        }
        holds
    }
}
