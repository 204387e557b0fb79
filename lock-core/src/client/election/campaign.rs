//! A candidate's cycle: it waits for the lock, announces itself, and leads until its term ends.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::{CandidateState, Election, check_value, convert_error};
use crate::client::StartedCall;
use crate::driver::Lease;
use crate::error::LockError;
use crate::protocol::{Announcement, CANDIDATE_LABEL};
use crate::runtime::{sleep_until, timeout_at};
use crate::telemetry;
use crate::time::Timestamp;

/// The record counts only while its owner holds the lock, so its TTL just removes that of a dead leader.
const RECORD_TTL: Duration = Duration::from_hours(1);
const RECORD_REFRESH_INTERVAL: Duration = Duration::from_mins(10);
const OVERLOAD_DELAY: Duration = Duration::from_secs(1);

enum TermOutcome<T> {
    Completed(T),
    Resigned,
    Lost,
    Failed(LockError),
}

impl Election {
    /// Campaigns until this candidate is elected, through outages too. Then publishes its value, calls `lead`
    /// with its fencing token, and runs that future as a locked body.
    ///
    /// - If the leadership is lost, the future is dropped, and the candidate campaigns again.
    /// - If the future completes, the leadership is released, and this returns `Some` with its output.
    /// - After [`resign`](Self::resign), the future is dropped, and this returns `None`.
    ///
    /// Tasks from [`spawn`](crate::spawn) are aborted when the term ends. The next term waits for those from
    /// [`spawn_blocking`](crate::spawn_blocking), which see the end in [`current`](crate::current), and for
    /// bodies with `on_cancel = "finish"`. While a candidate campaigns, it logs a warning if the election has
    /// no leader.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid), [`NotALock`](LockError::NotALock), [`Closed`](LockError::Closed), or
    /// [`Unavailable`](LockError::Unavailable) if Redis rejects the credentials or a command.
    /// [`Lost`](LockError::Lost) only if the future completed and the release then found the lock lost.
    ///
    /// # Cancel safety
    /// Dropping the future resigns, and releases in the background.
    pub async fn run_as_leader<F: Future>(
        &self,
        mut lead: impl FnMut(u64) -> F,
    ) -> Result<Option<F::Output>, LockError> {
        let key = self.make_key()?;
        check_value(&self.candidate.borrow().value)?;
        telemetry::count_leaders(key.get_name(), 0.0);
        let campaign = Campaign::start(self);
        loop {
            let call = tokio::select! {
                biased;
                () = campaign.wait_for_resignation() => return Ok(None),
                call = self.wait_for_grant(key.get_name()) => call?,
                never = self.report_missing_leader() => never,
            };
            match campaign.run_term(call, &mut lead).await {
                TermOutcome::Completed(output) => return Ok(Some(output)),
                TermOutcome::Resigned => return Ok(None),
                TermOutcome::Failed(error) => return Err(error),
                TermOutcome::Lost => {}
            }
        }
    }

    async fn wait_for_grant(&self, name: &str) -> Result<StartedCall, LockError> {
        loop {
            let request = self.client.lock(name).fenced().lease(self.lease).label(CANDIDATE_LABEL);
            match request.wait_forever().start_call().await {
                // An overloaded client refuses even a call that waits forever.
                Err(error) if error.is_retryable() => {
                    sleep_until(Timestamp::tokio_now() + OVERLOAD_DELAY).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Drives a watch for its warnings. Its error is left to the campaign, which has the same rights.
    async fn report_missing_leader(&self) -> ! {
        let mut leader_watch = self.watch_leader();
        while leader_watch.wait_for_change().await.is_ok() {}
        pending().await
    }
}

/// One call of `run_as_leader`. `resign` waits for its drop.
struct Campaign<'a> {
    election: &'a Election,
    resignation_count: u64,
}

impl<'a> Campaign<'a> {
    fn start(election: &'a Election) -> Self {
        let mut resignation_count = 0;
        election.candidate.send_modify(|state| {
            resignation_count = state.resignation_count;
            state.campaigns.push(resignation_count);
        });
        Self { election, resignation_count }
    }

    async fn wait_for_resignation(&self) {
        let mut candidate = self.election.candidate.subscribe();
        let _ = candidate.wait_for(|state| state.resignation_count > self.resignation_count).await;
    }

    async fn run_term<F: Future>(
        &self,
        call: StartedCall,
        lead: impl FnOnce(u64) -> F,
    ) -> TermOutcome<F::Output> {
        let Some((lease, owner_number)) = call.locks.get_own_lease() else {
            let reason = "`run_as_leader` was called inside a body that holds the election's lock";
            return TermOutcome::Failed(LockError::invalid(reason));
        };
        let term = Term::start(self.election, lease, owner_number);
        let lead_after_announcement = async {
            term.wait_until_announced().await;
            lead(term.token).await
        };
        let body = async {
            tokio::select! {
                biased;
                () = self.wait_for_resignation() => TermOutcome::Resigned,
                outcome = term.publish_values() => outcome,
                output = lead_after_announcement => TermOutcome::Completed(output),
            }
        };
        match call.run(body, |outcome| !matches!(outcome, TermOutcome::Completed(_))).await {
            Ok(outcome) => {
                term.withdraw().await;
                outcome
            }
            Err(LockError::Lost { finished: false, .. }) => TermOutcome::Lost,
            Err(error) => TermOutcome::Failed(error),
        }
    }
}

impl Drop for Campaign<'_> {
    fn drop(&mut self) {
        self.election.candidate.send_modify(|state| {
            if let Some(index) = state.campaigns.iter().position(|start| *start == self.resignation_count) {
                state.campaigns.swap_remove(index);
            }
        });
    }
}

/// One hold of the election's lock. Dropping it withdraws the leader's record.
struct Term<'a> {
    election: &'a Election,
    lease: Arc<Lease>,
    owner_number: u64,
    token: u64,
    is_withdrawn: bool,
}

impl<'a> Term<'a> {
    fn start(election: &'a Election, lease: Arc<Lease>, owner_number: u64) -> Self {
        let token = lease.token.unwrap_or_default();
        election.candidate.send_modify(|state| {
            state.term_token = Some(token);
            state.published_revision = None;
        });
        tracing::info!(election = lease.key.get_name(), token, "this process is the leader");
        telemetry::count_leaders(lease.key.get_name(), 1.0);
        Self { election, lease, owner_number, token, is_withdrawn: false }
    }

    async fn wait_until_announced(&self) {
        let mut candidate = self.election.candidate.subscribe();
        let _ = candidate
            .wait_for(|state| state.term_token == Some(self.token) && state.published_revision.is_some())
            .await;
    }

    /// Keeps the record equal to the candidate's value. Returns only if the term must end.
    async fn publish_values<T>(&self) -> TermOutcome<T> {
        let (driver, key) = (self.election.client.get_driver(), &self.lease.key);
        let mut candidate = self.election.candidate.subscribe();
        loop {
            let announcement = {
                let state = candidate.borrow();
                Announcement { revision: state.revision, token: self.token, value: state.value.clone() }
            };
            let revision = announcement.revision;
            match driver.announce_leader(key, self.owner_number, announcement, RECORD_TTL).await {
                Ok(true) => self.update_candidate(|state| state.published_revision = Some(revision)),
                Ok(false) => return TermOutcome::Lost,
                // The driver has retried with backoff. If that goes on, the lease ends the term.
                Err(error) if error.kind.is_transient() => continue,
                Err(error) => return TermOutcome::Failed(convert_error(key, error)),
            }
            let changed = async { _ = candidate.wait_for(|state| state.revision != revision).await };
            timeout_at(Timestamp::tokio_now() + RECORD_REFRESH_INTERVAL, changed).await;
        }
    }

    /// Waits for the reply, so that the observers are notified even if the process exits next.
    async fn withdraw(mut self) {
        let driver = self.election.client.get_driver();
        let reply = driver.withdraw_leader(&self.lease.key, self.owner_number);
        self.is_withdrawn = true;
        drop(self);
        timeout_at(Timestamp::tokio_now() + driver.get_command_timeout(), reply).await;
    }

    /// Does nothing if another campaign of this candidate has started a later term.
    fn update_candidate(&self, update: impl FnOnce(&mut CandidateState)) {
        self.election.candidate.send_modify(|state| {
            if state.term_token == Some(self.token) {
                update(state);
            }
        });
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        // A task that inherited the hold would otherwise keep the election without a leader.
        self.lease.end_term();
        if !self.is_withdrawn {
            drop(self.election.client.get_driver().withdraw_leader(&self.lease.key, self.owner_number));
        }
        self.update_candidate(|state| state.term_token = None);
        let election = self.lease.key.get_name();
        telemetry::count_leaders(election, -1.0);
        tracing::info!(election, token = self.token, "this process is no longer the leader");
    }
}
