//! Finds the keys on one primary that may be locks. `Inspect` decides whether they are.

use redis::{FromRedisValue, Pipeline, Value};

use super::capabilities::InfoScope;
use super::connection::{RawConnection, with_timeout};
use super::errors::is_command_denial;
use super::server::Server;
use crate::protocol::{ClientId, CommandError, FailureKind, Key, NamePattern, PERMITS_SUFFIX};

/// The `COUNT` of one `SCAN`, which occupies the server for about 1 ms.
const KEYS_PER_PAGE: usize = 1000;

#[derive(Clone)]
struct Scanner<'a> {
    server: &'a Server,
    connection: RawConnection,
    pattern: &'a NamePattern,
}

/// Returns the names that match `pattern`, possibly with duplicates.
pub(super) async fn find_lock_names(
    server: &Server,
    pattern: &NamePattern,
) -> Result<Vec<String>, CommandError> {
    let scanner = Scanner { server, connection: server.connect().await?.inner, pattern };
    if server.get_capabilities().info_scope == InfoScope::OneShard {
        let problem = "forwards commands without a key to one of its shards, so SCAN would miss locks; list \
                       the locks of each shard";
        return Err(server.make_error(FailureKind::Misconfigured, problem));
    }
    let hash_glob = pattern.format_redis_glob();
    // A semaphore's own key is a number like any other, so it is found by its set of permits.
    let permits_glob = format!("*{PERMITS_SUFFIX}");
    let (hashes, semaphores) = tokio::try_join!(
        scanner.clone().find_names(&hash_glob, "hash", |key| vec![key]),
        scanner.find_names(&permits_glob, "zset", list_semaphore_keys),
    )?;
    Ok([hashes, semaphores].concat())
}

fn list_semaphore_keys(permits_key: &str) -> Vec<&str> {
    permits_key.strip_suffix(PERMITS_SUFFIX).into_iter().flat_map(Key::list_untagged_forms).collect()
}

impl Scanner<'_> {
    /// `list_lock_keys` returns the locks that a scanned key may belong to.
    async fn find_names(
        mut self,
        glob: &str,
        key_type: &str,
        list_lock_keys: fn(&str) -> Vec<&str>,
    ) -> Result<Vec<String>, CommandError> {
        let mut names = Vec::new();
        let mut next_cursor = Some(0);
        while let Some(cursor) = next_cursor {
            let keys;
            (next_cursor, keys) = self.scan_page(cursor, glob, key_type).await?;
            let lock_keys = keys.iter().flat_map(|key| list_lock_keys(key));
            let matches: Vec<_> =
                lock_keys.filter_map(|key| Some((key, self.pattern.match_redis_key(key)?))).collect();
            if matches.is_empty() {
                continue;
            }
            // Two fields rule out nearly all other hashes, for a fraction of the cost of `Inspect`.
            let mut pipeline = redis::pipe();
            for (key, _) in &matches {
                pipeline.cmd("HRANDFIELD").arg(key).arg(2);
            }
            let samples: Vec<Value> = self.query(pipeline.ignore_errors()).await?;
            let candidates = matches.iter().zip(&samples).filter(|(_, sample)| may_be_lock(sample));
            names.extend(candidates.map(|((_, name), _)| (*name).to_owned()));
        }
        Ok(names)
    }

    /// Returns the next cursor, or `None` after the last page, and the keys that are UTF-8, as names are.
    async fn scan_page(
        &mut self,
        cursor: u64,
        glob: &str,
        key_type: &str,
    ) -> Result<(Option<u64>, Vec<String>), CommandError> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("SCAN").arg(cursor).arg("MATCH").arg(glob);
        pipeline.arg("COUNT").arg(KEYS_PER_PAGE).arg("TYPE").arg(key_type);
        let (page,): (redis::RedisResult<(u64, Vec<Vec<u8>>)>,) =
            self.query(pipeline.ignore_errors()).await?;
        let (cursor, keys) = page.map_err(|error| self.server.wrap_error(FailureKind::NotExecuted, error))?;
        let keys = keys.into_iter().filter_map(|key| String::from_utf8(key).ok());
        Ok(((cursor != 0).then_some(cursor), keys.collect()))
    }

    async fn query<T: FromRedisValue>(&mut self, pipeline: &Pipeline) -> Result<T, CommandError> {
        let Self { server, connection, .. } = self;
        let exchange = async {
            let reply = pipeline.query_async(&mut **connection).await;
            reply.map_err(|error| server.wrap_error(FailureKind::NotExecuted, error))
        };
        with_timeout(server.context.settings.command_timeout, &server.info, exchange).await
    }
}

/// `sample` is a reply to `HRANDFIELD`. Of any two fields of a lock, one is an owner id.
fn may_be_lock(sample: &Value) -> bool {
    match sample {
        Value::Array(fields) => fields
            .iter()
            .any(|field| matches!(field, Value::BulkString(field) if ClientId::is_owner_id(field))),
        // `SCAN` also returns the keys that the ACL forbids.
        Value::ServerError(error) if error.code() == "NOPERM" => is_command_denial(error),
        // A semaphore is no hash. `Inspect` follows a redirect, and reports any other error.
        Value::ServerError(_) => true,
        _ => false,
    }
}
