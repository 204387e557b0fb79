//! The output of a subcommand, as text and as JSON.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use serde_json::Value;
use tabwriter::TabWriter;

use crate::failure::Failure;
use crate::output::{escape_json, escape_text, write_stdout};

/// The cell of a value that is not known.
const UNKNOWN: &str = "-";

pub struct Report {
    /// Escaped already, and with no final newline.
    pub text: String,
    pub json: Value,
    pub is_success: bool,
}

impl Report {
    pub fn print_report(&self, as_json: bool) -> Result<(), Failure> {
        let output = if as_json { &escape_json(&format!("{:#}", self.json)) } else { &self.text };
        write_stdout(format!("{output}\n").as_bytes())?;
        if self.is_success { Ok(()) } else { Err(Failure::from_status(Failure::NEGATIVE_RESULT)) }
    }
}

/// Returns the rows under `header`, escaped and aligned by display width.
pub fn format_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    const INFALLIBLE: &str = "writing to a Vec cannot fail";
    let mut table = TabWriter::new(Vec::new());
    write!(table, "{}", header.join("\t")).expect(INFALLIBLE);
    for row in rows {
        write!(table, "\n{}", row.map(|cell| escape_text(&cell)).join("\t")).expect(INFALLIBLE);
    }
    String::from_utf8_lossy(&table.into_inner().expect(INFALLIBLE)).into_owned()
}

pub fn format_optional(value: Option<impl Display>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

/// Returns the two largest units, without a space: `850ms`, `9s`, `3h12m`.
pub fn format_duration(duration: Duration) -> String {
    let truncated = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(truncated).to_string().split(' ').take(2).collect()
}

pub fn to_milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_at_most_two_units() {
        let cases = [(0, "0s"), (850_400, "850ms"), (9_900_000, "9s"), (11_525_000_000, "3h12m")];
        for (microseconds, expected) in cases {
            assert_eq!(format_duration(Duration::from_micros(microseconds)), expected);
        }
    }

    #[test]
    fn columns_are_aligned_by_display_width_after_escaping() {
        let rows = [["订单", "1"], ["a\tb\n", "2"]].map(|row| row.map(String::from));
        assert_eq!(format_table(["NAME", "PID"], rows), "NAME    PID\n订单    1\na\\tb\\n  2");
    }
}
