//! `unlock`.

use clap::Args;
use lock_core::{Client, LockError};
use serde_json::json;

use super::report::Report;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// Free only this hold, as `status` shows it; a later holder is not affected
    #[arg(long)]
    owner: Option<String>,

    /// Free the lock whoever holds it
    #[arg(long)]
    force: bool,
}

impl Target {
    pub async fn force_unlock(&self, client: &Client, name: &str) -> Result<Report, LockError> {
        let is_unlocked = match &self.owner {
            Some(owner) => client.force_unlock_owner(name, owner).await?,
            None => client.force_unlock(name).await?,
        };
        let text = match (&self.owner, is_unlocked) {
            (Some(owner), true) => format!("freed the hold of {owner:?} on lock {name:?}"),
            (Some(owner), false) => format!("lock {name:?} is not held by {owner:?}; nothing was changed"),
            (None, true) => format!("freed lock {name:?}"),
            (None, false) => format!("lock {name:?} is not held"),
        };
        let json = json!({ "name": name, "owner": self.owner, "unlocked": is_unlocked });
        Ok(Report { text, json, is_success: is_unlocked })
    }
}
