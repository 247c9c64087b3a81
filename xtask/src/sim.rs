//! `cargo xtask sim`.

use std::process::Command;

use anyhow::Result;

use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// How many seeds to play.
    #[arg(long, default_value = "10000")]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value = "0")]
    first: u64,
    /// Replay this one seed, and print every step.
    #[arg(long, conflicts_with_all = ["seeds", "first"])]
    seed: Option<u64>,
    /// Sync through a bucket in place of CouchDB.
    #[arg(long)]
    bucket: bool,
    /// Sync among peers, with no server.
    #[arg(long, conflicts_with = "bucket")]
    peers: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let (first, count, profile) =
        options.seed.map_or((options.first, options.seeds, "release"), |seed| (seed, 1, "dev"));
    cargo::run(
        Command::new(cargo::build("simulator", profile)?)
            .args([first, count].map(|number| number.to_string()))
            .args(options.bucket.then_some("--bucket"))
            .args(options.peers.then_some("--peers")),
    )
}
