use livesync::SyncRequest;

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, say};
use crate::report;

/// Sync once, in both directions
///
/// If a daemon is running, it does the work, and this returns when everything is in step.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync sync\n  livesync -C ~/notes sync --dry-run")]
pub struct Args {
    /// Show what would happen, and change neither the folder nor the server
    #[arg(long)]
    dry_run: bool,
    /// Let a mass deletion through, in either direction
    #[arg(long)]
    allow_deletions: bool,
}

pub async fn run(Args { dry_run, allow_deletions }: Args, context: &Context) -> Result<Exit> {
    let report = context.call(SyncRequest { dry_run, allow_deletions }).await?;
    if !dry_run {
        let exit = report::show(context, &report)?;
        return Ok(if report.peers.is_some_and(|peers| peers.is_empty()) { Exit::Failed } else { exit });
    }
    context.print(&report, |report| {
        report::actions(&report.actions, false)?;
        report::problems(&report.problems);
        say!("Dry run: {} would change.", count(report.actions.len(), "path"));
        Ok(())
    })?;
    Ok(Exit::attention_if(!report.problems.is_empty()))
}
