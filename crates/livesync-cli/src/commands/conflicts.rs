use console::style;
use livesync::{Conflict, ConflictsRequest, Side};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, out, safe, say, size, time};

/// List the conflicts, and show how their sides differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync conflicts")]
pub struct Args {
    /// Only this file
    path: Option<String>,
}

pub async fn run(Args { path }: Args, context: &Context) -> Result<Exit> {
    let path = path.map(|path| context.path(&path)).transpose()?;
    let conflicts = context.call(ConflictsRequest { path, diff: !context.json }).await?;
    context.print(&conflicts, |conflicts| {
        conflicts.iter().try_for_each(show)?;
        say!(
            "{}",
            if conflicts.is_empty() {
                "No conflicts."
            } else {
                "End one with `livesync resolve PATH` and --mine, --theirs, --both or --rev."
            }
        );
        Ok(())
    })?;
    Ok(Exit::attention_if(!conflicts.is_empty()))
}

pub fn show(Conflict { path, sides }: &Conflict) -> Result<()> {
    out!("{}", style(safe(path)).bold());
    for Side { rev, mine, deleted, size: bytes, mtime, diff } in sides {
        let state = if *deleted { "deleted".to_owned() } else { size(*bytes) };
        out!("  {:<6}  {}  {}  {state}", if *mine { "mine" } else { "theirs" }, safe(rev), time(*mtime));
        diff.as_deref().map_or(Ok(()), output::diff)?;
    }
    out!();
    Ok(())
}
