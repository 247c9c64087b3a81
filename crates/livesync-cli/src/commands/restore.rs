use livesync::{RestoreRequest, Restored, Rev};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, out, safe, say};
use crate::{report, time};

/// Bring back a revision, a deleted file, a folder, or the vault as it was
///
/// It writes new revisions, so a restore can itself be undone. With no option it undoes held deletions, or else the
/// deletion of PATH.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync restore Projects/plan.md\n  livesync restore Projects --at '2 hours ago'\n  \
                        livesync restore --deleted --at 2027-01-02"
)]
pub struct Args {
    /// A file or a folder. By default, the whole vault
    path: Option<String>,
    /// This revision of the file, as `livesync log` lists them
    #[arg(long, requires = "path", conflicts_with_all = ["at", "deleted"])]
    rev: Option<Rev>,
    /// The state at this time. Files that were made later are deleted
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    at: Option<i64>,
    /// Only bring deleted files back; with --at, those deleted since
    #[arg(long)]
    deleted: bool,
    /// Only show what would be restored
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { path, rev, at, deleted, dry_run }: Args, context: &Context) -> Result<Exit> {
    let path = path.map_or(Ok(String::new()), |path| context.path(&path))?;
    let outcome = context.call(RestoreRequest { path, rev, at, deleted, dry_run }).await?;
    context.print(&outcome, |Restored { restored, removed, unavailable, undo_at, report }| {
        for (action, path) in
            restored.iter().map(|path| ("restore", path)).chain(removed.iter().map(|path| ("delete", path)))
        {
            out!("{action:<7} {}", safe(path));
        }
        for problem in unavailable {
            say!("not available: {}: {}", safe(&problem.path), safe(&problem.cause));
        }
        report::kept(&report.kept);
        match restored.len() + removed.len() {
            0 if unavailable.is_empty() => {
                say!("Nothing to restore. `livesync log --deleted` lists the deleted files.")
            }
            0 => {}
            files if dry_run => say!("Dry run: {} would change.", count(files, "file")),
            files => say!(
                "Restored {}. `livesync restore PATH --at {}` undoes that.",
                count(files, "file"),
                time::exact(*undo_at)
            ),
        }
        Ok(())
    })?;
    Ok(Exit::attention_if(!outcome.unavailable.is_empty()))
}
