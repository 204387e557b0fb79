//! The attribute validates literals at compile time, and `lock-core` validates values at run time.
//! These tests check that both accept the same limits and combinations.

use std::time::Duration;

use lock_core::{Client, LockError, Request};
use syn::parse_quote;

use crate::parse::Options;
use crate::validate::validate_options;

type Setter = fn(Request) -> Request;

const DAY: Duration = Duration::from_hours(24);
const NANOSECOND: Duration = Duration::from_nanos(1);

/// Asserts that the attribute accepts `options` if and only if `lock-core` accepts `request`, and
/// returns whether they do.
async fn assert_same_validity(options: &str, request: Request) -> bool {
    let (parsed_options, parse_result) = Options::parse(options.parse().unwrap());
    let function = parse_quote! { async fn withdraw() {} };
    let is_valid = parse_result.is_ok() && validate_options(&parsed_options, &function).is_ok();
    match request.run(async {}).await {
        Ok(()) => assert!(is_valid, "only the attribute rejects `{options:.200}`"),
        Err(error @ LockError::Invalid { .. }) => {
            assert!(!is_valid, "only lock-core rejects `{options:.200}`: {error}")
        }
        Err(error) => panic!("unexpected error for `{options:.200}`: {error}"),
    }
    is_valid
}

#[tokio::test]
async fn both_crates_accept_the_same_option_combinations() {
    let setters: [(&str, Setter); 8] = [
        ("read", Request::read),
        ("write", Request::write),
        ("fair", Request::fair),
        ("fenced", Request::fenced),
        ("permits = 2", |request| request.permits(2)),
        ("min_hold = 86400", |request| request.min_hold(DAY)),
        ("once = 86400", |request| request.once(DAY)),
        ("max_hold = 86400", |request| request.max_hold(DAY)),
    ];
    let mut valid_count = 0;
    for subset in 0..1 << setters.len() {
        for (name_option, mut request) in [
            (r#"key = "a""#, Client::memory().lock("a")),
            (r#"keys = ["a", "b"]"#, Client::memory().lock_all(["a", "b"])),
        ] {
            let mut options = name_option.to_owned();
            for (index, (option, setter)) in setters.iter().enumerate() {
                if subset & (1 << index) != 0 {
                    options = format!("{options}, {option}");
                    request = setter(request);
                }
            }
            valid_count += usize::from(assert_same_validity(&options, request).await);
        }
    }
    // The table in docs/lock-kinds.md has 21 combinations for `key` and 9 for `keys`, and `max_hold`
    // doubles them.
    assert_eq!(valid_count, (21 + 9) * 2);
}

#[tokio::test]
async fn both_crates_accept_the_same_durations() {
    type DurationSetter = fn(Request, Duration) -> Request;
    let min_lease = Duration::from_millis(100);
    let max_ttl = DAY * 30;
    // A zero `min_hold` is omitted: it disables the option at run time, and is a mistake in a literal.
    let cases: [(&str, DurationSetter, Duration, bool); 15] = [
        ("lease", Request::lease, min_lease - NANOSECOND, false),
        ("lease", Request::lease, min_lease, true),
        ("lease", Request::lease, max_ttl, true),
        ("lease", Request::lease, max_ttl + NANOSECOND, false),
        ("min_hold", Request::min_hold, NANOSECOND, true),
        ("min_hold", Request::min_hold, max_ttl, true),
        ("min_hold", Request::min_hold, max_ttl + NANOSECOND, false),
        ("once", Request::once, Duration::ZERO, false),
        ("once", Request::once, NANOSECOND, true),
        ("once", Request::once, max_ttl, true),
        ("once", Request::once, max_ttl + NANOSECOND, false),
        ("max_hold", Request::max_hold, Duration::ZERO, false),
        ("max_hold", Request::max_hold, max_ttl * 100, true),
        ("wait", Request::wait, Duration::ZERO, true),
        ("wait", Request::wait, max_ttl * 100, true),
    ];
    for (option, setter, duration, is_valid) in cases {
        let options = format!(r#"key = "a", {option} = "{}""#, humantime::format_duration(duration));
        let request = setter(Client::memory().lock("a"), duration);
        assert_eq!(assert_same_validity(&options, request).await, is_valid, "{options}");
    }
}

#[tokio::test]
async fn both_crates_accept_the_same_counts_and_name_lengths() {
    for (permit_count, is_valid) in [(0, false), (1, true), (u32::MAX, true)] {
        let options = format!(r#"key = "a", permits = {permit_count}"#);
        let request = Client::memory().lock("a").permits(permit_count);
        assert_eq!(assert_same_validity(&options, request).await, is_valid, "{options}");
    }
    for (key_count, is_valid) in [(0, false), (1, true), (1000, true), (1001, false)] {
        let names: Vec<_> = (0..key_count).map(|index| index.to_string()).collect();
        let request = Client::memory().lock_all(&names);
        assert_eq!(
            assert_same_validity(&format!("keys = {names:?}"), request).await,
            is_valid,
            "{key_count}"
        );
    }
    for (byte_count, is_valid) in [(0, false), (1, true), (16 * 1024, true), (16 * 1024 + 1, false)] {
        let name = "x".repeat(byte_count);
        let request = Client::memory().lock(&name);
        assert_eq!(assert_same_validity(&format!("key = {name:?}"), request).await, is_valid, "{byte_count}");
    }
}
