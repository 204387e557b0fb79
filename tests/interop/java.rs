//! Builds, starts and controls the Java driver in `java/`.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::{Mutex, OnceLock};

use lock_testkit::{Sentinel, Server, await_with_timeout};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::environment::Topology;
use crate::owner::SHORT_LEASE;

static RELEASES: [Release; 2] = [Release::new("4.9.0"), Release::new("3.52.0")];

struct Release {
    number: &'static str,
    build_directory: OnceLock<PathBuf>,
    jvm: OnceLock<Jvm>,
}

impl Release {
    const fn new(number: &'static str) -> Self {
        Self { number, build_directory: OnceLock::new(), jvm: OnceLock::new() }
    }
}

/// A version of Redisson.
#[derive(Clone, Copy)]
pub struct Version(&'static Release);

impl Version {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        RELEASES.iter().map(Self)
    }

    pub fn as_str(self) -> &'static str {
        self.0.number
    }

    pub fn get_shared_jvm(self) -> &'static Jvm {
        self.0.jvm.get_or_init(|| Jvm::start(self))
    }

    /// Builds the driver once, and returns the directory with its classes and dependencies.
    fn build_driver(self) -> &'static Path {
        // Maven's local repository does not support concurrent builds.
        static MAVEN: Mutex<()> = Mutex::new(());
        self.0.build_directory.get_or_init(|| {
            let _exclusive_guard = MAVEN.lock().expect("an earlier build failed");
            let output_directory =
                Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("java-{}", self.as_str()));
            let maven = Command::new("mvn")
                .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/java"))
                .args(["--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"])
                .arg(format!("-Dredisson.version={}", self.as_str()))
                .arg(format!("-Ddriver.output={}", output_directory.display()))
                .output()
                .expect("cannot run mvn; run the tests with scripts/interop");
            assert!(maven.status.success(), "{}", String::from_utf8_lossy(&maven.stdout));
            output_directory
        })
    }
}

/// A Java process. It is killed on drop, and halts if this process exits first.
pub struct Jvm {
    process: Child,
    port: u16,
}

impl Jvm {
    pub fn start(version: Version) -> Self {
        let mut process = Command::new("java")
            .current_dir(version.build_driver())
            // The C1 compiler warms up within a second, which suits short tests.
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"])
            // Java 25 warns about Netty without these options.
            .args(["--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"])
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
            .args(["-cp", "classes:dependency/*", "driver.Main"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("cannot run java; run the tests with scripts/interop");
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let port = line.expect("the driver exited before it printed its port").unwrap().parse().unwrap();
        Self { process, port }
    }

    /// Starts a Java thread whose NameMapper prepends `prefix` to every name.
    pub async fn open_session(&self, topology: Topology, prefix: &str) -> Session {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut session = Session { stream: tokio::io::BufReader::new(stream), owner: String::new() };
        let addresses =
            topology.get_seed_servers().iter().map(Server::get_address).collect::<Vec<_>>().join(",");
        let watchdog = SHORT_LEASE.as_millis().to_string();
        let connect = ["connect", topology.as_str(), &addresses, Sentinel::SERVICE, prefix, &watchdog];
        session.owner = session.call(&connect).await;
        session
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        // Both calls fail only if the process has already exited.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// One Java thread, and therefore one lock owner. `Session.java` lists the commands.
pub struct Session {
    stream: tokio::io::BufReader<TcpStream>,
    pub owner: String,
}

impl Session {
    pub async fn call<T: FromStr<Err: Debug>>(&mut self, command: &[&str]) -> T {
        self.send_command(command).await;
        self.read_value().await
    }

    pub async fn send_command(&mut self, command: &[&str]) {
        let line = command.join("\t") + "\n";
        self.stream.write_all(line.as_bytes()).await.expect("the driver closed the connection");
    }

    pub async fn read_value<T: FromStr<Err: Debug>>(&mut self) -> T {
        self.read_reply().await.expect("the Java command threw an exception").parse().unwrap()
    }

    /// Returns the result of the last command, or the exception that it threw.
    pub async fn read_reply(&mut self) -> Result<String, String> {
        let mut line = String::new();
        await_with_timeout("Java's reply", self.stream.read_line(&mut line)).await.unwrap();
        let line = line.strip_suffix('\n').expect("the driver closed the connection");
        match line.strip_prefix('!') {
            Some(exception) => Err(exception.into()),
            None => Ok(line.into()),
        }
    }
}
