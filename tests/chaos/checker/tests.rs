//! Tests of the checker on synthetic histories.

use libtest_mimic::Trial;

use super::{Findings, Violation, check_history};
use crate::fault::{Fault, ServerFault, WorkerFault};
use crate::history::History;
use crate::journal::{BodyExit, CallId, CallStart, Event, Interval, Micros, Outcome, StoreWrite};
use crate::workload::{Kind, LockSpec, TARGET_TAG};

macro_rules! make_trials {
    ($($test:ident),* $(,)?) => {
        [$(Trial::test(concat!("checker::", stringify!($test)), || {
            $test();
            Ok(())
        })),*]
    };
}

pub fn list_trials() -> impl IntoIterator<Item = Trial> {
    make_trials![
        allows_only_compatible_kinds_to_overlap,
        exempts_one_step_of_a_paused_holder_that_reports_the_loss,
        data_loss_exempts_no_overlap,
        data_loss_exempts_only_the_min_hold_remainder_that_it_removed,
        detects_stale_writes_by_the_clock,
        detects_a_repeated_success_and_a_skip_without_one,
        detects_a_call_that_exceeds_its_wait,
        attributes_a_grant_gap_to_the_server_fault,
    ]
}

const MILLISECOND: Micros = 1000;

fn make_interval(start_ms: u64, end_ms: u64) -> Interval {
    Interval { start: start_ms * MILLISECOND, end: end_ms * MILLISECOND }
}

fn make_spec(kind: Kind) -> LockSpec {
    LockSpec {
        kind,
        names: vec![TARGET_TAG.to_owned()],
        is_fenced: false,
        has_min_hold: false,
        has_once: false,
        is_election: false,
    }
}

/// Builds a history on one name, with one call for each worker. All times are in milliseconds.
#[derive(Default)]
struct HistoryBuilder {
    history: History,
    call_count: u32,
}

impl HistoryBuilder {
    fn start_call(&mut self, spec: LockSpec, time_ms: u64) -> CallId {
        let id = CallId(self.call_count, 0);
        self.call_count += 1;
        let start = CallStart { time: time_ms * MILLISECOND, wait: 100 * MILLISECOND, spec };
        self.history.add_event(Event::Called(id, start));
        id
    }

    /// Adds a body that starts at the first of `times_ms`, and ends a step at each of the others.
    fn add_body(mut self, spec: LockSpec, times_ms: &[u64], outcome: Outcome) -> Self {
        let id = self.start_call(spec, times_ms[0]);
        let mut step_ends = times_ms[1..].iter().rev().map(|time_ms| time_ms * MILLISECOND);
        let time = step_ends.next().unwrap();
        let exit = BodyExit { previous_step_end: step_ends.next(), last_step_end: time, time };
        self.add_event(Event::Entered(id, times_ms[0] * MILLISECOND))
            .add_event(Event::Exited(id, exit))
            .add_event(Event::Returned(id, time, outcome))
    }

    fn add_plain_body(self, times_ms: &[u64]) -> Self {
        self.add_body(make_spec(Kind::Plain), times_ms, Outcome::Ok)
    }

    fn pause_first_worker(self, start_ms: u64, end_ms: u64) -> Self {
        self.add_event(Event::Paused(0, make_interval(start_ms, end_ms)))
    }

    fn add_data_loss(self, time_ms: u64) -> Self {
        self.add_event(Event::DataLost(make_interval(time_ms, time_ms)))
    }

    fn add_write(self, worker: u32, time_ms: u64, token: u64) -> Self {
        self.add_event(Event::Wrote(CallId(worker, 0), StoreWrite { time: time_ms * MILLISECOND, token }))
    }

    fn add_event(mut self, event: Event) -> Self {
        self.history.add_event(event);
        self
    }

    fn get_findings(&self) -> Findings {
        check_history(&self.history)
    }

    fn list_violations(&self) -> Vec<Violation> {
        self.get_findings().violations.into_keys().filter(|&kind| kind != Violation::NotExercised).collect()
    }
}

fn allows_only_compatible_kinds_to_overlap() {
    use Kind::*;
    let check_concurrent = |kinds: &[Kind]| {
        let add_body =
            |builder: HistoryBuilder, &kind| builder.add_body(make_spec(kind), &[0, 10], Outcome::Ok);
        kinds.iter().fold(HistoryBuilder::default(), add_body).list_violations()
    };
    assert_eq!(check_concurrent(&[Read; 5]), []);
    assert_eq!(check_concurrent(&[Permits; 3]), []);
    assert_eq!(check_concurrent(&[Permits; 4]), [Violation::Overlap]);
    for kind in [Plain, Fair, Write] {
        assert_eq!(check_concurrent(&[kind, kind]), [Violation::Overlap]);
        assert_eq!(check_concurrent(&[Read, kind]), [Violation::Overlap]);
    }
    let sequential = HistoryBuilder::default().add_plain_body(&[0, 10]).add_plain_body(&[10, 20]);
    assert_eq!(sequential.list_violations(), []);
}

/// Builds a history in which a second body runs while the first is paused from 100 to 1600 ms.
fn build_paused_history(times_ms: &[u64], outcome: Outcome) -> HistoryBuilder {
    let builder = HistoryBuilder::default().add_body(make_spec(Kind::Plain), times_ms, outcome);
    builder.pause_first_worker(100, 1600).add_plain_body(&[1200, 1300])
}

fn exempts_one_step_of_a_paused_holder_that_reports_the_loss() {
    let build_one_step = || build_paused_history(&[0, 90, 1601], Outcome::Lost);
    assert_eq!(build_one_step().list_violations(), []);
    assert_eq!(build_one_step().get_findings().paused_overlap_count, 1);
    let before_the_pause = build_one_step().add_plain_body(&[50, 60]);
    assert_eq!(before_the_pause.list_violations(), [Violation::Overlap]);
    let between_two_others = build_one_step().add_plain_body(&[1250, 1260]);
    assert_eq!(between_two_others.list_violations(), [Violation::Overlap]);
    let two_steps = build_paused_history(&[0, 1601, 1611], Outcome::Lost);
    assert_eq!(two_steps.list_violations(), [Violation::Overlap]);
    let unreported = build_paused_history(&[0, 90, 1601], Outcome::Ok);
    assert_eq!(unreported.list_violations(), [Violation::Overlap, Violation::LossNotReported]);
}

fn data_loss_exempts_no_overlap() {
    for has_min_hold in [false, true] {
        let spec = LockSpec { has_min_hold, ..make_spec(Kind::Plain) };
        let builder = HistoryBuilder::default().add_body(spec, &[100, 115], Outcome::Lost);
        assert_eq!(
            builder.add_data_loss(105).add_plain_body(&[110, 112]).list_violations(),
            [Violation::Overlap]
        );
    }
}

fn data_loss_exempts_only_the_min_hold_remainder_that_it_removed() {
    let build_history = |loss_ms, entry_ms| {
        let spec = LockSpec { has_min_hold: true, ..make_spec(Kind::Plain) };
        let builder = HistoryBuilder::default().add_body(spec, &[100, 101], Outcome::Ok);
        builder.add_data_loss(loss_ms).add_plain_body(&[entry_ms, entry_ms + 1])
    };
    assert_eq!(build_history(105, 110).list_violations(), []);
    assert_eq!(build_history(105, 110).get_findings().lost_min_hold_count, 1);
    assert_eq!(build_history(99, 110).list_violations(), [Violation::MinHoldIgnored]);
    assert_eq!(build_history(115, 110).list_violations(), [Violation::MinHoldIgnored]);
    assert_eq!(build_history(99, 120).list_violations(), []);
}

fn detects_stale_writes_by_the_clock() {
    let check_late_write = |token| {
        let builder = build_paused_history(&[0, 1602], Outcome::Lost);
        builder.add_write(1, 1250, 7).add_write(0, 1601, token).list_violations()
    };
    assert_eq!(check_late_write(6), []);
    assert_eq!(check_late_write(7), [Violation::StaleWriteAccepted]);
    assert_eq!(check_late_write(8), [Violation::StaleWriteAccepted]);
    let sequential = HistoryBuilder::default().add_plain_body(&[0, 10]).add_plain_body(&[20, 30]);
    let decreasing_tokens = sequential.add_write(0, 5, 7).add_write(1, 25, 6);
    assert_eq!(decreasing_tokens.list_violations(), [Violation::ValidWriteRejected]);
}

fn detects_a_call_that_exceeds_its_wait() {
    let build_busy_call = |return_ms| {
        let mut builder = HistoryBuilder::default();
        let id = builder.start_call(make_spec(Kind::Plain), 0);
        builder.add_event(Event::Returned(id, return_ms * MILLISECOND, Outcome::Busy))
    };
    assert_eq!(build_busy_call(150).list_violations(), []);
    assert_eq!(build_busy_call(2000).list_violations(), [Violation::WaitExceeded]);
    assert_eq!(build_busy_call(2000).pause_first_worker(50, 1900).list_violations(), []);
}

fn attributes_a_grant_gap_to_the_server_fault() {
    let (restart, kill) = (Fault::Server(ServerFault::RestartEmpty), Fault::Worker(WorkerFault::KillHolder));
    let mut builder = HistoryBuilder::default()
        .add_event(Event::FaultEnded(restart, make_interval(150, 1150)))
        .add_event(Event::FaultEnded(kill, make_interval(500, 1400)));
    for time_ms in [100, 1100, 1200, 1450, 9000] {
        builder = builder.add_plain_body(&[time_ms, time_ms + 1]);
    }
    let faults = builder.get_findings().faults;
    assert_eq!(faults[&restart].max_grant_gap, Some(1000 * MILLISECOND));
    assert_eq!(faults[&kill].max_grant_gap, Some(250 * MILLISECOND));
}

fn detects_a_repeated_success_and_a_skip_without_one() {
    let make_once_spec = || LockSpec { has_once: true, ..make_spec(Kind::Plain) };
    let start_with = |outcome| HistoryBuilder::default().add_body(make_once_spec(), &[0, 10], outcome);
    let run_again = |builder: HistoryBuilder, time_ms| {
        builder.add_body(make_once_spec(), &[time_ms, time_ms + 10], Outcome::Ok).list_violations()
    };
    assert_eq!(run_again(start_with(Outcome::Ok), 100), [Violation::SuccessRepeated]);
    assert_eq!(run_again(start_with(Outcome::Ok).add_data_loss(200), 100), [Violation::SuccessRepeated]);
    assert_eq!(run_again(start_with(Outcome::Ok).add_data_loss(50), 100), []);
    assert_eq!(run_again(start_with(Outcome::Ok), 9000), []);
    assert_eq!(run_again(start_with(Outcome::Failed), 100), []);

    let skip_duplicate = |mut builder: HistoryBuilder| {
        let id = builder.start_call(make_once_spec(), 20);
        builder.add_event(Event::Returned(id, 21 * MILLISECOND, Outcome::AlreadyDone)).list_violations()
    };
    assert_eq!(skip_duplicate(start_with(Outcome::Ok)), []);
    assert_eq!(skip_duplicate(start_with(Outcome::Failed)), [Violation::SkippedWithoutSuccess]);
}
