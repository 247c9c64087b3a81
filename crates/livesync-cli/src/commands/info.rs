use livesync::InfoRequest;

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{out, safe, time};

/// Show a file's document: its id, revision, conflicts and chunks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync info Projects/plan.md --json")]
pub struct Args {
    /// The file
    path: String,
}

pub async fn run(Args { path }: Args, context: &Context) -> Result<Exit> {
    context.print(&context.call(InfoRequest { path: context.path(&path)? }).await?, |info| {
        let conflicts = info.conflicts.iter().map(safe).collect::<Vec<_>>().join(", ");
        out!("Path       {}", safe(&info.file.path));
        out!("Id         {}", safe(&info.id));
        out!("Revision   {}", safe(&info.file.rev));
        out!("Conflicts  {}", if conflicts.is_empty() { "none" } else { &conflicts });
        out!("Size       {} bytes", info.file.size);
        out!("Modified   {}", time(info.file.mtime));
        out!("Chunks     {}", info.children.len());
        Ok(())
    })?;
    Ok(Exit::Done)
}
