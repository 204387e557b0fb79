//! Number formatting.

pub const MICROS_PER_SECOND: f64 = 1e6;

/// Formats `value` with three significant digits and thousands separators.
pub fn format_count(value: f64) -> String {
    let unit = 10f64.powf((value.log10().floor() - 2.0).max(0.0));
    let mut text = format!("{:.0}", (value / unit).round() * unit);
    for index in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(index, ',');
    }
    text
}

/// Formats `time`, given in microseconds, with three significant digits and a unit.
pub fn format_micros(time: f64) -> String {
    let (value, unit) = match time {
        ..1.0 => (time * 1e3, "ns"),
        ..1e3 => (time, "µs"),
        ..1e6 => (time / 1e3, "ms"),
        _ => (time / 1e6, "s"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_keeps_three_significant_digits() {
        assert_eq!(
            [0.0, 87.4, 999.6, 123_456.0, 1_854_321.0].map(format_count),
            ["0", "87", "1,000", "123,000", "1,850,000"]
        );
        assert_eq!(
            [0.25, 7.126, 45_670.0, 2e6].map(format_micros),
            ["250 ns", "7.13 µs", "45.7 ms", "2.00 s"]
        );
    }
}
