//! Durations, in the notation of the attribute.

use std::time::Duration;

type ParseResult = Result<Duration, &'static str>;

/// Parses a number of seconds, or a duration with units.
pub fn parse_duration(text: &str) -> ParseResult {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.ok_or("expected seconds, such as 5 or 0.5, or a duration with units, such as 500ms, 2m or 1h30m")
}

pub fn parse_nonzero_duration(text: &str) -> ParseResult {
    match parse_duration(text)? {
        Duration::ZERO => Err("expected a duration greater than zero; omit the option to disable it"),
        duration => Ok(duration),
    }
}

pub fn parse_wait(text: &str) -> ParseResult {
    if text.eq_ignore_ascii_case("forever") { Ok(Duration::MAX) } else { parse_duration(text) }
}
