//! Forwards bytes and applies the active faults.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, tcp};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::fault::PendingFault;
use super::source::Source;
use super::{Network, Shared};
use crate::port::get_loopback_address;

pub(super) fn accept_connection(client: TcpStream, shared: &Arc<Shared>) {
    let index = shared.accepted.fetch_add(1, SeqCst);
    if !shared.network.borrow().is_refusing {
        let connection = RelayedConnection {
            index,
            shared: shared.clone(),
            reply_fault: Mutex::default(),
            source: Mutex::default(),
        };
        tokio::spawn(connection.run(client, shared.upstream.load(SeqCst)));
    }
}

/// A client connection and the matching upstream connection.
struct RelayedConnection {
    index: usize,
    shared: Arc<Shared>,
    reply_fault: Mutex<Option<PendingFault>>,
    source: Mutex<Source>,
}

/// The connection must close immediately, in both directions.
struct ConnectionClosed;

impl RelayedConnection {
    async fn run(self, client: TcpStream, upstream: u16) {
        self.shared.open.fetch_add(1, SeqCst);
        tokio::select! {
            biased;
            () = self.wait_for_network(|network| self.index < network.closed_below) => {}
            _ = self.relay(client, upstream) => {}
        }
        self.shared.open.fetch_sub(1, SeqCst);
    }

    async fn relay(&self, mut client: TcpStream, upstream: u16) -> Result<((), ()), ConnectionClosed> {
        let mut server =
            TcpStream::connect(get_loopback_address(upstream)).await.map_err(|_| ConnectionClosed)?;
        for stream in [&client, &server] {
            stream.set_nodelay(true).map_err(|_| ConnectionClosed)?;
        }
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            self.forward_bytes(
                from_client,
                to_server,
                |request| self.source.lock().unwrap().record_request(request),
                |request| self.inspect_request(request)
            ),
            self.forward_bytes(from_server, to_client, |_| {}, |_| self.reply_fault.lock().unwrap().take()),
        )
    }

    /// Returns the fault that applies to `request`. A fault for its reply is stored in `reply_fault`.
    fn inspect_request(&self, request: &[u8]) -> Option<PendingFault> {
        let fault = PendingFault::take(&mut self.shared.pending_faults.lock().unwrap(), request)?;
        if !fault.applies_to_reply() {
            return Some(fault);
        }
        *self.reply_fault.lock().unwrap() = Some(fault);
        None
    }

    /// Reads ahead of the writer, so that a delay adds latency without limiting throughput.
    async fn forward_bytes(
        &self,
        mut reader: tcp::ReadHalf<'_>,
        mut writer: tcp::WriteHalf<'_>,
        on_read: impl Fn(&[u8]),
        take_fault_for: impl Fn(&[u8]) -> Option<PendingFault>,
    ) -> Result<(), ConnectionClosed> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await {
                on_read(&buffer[..length]);
                let delay = self.shared.network.borrow().delay;
                let deadline = (!delay.is_zero()).then(|| Instant::now() + delay);
                let _ = queue.send((deadline, buffer[..length].to_vec()));
            }
            Ok(())
        };
        let write = async {
            while let Some((deadline, bytes)) = queued.recv().await {
                if let Some(deadline) = deadline {
                    sleep_until(deadline).await;
                }
                self.wait_until_unblocked().await;
                if let Some(fault) = take_fault_for(&bytes)
                    && !fault.trigger_fault().await
                {
                    return Err(ConnectionClosed);
                }
                // If this peer has disconnected, the other direction may still have bytes to deliver.
                let _ = writer.write_all(&bytes).await;
            }
            self.wait_until_unblocked().await;
            let _ = writer.shutdown().await;
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn wait_until_unblocked(&self) {
        let source = *self.source.lock().unwrap();
        self.wait_for_network(|network| {
            !network.blackhole
                && self.index >= network.blackholed_below.max(network.closed_below)
                && network.source_filter.allows(source)
        })
        .await;
    }

    async fn wait_for_network(&self, condition: impl FnMut(&Network) -> bool) {
        // The sender lives in `shared`, so this cannot fail.
        let _ = self.shared.network.subscribe().wait_for(condition).await;
    }
}
