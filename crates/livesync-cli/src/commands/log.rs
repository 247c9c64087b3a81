use console::style;
use livesync::{LogRequest, Logged, Rev};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, out, safe, size, time};

/// Show the history of a file, a folder or the vault
///
/// It goes back as far as this device or the server still has it. A file's history comes with its differences.
/// Revisions are dated by the file's modification time on the device that saved them.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync log Projects/plan.md\n  livesync log --deleted")]
pub struct Args {
    /// A file or a folder
    path: Option<String>,
    /// Only this revision of the file
    #[arg(long, requires = "path")]
    rev: Option<Rev>,
    /// Only up to this time, such as '2027-01-02 15:04' or '2 hours ago'
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    at: Option<i64>,
    /// Only files that are deleted
    #[arg(long)]
    deleted: bool,
    /// At most this many revisions
    #[arg(long, short = 'n', default_value = "50")]
    limit: usize,
    /// Leave the differences out
    #[arg(long)]
    no_diff: bool,
}

pub async fn run(Args { path, rev, at, deleted, limit, no_diff }: Args, context: &Context) -> Result<Exit> {
    let path = path.map_or(Ok(String::new()), |path| context.path(&path))?;
    let log =
        context.call(LogRequest { path, rev, at, deleted, limit, diff: !no_diff && !context.json }).await?;
    context.print(&log, |log| log.iter().try_for_each(show))?;
    Ok(Exit::Done)
}

fn show(Logged { path, rev, mtime, size: bytes, deleted, available, diff }: &Logged) -> Result<()> {
    let state = if *deleted { "deleted".to_owned() } else { bytes.map(size).unwrap_or_default() };
    let remark = if *available { "" } else { "  (no longer available)" };
    out!(
        "{:<19}  {}  {state:>10}  {}{remark}",
        mtime.map(time).unwrap_or_default(),
        style(safe(rev)).yellow(),
        safe(path)
    );
    diff.as_deref().map_or(Ok(()), output::diff)
}
