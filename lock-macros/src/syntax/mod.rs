//! Queries and rewrites on Rust syntax that do not depend on the attribute's options.

pub(crate) mod expression;
pub(crate) mod pattern;
pub(crate) mod return_type;
pub(crate) mod tokens;
pub(crate) mod types;
