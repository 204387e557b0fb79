//! Carries the batches of a [`ConnectionTask`](super::connection_task::ConnectionTask), in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone};
use redis::{Cmd, Pipeline, RedisResult, Value};

use super::connection::RawConnection;
use super::socket::Socket;

/// For the handshake, during which no other reply is outstanding.
pub(super) trait SendPipeline {
    /// Returns error replies as values.
    fn send_pipeline(&mut self, commands: &[Cmd]) -> impl Future<Output = RedisResult<Vec<Value>>> + Send;
}

impl SendPipeline for RawConnection {
    async fn send_pipeline(&mut self, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
        let mut pipeline = Pipeline::new();
        for command in commands {
            pipeline.add_command(command.clone());
        }
        self.send_packed_commands(&pipeline, 0, commands.len()).await
    }
}

impl SendPipeline for Socket {
    async fn send_pipeline(&mut self, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
        for command in commands {
            self.add_command(command);
        }
        poll_fn(|cx| self.poll_flush(cx)).await?;
        let mut replies = Vec::with_capacity(commands.len());
        for _ in commands {
            replies.push(poll_fn(|cx| self.poll_value(cx)).await?);
        }
        Ok(replies)
    }
}

pub(super) enum Transport {
    Socket(Socket),
    /// For a connection that receives invalidations, is shared, or has settings that [`Socket`] lacks.
    Multiplexed {
        connection: RawConnection,
        next_batch: Pipeline,
        replies: VecDeque<MaybeDone<BoxFuture<'static, RedisResult<Vec<Value>>>>>,
    },
}

impl From<Socket> for Transport {
    fn from(socket: Socket) -> Self {
        Self::Socket(socket)
    }
}

impl From<RawConnection> for Transport {
    fn from(connection: RawConnection) -> Self {
        Self::Multiplexed { connection, next_batch: Pipeline::new(), replies: VecDeque::new() }
    }
}

impl Transport {
    /// Returns how long it may be used before its credentials need replacing. A multiplexed connection
    /// re-authenticates itself.
    pub(super) fn get_max_age(&self) -> Duration {
        match self {
            Self::Socket(socket) => socket.get_max_age(),
            Self::Multiplexed { .. } => Duration::MAX,
        }
    }

    /// Returns whether a `PING` gets any reply within `timeout`. No batch may be in flight.
    pub(super) async fn is_responsive(&mut self, timeout: Duration) -> bool {
        self.add_command(&redis::cmd("PING"));
        self.end_batch();
        let mut values = Vec::new();
        let reply = poll_fn(|cx| self.poll_batch(cx, Some(1), &mut values));
        matches!(tokio::time::timeout(timeout, reply).await, Ok(Ok(())))
    }

    pub(super) fn add_command(&mut self, command: &Cmd) {
        match self {
            Self::Socket(socket) => socket.add_command(command),
            Self::Multiplexed { next_batch, .. } => drop(next_batch.add_command(command.clone())),
        }
    }

    pub(super) fn end_batch(&mut self) {
        if let Self::Multiplexed { connection, next_batch, replies } = self {
            let (mut connection, pipeline) = (connection.clone(), std::mem::take(next_batch));
            let reply = async move { connection.send_packed_commands(&pipeline, 0, pipeline.len()).await };
            replies.push_back(MaybeDone::Future(reply.boxed()));
        }
    }

    /// Completes when all ended batches have been written. A multiplexed connection does not report that.
    pub(super) fn poll_written(&mut self, cx: &mut Context) -> Poll<RedisResult<()>> {
        match self {
            Self::Socket(socket) => socket.poll_flush(cx).map_err(Into::into),
            Self::Multiplexed { .. } => Poll::Pending,
        }
    }

    /// Sends the ended batches, and collects in `values` the replies to the oldest, which has
    /// `value_count` commands. With no batch in flight it completes only with an error.
    pub(super) fn poll_batch(
        &mut self,
        cx: &mut Context,
        value_count: Option<usize>,
        values: &mut Vec<Value>,
    ) -> Poll<RedisResult<()>> {
        match self {
            Self::Socket(socket) => {
                // The server may need its replies to be read before it accepts the rest.
                let _ = socket.poll_flush(cx)?;
                while value_count.is_none_or(|count| values.len() < count) {
                    values.push(ready!(socket.poll_value(cx))?);
                    if value_count.is_none() {
                        return Poll::Ready(Err(
                            std::io::Error::other("received a reply to no command").into()
                        ));
                    }
                }
            }
            Self::Multiplexed { replies, .. } => {
                // Polled in order, so that they are sent in order. `FuturesOrdered` would wake its own task.
                for reply in replies.iter_mut() {
                    let _ = reply.poll_unpin(cx);
                }
                let oldest = replies.front_mut().and_then(|oldest| Pin::new(oldest).take_output());
                let Some(oldest) = oldest else { return Poll::Pending };
                replies.pop_front();
                *values = oldest?;
            }
        }
        Poll::Ready(Ok(()))
    }
}
