//! Users with restricted permissions.

use lock_testkit::is_redis_6_0;

use super::*;

/// Redis 6.2 does not know these, and refuses a rule that names them.
pub const SHARDED_COMMANDS: &str = "+spublish +ssubscribe +sunsubscribe";
/// Redis 6.0 needs this in place of `+copy +hrandfield`.
pub const REDIS_6_0_COMMAND: &str = "+hscan";
const CREDENTIALS: &str = "locker:s3cret";

/// Disables the default user and adds one with `rules`. Returns its URL.
pub fn create_acl_user(deployment: &dyn Deployment, rules: &[&str]) -> String {
    for node in deployment.get_nodes() {
        node.run_command(&["ACL", "SETUSER", "default", "off"]);
        node.run_command(&["ACL", "SETUSER", "locker", "on", ">s3cret"]);
        for rule in ["resetchannels"].iter().chain(rules).flat_map(|rules| rules.split_whitespace()) {
            let rule = if rule == "+hrandfield" && is_redis_6_0() { REDIS_6_0_COMMAND } else { rule };
            let added = node.try_query::<()>(&["ACL", "SETUSER", "locker", rule]);
            assert!(added.is_ok() || is_rule_of_later_version(rule), "{rule}: {added:?}");
        }
    }
    add_credentials(&deployment.get_url(), CREDENTIALS)
}

fn is_rule_of_later_version(rule: &str) -> bool {
    let needs_version_6_2 =
        rule.starts_with('&') || matches!(rule, "resetchannels" | "allchannels" | "+copy");
    SHARDED_COMMANDS.contains(rule) || (needs_version_6_2 && is_redis_6_0())
}

/// Returns `url` with `credentials@` before its hosts.
pub fn add_credentials(url: &str, credentials: &str) -> String {
    url.replacen("://", &format!("://{credentials}@"), 1)
}
