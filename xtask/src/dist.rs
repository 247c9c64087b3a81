//! Builds the release archive.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{build, output};

/// Each generated file, and the arguments that print it.
const GENERATED: &[(&str, &[&str])] = &[
    ("man/livesync.1", &["man"]),
    ("completions/livesync.bash", &["completions", "bash"]),
    ("completions/_livesync", &["completions", "zsh"]),
    ("completions/livesync.fish", &["completions", "fish"]),
    ("completions/_livesync.ps1", &["completions", "powershell"]),
];

pub fn run() -> Result<()> {
    let binary = build("livesync", "release")?;
    let name = format!("livesync-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let staging = tempfile::tempdir()?;
    let folder = staging.path().join(&name);
    for subfolder in ["man", "completions", "systemd"] {
        fs::create_dir_all(folder.join(subfolder))?;
    }
    fs::copy(&binary, folder.join(format!("livesync{EXE_SUFFIX}")))?;
    for file in ["README.md", "LICENSE"] {
        fs::copy(file, folder.join(file)).with_context(|| format!("could not copy {file}"))?;
    }
    for unit in ["systemd/livesync@.service", "systemd/livesync-serve.service"] {
        fs::copy(Path::new("crates/livesync-cli").join(unit), folder.join(unit))?;
    }
    for (file, arguments) in GENERATED {
        fs::write(folder.join(file), output(Command::new(&binary).args(*arguments))?)?;
    }
    fs::create_dir_all("target/dist")?;
    let archive = Path::new("target/dist").join(format!("{name}.tar.gz"));
    output(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(staging.path()).arg(name))?;
    println!("{}", archive.display());
    Ok(())
}
