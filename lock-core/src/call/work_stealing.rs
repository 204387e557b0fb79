//! Tells a nested call on a rayon worker from a call by an unrelated job.
//!
//! A worker that waits, as in `join` or `par_iter`, runs other jobs on top of its current stack. If a
//! locked body is below them, they see its thread-local frames, and re-entry would admit a second holder.
//! rayon has no job identity and no hook, so only the stack shows the difference: each body runs under a
//! marker function, and a marker with a rayon function above it belongs to another job.
//!
//! The stack is read only on a rayon worker, and only when a frame would be used. If its symbols do not
//! account for every marker, the result is unknown, and callers then assume no hold.

use std::backtrace::Backtrace;
use std::hint::black_box;

const MARKER_SYMBOL: &str = "mark_locked_body_on_stack";
/// As in a symbol, and as in the path of a source file.
const RAYON_PATTERNS: [&str; 2] = ["rayon_core", "rayon-core"];
const MISSING_SYMBOL: &str = "<unknown>";

pub(super) fn is_rayon_worker() -> bool {
    rayon_core::current_thread_index().is_some()
}

/// Calls `function` with one more marker on the stack.
pub(super) fn call_with_marker<T>(function: impl FnOnce() -> T) -> T {
    let (mut function, mut output) = (Some(function), None);
    mark_locked_body_on_stack(&mut || output = function.take().map(|function| function()));
    output.expect("the marker calls its argument")
}

#[inline(never)]
fn mark_locked_body_on_stack(function: &mut dyn FnMut()) {
    function();
    // Prevents a tail call, and the merging of this function with an identical one.
    black_box(MARKER_SYMBOL);
}

/// Returns how many of the `marker_count` markers on this worker's stack belong to jobs below the
/// running one, or `None` if the stack does not show that.
pub(super) fn count_interrupted_markers(marker_count: usize) -> Option<usize> {
    parse_backtrace(&Backtrace::force_capture().to_string(), marker_count)
}

/// `backtrace` starts with the innermost function.
fn parse_backtrace(backtrace: &str, marker_count: usize) -> Option<usize> {
    // Every job is called by rayon, so a stack without such a function has been misread.
    let job_start = RAYON_PATTERNS.iter().filter_map(|pattern| backtrace.find(pattern)).min()?;
    let (own_job, interrupted_jobs) = backtrace.split_at(job_start);
    let is_complete =
        backtrace.matches(MARKER_SYMBOL).count() == marker_count && !own_job.contains(MISSING_SYMBOL);
    is_complete.then(|| interrupted_jobs.matches(MARKER_SYMBOL).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "<rayon_core::job::StackJob<L,F,R> as rayon_core::job::Job>::execute";
    /// With `debug = "line-tables-only"`, only the path may name the crate.
    const JOB_WITHOUT_PATH_IN_SYMBOL: &str = "execute\n at /vendor/rayon-core-1.13.0/src/job.rs:120:21";

    fn parse_symbols(symbols: &[&str], marker_count: usize) -> Option<usize> {
        parse_backtrace(&symbols.join("\n"), marker_count)
    }

    #[test]
    fn a_marker_below_a_rayon_function_is_interrupted() {
        for job in [JOB, JOB_WITHOUT_PATH_IN_SYMBOL] {
            assert_eq!(parse_symbols(&["inner", MARKER_SYMBOL, "outer", job], 1), Some(0));
            assert_eq!(parse_symbols(&["stolen", job, MARKER_SYMBOL, job], 1), Some(1));
            assert_eq!(parse_symbols(&[MARKER_SYMBOL, job, MARKER_SYMBOL, MARKER_SYMBOL, job], 3), Some(2));
        }
    }

    #[test]
    fn an_incomplete_backtrace_gives_no_result() {
        assert_eq!(parse_symbols(&["unsupported backtrace"], 1), None);
        assert_eq!(parse_symbols(&[MISSING_SYMBOL; 4], 1), None);
        assert_eq!(parse_symbols(&["inner", MARKER_SYMBOL, "outer"], 1), None);
        assert_eq!(parse_symbols(&[MARKER_SYMBOL, JOB], 2), None);
        assert_eq!(parse_symbols(&["stolen", MISSING_SYMBOL, MARKER_SYMBOL, JOB], 1), None);
    }
}
