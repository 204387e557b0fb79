//! The numbers in this client's owner ids.

use std::num::NonZeroU64;

/// Requests for different keys share a number, so that a batch can share its arguments. No key sees
/// a number twice, so that a late command cannot affect a later hold.
pub(super) struct OwnerAllocator {
    current: NonZeroU64,
}

impl OwnerAllocator {
    pub(super) fn new() -> Self {
        Self { current: NonZeroU64::MIN }
    }

    /// `previous` is the last number that the key had. With `is_unique`, no other key gets this one.
    pub(super) fn allocate(&mut self, previous: Option<NonZeroU64>, is_unique: bool) -> NonZeroU64 {
        if is_unique || previous == Some(self.current) {
            self.advance_counter();
        }
        let number = self.current;
        if is_unique {
            self.advance_counter();
        }
        number
    }

    /// Call this when a key's state, which remembers `previous`, is dropped.
    pub(super) fn retire(&mut self, previous: Option<NonZeroU64>) {
        if previous == Some(self.current) {
            self.advance_counter();
        }
    }

    fn advance_counter(&mut self) {
        self.current = self.current.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_keys_share_a_number_and_one_key_never_repeats_it() {
        let mut owners = OwnerAllocator::new();
        let first = owners.allocate(None, false);
        assert_eq!(owners.allocate(None, false), first);
        let second = owners.allocate(Some(first), false);
        assert!(second > first);
        owners.retire(Some(second));
        assert!(owners.allocate(None, false) > second);
    }

    #[test]
    fn unique_number_is_shared_with_no_other_key() {
        let mut owners = OwnerAllocator::new();
        let numbers = [false, true, false].map(|is_unique| owners.allocate(None, is_unique));
        assert!(numbers[0] < numbers[1] && numbers[1] < numbers[2], "{numbers:?}");
    }
}
