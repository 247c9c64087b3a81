use console::style;
use livesync::{Conflict, ConflictsRequest, Side};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, out, safe, say, size, time};

/// List the conflicts, and show how their sides differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync conflicts")]
pub struct Args {
    /// Only this file or folder
    path: Option<String>,
}

pub async fn run(Args { path }: Args, context: &Context) -> Result<Exit> {
    let path = path.map(|path| context.path(&path)).transpose()?;
    let root = context.root()?;
    let folder = path.clone().filter(|path| root.join(path).is_dir());
    let request = ConflictsRequest { path: path.filter(|_| folder.is_none()), diff: !context.json };
    let mut conflicts = context.call(request).await?;
    conflicts
        .retain(|conflict| folder.as_ref().is_none_or(|folder| livesync::is_within(&conflict.path, folder)));
    context.print(&conflicts, |conflicts| {
        conflicts.iter().try_for_each(show)?;
        say!(
            "{}",
            if conflicts.is_empty() {
                "No conflicts."
            } else {
                "End one with `livesync resolve PATH` and --mine, --theirs, --both, --editor or --rev."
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
        match diff {
            Some(diff) if is_only_line_ends(diff) => {
                out!("  It differs only in its line ends, CRLF against LF.")
            }
            Some(diff) => output::diff(diff)?,
            None => {}
        }
    }
    out!();
    Ok(())
}

/// Whether a unified diff changes something, and its two sides have the same lines.
fn is_only_line_ends(diff: &str) -> bool {
    let side = |signs: [char; 2]| diff.lines().filter_map(move |line| line.strip_prefix(signs));
    diff.contains("\r\n") && side([' ', '-']).eq(side([' ', '+']))
}
