//! Two of our peers and a relay. They need a network namespace, so this runs in a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testkit::{Running, vault, wait_until};

use super::cases;
use super::remotes::compare;
use super::stage::Stage;
use super::table::Table;
use super::usage::{Usage, measure};
use crate::cargo::{output, succeeds};

/// Of our clone from CouchDB, what one from a peer may take.
const CLONE_FACTOR: f64 = 3.0;
const ARRIVAL_MS: f64 = 150.0;
const RELAY: &str = "127.0.0.1:4000";

#[derive(clap::Args)]
pub struct Options {
    binary: PathBuf,
    /// The files that the first peer has
    vault: PathBuf,
    /// An empty folder for the second
    clone: PathBuf,
}

/// What the process in the namespace prints: the clone's seconds, its CPU seconds and its megabytes, the megabytes of
/// the peer that serves it, and the seconds of an edit.
type Figures = [f64; 5];

pub(super) fn run(stage: &Stage, table: &mut Table) -> Result<()> {
    let (mut serving_mb, mut arrivals) = (0.0_f64, Vec::new());
    compare(stage, table, "peers: clone", CLONE_FACTOR, || {
        let couchdb = stage.clone_into(stage.folder()?.path(), &[])?;
        let (vault, clone) = (stage.copy_of_origin()?, stage.folder()?);
        let mut inside = testkit::loopback_only(std::env::current_exe()?);
        inside.arg("measure-peers").arg(stage.binary).args([vault.path(), clone.path()]);
        let [wall, cpu, memory_mb, served_mb, arrival]: Figures =
            serde_json::from_str(&output(&mut inside)?)?;
        serving_mb = serving_mb.max(served_mb);
        arrivals.push(arrival * 1e3);
        Ok((Usage { wall, cpu, memory_mb, requests: 0 }, couchdb))
    })?;
    arrivals.sort_by(f64::total_cmp);
    table.figure(
        "peers: the daemon that serves the clone",
        (serving_mb, stage.workload.memory_limit_mb(), "MB"),
    );
    table.figure("peers: edit to arrival", (arrivals[arrivals.len() / 2], ARRIVAL_MS, "ms"));
    Ok(())
}

/// Prints the [`Figures`].
pub fn measure_inside(Options { binary, vault, clone }: &Options) -> Result<()> {
    let livesync = |vault: &Path, verb: &str| {
        let mut command = testkit::livesync(binary);
        command.env("LIVESYNC_PASSPHRASE", "a passphrase for benchmarks").arg(verb).current_dir(vault);
        command
    };
    let join = |vault: &Path, verb: &str, name: &str| {
        let mut command = livesync(vault, verb);
        command.arg(format!("sls+p2p://:secret@room?relays=ws://{RELAY}")).arg(vault);
        command.args([&format!("--set=device-name={name}"), "--accept-peer=one", "--accept-peer=other"]);
        command
    };
    let start = |command: &mut Command| Running::start(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let start_daemon = |vault: &Path| {
        let daemon = start(&mut livesync(vault, "daemon"))?;
        let mut status = livesync(vault, "status");
        // Before the daemon has the vault, `status` would take it.
        sleep(Duration::from_secs(2));
        status.arg("--require-daemon");
        wait_until("the daemon is online", || succeeds(&mut status)).map(|()| daemon)
    };
    let _relay = start(testkit::livesync(binary).args(["relay", "--listen", RELAY]))?;
    measure(&join(vault, "init", "one"))?;
    let serving = start_daemon(vault)?;
    let Usage { wall, cpu, memory_mb, .. } = measure(&join(clone, "clone", "other"))?;
    ensure!(vault::differences(vault, clone).is_empty(), "the clone differs");
    let status = fs::read_to_string(format!("/proc/{}/status", serving.0.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    let served_mb = peak.context("the daemon has no peak")?.parse::<f64>()? * 1024.0 / 1e6;

    let _receiving = start_daemon(clone)?;
    // The other files are links to the stage's own, and must not change.
    fs::write(vault.join("Edited.md"), "")?;
    let arrival = cases::time_to_arrive(&vault.join("Edited.md"), &clone.join("Edited.md"))?;
    println!("{:?}", [wall, cpu, memory_mb, served_mb, arrival]);
    Ok(())
}
