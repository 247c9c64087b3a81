//! What is measured, and its target. A new command is one more line in [`CASES`].

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sysinfo::{Pid, ProcessesToUpdate, System};
use testkit::{Running, vault, wait_until};
use walkdir::WalkDir;

use super::floor::{self, seconds};
use super::median;
use super::stage::{Stage, append_line};
use super::usage::Usage;
use super::workload::Workload::{self, Aged, Conflict, Huge, Media};
use super::workload::{DEAD_CHUNKS, add_dead_chunks};

/// Those that leave the database as it was come first.
pub const CASES: &[Case] = &[
    case("init", init).on(Workload::is_fresh).within(Target::Floor(1.75)).far(Far::Seconds(2.0)),
    case("clone", |stage| clone(stage, "on-demand")).within(Target::Floor(1.5)).far(Far::Seconds(2.0)),
    case("clone-all", |stage| clone(stage, "all")).within(Target::Floor(2.0)).far(Far::Seconds(2.0)),
    case("sync-none", unchanged).within(Target::FloorPlus(5.0, 0.05)).far(Far::RoundTrips(3.0)),
    case("status", |stage| command(stage, &["status"])),
    case("ls", |stage| command(stage, &["ls"])),
    case("cat", |stage| command(stage, &["cat", &stage.note()?])),
    case("log", |stage| command(stage, &["log", &stage.note()?])),
    case("du", |stage| command(stage, &["du"])),
    case("verify", |stage| command(stage, &["verify"])),
    case("backup", |stage| Ok(backup(stage)?.0.into())),
    case("restore-backup", |stage| Ok(backup(stage)?.1.into())),
    case("push-1", |stage| Ok(exchange(stage, 1)?.0.into())),
    case("pull-1", |stage| Ok(exchange(stage, 1)?.1.into())),
    case("push-1000", |stage| Ok(exchange(stage, stage.scaled(1_000))?.0.into())),
    case("pull-1000", |stage| Ok(exchange(stage, stage.scaled(1_000))?.1.into()))
        .within(Target::OfClone(0.5)),
    case("daemon-idle", idle).on(|workload| workload != Huge).within(Target::Idle { memory_mb: 30.0 }),
    case("daemon-edit", latency)
        .on(|workload| !matches!(workload, Conflict | Huge))
        .within(Target::Seconds(0.1)),
    case("gc", collect).within(Target::Floor(2.0)),
];

pub struct Case {
    pub name: &'static str,
    pub applies: fn(Workload) -> bool,
    pub target: Option<Target>,
    pub far: Option<Far>,
    run: fn(&mut Stage) -> Result<Sample>,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At most this many times the sample's floor.
    Floor(f64),
    /// The same, plus seconds.
    FloorPlus(f64, f64),
    /// At most this share of our own clone of `notes`.
    OfClone(f64),
    Seconds(f64),
    Idle {
        memory_mb: f64,
    },
}

/// What a distant server may add.
#[derive(Clone, Copy)]
pub enum Far {
    Seconds(f64),
    RoundTrips(f64),
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub usage: Usage,
    pub floor: Option<f64>,
    /// The size of `.livesync`, as a share of the vault's.
    pub state: Option<f64>,
}

pub struct Outcome {
    pub near: Sample,
    /// The same at a distance, and that round trip.
    pub far: Option<(Sample, Duration)>,
}

impl From<Usage> for Sample {
    fn from(usage: Usage) -> Self {
        Self { usage, ..Self::default() }
    }
}

const fn case(name: &'static str, run: fn(&mut Stage) -> Result<Sample>) -> Case {
    Case { name, applies: |_| true, target: None, far: None, run }
}

impl Case {
    const fn on(self, applies: fn(Workload) -> bool) -> Self {
        Self { applies, ..self }
    }

    const fn within(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    const fn far(self, far: Far) -> Self {
        Self { far: Some(far), ..self }
    }

    pub fn measure(&self, stage: &mut Stage, repeat: u8, round_trip: Option<Duration>) -> Result<Outcome> {
        // The machine's pace drifts, so each run is ranked against what was measured right beside it.
        let run = || {
            let near = (self.run)(stage)?;
            let far = round_trip.map(|round_trip| {
                stage.proxy.set_round_trip(round_trip);
                let far = (self.run)(stage);
                stage.proxy.set_round_trip(Duration::ZERO);
                far.map(|far| (far, round_trip))
            });
            Ok(Outcome { near, far: far.transpose()? })
        };
        median(repeat, run, |Outcome { near, far }| match far {
            Some((far, _)) => far.usage.wall - near.usage.wall,
            None => near.usage.wall / near.floor.unwrap_or(1.0),
        })
    }
}

fn init(stage: &mut Stage) -> Result<Sample> {
    let floor = stage.floors()?.bulk_docs()?;
    Ok(Sample { floor: Some(floor), ..stage.init_a_copy()?.into() })
}

fn clone(stage: &mut Stage, chunks: &str) -> Result<Sample> {
    // Its clone is compared with that of `notes`.
    let floor = (stage.workload != Aged).then(|| stage.floors()?.read()).transpose()?;
    let folder = stage.folder()?;
    let usage = stage.clone_into(folder.path(), &["--chunks", chunks])?;
    let differences = vault::differences(&stage.origin(), folder.path());
    ensure!(
        differences.is_empty() || stage.workload == Conflict,
        "the clone differs at {} paths",
        differences.len()
    );

    let entries = WalkDir::new(folder.path().join(".livesync")).into_iter().flatten();
    let bytes: u64 = entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum();
    let state = (stage.workload == Media && chunks == "on-demand")
        .then_some(bytes as f64 / stage.vault_bytes()? as f64);
    Ok(Sample { usage, floor, state })
}

fn unchanged(stage: &mut Stage) -> Result<Sample> {
    let replica = stage.replica()?;
    Ok(Sample { floor: Some(floor::stat_walk(&replica)?), ..stage.run(&replica, &["sync"])?.into() })
}

fn command(stage: &Stage, arguments: &[&str]) -> Result<Sample> {
    Ok(stage.run(&stage.replica()?, arguments)?.into())
}

/// Makes a backup, and restores it to a folder.
fn backup(stage: &Stage) -> Result<(Usage, Usage)> {
    let (replica, folder) = (stage.replica()?, stage.folder()?);
    let [file, restored] = ["backup", "restored"].map(|name| folder.path().join(name));
    let saving = stage.measure(stage.livesync().arg("-C").arg(replica).arg("backup").arg(&file))?;
    Ok((saving, stage.measure(stage.livesync().arg("restore-backup").arg(file).arg(restored))?))
}

/// Sends edits from one device, and receives them on another.
fn exchange(stage: &Stage, notes: usize) -> Result<(Usage, Usage)> {
    let (origin, replica) = (stage.origin(), stage.replica()?);
    stage.run(&origin, &["sync"])?;
    stage.edit(&origin, notes)?;
    Ok((stage.run(&origin, &["sync"])?, stage.run(&replica, &["sync"])?))
}

fn collect(stage: &mut Stage) -> Result<Sample> {
    let arguments = ["gc", "--yes", "--no-compact"];
    if stage.workload != Aged {
        return command(stage, &arguments);
    }
    // An earlier run has collected the dead chunks.
    if stage.couch.get(&stage.database)?["doc_del_count"] != 0 {
        add_dead_chunks(stage)?;
    }
    let floor = floor::collection(&stage.couch, &stage.database, stage.scaled(DEAD_CHUNKS))?;
    Ok(Sample { floor: Some(floor), ..command(stage, &arguments)? })
}

/// A daemon that has caught up.
fn daemon(stage: &Stage, vault: &Path) -> Result<Running> {
    let before = stage.proxy.requests();
    let mut command = stage.livesync();
    let daemon = Running::start(
        command.arg("-C").arg(vault).arg("daemon").stdout(Stdio::null()).stderr(Stdio::null()),
    )?;
    // Once it talks to the server it owns the vault, and `sync` then waits for it.
    wait_until("the daemon has started", || stage.options.direct || stage.proxy.requests() > before)?;
    sleep(Duration::from_secs(1));
    stage.run(vault, &["sync"])?;
    Ok(daemon)
}

/// The CPU time, resident memory and requests of a daemon while `work` runs. `work` gives the wall time.
fn watch(stage: &Stage, daemon: &Running, work: impl FnOnce() -> Result<f64>) -> Result<Sample> {
    let (pid, mut system) = (Pid::from_u32(daemon.0.id()), System::new());
    let mut look = || {
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
        let process = system.process(pid).context("the daemon has stopped")?;
        anyhow::Ok((process.accumulated_cpu_time(), process.memory(), stage.proxy.requests()))
    };
    let (cpu_before, _, requests_before) = look()?;
    let wall = work()?;
    let (cpu_ms, memory, requests) = look()?;
    let cpu = (cpu_ms - cpu_before) as f64 / 1e3;
    Ok(Usage { wall, cpu, memory_mb: memory as f64 / 1e6, requests: requests - requests_before }.into())
}

fn idle(stage: &mut Stage) -> Result<Sample> {
    const SPAN: Duration = Duration::from_secs(5);
    let daemon = daemon(stage, &stage.replica()?)?;
    sleep(Duration::from_secs(1));
    watch(stage, &daemon, || {
        sleep(SPAN);
        Ok(SPAN.as_secs_f64())
    })
}

/// The median time from saving a note to its arrival. The other figures are the sender's, over all edits.
fn latency(stage: &mut Stage) -> Result<Sample> {
    let (origin, replica, note) = (stage.origin(), stage.replica()?, stage.note()?);
    let (sender, _receiver) = (daemon(stage, &origin)?, daemon(stage, &replica)?);
    watch(stage, &sender, || time_to_arrive(&origin.join(&note), &replica.join(&note)))
}

/// The median seconds until a line that is added to one file is in the other.
pub fn time_to_arrive(edited: &Path, copy: &Path) -> Result<f64> {
    const EDITS: usize = 21;
    let mut times = Vec::new();
    for _ in 0..EDITS {
        sleep(Duration::from_millis(250));
        let line = append_line(edited)?;
        let arrived = || fs::read_to_string(copy).is_ok_and(|text| text.ends_with(&line));
        times.push(seconds(|| wait_until("the edit has arrived", arrived))?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[EDITS / 2])
}
