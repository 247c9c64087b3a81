use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::vault;

use super::{PASSPHRASE, Run};

/// A folder, and the binary as its user runs it.
#[derive(Clone)]
pub struct Device {
    pub root: PathBuf,
    /// The `REMOTE` that it joins.
    pub remote: String,
    pub env: BTreeMap<&'static str, String>,
}

impl Device {
    pub fn new(root: PathBuf, remote: String) -> Self {
        fs::create_dir_all(&root).unwrap();
        Self { root, remote, env: [("LIVESYNC_PASSPHRASE", PASSPHRASE.to_owned())].into() }
    }

    pub fn via(self, remote: impl ToString) -> Self {
        Self { remote: remote.to_string(), ..self }
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.env.insert(variable, value.to_string());
        self
    }

    pub fn without(mut self, variable: &str) -> Self {
        self.env.remove(variable);
        self
    }

    pub fn binary(&self) -> Command {
        let mut command = testkit::livesync(Path::new(env!("CARGO_BIN_EXE_livesync")));
        command.envs(&self.env);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.binary();
        command.arg("-C").arg(&self.root).args(arguments);
        command
    }

    /// `init` or `clone`.
    pub fn join_command(&self, verb: &str, options: &[&str]) -> Command {
        let mut command = self.binary();
        command.args([verb, &self.remote]).arg(&self.root).args(options);
        command
    }

    #[track_caller]
    pub fn join(&self, verb: &str, options: &[&str]) -> Run {
        Run::of(&mut self.join_command(verb, options))
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// Runs under limits that a shell sets first, such as `ulimit -f 100`.
    #[cfg(unix)]
    #[track_caller]
    pub fn run_limited(&self, limits: &str, arguments: &[&str]) -> Run {
        let command = self.command(arguments);
        let mut shell = testkit::livesync(Path::new("sh"));
        shell.args(["-c", &format!("{limits} && exec \"$@\""), "sh"]).arg(command.get_program());
        Run::of(shell.args(command.get_args()).envs(&self.env))
    }

    /// A round that ends in step.
    #[track_caller]
    pub fn sync(&self) {
        self.run(&["sync"]).succeeds();
    }

    /// A round that finds nothing to do.
    #[track_caller]
    pub fn assert_settled(&self) {
        assert_eq!(self.run(&["sync", "--json"]).succeeds().actions(), []);
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn paths(&self) -> Vec<String> {
        vault::paths(&self.root)
    }

    pub fn contents(&self) -> BTreeMap<String, u64> {
        vault::contents(&self.root)
    }

    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.bytes(path)).unwrap()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        vault::create(&self.path(path)).unwrap().write_all(content.as_ref()).unwrap();
    }

    /// Opens a file as a shell does for `>>`.
    pub fn open_to_append(&self, path: &str) -> File {
        File::options().append(true).open(self.path(path)).unwrap()
    }

    pub fn append(&self, path: &str, text: &str) {
        self.open_to_append(path).write_all(text.as_bytes()).unwrap();
    }

    /// Runs a command with `input` on its standard input.
    #[track_caller]
    pub fn pipe(&self, input: &str, arguments: &[&str]) -> Run {
        let file = self.root.with_extension("input");
        fs::write(&file, input).unwrap();
        Run::of(self.command(arguments).stdin(File::open(file).unwrap()))
    }

    pub fn write_noise(&self, path: &str, size: usize, seed: u64) {
        vault::write_noise(&self.path(path), size, seed).unwrap();
    }

    #[track_caller]
    pub fn replace(&self, path: &str, old: &str, new: &str) {
        let text = self.text(path);
        assert!(text.contains(old));
        self.write(path, text.replacen(old, new, 1));
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn mtime(&self, path: &str) -> SystemTime {
        fs::metadata(self.path(path)).unwrap().modified().unwrap()
    }

    pub fn mtime_ms(&self, path: &str) -> u64 {
        self.mtime(path).duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
    }

    pub fn set_mtime(&self, path: &str, time: SystemTime) {
        File::options().write(true).open(self.path(path)).unwrap().set_modified(time).unwrap();
    }

    /// Dates a file this many hours from now.
    pub fn touch(&self, path: &str, hours: i64) {
        let (now, span) = (SystemTime::now(), Duration::from_secs(hours.unsigned_abs() * 3_600));
        self.set_mtime(path, if hours < 0 { now - span } else { now + span });
    }

    /// Whether some file in the trash has these bytes.
    pub fn trash_holds(&self, content: impl AsRef<[u8]>) -> bool {
        let trash = self.path(".livesync/trash");
        vault::paths(&trash).iter().any(|path| fs::read(trash.join(path)).unwrap() == content.as_ref())
    }
}
