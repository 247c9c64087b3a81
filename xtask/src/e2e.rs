//! Runs the tests that need a real CouchDB.

use anyhow::Result;

use crate::cargo::{cargo, run as run_command};
use crate::servers::{self, Server};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: servers::Options,
    /// How many times to kill `init`, `clone` and `sync` [default: 30]
    #[arg(long, value_name = "COUNT")]
    kills: Option<u32>,
    /// Run three daemons under random edits and kills for this long [default: a few seconds]
    #[arg(long, value_name = "SECONDS")]
    soak: Option<u32>,
    /// The size of the attachment that must pass under a 256 MB memory cap; try 1024 [default: 16]
    #[arg(long, value_name = "MB")]
    attachment: Option<u32>,
    /// Run the cluster's test in place of the others, on this many nodes from conda-forge
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(3..), conflicts_with_all = ["runner", "couchdb", "filter"])]
    nodes: Option<u8>,
    /// Test the release build
    #[arg(long)]
    release: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

/// The package, the feature that needs CouchDB, and the test target.
const SUITES: &[[&str; 3]] =
    &[["livesync-cli", "real-couchdb", "e2e"], ["server", "differential", "differential"]];

/// The tests that start servers of their own.
const CLUSTER: &str = "cluster::";

pub fn run(options: &Options) -> Result<()> {
    let test = |[package, feature, target]: &[&str; 3]| {
        // With the whole workspace selected, the dependencies are those that `cargo test --workspace` has built.
        let mut test = cargo(&format!("test --workspace --features {package}/{feature} --test {target}"));
        test.args(options.release.then_some("--release")).arg("--");
        test
    };
    if let Some(nodes) = options.nodes {
        let mut test = test(&SUITES[0]);
        test.env("LIVESYNC_E2E_COUCHDB", options.server.install()?)
            .env("LIVESYNC_E2E_NODES", nodes.to_string());
        return run_command(test.arg(CLUSTER));
    }
    let server = Server::couchdb(&options.server)?;
    eprintln!(
        "CouchDB {} at {}",
        server.couch.get("")?["version"].as_str().unwrap_or("?"),
        server.couch.address()
    );
    let amounts =
        [("KILLS", options.kills), ("SOAK_SECONDS", options.soak), ("ATTACHMENT_MB", options.attachment)];
    // The tests mostly wait: for the server, the disk and timers.
    let threads = std::env::var("RUST_TEST_THREADS")
        .unwrap_or((std::thread::available_parallelism()?.get() * 3).to_string());
    for mut test in SUITES.iter().map(test) {
        test.args(["--skip", CLUSTER]).args(&options.filter);
        test.env("LIVESYNC_E2E_URL", server.couch.url()).env("RUST_TEST_THREADS", &threads);
        test.envs(
            amounts
                .iter()
                .filter_map(|(name, amount)| Some((format!("LIVESYNC_E2E_{name}"), (*amount)?.to_string()))),
        );
        run_command(&mut test)?;
    }
    Ok(())
}
