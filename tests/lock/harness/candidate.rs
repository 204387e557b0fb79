//! A candidate in an election, whose terms last until they are ended from outside.

use lock_core::Election;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use super::*;

pub struct Candidate {
    pub election: Election,
    pub campaign: JoinHandle<Result<Option<()>, LockError>>,
    tokens: UnboundedReceiver<u64>,
}

impl Candidate {
    /// `checker` panics if two of its candidates lead at once.
    pub fn spawn(election: Election, checker: &ExclusionChecker) -> Self {
        let (sender, tokens) = unbounded_channel();
        let (clone, checker) = (election.clone(), checker.clone());
        let lead = move |token| {
            let entry = checker.enter(1);
            sender.send(token).unwrap();
            pending().map(|()| drop(entry))
        };
        Self { election, campaign: spawn(async move { clone.run_as_leader(lead).await }), tokens }
    }

    /// Returns the fencing token of the next term.
    pub async fn wait_for_term(&mut self) -> u64 {
        await_with_timeout("the election", self.tokens.recv()).await.expect("the campaign has ended")
    }

    /// Asserts that every term has been returned by [`wait_for_term`](Self::wait_for_term).
    pub async fn resign(mut self) {
        await_with_timeout("the resignation", self.election.resign()).await;
        assert_matches!(self.campaign.await, Ok(Ok(None)));
        assert_eq!(self.tokens.recv().await, None);
    }
}

/// Waits until `leader_watch` reports a leader with `expected_value`, or no leader.
pub async fn wait_for_leader(leader_watch: &mut lock_core::LeaderWatch, expected_value: Option<&str>) {
    let changes = async {
        while leader_watch.wait_for_change().await.unwrap().map(|leader| leader.value).as_deref()
            != expected_value
        {}
    };
    await_with_timeout(&format!("the leader {expected_value:?}"), changes).await;
}
