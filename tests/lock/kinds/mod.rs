//! Behaviour specific to each lock kind.

mod fair;
mod fenced;
mod keys;
mod min_hold;
mod mixing;
mod permits;
mod read_write;

/// Runs each listed `async fn(&Fixture)` on a standalone server, on a cluster and in memory.
macro_rules! on_each_backend {
    ($kind:expr => $($test:ident),+ $(,)?) => {
        $(mod $test {
            use crate::harness::*;

            async fn run(fixture: Fixture<'_>) {
                super::$test(&fixture).await;
                fixture.assert_no_leaks().await;
            }

            #[tokio::test]
            async fn standalone() {
                run(Fixture::new(Topology::Standalone.get_shared(), $kind).await).await;
            }

            #[tokio::test]
            async fn cluster() {
                run(Fixture::new(Topology::Cluster.get_shared(), $kind).await).await;
            }

            #[tokio::test]
            async fn memory() {
                run(Fixture::in_memory($kind)).await;
            }
        })+
    };
}
use on_each_backend;
