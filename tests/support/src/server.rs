//! One server process.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};

use redis::{Connection, FromRedisValue, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::binary::{is_redis_6_0, make_server_command};
use crate::partition::HostId;
use crate::port::{Port, get_loopback_address};
use crate::process::{CleanupProcess, Process};
use crate::wait::{TEST_TIMEOUT, wait_until_blocking};
use crate::{Deployment, Proxy, Setup};

/// The user that the test kit, replicas and sentinels log in as, so tests can change `default`.
/// It accepts any password.
pub(crate) const ADMIN_USER: &str = "testkit";

const SENTINEL_FLAG: &str = "--sentinel";

/// A running `redis-server`, stopped on drop.
///
/// Its queries go over a Unix socket as a user of their own, so that proxies, TLS and passwords do
/// not affect them.
pub struct Server {
    state: Mutex<State>,
    port: Port,
    proxy: Option<Proxy>,
    bus_proxy: Option<Proxy>,
    has_partitions: bool,
    tls: bool,
    flags: &'static [&'static str],
    directory: TempDir,
    _cleanup: CleanupProcess,
}

#[derive(Default)]
struct State {
    process: Option<Process>,
    is_paused: bool,
    idle_connections: Vec<Connection>,
}

impl Server {
    /// Starts a standalone server with default settings. Use [`Setup`] for other configurations.
    pub fn start() -> Self {
        Setup::new().start_standalone()
    }

    /// `make_config` returns the lines of `redis.conf` that the topology needs.
    pub(crate) fn start_data_node(setup: &Setup, make_config: impl FnOnce(&Self) -> String) -> Self {
        let mut server = Self::allocate(setup, &[]);
        server.proxy = setup.has_proxies.then(|| Proxy::start(server.port.number));
        server.bus_proxy = setup.has_partitions.then(|| Proxy::start(server.port.get_bus_port()));
        let defaults = format!(
            "save \"\"
             masteruser {ADMIN_USER}
             masterauth {}
             repl-diskless-sync no
             repl-ping-replica-period 1
             replica-announce-port {}",
            server.get_host_id().get_password(),
            server.get_port()
        );
        server.launch(setup, &[defaults, make_config(&server), setup.config.join("\n")]);
        server
    }

    pub(crate) fn start_sentinel(setup: &Setup, make_config: impl FnOnce(&Self) -> String) -> Self {
        let mut server = Self::allocate(setup, &[SENTINEL_FLAG]);
        server.proxy = setup.has_partitions.then(|| Proxy::start(server.port.number));
        server.launch(setup, &[make_config(&server), setup.sentinel_config.join("\n")]);
        server
    }

    fn allocate(setup: &Setup, flags: &'static [&'static str]) -> Self {
        let directory = TempDir::with_prefix("lock-test-").expect("cannot create a temporary directory");
        Self {
            state: Mutex::default(),
            port: Port::reserve(),
            proxy: None,
            bus_proxy: None,
            has_partitions: setup.has_partitions,
            tls: setup.tls.is_some(),
            flags,
            _cleanup: CleanupProcess::new("rm -rf", directory.path()),
            directory,
        }
    }

    fn launch(&self, setup: &Setup, settings: &[String]) {
        let port = self.port.number;
        let listener = match &setup.tls {
            None => format!("port {port}"),
            Some(certificates) => format!(
                "port 0
                 tls-port {port}
                 tls-ca-cert-file {:?}
                 tls-cert-file {:?}
                 tls-key-file {:?}
                 tls-auth-clients no
                 tls-replication yes
                 tls-cluster yes",
                self.write_file("ca.pem", &certificates.ca),
                self.write_file("cert.pem", &certificates.server_cert),
                self.write_file("key.pem", &certificates.server_key),
            ),
        };
        let channel_rule = if is_redis_6_0() { "" } else { "&*" };
        let config = format!(
            "bind 127.0.0.1
             {listener}
             unixsocket {:?}
             logfile {:?}
             user {ADMIN_USER} on nopass ~* {channel_rule} +@all
             {}\n",
            self.get_socket_path(),
            self.get_file_path("log"),
            settings.join("\n")
        );
        self.write_file("redis.conf", &config);
        self.restart();
    }

    /// Returns the port that clients use: the proxy's, if there is one.
    pub fn get_port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.port.number, Proxy::get_port)
    }

    /// Returns the port that the server itself listens on.
    pub fn get_direct_port(&self) -> u16 {
        self.port.number
    }

    /// Returns `127.0.0.1:port`, through the proxy if there is one.
    pub fn get_address(&self) -> String {
        get_loopback_address(self.get_port()).to_string()
    }

    /// Returns the URL that bypasses the proxy.
    pub fn get_direct_url(&self) -> String {
        format!("{}://{}", self.get_scheme(), get_loopback_address(self.port.number))
    }

    pub fn get_socket_path(&self) -> PathBuf {
        self.get_file_path("socket")
    }

    pub fn get_proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the server was started without `Setup::with_proxies`")
    }

    /// Sends SIGKILL. The port stays reserved for [`restart`](Self::restart).
    pub fn kill(&self) {
        *self.lock_state() = State::default();
    }

    /// Kills the server if it runs, starts it on the same port and files, and waits until it
    /// accepts connections. It may still reply with LOADING.
    pub fn restart(&self) {
        self.restart_with(&[]);
    }

    /// [`restart`](Self::restart) with more command-line arguments, for this run only.
    pub fn restart_with(&self, arguments: &[&str]) {
        self.kill();
        let mut process = Process::spawn(
            make_server_command()
                .arg(self.get_file_path("redis.conf"))
                .args(self.flags)
                .args(arguments)
                .arg("--dir")
                .arg(self.directory.path())
                .stdin(Stdio::null()),
        );
        wait_until_blocking("the server accepts connections", || {
            assert!(!process.has_exited(), "the server did not start:\n{}", self.read_log());
            self.open_connection().is_ok()
        });
        self.lock_state().process = Some(process);
    }

    /// [`restart`](Self::restart) without the snapshot that `SAVE` or a full synchronization wrote.
    pub fn restart_empty(&self) {
        self.kill();
        // Fails only if there is no snapshot.
        let _ = fs::remove_file(self.get_file_path("dump.rdb"));
        self.restart();
    }

    /// Sends SIGSTOP.
    pub fn pause(&self) {
        self.send_signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.send_signal(Signal::CONT);
    }

    /// Returns whether the server is neither killed nor paused.
    pub fn is_running(&self) -> bool {
        let state = self.lock_state();
        state.process.is_some() && !state.is_paused
    }

    /// Returns whether the server is running and reports the primary role.
    pub fn is_primary(&self) -> bool {
        self.is_running() && self.get_replication_info().contains("role:master")
    }

    /// Returns the number of replicas with `state=online`.
    pub fn count_online_replicas(&self) -> usize {
        self.get_replication_info().matches("state=online").count()
    }

    /// Makes this server a replica of `primary`, and waits until it has caught up.
    pub fn replicate_from(&self, primary: &Self) {
        self.run_command(&["REPLICAOF", "127.0.0.1", &primary.get_port().to_string()]);
        self.wait_for_sync();
    }

    /// Makes this replica a primary. The old primary is not informed.
    pub fn promote(&self) {
        self.run_command(&["REPLICAOF", "NO", "ONE"]);
    }

    /// Returns one field of `INFO`.
    pub fn get_info_field(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "all"]).ok()?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.map(str::to_owned)
    }

    /// Returns the number of executions of `command` (in lower case), including those from scripts.
    pub fn get_call_count(&self, command: &str) -> u64 {
        let stats = self.get_info_field(&format!("cmdstat_{command}"));
        let calls = stats.and_then(|stats| stats.split(['=', ',']).nth(1)?.parse().ok());
        calls.unwrap_or(0)
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run_command(&self, command: &[&str]) {
        self.query::<redis::Value>(command);
    }

    /// Runs a command that must succeed, and returns its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed on {}: {error}", self.get_address()),
        }
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let query = |mut connection: Connection| {
            let reply = redis::Cmd::new().arg(command).query(&mut connection);
            self.lock_state().idle_connections.extend(reply.is_ok().then_some(connection));
            reply
        };
        let idle_connections = self.lock_state().idle_connections.pop();
        match idle_connections.map_or_else(|| self.open_connection(), Ok).and_then(query) {
            // A sentinel disconnects every client of a node that it reconfigures.
            Err(error) if error.is_connection_dropped() => query(self.open_connection()?),
            reply => reply,
        }
    }

    /// Opens a blocking connection with all ACL permissions.
    pub fn open_connection(&self) -> RedisResult<Connection> {
        let mut url = format!("unix://{}", self.get_socket_path().display());
        if !(self.flags.contains(&SENTINEL_FLAG) && is_redis_6_0()) {
            url += &format!("?user={ADMIN_USER}&pass={ADMIN_USER}");
        }
        let connection = redis::Client::open(url)?.get_connection_with_timeout(TEST_TIMEOUT)?;
        connection.set_read_timeout(Some(TEST_TIMEOUT))?;
        Ok(connection)
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(self.get_file_path("log")).unwrap_or_default()
    }

    pub(crate) fn wait_for_sync(&self) {
        wait_until_blocking("the replica has caught up", || {
            self.get_replication_info().contains("master_link_status:up")
        });
    }

    fn get_replication_info(&self) -> String {
        self.try_query(&["INFO", "replication"]).unwrap_or_default()
    }

    /// Returns the cluster bus port that peers use: the proxy's, if there is one.
    pub(crate) fn get_bus_port(&self) -> u16 {
        self.bus_proxy.as_ref().map_or(self.port.get_bus_port(), Proxy::get_port)
    }

    pub(crate) fn get_host_id(&self) -> HostId {
        HostId(self.get_port())
    }

    pub(crate) fn iter_partition_proxies(&self) -> impl Iterator<Item = &Proxy> {
        assert!(self.has_partitions, "a partition requires `Setup::with_partitions`");
        self.proxy.iter().chain(&self.bus_proxy)
    }

    pub(crate) fn get_scheme(&self) -> &'static str {
        if self.tls { "rediss" } else { "redis" }
    }

    fn send_signal(&self, signal: Signal) {
        let mut state = self.lock_state();
        if let Some(process) = &mut state.process {
            process.send_signal(signal);
            state.is_paused = signal == Signal::STOP;
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_file_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write_file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.get_file_path(name);
        fs::write(&path, text).expect("cannot write to the server's directory");
        path
    }
}

impl Deployment for Server {
    fn get_url(&self) -> String {
        format!("{}://{}", self.get_scheme(), self.get_address())
    }

    fn get_nodes(&self) -> &[Server] {
        std::slice::from_ref(self)
    }

    fn get_primary_for(&self, _key: &str) -> &Server {
        self
    }
}
