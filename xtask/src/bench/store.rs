//! The store's own targets: how soon it opens after a kill, and how large many edits leave it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Couch, Running, free_port, wait_until};
use walkdir::WalkDir;

use super::Options;
use super::floor::seconds;
use super::table::Table;
use crate::cargo::output;

const DOCUMENTS: f64 = 500_000.0;
const OPENING_SECONDS: f64 = 10.0;
const EDITS: f64 = 12_000.0;
const STATE_MB: f64 = 20.0;
const NOTES: [&str; 3] = ["a.md", "b.md", "c.md"];

pub fn run(binary: &Path, options: &Options, table: &mut Table) -> Result<()> {
    // The system's temporary folder may be in memory, where durability costs nothing.
    let scratch = TempDir::with_prefix_in("bench-", binary.parent().unwrap_or(binary))?;
    let folder = |name| scratch.path().join(name);
    println!("\nthe store");

    let documents = (DOCUMENTS * options.scale).ceil() as usize;
    let opening = open_after_a_kill(binary, &folder("large"), documents, options.seed)?;
    table.figure(&format!("opening {documents} documents after a kill"), (opening, OPENING_SECONDS, "s"));

    let edits = (EDITS * options.scale).ceil() as usize;
    let peaks = peaks_while_editing(binary, ["server", "sender", "receiver"].map(folder), edits)?;
    for (name, peak) in ["the server", "the sender", "the receiver"].into_iter().zip(peaks) {
        table.figure(&format!("the most that {name} holds during {edits} edits"), (peak, STATE_MB, "MB"));
    }
    Ok(())
}

/// The ids come in no order, which is the worst for the index.
fn open_after_a_kill(binary: &Path, folder: &Path, documents: usize, seed: u64) -> Result<f64> {
    let (server, couch) = serve(binary, folder)?;
    couch.call("PUT", "db", &Value::Null)?;
    let (mut random, data) = (fastrand::Rng::with_seed(seed), "x".repeat(400));
    for first in (0..documents).step_by(2_000) {
        let chunk = |_| {
            let (id, rev) = (format!("h:+{:016x}", random.u64(..)), format!("1-{:032x}", random.u128(..)));
            json!({ "_id": id, "_rev": rev, "type": "leaf", "data": data })
        };
        couch.store("db", &Vec::from_iter((first..documents.min(first + 2_000)).map(chunk)))?;
    }
    drop(server);
    seconds(|| {
        let (_server, couch) = serve(binary, folder)?;
        ensure!(couch.get("db")?["doc_count"] == documents, "documents are missing");
        Ok(())
    })
}

/// Megabytes, looked at after every few edits. Each edit arrives before the same note is edited again.
fn peaks_while_editing(binary: &Path, folders: [std::path::PathBuf; 3], edits: usize) -> Result<[f64; 3]> {
    let [data, sender, receiver] = &folders;
    let (_server, couch) = serve(binary, data)?;
    let url = format!("{}/notes", couch.url());
    output(livesync(binary).args(["init", &url]).arg(sender))?;
    output(livesync(binary).args(["clone", &url]).arg(receiver))?;
    let daemon = |vault| {
        Running::start(
            livesync(binary).arg("-C").arg(vault).arg("daemon").stdout(Stdio::null()).stderr(Stdio::null()),
        )
    };
    let (_daemons, mut peaks) = ([daemon(sender)?, daemon(receiver)?], [0.0_f64; 3]);
    for round in 0..edits.div_ceil(NOTES.len()) {
        let text = |note| format!("{note}{round:05}\n");
        NOTES.iter().try_for_each(|note| fs::write(sender.join(note), text(note)))?;
        let has_arrived =
            |note| fs::read_to_string(receiver.join(note)).is_ok_and(|found| found == text(note));
        wait_until("the edits have arrived", || NOTES.iter().all(has_arrived))?;
        for (peak, folder) in peaks.iter_mut().zip(&folders) {
            let sizes = WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
            *peak = peak.max(sizes.map(|metadata| metadata.len()).sum::<u64>() as f64 / 1e6);
        }
    }
    Ok(peaks)
}

fn serve(binary: &Path, folder: &Path) -> Result<(Running, Couch)> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut command = livesync(binary);
    command.args(["serve", "--listen", &address]).arg(folder).stdout(Stdio::null()).stderr(Stdio::null());
    let (server, couch) =
        (Running::start(&mut command)?, Couch::new(&format!("http://admin:password@{address}"))?);
    couch.wait_until_up()?;
    Ok((server, couch))
}

fn livesync(binary: &Path) -> Command {
    let mut command = testkit::livesync(binary);
    command.env("LIVESYNC_USER", "admin").env("LIVESYNC_PASSWORD", "password");
    command.env("LIVESYNC_PASSPHRASE", "a passphrase for benchmarks");
    command
}
