use livesync::{Cause, RestoreRequest, Restored};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, can_ask, confirm, count, hint, out, safe, say};
use crate::{report, time};

/// Bring back a revision, a deleted file, a folder, or the vault as it was
///
/// It writes new revisions, so a restore can itself be undone. With no option it undoes held deletions, or else the
/// deletion of PATH. In a folder that only pulls, it gives PATH the server's state, and keeps what differed in
/// .livesync/trash/kept.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync restore Projects/plan.md\n  livesync restore Projects --at 'tuesday 18:00'\n  \
                        livesync restore --deleted --at 2027-01-02"
)]
pub struct Args {
    /// A file or a folder. By default, the whole vault
    path: Option<String>,
    /// This revision of the file, as `livesync log` lists them. The start of its id is enough
    #[arg(long, requires = "path", conflicts_with_all = ["at", "deleted"])]
    rev: Option<String>,
    /// The state that this device showed at this time. Later moves are undone, and later files are deleted
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    at: Option<i64>,
    /// Only bring deleted files back; with --at, those deleted since
    #[arg(long)]
    deleted: bool,
    /// Go ahead even if it deletes many files
    #[arg(long)]
    allow_deletions: bool,
    /// Only show what would be restored
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let Args { path: typed, rev, at, deleted, allow_deletions, dry_run } = args;
    let path = typed.as_ref().map_or(Ok(String::new()), |path| context.path(path))?;
    let request = RestoreRequest { path, rev, at, deleted, allow_deletions, dry_run };
    let mut outcome = context.change(request.clone()).await?;
    if outcome.needs_consent && !dry_run {
        outcome.removed.iter().for_each(|path| say!("would delete {}", safe(path)));
        let stakes = format!("would delete {} on every device", count(outcome.removed.len(), "file"));
        if !can_ask() {
            return Err(Failure::refused(format!("this {stakes}, so nothing was restored")).hint(
                "name a folder or a later time to restore less, or add --allow-deletions if they are to go",
            ));
        }
        confirm(&format!("This {stakes}. Go ahead?"), false)?;
        outcome = context.change(RestoreRequest { allow_deletions: true, ..request }).await?;
    }
    context.print(&outcome, |Restored { restored, removed, unavailable, report, .. }| {
        for (action, path) in
            restored.iter().map(|path| ("restore", path)).chain(removed.iter().map(|path| ("delete", path)))
        {
            out!("{action:<7} {}", safe(path));
        }
        for problem in unavailable {
            say!("not available: {}: {}", safe(&problem.path), safe(&problem.cause));
        }
        if unavailable.iter().any(|problem| problem.cause == Cause::Conflict) {
            hint("end a conflict with `livesync resolve` first, then restore again");
        }
        if let Some(begins) = outcome.history_begins {
            say!(
                "note: this device's history begins at {}. Before that, changes are dated by the files' modification \
                 times, so one that kept an old time is missed. A device that was synced earlier knows better.",
                output::time(begins)
            );
        }
        report::kept(&report.kept);
        let (back, gone) = (count(restored.len(), "file"), count(removed.len(), "file"));
        match restored.len() + removed.len() {
            0 if unavailable.is_empty() => {
                say!("Nothing to restore. `livesync log --deleted` lists the deleted files.")
            }
            0 => {}
            _ if dry_run => say!("Dry run: {back} would be restored, and {gone} deleted."),
            _ if removed.is_empty() => say!("Restored {back}."),
            _ => say!("Restored {back}, and deleted {gone}."),
        }
        if outcome.can_be_undone {
            say!("To undo that: {}", safe(undo_command(context, typed.as_deref(), &outcome)));
        }
        Ok(())
    })?;
    Ok(Exit::attention_if(!outcome.unavailable.is_empty()))
}

/// A command line for a shell, in the same working directory.
fn undo_command(context: &Context, path: Option<&str>, outcome: &Restored) -> String {
    let (vault, at) =
        (context.vault.as_ref().map(|vault| vault.to_string_lossy()), time::exact(outcome.undo_at));
    let mut words = vec!["livesync"];
    words.extend(vault.iter().flat_map(|vault| ["-C", vault]));
    words.extend(["restore", "--at", &at]);
    words.extend(outcome.undo_needs_consent.then_some("--allow-deletions"));
    words.extend(path.filter(|path| path.starts_with('-')).map(|_| "--"));
    words.extend(path);
    // Only a NUL cannot be quoted, and no argument holds one.
    shlex::try_join(words).unwrap_or_default()
}
