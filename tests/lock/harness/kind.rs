//! Every lock kind, adapted to the interface of a mutex.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Read,
    Write,
    Fair,
    Fenced,
    Permits,
    Keys,
    MinHold,
}

impl Kind {
    pub const ALL: [Self; 8] = {
        use Kind::*;
        [Plain, Read, Write, Fair, Fenced, Permits, Keys, MinHold]
    };
    pub const MIN_HOLD: Duration = ms(20);

    pub fn make_request(self, client: &Client, name: &str) -> Request {
        let request = match self {
            Self::Plain => client.lock(name),
            Self::Read => client.lock(name).read(),
            Self::Write => client.lock(name).write(),
            Self::Fair => client.lock(name).fair(),
            Self::Fenced => client.lock(name).fenced(),
            Self::Permits => client.lock(name).permits(1),
            Self::Keys => client.lock_all(self.get_lock_names(name)),
            Self::MinHold => client.lock(name).min_hold(Self::MIN_HOLD),
        };
        request.lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)
    }

    /// Returns the locks that a request for `name` acquires.
    pub fn get_lock_names(self, name: &str) -> Vec<String> {
        let mut names = vec![name.to_owned()];
        names.extend((self == Self::Keys).then(|| format!("{name}+")));
        names
    }

    /// Returns a kind that conflicts with this one and has no `min_hold`.
    pub fn get_conflicting_kind(self) -> Self {
        match self {
            Self::Read => Self::Write,
            Self::MinHold => Self::Plain,
            same => same,
        }
    }
}
