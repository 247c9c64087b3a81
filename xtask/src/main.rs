//! The project's chores, run as `cargo xtask <chore>`.

mod contracts;

use std::path::Path;

use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Check that the tests named in docs/contracts.md exist, and that no crate has a forbidden dependency.
    Contracts,
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    match Chore::parse() {
        Chore::Contracts => contracts::check(&root),
    }
}
