//! Subscriptions to release messages, and how those messages are decoded.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::{ClientId, Key};

/// The shortest reservation, and so the delay that a dead client in a client queue causes.
pub(crate) const CLAIM_TIMEOUT: Duration = Duration::from_millis(100);

/// Never reused by one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SubscriptionId(pub(crate) NonZeroU64);

#[derive(Clone, Debug)]
pub(crate) struct SubscriptionSpec {
    pub(crate) id: SubscriptionId,
    pub(crate) channel: String,
    /// Selects the server: a release counts only the subscribers on the key's primary.
    pub(crate) key: Arc<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SubscriptionState {
    Pending,
    Active,
    /// The ACL forbids the channel, or the server has no pub/sub.
    Denied,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notification {
    /// Released by a command that ignored the client queue.
    Released,
    /// Released by a command that has served the client queue, so a client in it need not retry.
    ReleasedInOrder,
    /// The lock is reserved for this client.
    Reserved,
    /// The client queue has advanced. Without another notification, this client retries after this time.
    Advanced { retry_after: Duration },
}

impl Notification {
    /// Returns `None` if `payload` is an announcement that does not name `client_id`.
    pub(crate) fn decode(payload: &str, client_id: &ClientId) -> Option<Self> {
        let mut words = payload.split(' ');
        let (Some(reserved_count), Some(delay_ms)) = (words.next(), words.next()) else {
            let has_leading_zero = payload.len() > 1 && payload.starts_with('0');
            return Some(if has_leading_zero { Self::ReleasedInOrder } else { Self::Released });
        };
        let position = words.position(|tag| client_id.has_tag(tag))?;
        let Some(index) = position.checked_sub(reserved_count.parse().ok()?) else {
            return Some(Self::Reserved);
        };
        let delay = Duration::from_millis(delay_ms.parse().ok()?);
        Some(Self::Advanced { retry_after: delay + CLAIM_TIMEOUT * u32::try_from(index).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_payload(template: &str) -> Option<Notification> {
        let client_id = ClientId::from_seed(7);
        let payload = template.replace("own", ClientId::get_tag(&client_id.format_owner(1)));
        Notification::decode(&payload, &client_id)
    }

    #[test]
    fn leading_zero_marks_a_release_that_served_the_queue() {
        for payload in ["0", "1", "10", "4000000000", "text", ""] {
            assert_eq!(decode_payload(payload), Some(Notification::Released), "{payload:?}");
        }
        for payload in ["00", "01", "012"] {
            assert_eq!(decode_payload(payload), Some(Notification::ReleasedInOrder), "{payload:?}");
        }
    }

    #[test]
    fn announcement_staggers_the_waiting_clients() {
        let advance = |millis| Some(Notification::Advanced { retry_after: Duration::from_millis(millis) });
        assert_eq!(decode_payload("2 70 a own b"), Some(Notification::Reserved));
        assert_eq!(decode_payload("1 70 a own b"), advance(70));
        assert_eq!(decode_payload("0 70 a b own"), advance(270));
        assert_eq!(decode_payload("1 70 a b"), None);
        assert_eq!(decode_payload("x y own"), None);
    }
}
