//! The Markdown tables.

use std::fmt::Write;

use crate::format::{MICROS_PER_SECOND, format_count, format_micros};
use crate::results::{Sample, ScenarioResult, Series};
use crate::workload::Library;

/// Renders cycles per second, with a column for each library, and lock-core's ratio to the fastest peer.
pub fn render_rates(results: &[ScenarioResult]) -> String {
    let labels = Library::ALL.map(Library::get_label);
    let header = [&["Cycles per second"][..], &labels, &["Ratio"]].concat();
    let make_row = |result: &ScenarioResult| {
        let rates = Library::ALL.map(|library| format_rate(result.find_fastest(&[library])));
        let ratio = result.compare_with_peers().map(|(ratio, _)| format_ratio(ratio));
        [&[result.scenario.title.clone()][..], &rates, &[ratio.unwrap_or_default()]].concat()
    };
    render_table(&header, results.iter().map(make_row).collect())
}

/// Renders the costs per cycle that do not depend on the machine's speed, with a column for each scenario.
pub fn render_counts(results: &[ScenarioResult]) -> String {
    let titles = results.iter().map(|result| result.scenario.title.as_str());
    let header: Vec<_> = ["Context switches; allocations"].into_iter().chain(titles).collect();
    let make_row = |library: Library| {
        let format_cell = |result: &ScenarioResult| {
            let series = result.find_fastest(&[library])?;
            let switches = series.get_median(|sample| sample.context_switches)?;
            Some(format!("{switches:.2}; {:.1}", series.allocations?))
        };
        let cells = results.iter().map(|result| format_cell(result).unwrap_or_default());
        [library.get_label().to_owned()].into_iter().chain(cells).collect()
    };
    render_table(&header, [Library::Attribute, Library::Rslock, Library::Redissun].map(make_row).into())
}

/// Renders lock-core's rate and its ratio to the fastest peer, with a row for each scenario.
pub fn render_ratios(results: &[ScenarioResult]) -> String {
    let make_row = |result: &ScenarioResult| {
        let lock_core = result.get_lock_core_series();
        let format_metric = |get_metric: fn(&Sample) -> Option<f64>, format_value: fn(f64) -> String| {
            lock_core.and_then(|series| series.get_median(get_metric)).map(format_value).unwrap_or_default()
        };
        vec![
            result.scenario.title.clone(),
            format_rate(lock_core),
            format_comparison(result),
            format_metric(|sample| sample.max_wait, format_micros),
            format_metric(|sample| sample.min_process_share, format_share),
        ]
    };
    let header = ["Workload", "Cycles/s", "Ratio to the fastest peer", "Maximum wait", "Minimum share"];
    render_table(&header, results.iter().map(make_row).collect())
}

/// Renders a row for each lock kind. A scenario's title is its kind, a colon and its load.
pub fn render_kinds(results: &[ScenarioResult]) -> String {
    fn split_title(result: &ScenarioResult) -> (&str, &str) {
        result.scenario.title.split_once(": ").unwrap_or_default()
    }
    let kinds: Vec<_> = results.chunk_by(|a, b| split_title(a).0 == split_title(b).0).collect();
    if kinds.iter().any(|loads| loads.len() != kinds[0].len()) {
        return render_ratios(results);
    }
    let loads = kinds.first().into_iter().flat_map(|loads| loads.iter().map(|result| split_title(result).1));
    let header: Vec<_> = ["Cycles per second"].into_iter().chain(loads).collect();
    let format_cell = |result: &ScenarioResult| {
        let cells = [format_rate(result.get_lock_core_series()), format_comparison(result)];
        cells.join("; ").trim_end_matches("; ").to_owned()
    };
    let make_row = |loads: &&[ScenarioResult]| {
        [split_title(&loads[0]).0.to_owned()].into_iter().chain(loads.iter().map(format_cell)).collect()
    };
    render_table(&header, kinds.iter().map(make_row).collect())
}

/// Renders the rate of blocking functions, and its ratios to async functions and to Redisson's blocking API.
pub fn render_blocking(results: &[ScenarioResult]) -> String {
    let make_row = |result: &ScenarioResult| {
        let blocking = result.find_fastest(&[Library::Blocking]);
        let mut row = vec![result.scenario.title.clone(), format_rate(blocking)];
        for baseline in [Library::Attribute, Library::Redisson].map(|library| result.find_fastest(&[library]))
        {
            let ratio =
                blocking.zip(baseline).map(|(own, other)| own.get_median_rate() / other.get_median_rate());
            row.extend([format_rate(baseline), ratio.map(format_ratio).unwrap_or_default()]);
        }
        row
    };
    let header = ["Cycles per second", "Blocking", "Async", "Ratio", "Redisson (sync)", "Ratio"];
    render_table(&header, results.iter().map(make_row).collect())
}

fn format_rate(series: Option<&Series>) -> String {
    series.map(|series| format_count(series.get_median_rate())).unwrap_or_default()
}

/// Bold where the peer is faster.
fn format_ratio(ratio: f64) -> String {
    if ratio < 1.0 { format!("**{ratio:.2}x**") } else { format!("{ratio:.2}x") }
}

fn format_comparison(result: &ScenarioResult) -> String {
    let format = |(ratio, peer): (f64, Library)| format!("{} {}", format_ratio(ratio), peer.get_label());
    result.compare_with_peers().map(format).unwrap_or_default()
}

fn format_share(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Renders every metric of each library, followed by the sampling parameters and any failures.
pub fn render_details(results: &[ScenarioResult], round_count: usize, seconds: f64) -> String {
    let header = [
        "Workload",
        "Implementation",
        "Cycles/s",
        "Slowest to fastest",
        "p50",
        "p99",
        "Redis CPU per cycle",
        "p99 wait",
        "Maximum wait",
        "Minimum share",
        "Round trips",
        "Context switches",
    ];
    let rows = results.iter().flat_map(|result| {
        result.iter_fastest_per_library().map(|series| format_series_cells(result, series))
    });
    let mut text = render_table(&header, rows.collect());
    _ = write!(text, "\nMedians of {round_count} rounds of {seconds} s.");
    if let Some(time) = results.iter().find_map(|result| result.ping_time) {
        _ = write!(text, " A PING takes {}.", format_micros(time.as_secs_f64() * MICROS_PER_SECOND));
    }
    text.push('\n');
    for result in results {
        for Series { implementation, failures, .. } in &result.series {
            if let Some(error) = failures.first() {
                let title = &result.scenario.title;
                let label = implementation.get_label();
                let failure_count = failures.len();
                _ = writeln!(
                    text,
                    "\n{title}: {label} failed in {failure_count} of {round_count} rounds: {error:#}."
                );
            }
        }
    }
    text
}

fn format_series_cells(result: &ScenarioResult, series: &Series) -> Vec<String> {
    let format_cell = |get_metric: fn(&Sample) -> Option<f64>, format_value: fn(f64) -> String| {
        series.get_median(get_metric).map(format_value).unwrap_or_default()
    };
    let (slowest, fastest) = series.get_rate_range();
    vec![
        result.scenario.title.clone(),
        series.implementation.get_label().into(),
        format_count(series.get_median_rate()),
        format!("{} to {}", format_count(slowest), format_count(fastest)),
        format_cell(|sample| Some(sample.p50), format_micros),
        format_cell(|sample| Some(sample.p99), format_micros),
        format_cell(|sample| Some(sample.redis_cpu), format_micros),
        format_cell(|sample| sample.p99_wait, format_micros),
        format_cell(|sample| sample.max_wait, format_micros),
        format_cell(|sample| sample.min_process_share, format_share),
        format_cell(|sample| sample.round_trips, |trips| format!("{trips:.2}")),
        format_cell(|sample| sample.context_switches, |switches| format!("{switches:.2}")),
    ]
}

/// Renders a table with aligned columns. Omits empty columns, and a first cell that equals the one above it.
pub fn render_table(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    for index in (1..rows.len()).rev() {
        if rows[index][0] == rows[index - 1][0] {
            rows[index][0].clear();
        }
    }
    let columns: Vec<(usize, usize)> = (0..header.len())
        .filter_map(|column| {
            let width = rows.iter().map(|row| row[column].chars().count()).max()?;
            (width > 0).then(|| (column, width.max(header[column].len())))
        })
        .collect();
    let render_row = |cell: &dyn Fn(usize, usize) -> String| {
        let cells = columns.iter().map(|&(column, width)| format!("| {:width$} ", cell(column, width)));
        cells.collect::<String>() + "|\n"
    };
    let mut text = render_row(&|column, _| header[column].into());
    text += &render_row(&|_, width| "-".repeat(width));
    for row in &rows {
        text += &render_row(&|column, _| row[column].clone());
    }
    text
}
