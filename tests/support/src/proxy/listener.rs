//! A loopback port that is served on a thread of its own, independently of the test's runtime.

use std::thread::JoinHandle;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::port::{Port, get_loopback_address};

/// Dropping it cancels the tasks of its connections.
pub(super) struct Listener {
    port: Port,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    /// `handle_connection` runs inside the listener's runtime.
    pub fn start(mut handle_connection: impl FnMut(TcpStream) + Send + 'static) -> Self {
        let port = Port::reserve();
        let listener =
            std::net::TcpListener::bind(get_loopback_address(port.number)).expect("the port is reserved");
        listener.set_nonblocking(true).expect("cannot set up the listener");
        let accept_connections = async move {
            let listener = TcpListener::from_std(listener).expect("cannot set up the listener");
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    handle_connection(client);
                }
            }
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.expect("cannot start the proxy's runtime");
            runtime.spawn(accept_connections);
            let _ = runtime.block_on(stopped);
        });
        Self { port, thread: Some((stop, thread)) }
    }

    pub fn get_port(&self) -> u16 {
        self.port.number
    }

    pub fn get_url(&self) -> String {
        format!("redis://{}", get_loopback_address(self.get_port()))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
