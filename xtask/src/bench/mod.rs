//! Times the release binary and the libraries. Every target is a size, or a ratio within one run.

mod cases;
mod floor;
mod library;
pub mod peers;
mod remotes;
mod stage;
mod store;
mod table;
pub mod usage;
mod workload;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::cases::CASES;
use self::floor::Floors;
use self::stage::Stage;
use self::table::Table;
use self::workload::Workload;
use crate::cargo::{build, run as run_command};
use crate::servers::{self, Server};

#[derive(clap::Args)]
pub struct Options {
    /// The vaults to measure; `--shape small` is a quick run
    #[arg(long, value_delimiter = ',', default_value = "notes,mixed,media,aged")]
    shape: Vec<Workload>,
    /// Measure every shape
    #[arg(long, conflicts_with = "shape")]
    all: bool,
    /// Measure only these
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(names()))]
    only: Vec<String>,
    /// The servers to measure against; with both, their floors are compared
    #[arg(long, value_delimiter = ',', default_value = "couchdb")]
    server: Vec<Backend>,
    /// Measure again with this many milliseconds of round trip
    #[arg(long, value_name = "MS")]
    rtt: Option<u64>,
    /// Report the median of this many runs
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    repeat: u8,
    /// Picks the vaults' contents
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies the numbers of files, revisions and dead chunks, and the sizes of the large files
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Leave out the proxy that counts requests, which costs commands and floors a little CPU
    #[arg(long, conflicts_with = "rtt")]
    direct: bool,
    /// Time this `livesync` binary, such as an earlier release, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    couchdb: servers::Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
enum Backend {
    Couchdb,
    Embedded,
}

const REMOTES: [&str; 3] = ["bucket", "peers", "slow-link"];

fn names() -> Vec<&'static str> {
    CASES.iter().map(|case| case.name).chain(REMOTES).chain(["floor", "library", "store"]).collect()
}

/// The run that `figure` ranks in the middle.
fn median<T>(runs: u8, mut run: impl FnMut() -> Result<T>, figure: fn(&T) -> f64) -> Result<T> {
    let mut runs = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    runs.sort_by(|one, other| figure(one).total_cmp(&figure(other)));
    Ok(runs.swap_remove(runs.len() / 2))
}

pub fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        // The floors, the proxy and the libraries run in this process, so it must be optimised too.
        return run_command(Command::new(build("xtask", "release")?).args(std::env::args_os().skip(1)));
    }
    let wanted = |name: &str| options.only.is_empty() || options.only.iter().any(|only| only == name);
    let cases: Vec<_> = CASES.iter().filter(|case| wanted(case.name)).collect();
    let workloads = if options.all { clap::ValueEnum::value_variants() } else { &options.shape[..] };
    let binary = || options.binary.clone().map_or_else(|| build("livesync", "release"), Ok);
    let mut table = Table::default();

    if !cases.is_empty() || wanted("floor") || REMOTES.into_iter().any(wanted) {
        let binary = binary()?;
        let start = |backend| match backend {
            Backend::Couchdb => Ok((backend, Server::couchdb(&options.couchdb)?)),
            Backend::Embedded => Ok((backend, Server::embedded(&binary)?)),
        };
        let backends = [Backend::Couchdb, Backend::Embedded].into_iter();
        let servers: Vec<_> =
            backends.filter(|backend| options.server.contains(backend)).map(start).collect::<Result<_>>()?;
        for &workload in workloads {
            let prepare = |(backend, server): &(Backend, Server)| {
                Ok((*backend, Stage::new(&binary, &server.couch, workload, options)?))
            };
            let mut stages: Vec<_> = servers.iter().map(prepare).collect::<Result<_>>()?;
            // The embedded server goes first, while CouchDB's database is still the same as its own.
            while let Some((backend, mut stage)) = stages.pop() {
                table.begin(backend, workload, &stage.summary()?);
                if wanted("floor") && workload != Workload::Aged {
                    time_floors(&mut stage, stages.last_mut().map(|(_, couchdb)| couchdb), &mut table)?;
                }
                if wanted("bucket") && backend == Backend::Couchdb && workload.is_fresh() {
                    remotes::bucket(&stage, &mut table)?;
                }
                if wanted("peers") && backend == Backend::Couchdb && workload == Workload::Notes {
                    peers::run(&stage, &mut table)?;
                }
                if wanted("slow-link") && workload.is_fresh() {
                    remotes::slow_link(&stage, backend == Backend::Embedded, &mut table)?;
                }
                for case in cases.iter().filter(|case| (case.applies)(workload)) {
                    let outcome =
                        case.measure(&mut stage, options.repeat, options.rtt.map(Duration::from_millis));
                    table.case(case, outcome);
                }
            }
        }
    }
    if wanted("store") {
        store::run(&binary()?, options, &mut table)?;
    }
    if wanted("library") {
        library::run(options)?;
    }
    println!("\n{} of {} targets met", table.met, table.met + table.missed);
    ensure!(table.failed == 0, "{} measurements failed", table.failed);
    Ok(())
}

/// The machine's pace drifts, so each run is followed at once by the same on `couchdb`.
fn time_floors(stage: &mut Stage, mut couchdb: Option<&mut Stage>, table: &mut Table) -> Result<()> {
    let repeat = stage.options.repeat;
    for (name, floor) in Floors::ALL {
        let run = || {
            let wall = floor(stage.floors()?)?;
            Ok((wall, couchdb.as_mut().map(|couchdb| floor(couchdb.floors()?)).transpose()?))
        };
        let (wall, beside) = median(repeat, run, |(wall, beside)| wall / beside.unwrap_or(1.0))?;
        table.floor(name, wall, beside);
    }
    Ok(())
}
