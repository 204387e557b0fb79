//! One client connection, with a connection of its own to each shard.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use super::behaviour::get_hash_tag;
use super::resp::{self, Frame};
use super::{InfoSource, Shared};
use crate::port::get_loopback_address;

/// Where a command's reply comes from.
enum Route {
    Proxy(Frame),
    Shard(usize),
    /// The client gets the first shard's reply.
    Broadcast,
    /// The client gets the keys of all shards as one page.
    Scan,
}

/// The client, or a shard.
struct Peer {
    writer: OwnedWriteHalf,
    output: Vec<u8>,
    input: VecDeque<Frame>,
}

struct Session {
    shared: Arc<Shared>,
    index: usize,
    /// The shards, and then the client.
    peers: Vec<Peer>,
    /// The routes of the unanswered commands, in order.
    routes: VecDeque<Route>,
}

/// Ends when any peer disconnects.
pub(super) async fn run_session(client: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let index = shared.accepted_count.fetch_add(1, SeqCst);
    let mut streams = Vec::new();
    for &port in &shared.upstream_ports {
        streams.push(TcpStream::connect(get_loopback_address(port)).await?);
    }
    streams.push(client);

    let mut session = Session { shared, index, peers: Vec::new(), routes: VecDeque::new() };
    let (sender, mut receiver) = unbounded_channel();
    let mut readers = JoinSet::new();
    for (peer_index, stream) in streams.into_iter().enumerate() {
        stream.set_nodelay(true)?;
        let ((reader, writer), sender) = (stream.into_split(), sender.clone());
        session.peers.push(Peer { writer, output: Vec::new(), input: VecDeque::new() });
        readers.spawn(async move {
            resp::read_frames(reader, |frame| drop(sender.send(Some((peer_index, frame))))).await;
            let _ = sender.send(None);
        });
    }

    let mut events = Vec::new();
    let mut is_open = true;
    while is_open && receiver.recv_many(&mut events, usize::MAX).await > 0 {
        is_open = events.iter().all(Option::is_some);
        for (peer_index, frame) in events.drain(..).flatten() {
            session.peers[peer_index].input.push_back(frame);
        }
        session.forward_frames();
        for peer in &mut session.peers {
            peer.writer.write_all(&std::mem::take(&mut peer.output)).await?;
        }
    }
    Ok(())
}

impl Session {
    fn forward_frames(&mut self) {
        let client_index = self.peers.len() - 1;
        while let Some(command) = self.peers[client_index].input.pop_front() {
            let mut arguments: Vec<_> =
                resp::list_elements(&command).into_iter().map(resp::get_content).collect();
            let route = self.choose_route(&arguments);
            if let (Route::Scan, Some(index)) = (&route, arguments.iter().position(|word| word == b"COUNT")) {
                arguments[index + 1] = b"1000000";
            }
            let command = redis::Cmd::new().arg(&arguments).get_packed_command();
            for shard in &mut self.peers[route.get_shard_range(client_index)] {
                shard.output.extend(&command);
            }
            self.routes.push_back(route);
        }
        while let Some(frame) = self.take_client_frame() {
            self.peers[client_index].output.extend(frame);
        }
    }

    fn choose_route(&self, arguments: &[&[u8]]) -> Route {
        let Shared { behaviour, checks_slots, cross_slot_count, .. } = &*self.shared;
        let name = String::from_utf8_lossy(arguments[0]).to_uppercase();
        let keys = match (name.as_str(), behaviour.info_source) {
            (name, _) if behaviour.refused_commands.contains(&name) => {
                return Route::Proxy(resp::encode_error(&format!("{} '{name}'", behaviour.refusal_error)));
            }
            ("INFO", InfoSource::Proxy(text)) => return Route::Proxy(resp::encode_string(text.as_bytes())),
            ("INFO", InfoSource::AnyShard) => return Route::Shard(self.index % behaviour.shard_count),
            ("AUTH" | "CLIENT" | "HELLO" | "SELECT", _) => return Route::Broadcast,
            (name, _) if name.ends_with("SUBSCRIBE") => return Route::Broadcast,
            ("SCAN", _) => return Route::Scan,
            ("INFO" | "PING" | "WAIT", _) => &[],
            ("EVAL" | "EVALSHA", _) => {
                let key_count = String::from_utf8_lossy(arguments[2]).parse().unwrap_or(0);
                &arguments[3..][..key_count]
            }
            ("DEL" | "EXISTS", _) => &arguments[1..],
            _ => arguments.get(1..2).unwrap_or_default(),
        };
        if let Some(error) = behaviour.cross_slot_error.filter(|_| checks_slots.load(SeqCst))
            && keys.iter().any(|key| get_hash_tag(key) != get_hash_tag(keys[0]))
        {
            cross_slot_count.fetch_add(1, SeqCst);
            return Route::Proxy(resp::encode_error(error));
        }
        Route::Shard(keys.first().map_or(0, |key| behaviour.get_shard_index(key)))
    }

    /// Returns a message of any shard, or the reply to the oldest command if it is complete.
    fn take_client_frame(&mut self) -> Option<Frame> {
        let (_, shards) = self.peers.split_last_mut()?;
        let take_message = |shard: &mut Peer| shard.input.pop_front_if(|frame| resp::is_unsolicited(frame));
        if let Some(message) = shards.iter_mut().find_map(take_message) {
            return Some(message);
        }
        let range = self.routes.front()?.get_shard_range(shards.len());
        let shards = &mut shards[range];
        if shards.iter().any(|shard| shard.input.is_empty()) {
            return None;
        }
        let mut replies: Vec<_> = shards.iter_mut().filter_map(|shard| shard.input.pop_front()).collect();
        Some(match self.routes.pop_front()? {
            Route::Proxy(reply) => reply,
            Route::Shard(_) | Route::Broadcast => replies.swap_remove(0),
            Route::Scan => {
                let pages = replies.iter().map(|reply| resp::list_elements(reply)[1]);
                let keys: Vec<_> = pages.flat_map(resp::list_elements).collect();
                resp::encode_array(&[&resp::encode_string(b"0"), &resp::encode_array(&keys)])
            }
        })
    }
}

impl Route {
    fn get_shard_range(&self, shard_count: usize) -> std::ops::Range<usize> {
        match *self {
            Self::Proxy(_) => 0..0,
            Self::Shard(index) => index..index + 1,
            Self::Broadcast | Self::Scan => 0..shard_count,
        }
    }
}
