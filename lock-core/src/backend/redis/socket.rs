//! A connection whose I/O runs in the task that uses it.
//!
//! The `redis` crate's connections have a task of their own. With it, a round trip is a chain of four
//! wake-ups, and tokio wakes a second worker thread for a chain of more than three.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use futures_util::future::select_ok;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::SockRef;
use redis::{Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, RedisError, RedisResult, Value};
use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::io::poll_read_buf;

use super::config::RedisConfig;
use super::connection::{SendCommand, convert_open_error, get_keepalive};
use super::credentials::Credentials;
use crate::protocol::CommandError;

const READ_BUFFER_BYTES: usize = 8 * 1024;
/// A write buffer that has grown beyond this is freed once it has been sent.
const MAX_IDLE_WRITE_BUFFER_BYTES: usize = 256 * 1024;

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub(super) struct Socket {
    stream: Pin<Box<dyn Stream>>,
    write_buffer: Vec<u8>,
    written_byte_count: usize,
    read_buffer: BytesMut,
    /// From the provider. The socket is replaced before they expire.
    credentials: Option<Credentials>,
}

impl Socket {
    /// Returns `false` if `info` has settings that only the `redis` crate can apply.
    pub(super) fn is_supported(config: &RedisConfig, info: &ConnectionInfo) -> bool {
        match info.addr() {
            ConnectionAddr::Tcp(..) => !has_user_timeout(info),
            ConnectionAddr::Unix(_) => cfg!(unix),
            _ => config.has_own_tls(),
        }
    }

    /// Connects, authenticates and selects the database.
    pub(super) async fn open(config: &RedisConfig, info: &ConnectionInfo) -> Result<Self, CommandError> {
        let credentials = match &config.credentials {
            Some(source) => Some(source.get_credentials().await?),
            None => None,
        };
        let info =
            credentials.as_ref().map_or_else(|| info.clone(), |credentials| credentials.apply_to(info));
        let socket = Self::open_without_provider(config, &info).await;
        Ok(Self { credentials, ..socket.map_err(|error| convert_open_error(config, &info, error))? })
    }

    async fn open_without_provider(config: &RedisConfig, info: &ConnectionInfo) -> RedisResult<Self> {
        let mut socket = Self {
            stream: open_stream(config, info).await?,
            write_buffer: Vec::new(),
            written_byte_count: 0,
            read_buffer: BytesMut::new(),
            credentials: None,
        };
        let settings = info.redis_settings();
        if let Some(password) = settings.password() {
            let reply =
                socket.send_command(redis::cmd("AUTH").arg(settings.username()).arg(password)).await?;
            reply.extract_error().map_err(classify_authentication_error)?;
        }
        if settings.db() != 0 {
            socket.send_command(redis::cmd("SELECT").arg(settings.db())).await?.extract_error()?;
        }
        Ok(socket)
    }

    /// Returns how long it may be used before its credentials need replacing.
    pub(super) fn get_max_age(&self) -> Duration {
        self.credentials.as_ref().map_or(Duration::MAX, Credentials::get_refresh_delay)
    }

    pub(super) fn add_command(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.write_buffer);
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.write_buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.written_byte_count < self.write_buffer.len() {
            match ready!(self.stream.as_mut().poll_write(cx, &self.write_buffer[self.written_byte_count..]))?
            {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                byte_count => self.written_byte_count += byte_count,
            }
        }
        ready!(self.stream.as_mut().poll_flush(cx))?;
        self.written_byte_count = 0;
        self.write_buffer.clear();
        self.write_buffer.shrink_to(MAX_IDLE_WRITE_BUFFER_BYTES);
        Poll::Ready(Ok(()))
    }

    /// Returns the next reply. Fails when the server closes the connection.
    pub(super) fn poll_value(&mut self, cx: &mut Context) -> Poll<RedisResult<Value>> {
        loop {
            if !self.read_buffer.is_empty()
                && let Some((frame, byte_count)) =
                    decode_range(&self.read_buffer).map_err(io::Error::other)?
            {
                let value = convert_frame(frame, &self.read_buffer);
                self.read_buffer.advance(byte_count);
                return Poll::Ready(value);
            }
            // An incomplete reply is parsed again after each read, so the buffer grows geometrically.
            self.read_buffer.reserve(READ_BUFFER_BYTES.max(self.read_buffer.len()));
            if ready!(poll_read_buf(self.stream.as_mut(), cx, &mut self.read_buffer))? == 0 {
                let error = io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection");
                return Poll::Ready(Err(error.into()));
            }
        }
    }
}

/// For the handshake, during which no other reply is outstanding.
impl SendCommand for Socket {
    async fn send_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.add_command(command);
        poll_fn(|cx| self.poll_flush(cx)).await?;
        poll_fn(|cx| self.poll_value(cx)).await
    }
}

#[cfg(any(target_os = "android", target_os = "fuchsia", target_os = "linux"))]
fn has_user_timeout(info: &ConnectionInfo) -> bool {
    info.tcp_settings().user_timeout().is_some()
}

#[cfg(not(any(target_os = "android", target_os = "fuchsia", target_os = "linux")))]
fn has_user_timeout(_: &ConnectionInfo) -> bool {
    false
}

/// A server without a password answers `AUTH` with a generic error, and so does one at `maxclients`.
fn classify_authentication_error(error: RedisError) -> RedisError {
    match error.detail().filter(|detail| detail.starts_with("AUTH")) {
        Some(detail) => (ErrorKind::AuthenticationFailed, "authentication failed", detail.to_owned()).into(),
        None => error,
    }
}

async fn open_stream(config: &RedisConfig, info: &ConnectionInfo) -> io::Result<Pin<Box<dyn Stream>>> {
    Ok(match (info.addr(), config) {
        (ConnectionAddr::Tcp(host, port), _) => {
            Box::pin(connect_tcp(host, *port, info.tcp_settings()).await?)
        }
        #[cfg(unix)]
        (ConnectionAddr::Unix(path), _) => Box::pin(tokio::net::UnixStream::connect(path).await?),
        #[cfg(feature = "tls")]
        (_, RedisConfig { tls: Some(tls), .. }) => Box::pin(tls.open_stream(info).await?),
        (address, _) => return Err(io::Error::other(format!("the address {address} is not supported"))),
    })
}

/// Tries all addresses of `host` concurrently, so that an unreachable one costs no timeout.
pub(super) async fn connect_tcp(host: &str, port: u16, settings: &TcpSettings) -> io::Result<TcpStream> {
    let attempts: Vec<_> =
        lookup_host((host, port)).await?.map(|address| TcpStream::connect(address).boxed()).collect();
    if attempts.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("{host} has no address")));
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&get_keepalive(settings))?;
    Ok(stream)
}

/// The ranges in `frame` index `bytes`.
fn convert_frame(frame: RangeFrame, bytes: &[u8]) -> RedisResult<Value> {
    Ok(match frame {
        RangeFrame::Integer(number) => Value::Int(number),
        RangeFrame::Null => Value::Nil,
        RangeFrame::SimpleString((start, end)) if &bytes[start..end] == b"OK" => Value::Okay,
        RangeFrame::SimpleString((start, end)) | RangeFrame::BulkString((start, end)) => {
            Value::BulkString(bytes[start..end].to_vec())
        }
        RangeFrame::Array(frames) => Value::Array(
            frames.into_iter().map(|frame| convert_frame(frame, bytes)).collect::<Result<_, _>>()?,
        ),
        // Only the `redis` crate's parser can construct its error type.
        RangeFrame::Error((start, end)) => {
            redis::parse_redis_value(&[b"-", &bytes[start..end], b"\r\n"].concat())?
        }
    })
}
