//! A `tracing` subscriber that never returns stops neither renewal nor loss detection.

use std::io;

use tracing::Level;

use crate::harness::*;

static IS_SUBSCRIBER_BLOCKED: AtomicBool = AtomicBool::new(false);

fn block_forever() -> io::Sink {
    IS_SUBSCRIBER_BLOCKED.store(true, SeqCst);
    loop {
        std::thread::park();
    }
}

#[tokio::test]
async fn blocked_subscriber_stops_neither_renewal_nor_loss_detection() {
    let test = async {
        let server = Server::start();
        let client = connect_client(&server).await;
        let acquire = async |name| client.lock(name).lease(2 * SHORT_LEASE).acquire().await.unwrap();
        let (first, second) = (acquire("first").await, acquire("second").await);
        tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(block_forever).init();

        server.run_command(&["DEL", "first"]);
        assert_eq!(await_with_timeout("the first loss", first.lost()).await, LossReason::Gone);
        wait_until("the subscriber blocks", async || IS_SUBSCRIBER_BLOCKED.load(SeqCst)).await;

        sleep(second.time_left() + ms(100)).await;
        assert_eq!(second.loss(), None);
        server.run_command(&["DEL", "second"]);
        assert_eq!(await_with_timeout("the second loss", second.lost()).await, LossReason::Gone);
    };
    run_in_child_process(|| None, test).await;
}
