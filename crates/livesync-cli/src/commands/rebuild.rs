use livesync::{RebuildRequest, Stakes, StakesRequest, StatusRequest};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{confirm, count, safe, say};
use crate::report;

/// Overwrite the server with this folder's files
///
/// It deletes the database and makes a new one, which needs a server admin. It first names the files that only the
/// server has, and saves them in .livesync/trash/kept. The other devices are then locked out until they fetch.
/// Repeating the command finishes an interrupted one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync backup ~/before-rebuild.lsbackup && livesync rebuild")]
pub struct Args {
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub async fn run(Args { yes }: Args, context: &Context) -> Result<Exit> {
    let stakes = context.call(StakesRequest).await?;
    if stakes.resumes {
        say!("Finishing the rebuild that was interrupted.");
    } else {
        let status = context.call(StatusRequest).await?;
        say!(
            "This deletes {} and fills it again from {}.",
            safe(&status.remote),
            safe(status.vault.display())
        );
        say!("Its history is lost: earlier revisions, and deleted files.");
        show(&stakes);
        report::problems(&status.problems);
        confirm("Overwrite the server?", yes)?;
    }
    report::summarise(context, &context.call(RebuildRequest { confirmed: true }).await?)
}

fn show(Stakes { only_on_server, unreadable, .. }: &Stakes) {
    if !only_on_server.is_empty() {
        say!("Only the server has {}, or a version of each:", count(only_on_server.len(), "file"));
        only_on_server.iter().for_each(|path| say!("  {}", safe(path)));
        say!("They will not be in the new database, and are saved in .livesync/trash/kept first.");
    } else if *unreadable == 0 {
        say!("This folder has every current file that the server has.");
    }
    if *unreadable > 0 {
        say!(
            "The server also has {} that cannot be read. Unless that has changed by then, a backup of it is saved in .livesync/trash/kept first.",
            count(*unreadable as usize, "document")
        );
    }
}
