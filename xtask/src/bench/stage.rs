//! One workload on one server: its folders, its database, and the way to run the binary on them.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use testkit::proxy::Proxy;
use testkit::{Couch, vault};

use super::Options;
use super::floor::{DELETION_PAUSE, Floors};
use super::usage::{Usage, measure};
use super::workload::Workload;

pub struct Stage<'a> {
    pub workload: Workload,
    pub options: &'a Options,
    /// The server as commands and floors reach it.
    pub couch: Couch,
    pub database: String,
    pub proxy: Proxy,
    pub binary: &'a Path,
    scratch: TempDir,
    floors: Option<Floors>,
}

impl<'a> Stage<'a> {
    pub fn new(binary: &'a Path, server: &Couch, workload: Workload, options: &'a Options) -> Result<Self> {
        let proxy = Proxy::start(server.address())?;
        let couch = if options.direct { server.clone() } else { server.at(proxy.address())? };
        // The system's temporary folder may be in memory, where durability costs nothing.
        let scratch =
            TempDir::with_prefix_in("bench-", binary.parent().context("the binary has no folder")?)?;
        let database = format!("bench-{:x}", fastrand::u64(..));
        let mut stage = Self { workload, options, couch, database, proxy, binary, scratch, floors: None };
        workload.prepare(&mut stage)?;
        Ok(stage)
    }

    pub fn summary(&self) -> Result<String> {
        let (files, size) = (vault::paths(&self.origin()).len(), self.vault_bytes()? as f64 / 1e6);
        Ok(format!("{files} files, {size:.0} MB, {} documents", self.couch.get(&self.database)?["doc_count"]))
    }

    pub fn vault_bytes(&self) -> Result<u64> {
        let origin = self.origin();
        vault::paths(&origin).iter().map(|path| Ok(fs::metadata(origin.join(path))?.len())).sum()
    }

    pub fn floors(&mut self) -> Result<&Floors> {
        let floors = self.floors.take().map_or_else(|| Floors::prepare(&self.couch, &self.database), Ok)?;
        Ok(self.floors.insert(floors))
    }

    pub fn scaled(&self, amount: usize) -> usize {
        (amount as f64 * self.options.scale).ceil() as usize
    }

    /// The vault that filled the database.
    pub fn origin(&self) -> PathBuf {
        self.scratch.path().join("origin")
    }

    /// A clone of it, brought up to date.
    pub fn replica(&self) -> Result<PathBuf> {
        let replica = self.scratch.path().join("replica");
        if !replica.exists() {
            self.clone_into(&replica, &[])?;
        }
        self.run(&replica, &["sync"])?;
        Ok(replica)
    }

    pub fn folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("vault-", self.scratch.path())?)
    }

    /// The origin's files, without its state.
    pub fn copy_of_origin(&self) -> Result<TempDir> {
        let copy = self.folder()?;
        for path in vault::paths(&self.origin()) {
            // A link leaves nothing for the disk to write back during the timing.
            let target = copy.path().join(&path);
            fs::create_dir_all(target.parent().unwrap_or(&target))?;
            fs::hard_link(self.origin().join(path), target)?;
        }
        Ok(copy)
    }

    /// The path of some note.
    pub fn note(&self) -> Result<String> {
        vault::paths(&self.origin())
            .into_iter()
            .find(|path| path.ends_with(".md"))
            .context("there is no note")
    }

    /// Adds a line to each of the first `count` notes.
    pub fn edit(&self, vault: &Path, count: usize) -> Result<()> {
        let mut notes = vault::paths(vault).into_iter().filter(|path| path.ends_with(".md")).take(count);
        notes.try_for_each(|note| append_line(&vault.join(note)).map(drop))
    }

    pub fn init(&self, vault: &Path, database: &str) -> Result<Usage> {
        self.measure(self.livesync().args(["init", &self.url(database)]).arg(vault))
    }

    /// Uploads the origin's files to a database of their own, which is then deleted.
    pub fn init_a_copy(&self) -> Result<Usage> {
        let (copy, database) =
            (self.copy_of_origin()?, format!("{}-init-{}", self.database, fastrand::u32(..)));
        let usage = self.init(copy.path(), &database)?;
        self.couch.call("DELETE", &database, &Value::Null)?;
        sleep(DELETION_PAUSE);
        Ok(usage)
    }

    pub fn clone_into(&self, vault: &Path, options: &[&str]) -> Result<Usage> {
        self.measure(self.livesync().args(["clone", &self.url(&self.database)]).arg(vault).args(options))
    }

    pub fn run(&self, vault: &Path, arguments: &[&str]) -> Result<Usage> {
        self.measure(self.livesync().arg("-C").arg(vault).args(arguments))
    }

    pub fn url(&self, database: &str) -> String {
        format!("{}/{database}", self.couch.url())
    }

    pub fn livesync(&self) -> Command {
        let mut command = testkit::livesync(self.binary);
        command.env("LIVESYNC_PASSPHRASE", "a passphrase for benchmarks");
        command
    }

    pub fn measure(&self, command: &Command) -> Result<Usage> {
        let before = self.proxy.requests();
        let usage = measure(command)?;
        Ok(Usage { requests: self.proxy.requests() - before, ..usage })
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // It is missing if preparing failed.
        let _ = self.couch.call("DELETE", &self.database, &Value::Null);
    }
}

/// Adds a line that no note has yet, and returns it.
pub fn append_line(note: &Path) -> Result<String> {
    let line = format!("Edit {:x}.\n", fastrand::u64(..));
    OpenOptions::new().append(true).open(note)?.write_all(line.as_bytes())?;
    Ok(line)
}
