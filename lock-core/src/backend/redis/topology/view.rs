//! What one sentinel or cluster node reports, and what a set of such reports confirms.

use std::collections::HashSet;

use crate::backend::redis::config::Address;
use crate::backend::redis::slot_map::Shard;

pub(super) struct TopologyView {
    /// The view with the highest configuration epoch is the newest.
    pub(super) epoch: u64,
    /// In order of slots.
    pub(super) shards: Vec<Shard>,
    /// Other nodes that can be queried.
    pub(super) peers: Vec<Address>,
    pub(super) voter: Voter,
}

pub(super) enum Voter {
    Sentinel(SentinelVoter),
    ClusterNode { address: Address, is_cluster_ok: bool },
}

#[derive(Clone)]
pub(super) struct SentinelVoter {
    /// Equal for two addresses of one sentinel.
    pub(super) identity: String,
    /// How many sentinels it knows, itself included.
    pub(super) group_size: usize,
    /// Whether a majority is known to reach it. This serves a client that reaches no majority itself.
    pub(super) reaches_majority: bool,
    /// The primary that it is failing over, if any.
    pub(super) failover_from: Option<Address>,
    /// Whether the primary that it names is healthy, or has just been promoted by it.
    pub(super) trusts_primary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VoteResult {
    Confirmed {
        is_conclusive: bool,
    },
    /// Too few voters replied or agreed. An earlier confirmation stands until it expires.
    Undecided,
    FailoverInProgress,
}

/// Decides whether a majority confirms the primary of `shard`, which is one of the newest view's `shards`.
pub(super) fn count_votes(views: &[TopologyView], shards: &[Shard], shard: &Shard) -> VoteResult {
    let mut sentinels = Vec::new();
    let mut cluster_voters = HashSet::new();
    for view in views {
        let owns_slot =
            |other: &Shard| other.primary == shard.primary && other.slots.contains(shard.slots.start());
        let names_primary = view.shards.iter().any(owns_slot);
        match &view.voter {
            Voter::Sentinel(sentinel) => sentinels.push((sentinel, names_primary)),
            Voter::ClusterNode { address, is_cluster_ok: true } if names_primary => {
                cluster_voters.insert(address);
            }
            Voter::ClusterNode { .. } => {}
        }
    }
    if !sentinels.is_empty() {
        return count_sentinel_votes(&sentinels, &shard.primary);
    }

    // A cluster announces a failover to every node at once, so a majority is conclusive.
    let primaries: HashSet<_> = shards.iter().map(|shard| &shard.primary).collect();
    if is_majority(cluster_voters.intersection(&primaries).count(), primaries.len()) {
        VoteResult::Confirmed { is_conclusive: true }
    } else {
        VoteResult::Undecided
    }
}

/// Each sentinel comes with whether it names `primary`.
fn count_sentinel_votes(sentinels: &[(&SentinelVoter, bool)], primary: &Address) -> VoteResult {
    if sentinels.iter().any(|(sentinel, _)| sentinel.failover_from.as_ref() == Some(primary)) {
        return VoteResult::FailoverInProgress;
    }
    let group_size = sentinels.iter().map(|(sentinel, _)| sentinel.group_size).max().unwrap_or(0);
    let repliers: HashSet<_> = sentinels.iter().map(|(sentinel, _)| &sentinel.identity).collect();
    let supporters =
        || sentinels.iter().filter(|(sentinel, names_primary)| *names_primary && sentinel.trusts_primary);
    let supporter_count = supporters().map(|(sentinel, _)| &sentinel.identity).collect::<HashSet<_>>().len();

    let has_direct_majority = is_majority(supporter_count, group_size);
    let has_indirect_majority = !is_majority(repliers.len(), group_size)
        && supporter_count == repliers.len()
        && supporters().any(|(sentinel, _)| sentinel.reaches_majority);
    if has_direct_majority || has_indirect_majority {
        VoteResult::Confirmed { is_conclusive: repliers.len() >= group_size }
    } else {
        VoteResult::Undecided
    }
}

pub(super) fn is_majority(count: usize, total: usize) -> bool {
    count > total / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_address(port: u16) -> Address {
        ("localhost".to_owned(), port)
    }

    fn make_sentinel(identity: &str) -> SentinelVoter {
        SentinelVoter {
            identity: identity.to_owned(),
            group_size: 3,
            reaches_majority: false,
            failover_from: None,
            trusts_primary: true,
        }
    }

    fn count_supporting_votes(sentinels: &[SentinelVoter]) -> VoteResult {
        let sentinels: Vec<_> = sentinels.iter().map(|sentinel| (sentinel, true)).collect();
        count_sentinel_votes(&sentinels, &make_address(1))
    }

    #[test]
    fn only_replies_from_all_sentinels_are_conclusive() {
        let sentinels = ["a", "b", "c"].map(make_sentinel);
        assert_eq!(count_supporting_votes(&sentinels), VoteResult::Confirmed { is_conclusive: true });
        assert_eq!(count_supporting_votes(&sentinels[..2]), VoteResult::Confirmed { is_conclusive: false });
        assert_eq!(count_supporting_votes(&sentinels[..1]), VoteResult::Undecided);
    }

    #[test]
    fn a_sentinel_with_two_addresses_votes_once() {
        assert_eq!(count_supporting_votes(&["a", "a"].map(make_sentinel)), VoteResult::Undecided);
    }

    #[test]
    fn one_sentinel_that_leads_a_failover_outweighs_a_majority() {
        let mut sentinels = ["a", "b", "c"].map(make_sentinel);
        sentinels[2].failover_from = Some(make_address(1));
        assert_eq!(count_supporting_votes(&sentinels), VoteResult::FailoverInProgress);
    }

    #[test]
    fn a_sentinel_that_reaches_a_majority_stands_in_for_unreachable_ones() {
        let sentinel = SentinelVoter { reaches_majority: true, ..make_sentinel("a") };
        assert_eq!(count_supporting_votes(&[sentinel]), VoteResult::Confirmed { is_conclusive: false });
    }

    #[test]
    fn only_primaries_vote_in_a_cluster() {
        let make_shard =
            |port: u16| Shard { slots: port..=port, primary: make_address(port), replica_count: 1 };
        let shards = [1, 2, 3].map(make_shard);
        let make_view = |port| TopologyView {
            epoch: 1,
            shards: shards.to_vec(),
            peers: Vec::new(),
            voter: Voter::ClusterNode { address: make_address(port), is_cluster_ok: true },
        };
        assert_eq!(count_votes(&[1, 4, 5].map(make_view), &shards, &shards[0]), VoteResult::Undecided);
        let confirmed = VoteResult::Confirmed { is_conclusive: true };
        assert_eq!(count_votes(&[1, 3].map(make_view), &shards, &shards[0]), confirmed);
    }
}
