//! The client's methods for operators: inspecting locks, forcing them open and checking the deployment.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Client, Status};
use crate::backend::report::{DeploymentReport, Finding, Topic};
use crate::call::mark_if_nested;
use crate::error::LockError;
use crate::protocol::{CommandError, NamePattern};

/// How many locks a listing inspects at once.
const MAX_CONCURRENT_INSPECTIONS: usize = 64;

impl Client {
    /// Who holds a lock of any kind and who waits for it, in any process, or `None` if it is free.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable) after the command timeout, or
    /// [`NotALock`](LockError::NotALock).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn status(&self, name: &str) -> Result<Option<Status>, LockError> {
        let key = self.make_key(name.to_owned())?;
        let found = self.get_driver().inspect(&key).await.map_err(convert_error(Some(name)))?;
        let Some(found) = found else { return Ok(None) };
        // The records only add detail, and the ACL may deny them.
        let records = self.get_driver().read_records(&key).await.unwrap_or_default();
        Ok(Some(Status::new(name, &found, &records)))
    }

    /// The [`status`](Self::status) of each held lock whose name matches `pattern`, in order of name.
    ///
    /// In `pattern`, `*` matches any text and `?` one character, and `\` escapes those two and itself. It
    /// applies to names in the client's namespace. Other data, and keys that the ACL denies, are skipped.
    ///
    /// It reads every primary with `SCAN`, in steps of about 1 ms, so its duration grows with the number of
    /// keys there. It is no snapshot: it finds each lock that is held throughout, unless its slot moves.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// let client = lock_core::Client::memory();
    /// let _guard = client.lock("account:7").acquire().await?;
    /// let locks = client.list_locks("account:*").await?;
    /// assert_eq!(locks[0].name, "account:7");
    /// assert_eq!(locks[0].holders[0].process, Some(std::process::id()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) for a malformed pattern. [`Unavailable`](LockError::Unavailable) if any
    /// primary does not answer, or if the user may not run `SCAN`.
    ///
    /// # Cancel safety
    /// Dropping the future stops the scan.
    pub async fn list_locks(&self, pattern: &str) -> Result<Vec<Status>, LockError> {
        self.check_not_forked()?;
        let pattern = NamePattern::new(&self.0.namespace, pattern)?;
        let backend = self.get_driver().get_backend().clone();
        let mut names = backend.find_lock_names(pattern).await.map_err(convert_error(None))?;
        names.sort_unstable();
        names.dedup();

        let inspections = stream::iter(names).map(async |name| match self.status(&name).await {
            // An application's key may look like a lock, or be no valid name.
            Err(LockError::NotALock { .. } | LockError::Invalid { .. }) => Ok(None),
            outcome => outcome,
        });
        let statuses: Vec<_> = inspections.buffered(MAX_CONCURRENT_INSPECTIONS).try_collect().await?;
        Ok(statuses.into_iter().flatten().collect())
    }

    /// Releases a lock whoever holds it, wakes its waiters, and returns whether it was held.
    ///
    /// A holder is stopped when it is notified of the loss. Until then it runs concurrently with the
    /// next holder.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    ///
    /// # Cancel safety
    /// If the future is dropped, any, all or none of the holders may have lost the lock.
    pub async fn force_unlock(&self, name: &str) -> Result<bool, LockError> {
        self.release_holders(name, |_| true).await
    }

    /// Like [`force_unlock`](Self::force_unlock), but releases only the hold whose
    /// [`Holder::owner`](crate::Holder::owner) is `owner`. Returns whether that was a holder.
    ///
    /// Other readers and permits stay held, and so does a lock that has passed to another call since
    /// [`status`](Self::status) named `owner`. An owner id is reused in only two cases:
    ///
    /// - A call that holds for less than 20 ms can pass its id to the next call of the same client. On
    ///   Redis, a holder with a [`held_for`](crate::Holder::held_for) is past that.
    /// - Redisson's id names a Java thread, whose later holds have it too.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    ///
    /// # Cancel safety
    /// If the future is dropped, the holder may or may not have lost the lock.
    pub async fn force_unlock_owner(&self, name: &str, owner: &str) -> Result<bool, LockError> {
        self.release_holders(name, |field| super::status::format_owner(field) == owner).await
    }

    /// Reports whether this deployment and the client's settings are safe for locks, with a remedy for each
    /// problem. An unreachable primary is a finding too.
    ///
    /// It tries each command that locks need on a random name that starts with `name_prefix`, and then
    /// acquires that lock once. Pass the prefix of the names in use, which is `lock:` for derived ones. Denied
    /// commands appear in the server's `ACL LOG`.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) if `name_prefix` is too long.
    ///
    /// # Cancel safety
    /// If the future is dropped, a key with the random name may remain.
    pub async fn check_deployment(&self, name_prefix: &str) -> Result<DeploymentReport, LockError> {
        let name = format!("{name_prefix}redission_check:{}", uuid::Uuid::new_v4().simple());
        let backend = self.get_driver().get_backend().clone();
        let mut findings = backend.check_deployment(self.make_key(name.clone())?).await;
        findings.push(self.check_locking(&name).await);
        findings.sort_by_key(|finding| (finding.topic, finding.server.clone()));
        Ok(DeploymentReport { findings })
    }

    async fn check_locking(&self, name: &str) -> Finding {
        let request = self.lock(name).label("check_deployment").wait(self.get_driver().get_command_timeout());
        match request.run(async {}).await {
            Ok(()) => Topic::Locking.report_ok("a lock was acquired and released"),
            Err(error) => Topic::Locking.report_error(
                error.to_string(),
                "correct the other errors; after a restart or a failover, wait for the recovery period",
            ),
        }
    }

    async fn release_holders(
        &self,
        name: &str,
        is_selected: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, LockError> {
        let key = self.make_key(name.to_owned())?;
        self.get_driver().force_unlock(&key, is_selected).await.map_err(convert_error(Some(name)))
    }
}

pub(super) fn convert_error(name: Option<&str>) -> impl FnOnce(CommandError) -> LockError {
    move |failure| mark_if_nested(failure.into_error(name))
}
