//! The holds that `min_hold` keeps in the store, each until its deadline.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::protocol::{ClientId, Command, Key, LockStatus, Operation, Owner};
use crate::time::Timestamp;

/// The Redis key and the owner id.
type HoldId = (String, Vec<u8>);

#[derive(Default)]
pub(super) struct Retentions {
    deadlines: BTreeMap<HoldId, Timestamp>,
    /// The command that ends each hold, in order of deadline.
    releases: BTreeMap<(Timestamp, HoldId), (Arc<Key>, Command)>,
}

impl Retentions {
    /// Retains the hold of `command`'s owner.
    pub(super) fn insert(
        &mut self,
        key: &Arc<Key>,
        command: &Command,
        client_id: &ClientId,
        deadline: Timestamp,
    ) {
        self.remove(key, command, client_id);
        let hold_id = make_hold_id(key, &command.owner, client_id);
        let release = Command { operation: Operation::RELEASE, ..command.clone() };
        self.deadlines.insert(hold_id.clone(), deadline);
        self.releases.insert((deadline, hold_id), (key.clone(), release));
    }

    pub(super) fn remove(&mut self, key: &Key, command: &Command, client_id: &ClientId) {
        let hold_id = make_hold_id(key, &command.owner, client_id);
        if let Some(deadline) = self.deadlines.remove(&hold_id) {
            self.releases.remove(&(deadline, hold_id));
        }
    }

    /// Returns the release of a hold whose deadline has passed, if there is one.
    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<(Arc<Key>, Command)> {
        let entry = self.releases.first_entry().filter(|entry| entry.key().0 <= now)?;
        self.deadlines.remove(&entry.key().1);
        Some(entry.remove())
    }

    /// Adds what the store does not know: which holds are retained, and for how long.
    pub(super) fn complete_status(&self, now: Timestamp, key: &Key, status: &mut LockStatus) {
        for (field, _) in &status.holders {
            let owner_id = field.strip_suffix(b":write").unwrap_or(field);
            if self.deadlines.contains_key(&(key.get_redis_key().to_owned(), owner_id.to_vec())) {
                status.retained_fields.insert(field.clone());
            }
        }
        if status.retained_fields.len() == status.holders.len() {
            status.time_left = self.list_deadlines(key).max().map(|deadline| deadline - now);
        }
    }

    pub(super) fn list_deadlines(&self, key: &Key) -> impl Iterator<Item = Timestamp> {
        let holds = self.deadlines.range((key.get_redis_key().to_owned(), Vec::new())..);
        holds
            .take_while(move |((redis_key, _), _)| redis_key == key.get_redis_key())
            .map(|(_, deadline)| *deadline)
    }
}

fn make_hold_id(key: &Key, owner: &Owner, client_id: &ClientId) -> HoldId {
    let owner_id = match owner {
        Owner::Local(number) => client_id.format_owner(*number).into_bytes(),
        Owner::Raw(bytes) => bytes.to_vec(),
    };
    (key.get_redis_key().to_owned(), owner_id)
}
