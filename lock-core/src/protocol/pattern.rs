//! A wildcard pattern for the names in one namespace.

use wildcard::{Wildcard, WildcardToken};

use crate::error::LockError;

#[derive(Debug)]
pub(crate) struct NamePattern {
    namespace: String,
    wildcard: Wildcard<'static, char>,
}

impl NamePattern {
    pub(crate) fn new(namespace: &str, pattern: &str) -> Result<Self, LockError> {
        if pattern.is_empty() {
            return Err(LockError::invalid("`pattern` is empty; write \"*\" to match every name"));
        }
        let wildcard = Wildcard::from_owned(pattern.chars().collect()).map_err(|_| {
            LockError::invalid(format!("in `pattern` {pattern:?}, a `\\` must precede `*`, `?` or `\\`"))
        })?;
        Ok(Self { namespace: namespace.to_owned(), wildcard })
    }

    /// Returns the name in `redis_key`, if it is in the namespace and matches.
    pub(crate) fn match_redis_key<'a>(&self, redis_key: &'a str) -> Option<&'a str> {
        let name = redis_key.strip_prefix(&self.namespace)?;
        self.wildcard.is_match(&name.chars().collect::<Vec<_>>()).then_some(name)
    }

    /// Returns a Redis glob that matches at least the same keys. It has only the literal prefix, because
    /// several `*` take exponential time on old servers, and there `?` matches a byte.
    pub(crate) fn format_redis_glob(&self) -> String {
        let literal_prefix = self.wildcard.parsed().map_while(|token| match token {
            WildcardToken::Symbol(symbol) => Some(symbol),
            WildcardToken::MetasymbolAny | WildcardToken::MetasymbolOne => None,
        });
        let mut glob = String::new();
        for symbol in self.namespace.chars().chain(literal_prefix) {
            if matches!(symbol, '*' | '?' | '[' | ']' | '\\') {
                glob.push('\\');
            }
            glob.push(symbol);
        }
        glob + "*"
    }
}
