//! A TCP proxy that adds 1 ms of latency and counts round trips.
//!
//! One thread reads every socket. A second thread forwards each request after its delay, because tokio's
//! timers round up to whole milliseconds. Replies are forwarded immediately.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::statistics::compute_median;

const ADDED_DELAY: Duration = Duration::from_millis(1);
/// Limits the correction when a slow calibration run overestimates the overhead.
const MAX_OVERHEAD_CORRECTION: Duration = Duration::from_micros(250);
const PING_COUNT: usize = 100;
const BUFFER_SIZE: usize = 64 * 1024;

pub struct Proxy {
    pub address: String,
    round_trip_count: Arc<AtomicU64>,
    _runtime: Runtime,
}

struct Request {
    read_at: Instant,
    bytes: Vec<u8>,
    server: Arc<Mutex<OwnedWriteHalf>>,
}

impl Proxy {
    /// Delays requests by [`ADDED_DELAY`] minus the proxy's own measured overhead.
    pub fn start(server: &str) -> Result<Self> {
        let calibration_proxy = Self::start_with_delay(server, ADDED_DELAY)?;
        let overhead = measure_ping_time(&calibration_proxy.address)?
            .saturating_sub(measure_ping_time(server)? + ADDED_DELAY);
        Self::start_with_delay(server, ADDED_DELAY - overhead.min(MAX_OVERHEAD_CORRECTION))
    }

    /// Returns the number of requests that were the first on their connection or followed a reply, excluding
    /// `INFO`.
    pub fn get_round_trip_count(&self) -> u64 {
        self.round_trip_count.load(Relaxed)
    }

    fn start_with_delay(server: &str, delay: Duration) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?.to_string();
        let round_trip_count = Arc::<AtomicU64>::default();
        let (queue, requests) = mpsc::channel();

        let handle = runtime.handle().clone();
        thread::spawn(move || forward_delayed_requests(requests, delay, &handle));
        let server = server.to_owned();
        let counter = round_trip_count.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_connection(client, server.clone(), queue.clone(), counter.clone()));
            }
        });
        Ok(Self { address, round_trip_count, _runtime: runtime })
    }
}

async fn relay_connection(
    client: TcpStream,
    server: String,
    queue: mpsc::Sender<Request>,
    round_trip_count: Arc<AtomicU64>,
) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, to_server) = server.into_split();
    let to_server = Arc::new(Mutex::new(to_server));
    let is_reply_received = AtomicBool::new(true);

    let requests = async {
        let mut buffer = vec![0; BUFFER_SIZE];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let bytes = buffer[..length].to_vec();
            if is_reply_received.swap(false, Relaxed) && !is_info_request(&bytes) {
                round_trip_count.fetch_add(1, Relaxed);
            }
            let request = Request { read_at: Instant::now(), bytes, server: to_server.clone() };
            queue.send(request).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    };
    let replies = async {
        let mut buffer = vec![0; BUFFER_SIZE];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            is_reply_received.store(true, Relaxed);
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! { end = requests => end, end = replies => end }
}

/// Returns whether the first command in `request` is `INFO`. lock-core's monitor connection sends that once a
/// second regardless of load, so it is not part of any cycle.
fn is_info_request(request: &[u8]) -> bool {
    // A RESP command starts with three lines: the argument count, the name's length and the name.
    const COMMAND_NAME_LINE_INDEX: usize = 2;
    request.split(|&byte| byte == b'\n').nth(COMMAND_NAME_LINE_INDEX) == Some(b"INFO\r")
}

/// All requests have the same `delay`, so they become due in the order in which they were read.
fn forward_delayed_requests(requests: mpsc::Receiver<Request>, delay: Duration, runtime: &Handle) {
    for Request { read_at, bytes, server } in requests {
        thread::sleep(delay.saturating_sub(read_at.elapsed()));
        let mut server = server.lock().expect("no other thread locks this mutex");
        // A write error is ignored, because `relay_connection` detects the closed connection.
        _ = runtime.block_on(server.write_all(&bytes));
    }
}

/// Returns the median round-trip time of a PING.
pub fn measure_ping_time(address: &str) -> Result<Duration> {
    let mut connection = redis::Client::open(format!("redis://{address}"))?.get_connection()?;
    let mut ping = || {
        let start = Instant::now();
        redis::cmd("PING").exec(&mut connection)?;
        Ok(start.elapsed().as_secs_f64())
    };
    let times = (0..PING_COUNT).map(|_| ping()).collect::<Result<_>>()?;
    compute_median(times).map(Duration::from_secs_f64).context("PING_COUNT is 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trip_count_excludes_info_requests() -> Result<()> {
        let server = lock_testkit::Server::start();
        let proxy = Proxy::start(&server.get_address())?;
        let mut connection = redis::Client::open(format!("redis://{}", proxy.address))?.get_connection()?;
        let initial_count = proxy.get_round_trip_count();

        redis::cmd("INFO").exec(&mut connection)?;
        redis::cmd("INFO").arg("server").exec(&mut connection)?;
        assert_eq!(proxy.get_round_trip_count(), initial_count);

        redis::cmd("GET").arg("INFO").exec(&mut connection)?;
        redis::pipe().cmd("PING").cmd("INFO").exec(&mut connection)?;
        assert_eq!(proxy.get_round_trip_count(), initial_count + 2);
        Ok(())
    }
}
