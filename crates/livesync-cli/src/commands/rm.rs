use livesync::{Expected, RemoveRequest, Rev};

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Move a file to the trash, and delete it on every device
///
/// If another device has changed it since this one last synced, it stays.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync rm Inbox/today.md")]
pub struct Args {
    /// The file
    path: String,
    /// Only if the file is still at this revision
    #[arg(long)]
    rev: Option<Rev>,
}

pub async fn run(Args { path, rev }: Args, context: &Context) -> Result<Exit> {
    let request = RemoveRequest {
        path: context.vault_path(&path)?,
        expected: rev.map_or(Expected::Anything, Expected::Revision),
    };
    super::put::show(context, &context.change(request).await?)
}
