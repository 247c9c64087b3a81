//! Prints each measurement beside its floor and its targets.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use super::Backend;
use super::cases::{Case, Far, Outcome, Sample, Target};
use super::workload::Workload;

/// How much faster than CouchDB the embedded server should be.
const EMBEDDED_SPEED_UP: f64 = 5.0;
/// The most that ten times the files may cost.
const TENFOLD_FACTOR: f64 = 12.0;
/// The most that dead chunks may add to a clone.
const AGED_FACTOR: f64 = 1.5;
const STATE_PERCENT: f64 = 5.0;
/// Two ticks of the clock that counts CPU time.
const IDLE_CPU_SECONDS: f64 = 0.02;

#[derive(Default)]
pub struct Table {
    pub met: usize,
    pub missed: usize,
    pub failed: usize,
    section: Option<(Backend, Workload)>,
    walls: HashMap<(Backend, Workload, &'static str), f64>,
}

/// A figure, the most that it may be, and what both count.
pub type Limit = (f64, f64, &'static str);

impl Table {
    pub fn begin(&mut self, backend: Backend, workload: Workload, summary: &str) {
        self.section = Some((backend, workload));
        println!("\n{} on {}: {summary}", lower(workload), lower(backend));
        println!(
            "{:<22}{:>9}{:>9}{:>9}{:>10}{:>9}  target",
            "", "wall s", "CPU s", "peak MB", "requests", "floor s"
        );
    }

    pub fn floor(&mut self, name: &str, wall: f64, couchdb: Option<f64>) {
        let limit = couchdb.map(|couchdb| (wall / couchdb, 1.0 / EMBEDDED_SPEED_UP, "× CouchDB"));
        let couchdb = couchdb.map(|couchdb| format!("{couchdb:.3}")).unwrap_or_default();
        println!("{name:<22}{wall:>9.3}{couchdb:>37}  {}", self.judge(limit));
    }

    /// A figure that stands alone, with its target.
    pub fn figure(&mut self, name: &str, limit: Limit) {
        println!("{name:<70}{}", self.judge([limit]));
    }

    pub fn case(&mut self, case: &Case, outcome: Result<Outcome>) {
        let Some((backend, workload)) = self.section else { return };
        let Outcome { near, far } = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                self.failed += 1;
                return println!("{:<22}failed: {error:#}", case.name);
            }
        };
        self.walls.insert((backend, workload, case.name), near.usage.wall);
        let on_notes =
            |name| self.walls.get(&(backend, Workload::Notes, name)).map(|notes| near.usage.wall / notes);
        let of_clone = on_notes("clone");
        // The embedded server's floor, or a tiny vault's, is below what writing the files takes.
        let has_floor = backend == Backend::Couchdb && workload.is_standard();
        let target = case.target.filter(|target| has_floor || !matches!(target, Target::Floor(_)));
        let mut limits = target.map(|target| limits(target, near, workload, of_clone)).unwrap_or_default();
        limits.extend(match (workload, case.name) {
            (Workload::Aged, "clone") => of_clone.map(|ratio| (ratio, AGED_FACTOR, "× notes")),
            (Workload::Tenfold, name) => on_notes(name).map(|ratio| (ratio, TENFOLD_FACTOR, "× notes")),
            _ => None,
        });
        limits.extend(near.state.map(|share| (share * 100.0, STATE_PERCENT, "% as state")));
        limits.push((near.usage.memory_mb, workload.memory_limit_mb(), "MB"));
        self.row(case.name, near, limits);

        if let Some((far, round_trip)) = far {
            let limit =
                case.far.map(|limit| distant_limit(limit, far.usage.wall - near.usage.wall, round_trip));
            self.row(&format!("  at {} ms", round_trip.as_millis()), Sample { floor: None, ..far }, limit);
        }
    }

    pub fn row(
        &mut self,
        name: &str,
        Sample { usage, floor, .. }: Sample,
        limits: impl IntoIterator<Item = Limit>,
    ) {
        let floor = floor.map(|floor| format!("{floor:.3}")).unwrap_or_default();
        let (wall, cpu, memory, requests) = (usage.wall, usage.cpu, usage.memory_mb, usage.requests);
        println!(
            "{name:<22}{wall:>9.3}{cpu:>9.2}{memory:>9.0}{requests:>10}{floor:>9}  {}",
            self.judge(limits)
        );
    }

    fn judge(&mut self, limits: impl IntoIterator<Item = Limit>) -> String {
        let verdicts = limits.into_iter().map(|(figure, limit, unit)| {
            let met = figure <= limit;
            *(if met { &mut self.met } else { &mut self.missed }) += 1;
            let digits = if limit < 20.0 { 2 } else { 0 };
            let (sign, mark) = if met { ("≤", "") } else { (">", " MISSED") };
            format!("{figure:.digits$} {sign} {limit:.digits$} {unit}{mark}")
        });
        verdicts.collect::<Vec<_>>().join(", ")
    }
}

fn limits(
    target: Target,
    Sample { usage, floor, .. }: Sample,
    workload: Workload,
    of_clone: Option<f64>,
) -> Vec<Limit> {
    let on_notes = workload == Workload::Notes;
    match (target, floor, of_clone) {
        (Target::Floor(factor), Some(floor), _) => vec![(usage.wall / floor, factor, "× floor")],
        (Target::FloorPlus(factor, extra), Some(floor), _) => {
            vec![(usage.wall * 1e3, (floor * factor + extra) * 1e3, "ms")]
        }
        (Target::OfClone(share), _, Some(ratio)) if on_notes => vec![(ratio, share, "× clone")],
        (Target::Seconds(limit), ..) => vec![(usage.wall * 1e3, limit * 1e3, "ms")],
        (Target::Idle { memory_mb }, ..) if on_notes => {
            vec![(usage.memory_mb, memory_mb, "MB idle"), (usage.cpu, IDLE_CPU_SECONDS, "s of CPU")]
        }
        _ => Vec::new(),
    }
}

fn distant_limit(limit: Far, added: f64, round_trip: Duration) -> Limit {
    match limit {
        Far::Seconds(limit) => (added, limit, "s more"),
        Far::RoundTrips(limit) => ((added / round_trip.as_secs_f64()).round(), limit, "round trips"),
    }
}

fn lower(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}
