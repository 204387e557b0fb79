//! The subscriber's connection, in RESP3 or, where `HELLO` is refused, in RESP2.

use std::future::{pending, poll_fn};
use std::io;
use std::task::{Context, Poll, ready};

use redis::{
    AsyncConnectionConfig, Pipeline, ProtocolVersion, PushInfo, PushKind, RedisError, RedisResult, Value,
};

use super::connection::{RawConnection, open_connection};
use super::server::Server;
use super::socket::Socket;
use crate::protocol::CommandError;
use crate::time::Timestamp;

pub(super) enum PubSubConnection {
    Resp3(RawConnection),
    /// The `redis` crate's own type has no sharded channels, and cannot use this crate's TLS settings.
    Resp2(Resp2Connection),
}

pub(super) struct Resp2Connection {
    socket: Socket,
    /// A subscribed RESP2 connection cannot authenticate again.
    reconnect_at: Timestamp,
    handle_push: Box<dyn Fn(PushInfo) + Send>,
}

impl PubSubConnection {
    pub(super) fn is_supported(server: &Server) -> bool {
        server.get_capabilities().has_resp3 || Socket::is_supported(&server.context.config, &server.info)
    }

    pub(super) async fn open(
        server: &Server,
        handle_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Self, CommandError> {
        if !server.get_capabilities().has_resp3 {
            let socket = server.connect_socket().await?.inner;
            let reconnect_at = Timestamp::now() + socket.get_max_age();
            return Ok(Self::Resp2(Resp2Connection {
                socket,
                reconnect_at,
                handle_push: Box::new(handle_push),
            }));
        }
        let resp3 = server.info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let options = AsyncConnectionConfig::new().set_push_sender(move |push| {
            handle_push(push);
            Ok::<_, ()>(())
        });
        let info = server.info.clone().set_redis_settings(resp3);
        Ok(Self::Resp3(open_connection(&server.context.config, &info, options).await?))
    }

    /// Returns `reply_count` replies. The confirmation of a `SUNSUBSCRIBE` is a push, and no reply.
    pub(super) async fn send_pipeline(
        &mut self,
        pipeline: &Pipeline,
        reply_count: usize,
    ) -> RedisResult<Vec<Value>> {
        match self {
            Self::Resp3(connection) => connection.send_packed_commands(pipeline, 0, reply_count).await,
            Self::Resp2(connection) => {
                for command in pipeline.cmd_iter() {
                    connection.socket.add_command(command);
                }
                let mut replies = Vec::with_capacity(reply_count);
                while replies.len() < reply_count {
                    replies.push(poll_fn(|cx| connection.poll_reply(cx)).await?);
                }
                Ok(replies)
            }
        }
    }

    /// Handles pushes while no reply is outstanding, until the connection fails. It is cancel safe.
    pub(super) async fn receive_pushes(&mut self) -> RedisError {
        let Self::Resp2(connection) = self else { return pending().await };
        let remaining = connection.reconnect_at - Timestamp::now();
        match tokio::time::timeout(remaining, poll_fn(|cx| connection.poll_reply(cx))).await {
            Ok(Ok(_)) => io::Error::other("received a reply to no command").into(),
            Ok(Err(error)) => error,
            Err(_) => io::Error::other("the connection's credentials are about to expire").into(),
        }
    }
}

impl Resp2Connection {
    fn poll_reply(&mut self, cx: &mut Context) -> Poll<RedisResult<Value>> {
        let _ = self.socket.poll_flush(cx)?;
        loop {
            let value = ready!(self.socket.poll_value(cx))?;
            let Some([Value::BulkString(kind), data @ ..]) = value.as_sequence() else {
                return Poll::Ready(Ok(value));
            };
            let kind = match &kind[..] {
                b"message" => PushKind::Message,
                b"smessage" => PushKind::SMessage,
                b"sunsubscribe" => PushKind::SUnsubscribe,
                _ => return Poll::Ready(Ok(value)),
            };
            (self.handle_push)(PushInfo { kind, data: data.to_vec() });
        }
    }
}
