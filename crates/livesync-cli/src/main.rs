//! The `livesync` binary: parse, call the library, print.

mod commands;
mod context;
mod editor;
mod failure;
mod logging;
mod memory;
mod output;
mod progress;
#[cfg(test)]
mod reference;
mod report;
mod secrets;
mod signal;
mod time;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::context::Context;
use crate::failure::Failure;

const AFTER_HELP: &str = "\
Examples:
  livesync clone 'obsidian://setuplivesync?settings=...' notes
  livesync -C notes sync

Secrets come from a prompt, or from LIVESYNC_USER, LIVESYNC_PASSWORD, LIVESYNC_PASSPHRASE,
LIVESYNC_NEW_PASSPHRASE, LIVESYNC_URI_PASSPHRASE, LIVESYNC_ACCOUNT_PASSWORD,
LIVESYNC_TURN_PASSWORD and LIVESYNC_ID_KEY. Each can name a file instead, as
LIVESYNC_PASSWORD_FILE.

Exit codes: 0 done; 1 failed; 2 wrong usage; 3 done, but some paths need attention;
4 refused by a safety check before changing anything.";

/// Sync an Obsidian vault with Self-hosted LiveSync, without Obsidian
#[derive(Parser)]
#[command(name = "livesync", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    /// The vault. By default it is found from the working directory upwards
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    vault: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Log more
    #[arg(short, long, global = true, help_heading = "Global options")]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli { vault, json, verbose, command } = Cli::parse();
    // With a single heap, the server's writer threads would wait for each other.
    memory::limit_heaps(if matches!(command, Command::Serve(_)) { 4 } else { 1 });
    logging::start(verbose, command.is_long_running());
    let context = Context { vault, json };
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&context));
        // Everything that matters is durable, so nothing waits for a blocking read to end.
        runtime.shutdown_background();
        outcome
    });
    // The command's own outcome matters more than this, which a link in place of the state folder also fails.
    let _ = context.root().map(|root| livesync::hand_back(&root));
    let outcome =
        outcome.map_err(|failure| if context.is_among_peers() { failure.among_peers() } else { failure });
    outcome.unwrap_or_else(|failure| failure.report(json)).into()
}
