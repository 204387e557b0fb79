//! Pins the stored format of docs/redisson.md. Running processes of earlier versions depend on it, so a
//! failure here means that a change breaks a rolling deploy.
//!
//! An expected text has `O` for an owner, `C` for a client (the number 0), `R` for a client in the queue of a
//! read-write lock (-1), `#` for any number, and `<ms>` or `<us>` for a Unix time.

mod keys;
mod messages;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

const UUID_LENGTH: usize = 36;

/// Replaces each `<uuid>@<host>/<process id>:<number>` of this process with `O`, `C` or `R`.
fn mask_owners(text: &str) -> String {
    let Some((start, end)) = text.split_once('@') else { return text.to_owned() };
    let (prefix, uuid) = start.split_at(start.len() - UUID_LENGTH);
    assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12], "{text}");
    let (_host, end) = end.split_once(&format!("/{}:", std::process::id())).expect(text);
    let (mask, suffix) = match (end.strip_prefix("-1"), split_number(end)) {
        (Some(suffix), _) => ("R", suffix),
        (_, Some((0, suffix))) => ("C", suffix),
        (_, number) => ("O", number.expect(text).1),
    };
    format!("{prefix}{mask}{}", mask_owners(suffix))
}

fn split_number(text: &str) -> Option<(u128, &str)> {
    let suffix = text.trim_start_matches(|character: char| character.is_ascii_digit());
    Some((text[..text.len() - suffix.len()].parse().ok()?, suffix))
}

fn matches_pattern(text: &str, pattern: &str) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let (earliest, latest) = (now - 2 * LONG_LEASE, now + 2 * LONG_LEASE);
    let placeholders = [
        ("#", 0..u128::MAX),
        ("<ms>", earliest.as_millis()..latest.as_millis()),
        ("<us>", earliest.as_micros()..latest.as_micros()),
    ];
    for (placeholder, range) in placeholders {
        if let Some(pattern) = pattern.strip_prefix(placeholder) {
            return split_number(text)
                .is_some_and(|(number, text)| range.contains(&number) && matches_pattern(text, pattern));
        }
    }
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    match (text.next(), pattern.next()) {
        (None, None) => true,
        (actual, expected) => actual == expected && matches_pattern(text.as_str(), pattern.as_str()),
    }
}
