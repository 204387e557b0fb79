//! An SVG line chart of the rate against the number of callers. Both axes are logarithmic.

use std::fmt::Write;

use crate::format::format_count;
use crate::results::ScenarioResult;
use crate::workload::Library;

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 400.0;
const PLOT_LEFT: f64 = 80.0;
const PLOT_RIGHT: f64 = 610.0;
const PLOT_TOP: f64 = 50.0;
const PLOT_BOTTOM: f64 = 350.0;
const LABEL_GAP: f64 = 10.0;
const LINE_HEIGHT: f64 = 20.0;
/// The rates of the grid lines, from the bottom of the plot to its top.
const GRID_RATES: [f64; 7] = [1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6];
const LINES: [(Library, &str); 5] = [
    (Library::Attribute, "#0969da"),
    (Library::Pings, "#afb8c1"),
    (Library::Rslock, "#bc4c00"),
    (Library::Redissun, "#8250df"),
    (Library::Redisson, "#1a7f37"),
];

/// `results` are in order of their caller counts.
pub fn render_svg(results: &[ScenarioResult]) -> String {
    let get_caller_count = |result: &ScenarioResult| result.scenario.workload.caller_count as f64;
    let max_caller_count = results.last().map_or(2.0, get_caller_count);
    let to_x = |count: f64| PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * count.log(max_caller_count);
    let [min_rate, .., max_rate] = GRID_RATES;
    let to_y =
        |rate: f64| PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * (rate / min_rate).log(max_rate / min_rate);

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">
<rect width="{WIDTH}" height="{HEIGHT}" fill="#ffffff"/>
<text x="{PLOT_LEFT}" y="28" font-size="14">Lock and unlock cycles per second, by concurrent callers. Both axes are logarithmic.</text>
"##
    );
    for rate in GRID_RATES {
        let (x, y, label) = (PLOT_LEFT - LABEL_GAP, to_y(rate), format_count(rate));
        _ = writeln!(
            svg,
            r##"<path d="M{PLOT_LEFT} {y:.0}H{PLOT_RIGHT}" stroke="#eaeef2"/><text x="{x}" y="{y:.0}" dy="4" text-anchor="end">{label}</text>"##
        );
    }
    for count in results.iter().map(get_caller_count) {
        let (x, y, label) = (to_x(count), PLOT_BOTTOM + LINE_HEIGHT, format_count(count));
        _ = writeln!(svg, r#"<text x="{x:.0}" y="{y}" text-anchor="middle">{label}</text>"#);
    }
    for (index, (library, color)) in LINES.into_iter().enumerate() {
        let format_point = |result: &ScenarioResult| {
            let rate = result.find_fastest(&[library])?.get_median_rate();
            Some(format!("{:.0},{:.0}", to_x(get_caller_count(result)), to_y(rate)))
        };
        let points = results.iter().filter_map(format_point).collect::<Vec<_>>().join(" ");
        let (x, y) = (PLOT_RIGHT + 2.0 * LABEL_GAP, PLOT_TOP + (index + 1) as f64 * LINE_HEIGHT);
        _ = writeln!(
            svg,
            r#"<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2.5"/><text x="{x}" y="{y}" fill="{color}" font-weight="bold">{}</text>"#,
            library.get_label()
        );
    }
    svg + "</svg>\n"
}
