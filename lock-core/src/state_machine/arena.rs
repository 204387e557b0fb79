//! Storage with dense, reusable indices.

use std::ops::{Index, IndexMut};

use slab::Slab;

/// The capacity, in entries, that an empty collection may keep allocated.
pub(crate) const MAX_IDLE_CAPACITY: usize = 512;

/// A slab that grows by a quarter, because doubling would waste up to half of it.
pub(super) struct Arena<T>(Slab<T>);

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T> Arena<T> {
    /// `make_value` receives the index, which is also returned.
    pub(super) fn insert_with(&mut self, make_value: impl FnOnce(u32) -> T) -> u32 {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(self.0.len() / 4 + 4);
        }
        let entry = self.0.vacant_entry();
        let index = entry.key() as u32;
        entry.insert(make_value(index));
        index
    }

    pub(super) fn remove(&mut self, index: u32) -> T {
        let value = self.0.remove(index as usize);
        if self.0.is_empty() && self.0.capacity() > MAX_IDLE_CAPACITY {
            self.0 = Slab::new();
        }
        value
    }

    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.0[index as usize]
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.0[index as usize]
    }
}
