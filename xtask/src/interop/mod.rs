//! PouchDB, which official peers are built on, against `livesync serve`; and their Trystero against the daemon.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{self, succeeds};
use crate::servers::Server;

const SOURCES: &str = "xtask/src/interop";
/// The scripts run from a copy, so that npm writes nothing among the sources.
const WORK: &str = "target/interop";
const BROWSERS: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];

/// Where the browser is.
#[derive(clap::Args)]
pub struct Options {
    /// The Chromium or Chrome to run [default: the first on the PATH]
    #[arg(long, value_name = "PROGRAM")]
    browser: Option<String>,
    /// Check the scripts and run them from Node only
    #[arg(long, conflicts_with = "browser")]
    no_browser: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let installed = || BROWSERS.into_iter().find(|name| succeeds(Command::new(name).arg("--version")));
    let find =
        || options.browser.as_deref().or_else(installed).context("install Chromium, or pass --browser");
    let browser = (!options.no_browser).then(find).transpose()?;

    fs::create_dir_all(WORK)?;
    for entry in fs::read_dir(SOURCES)? {
        let entry = entry?;
        fs::copy(entry.path(), Path::new(WORK).join(entry.file_name()))?;
    }
    cargo::run(&mut tool(
        "npm",
        "install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error",
    ))?;
    cargo::run(&mut tool("npm", "run --silent check"))?;

    let binary = cargo::build("livesync", "dev")?;
    let server = Server::embedded(&binary)?;
    cargo::run(tool("node", "in-node.js").env("SERVER_URL", server.couch.url()))?;
    let Some(browser) = browser else { return Ok(()) };
    cargo::run(tool("node", "in-browser.js").env("SERVER_URL", server.couch.url()).env("BROWSER", browser))?;

    let mut peers = testkit::loopback_only("node");
    cargo::run(peers.arg("with-peers.js").current_dir(WORK).env("LIVESYNC", binary).env("BROWSER", browser))
}

fn tool(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(WORK);
    command
}
