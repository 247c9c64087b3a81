//! `livesync daemon`, as a real process.
#![cfg_attr(not(unix), allow(dead_code, reason = "the tests here send signals"))]

#[cfg(unix)]
mod live;
#[cfg(unix)]
mod outages;
#[cfg(unix)]
mod services;
#[cfg(unix)]
mod soak;
#[cfg(unix)]
mod watching;
#[cfg(unix)]
mod writers;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use serde_json::Value;
use testkit::Running;

use crate::harness::*;

/// A daemon whose events and log go to files beside its vault. Dropping it is `kill -9`.
pub struct Daemon {
    process: Running,
    events: PathBuf,
    log: PathBuf,
}

impl Daemon {
    pub fn start(device: &Device, options: &[&str]) -> Self {
        Self::spawn(device, device.command(&["daemon", "--json"]).args(options))
    }

    pub fn spawn(device: &Device, command: &mut Command) -> Self {
        let [events, log] = ["events", "log"].map(|kind| device.root.with_extension(kind));
        command.stdout(File::create(&events).unwrap()).stderr(File::create(&log).unwrap());
        Self { process: Running::start(command).unwrap(), events, log }
    }

    /// One that has caught up.
    pub fn in_step(device: &Device) -> Self {
        let daemon = Self::start(device, &[]);
        daemon.await_event("event", "online");
        daemon
    }

    pub fn pid(&self) -> String {
        self.process.0.id().to_string()
    }

    pub fn events(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.events).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until the latest event has that value.
    #[track_caller]
    pub fn await_event(&self, key: &str, value: &str) {
        eventually(&format!("the {key} is {value}"), || {
            let mut states = self.events().into_iter().filter(|event| event["event"] != "synced");
            states.next_back().is_some_and(|event| event[key] == value)
        });
    }

    pub fn send(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", "kill -s \"$0\" \"$1\"", name, &self.pid()])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn signal(self, name: &str) -> ExitStatus {
        self.send(name);
        self.await_exit()
    }

    pub fn await_exit(mut self) -> ExitStatus {
        eventually("the daemon has ended", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let said =
            [&self.events, &self.log].map(|file| fs::read_to_string(file).unwrap_or_default()).concat();
        if std::thread::panicking() {
            let last: Vec<_> = said.lines().rev().take(10).collect();
            println!("{}, latest first:\n{:.3000}", self.log.display(), last.join("\n"));
        } else {
            assert!(!said.contains("panicked") && !said.contains(PASSPHRASE), "{said}");
        }
    }
}

/// Waits until a path is the same on both devices, which includes being absent.
#[track_caller]
pub fn await_arrival(from: &Device, to: &Device, path: &str) {
    eventually(&format!("{path} has arrived"), || {
        fs::read(from.path(path)).ok() == fs::read(to.path(path)).ok()
    });
}
