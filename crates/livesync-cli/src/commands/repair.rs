use std::collections::BTreeSet;
use std::path::PathBuf;

use livesync::{Cause, RepairRequest, Repaired, Unrepaired};

use super::restore_backup::spool;
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, out, safe, say};
use crate::report;

/// Repair what `verify` finds
///
/// It takes lost content from the folder, the local store, the trash or a backup, and moves a document with the
/// wrong id to the right one. Where nothing has the content, it names the last revision that can be read.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync repair\n  livesync repair --backup ~/backups/notes.lsbackup")]
pub struct Args {
    /// Also take chunks from this backup
    #[arg(long, value_name = "FILE", visible_alias = "from")]
    backup: Option<PathBuf>,
    /// Discard revisions whose metadata cannot be decrypted or has a wrong id, and go back to the last readable one
    #[arg(long)]
    discard_unreadable: bool,
    /// Also discard the unencrypted documents of an encrypted database; a very old vault's notes would be lost
    #[arg(long)]
    discard_unencrypted: bool,
    /// Take this file as the server has it, although it is damaged or has the wrong id; can be repeated
    #[arg(long, value_name = "PATH")]
    accept: Vec<String>,
}

pub async fn run(
    Args { backup, discard_unreadable, discard_unencrypted, accept }: Args,
    context: &Context,
) -> Result<Exit> {
    let spool = backup.as_deref().map(spool).transpose()?.flatten();
    let backup = spool.as_ref().map(|spool| spool.path().to_owned()).or(backup);
    let outcome = context
        .call(RepairRequest {
            backup: backup.map(std::path::absolute).transpose()?,
            discard_unreadable,
            discard_unencrypted,
            accept: accept.iter().map(|path| context.path(path)).collect::<Result<_>>()?,
        })
        .await?;
    context.print(&outcome, |Repaired { repaired, remaining, kept }| {
        report::kept(kept);
        for path in BTreeSet::from_iter(repaired.iter().map(|problem| &problem.path)) {
            out!("repaired: {}", safe(path));
        }
        for Unrepaired { problem, last_readable } in remaining {
            out!("not repaired: {}: {}", safe(&problem.path), safe(&problem.cause));
            if report::is_unencrypted(&problem.cause) {
                out!("  it is either forged or a very old note; the guide, under \"Unencrypted documents\", has the steps");
            } else if matches!(problem.cause, Cause::Undecodable(_)) {
                out!("  `livesync repair --discard-unreadable`, on a device that has the file, discards that revision");
            } else if problem.cause == Cause::Misaddressed {
                out!("  first run `livesync repair` on the other devices, since the id may belong to a file that they have");
                out!("  if none repairs it, `livesync repair --discard-unreadable` moves the document to .livesync/trash/kept,");
                out!("  and `livesync repair --accept PATH` makes it a version of that file, or a side of a conflict");
            } else if let Some(rev) = last_readable {
                out!(
                    "  its last readable revision comes back with `livesync restore PATH --rev {}`",
                    safe(rev)
                );
            }
            if matches!(problem.cause, Cause::Damaged(_)) && !report::is_unencrypted(&problem.cause) {
                out!("  `livesync cat --unchecked PATH` shows what the server has, and `livesync repair --accept PATH` takes it");
            }
        }
        match (repaired.len(), remaining.len()) {
            (0, 0) => say!("Nothing needs repair."),
            (done, 0) => say!("Repaired {}.", count(done, "problem")),
            (done, left) => say!(
                "Repaired {done}, and {left} remain. Try on a device that has these versions, or with --backup."
            ),
        }
        Ok(())
    })?;
    Ok(Exit::attention_if(!outcome.remaining.is_empty()))
}
