//! What a command costs.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use wait4::Wait4;

use crate::cargo::output;

/// One measurement. Times are seconds.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub wall: f64,
    pub cpu: f64,
    pub memory_mb: f64,
    pub requests: usize,
}

#[derive(clap::Args)]
pub struct Options {
    program: OsString,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Measures `command`, which must succeed.
///
/// Linux counts a parent's peak memory as its child's, so a fresh and small `xtask measure` stands between them.
pub fn measure(command: &Command) -> Result<Usage> {
    settle_disk()?;
    let mut launcher = testkit::livesync(&std::env::current_exe()?);
    launcher.args(["measure", "--"]).arg(command.get_program()).args(command.get_args());
    launcher.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let [wall, cpu, memory_mb] = serde_json::from_str(&output(&mut launcher)?)?;
    Ok(Usage { wall, cpu, memory_mb, requests: 0 })
}

/// Keeps what earlier steps left unwritten out of the next timing.
pub fn settle_disk() -> Result<()> {
    if cfg!(unix) { output(&mut Command::new("sync")).map(drop) } else { Ok(()) }
}

pub fn run(options: &Options) -> Result<()> {
    let messages = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(&options.program);
    command.args(&options.arguments).stdout(Stdio::null()).stderr(messages.reopen()?);
    let start = Instant::now();
    let used = command.spawn()?.wait4()?;
    let wall = start.elapsed().as_secs_f64();
    // Exit code 3 means done, with a conflict to report.
    ensure!(matches!(used.status.code(), Some(0 | 3)), "{}", std::fs::read_to_string(messages.path())?);
    let cpu = (used.rusage.utime + used.rusage.stime).as_secs_f64();
    println!("{:?}", [wall, cpu, used.rusage.maxrss as f64 / 1e6]);
    Ok(())
}
