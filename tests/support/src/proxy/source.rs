//! The source host of a connection, and the filter that a partition applies to it.

use crate::partition::HostId;

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

/// What a connection's requests have shown about its source so far.
#[derive(Clone, Copy, Default)]
pub(super) enum Source {
    #[default]
    NoRequest,
    /// One PING and nothing else. A replica waits for that reply before it authenticates.
    InitialPing,
    Anonymous,
    Host(HostId),
}

impl Source {
    pub fn record_request(&mut self, request: &[u8]) {
        *self = match self {
            Self::NoRequest if request == PING => Self::InitialPing,
            Self::NoRequest | Self::InitialPing => HostId::parse(request).map_or(Self::Anonymous, Self::Host),
            Self::Anonymous | Self::Host(_) => return,
        };
    }
}

/// Which hosts can exchange bytes with a proxy's server.
#[derive(Clone, Default)]
pub(crate) enum SourceFilter {
    #[default]
    AllowAll,
    AllowOnly(Vec<HostId>),
    Block(Vec<HostId>),
}

impl SourceFilter {
    pub(super) fn allows(&self, source: Source) -> bool {
        match (self, source) {
            (Self::AllowOnly(hosts), Source::Host(host)) => hosts.contains(&host),
            (Self::AllowOnly(_), Source::Anonymous) => false,
            (Self::Block(hosts), Source::Host(host)) => !hosts.contains(&host),
            _ => true,
        }
    }
}
