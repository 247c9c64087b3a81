//! The project's chores, run as `cargo xtask <chore>`.

mod bench;
mod cargo;
mod contracts;
mod demo;
mod dist;
mod e2e;
mod interop;
mod servers;
mod sim;

use std::path::Path;

use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Check that the tests named in docs/contracts.md exist, and that no crate has a forbidden dependency.
    Contracts,
    /// Run the end-to-end tests against a real CouchDB.
    E2e(e2e::Options),
    /// Have PouchDB replicate through the embedded server, from Node and from Chromium, and have Chromium sync with
    /// the daemon as a peer.
    Interop(interop::Options),
    /// Play simulated devices through edits, crashes and syncs, and check that each note ends as its users meant it.
    Sim(sim::Options),
    /// Measure the release binary, beside what the server itself needs.
    Bench(bench::Options),
    /// Sync two folders through the embedded server, and show each step.
    Demo,
    /// Build the release archive for this platform in target/dist.
    Dist,
    #[command(hide = true)]
    Measure(bench::usage::Options),
    #[command(hide = true)]
    MeasurePeers(bench::peers::Options),
}

fn main() -> anyhow::Result<()> {
    // Ctrl-C reaches the children too. Outliving them lets a chore fail in the ordinary way, and clean up.
    ctrlc::set_handler(|| {})?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    std::env::set_current_dir(&root)?;
    match Chore::parse() {
        Chore::Contracts => contracts::check(&root),
        Chore::E2e(options) => e2e::run(&options),
        Chore::Interop(options) => interop::run(&options),
        Chore::Sim(options) => sim::run(&options),
        Chore::Bench(options) => bench::run(&options),
        Chore::Demo => demo::run(),
        Chore::Dist => dist::run(),
        Chore::Measure(options) => bench::usage::run(&options),
        Chore::MeasurePeers(options) => bench::peers::measure_inside(&options),
    }
}
