use livesync::{RebuildRequest, StatusRequest};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{confirm, safe, say};
use crate::report;

/// Overwrite the server with this folder's files
///
/// It deletes the database and makes a new one, which needs a server admin. The other devices are then locked out
/// until they fetch.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync backup before-rebuild.lsbackup && livesync rebuild")]
pub struct Args {
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub async fn run(Args { yes }: Args, context: &Context) -> Result<Exit> {
    let status = context.call(StatusRequest).await?;
    say!("This deletes {} and fills it again from {}.", safe(&status.remote), safe(status.vault.display()));
    say!(
        "Whatever only the server has is lost: history, other sides of conflicts, changes not yet synced to this"
    );
    say!("folder, files that it leaves out, and hidden and customisation files that it does not sync.");
    report::problems(&status.problems);
    confirm("Overwrite the server?", yes)?;
    report::summarise(context, &context.call(RebuildRequest { confirmed: true }).await?)
}
