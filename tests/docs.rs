//! Compiles the Rust snippets in the README and in `docs/`, as doctests.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!($path)] mod $name {})*
    };
}

pages! {
    readme: "../README.md",
    architecture: "../docs/architecture.md",
    chaos: "../docs/chaos.md",
    deployment: "../docs/deployment.md",
    guarantees: "../docs/guarantees.md",
    lock_kinds: "../docs/lock-kinds.md",
    operations: "../docs/operations.md",
    performance: "../docs/performance.md",
    redisson: "../docs/redisson.md",
    simulation: "../docs/simulation.md",
}
