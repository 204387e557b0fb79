//! A lock's key, and the keys and channels that Redisson derives from it.

use std::hash::{Hash, Hasher};

use crate::error::LockError;

const MAX_NAME_BYTES: usize = 16 * 1024;
/// Follows the tagged key of a semaphore in the key of its held permits.
pub(crate) const PERMITS_SUFFIX: &str = ":timeout";

#[derive(Debug)]
pub(crate) struct Key {
    redis_key: String,
    namespace_len: u32,
    slot: u16,
    tag: HashTag,
}

/// How an auxiliary key is tagged so that it has the lock's cluster slot.
#[derive(Clone, Copy, Debug)]
enum HashTag {
    /// `{name}`
    Wrapped,
    /// The name has a `{` of its own.
    Explicit,
    /// `{tag}name`, for names such as `a{b`, with which Redisson's rule yields another slot.
    #[cfg(feature = "cluster")]
    Synthetic,
}

impl Key {
    pub(crate) fn new(namespace: &str, mut name: String) -> Result<Self, LockError> {
        if name.is_empty() {
            return Err(LockError::invalid("the lock's name is empty"));
        }
        if name.len() > MAX_NAME_BYTES {
            return Err(LockError::invalid(format!(
                "the lock's name has {} bytes and the limit is 16 KiB; lock on an id or a hash",
                name.len()
            )));
        }
        name.insert_str(0, namespace);
        Ok(Self { namespace_len: namespace.len() as u32, ..Self::from_redis_key(name) })
    }

    /// A key with no namespace, which equals any other with this Redis key.
    pub(crate) fn from_redis_key(redis_key: String) -> Self {
        let tag = if redis_key.contains('{') { HashTag::Explicit } else { HashTag::Wrapped };
        Self { redis_key, namespace_len: 0, slot: 0, tag }
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn with_cluster_slot(mut self) -> Self {
        let tagged = self.redis_key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        match tagged {
            Some((tag, _)) if !tag.is_empty() => self.slot = slots::compute_slot(tag),
            _ => {
                self.slot = slots::compute_slot(&self.redis_key);
                if self.redis_key.contains(['{', '}']) {
                    self.tag = HashTag::Synthetic;
                }
            }
        }
        self
    }

    /// Returns the key in Redis, with its namespace.
    pub(crate) fn get_redis_key(&self) -> &str {
        &self.redis_key
    }

    /// Returns the name without the namespace.
    pub(crate) fn get_name(&self) -> &str {
        &self.redis_key[self.namespace_len as usize..]
    }

    pub(crate) fn get_namespace(&self) -> &str {
        &self.redis_key[..self.namespace_len as usize]
    }

    /// Returns the cluster slot, or 0 on other topologies.
    pub(crate) fn get_slot(&self) -> u16 {
        self.slot
    }

    /// Returns the prefix and suffix of the key in its tagged form.
    pub(crate) fn get_tag_affixes(&self) -> (&'static str, &'static str) {
        match self.tag {
            HashTag::Wrapped => ("{", "}"),
            HashTag::Explicit => ("", ""),
            #[cfg(feature = "cluster")]
            HashTag::Synthetic => (slots::get_synthetic_tag(self.slot), ""),
        }
    }

    /// Returns every Redis key whose tagged form may be `tagged`: one for each [`HashTag`].
    pub(crate) fn list_untagged_forms(tagged: &str) -> impl Iterator<Item = &str> {
        let after_brace = tagged.strip_prefix('{');
        let wrapped = after_brace.and_then(|rest| rest.strip_suffix('}'));
        let explicit = tagged.contains('{').then_some(tagged);
        let synthetic = after_brace.and_then(|rest| Some(rest.split_once('}')?.1));
        [wrapped, explicit, synthetic.filter(|key| key.contains(['{', '}']))].into_iter().flatten()
    }

    pub(crate) fn make_auxiliary_key(&self, prefix: &str, suffix: &str) -> String {
        let (open, close) = self.get_tag_affixes();
        [prefix, open, &self.redis_key, close, suffix].concat()
    }

    /// Returns an auxiliary key that no other name has. The names `x` and `{x}` have the same tagged
    /// form, so it ends with the length of the Redis key.
    pub(crate) fn make_unique_auxiliary_key(&self, prefix: &str) -> String {
        let (open, close) = self.get_tag_affixes();
        [prefix, open, &self.redis_key, close, ":", itoa::Buffer::new().format(self.redis_key.len())].concat()
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.redis_key == other.redis_key
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.redis_key.as_bytes());
    }
}

/// Returns `prefix` followed by the smallest decimal number with which it hashes to `slot`.
#[cfg(feature = "cluster")]
pub(crate) fn find_hash_tag(prefix: &str, slot: u16) -> String {
    let mut prefix_state = crc16::State::<crc16::XMODEM>::new();
    prefix_state.update(prefix.as_bytes());
    let hashes_to_slot = |number: &u32| {
        let mut state = prefix_state;
        state.update(itoa::Buffer::new().format(*number).as_bytes());
        state.get() % slots::SLOT_COUNT == slot
    };
    format!("{prefix}{}", (0..u32::MAX).find(hashes_to_slot).unwrap_or_default())
}

#[cfg(feature = "cluster")]
mod slots {
    use once_cell::sync::Lazy;

    pub(super) const SLOT_COUNT: u16 = 16384;

    pub(super) fn compute_slot(text: &str) -> u16 {
        crc16::State::<crc16::XMODEM>::calculate(text.as_bytes()) % SLOT_COUNT
    }

    /// `{n}`, with the smallest decimal number that hashes to the slot. Part of the stored format.
    pub(super) fn get_synthetic_tag(slot: u16) -> &'static str {
        static TAGS: Lazy<Vec<String>> = Lazy::new(|| {
            let mut tags = vec![String::new(); SLOT_COUNT.into()];
            let (mut number, mut missing_count) = (0_u32, SLOT_COUNT);
            while missing_count > 0 {
                let tag = &mut tags[usize::from(compute_slot(itoa::Buffer::new().format(number)))];
                if tag.is_empty() {
                    *tag = format!("{{{number}}}");
                    missing_count -= 1;
                }
                number += 1;
            }
            tags
        });
        &TAGS[usize::from(slot)]
    }
}
