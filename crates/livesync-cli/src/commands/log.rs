use console::style;
use livesync::{ChangeKind, LogRequest, Logged};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, out, safe, size, time};

const DEFAULT_LIMIT: usize = 50;

/// Show the history of a file, a folder or the vault
///
/// It goes back as far as this device or the server still has it. A file's history comes with its differences, and
/// follows its moves. A change is dated by when this device saw it, and marked as made `here` or `elsewhere`. Earlier
/// revisions have no mark, and are dated by the file's modification time.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync log Projects/plan.md\n  livesync log --since yesterday\n  livesync log --deleted"
)]
pub struct Args {
    /// A file or a folder
    path: Option<String>,
    /// Only this revision of the file. The start of its id is enough
    #[arg(long, requires = "path")]
    rev: Option<String>,
    /// Only up to this time, such as '2027-01-02 15:04', '2 hours ago', yesterday or 'tuesday 18:00'
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    at: Option<i64>,
    /// Only after this time
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    since: Option<i64>,
    /// Only files that are deleted
    #[arg(long)]
    deleted: bool,
    /// At most this many revisions [default: 50, or all with --since]
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    /// Leave the differences out
    #[arg(long)]
    no_diff: bool,
}

pub async fn run(
    Args { path, rev, at, since, deleted, limit, no_diff }: Args,
    context: &Context,
) -> Result<Exit> {
    let path = path.map_or(Ok(String::new()), |path| context.path(&path))?;
    let limit = limit.unwrap_or(if since.is_some() { usize::MAX } else { DEFAULT_LIMIT });
    let diff = !no_diff && !context.json;
    let log = context.call(LogRequest { path, rev, at, since, deleted, limit, diff }).await?;
    context.print(&log, |log| log.iter().try_for_each(show))?;
    Ok(Exit::Done)
}

fn show(logged: &Logged) -> Result<()> {
    let change = match logged.change {
        ChangeKind::Added => "added",
        ChangeKind::Changed => "changed",
        ChangeKind::Moved => "moved",
        ChangeKind::Deleted => "deleted",
    };
    out!(
        "{:<19}  {}  {change:<7}  {:<9}  {:>10}  {}{}{}",
        logged.time.map(time).unwrap_or_default(),
        style(safe(&logged.rev)).yellow(),
        logged.here.map_or("", |here| if here { "here" } else { "elsewhere" }),
        logged.size.filter(|_| !logged.deleted).map(size).unwrap_or_default(),
        safe(&logged.path),
        logged.from.as_ref().map(|from| format!("  (from {})", safe(from))).unwrap_or_default(),
        if logged.available { "" } else { "  (no longer available)" },
    );
    logged.diff.as_deref().map_or(Ok(()), output::diff)
}
