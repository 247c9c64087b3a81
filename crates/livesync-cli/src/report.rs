//! Showing what a round did.

use std::path::Path;

use console::style;
use livesync::{Action, ActionKind, Cause, EnabledPlugin, Kept, Problem, Report};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, count, is_terminal, out, safe, say};

/// A terminal gets this many lines of a long list.
pub const SHOWN: usize = 20;

pub fn label(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::Upload => "upload",
        ActionKind::Download => "download",
        ActionKind::DeleteRemote => "delete-remote",
        ActionKind::DeleteLocal => "delete-local",
        ActionKind::Reconcile => "reconcile",
    }
}

/// The actions on stdout, then the problems and a summary on stderr.
pub fn show(context: &Context, report: &Report) -> Result<Exit> {
    if !context.json {
        actions(&report.actions, is_terminal())?;
    }
    summarise(context, report)
}

/// As [`show`], for a first round, whose actions are simply every file.
pub fn summarise(context: &Context, report: &Report) -> Result<Exit> {
    context.print(report, |report| {
        kept(&report.kept);
        problems(&report.problems);
        say!("{}", summary(report));
        Ok(())
    })?;
    Ok(Exit::attention_if(!report.problems.is_empty()))
}

pub fn actions(actions: &[Action], shorten: bool) -> Result<()> {
    let shown = if shorten { SHOWN } else { usize::MAX };
    for Action { path, kind } in actions.iter().take(shown) {
        out!("{} {}", style(format!("{:<13}", label(*kind))).dim(), safe(path));
    }
    if actions.len() > shown {
        out!("and {} more", actions.len() - shown);
    }
    Ok(())
}

pub fn kept(kept: &[Kept]) {
    for Kept { path, kept_as } in kept {
        say!(
            "{} a discarded version of {} is in {}",
            style("kept:").for_stderr().yellow(),
            safe(path),
            safe(kept_as)
        );
    }
}

pub fn problems(problems: &[Problem]) {
    let shown = if console::user_attended_stderr() { SHOWN } else { usize::MAX };
    for Problem { path, cause } in problems.iter().take(shown) {
        say!("{} {}: {}", style("attention:").for_stderr().yellow().bold(), safe(path), safe(cause));
    }
    if problems.len() > shown {
        say!("and {} more; `livesync status` lists them", problems.len() - shown);
    }
    hints(problems);
}

/// Warns if the plug-in syncs the vault at `root` too.
pub fn second_client(root: &Path) {
    let database = match EnabledPlugin::find(root) {
        Some(EnabledPlugin::SameDatabase) => "for the same database",
        Some(EnabledPlugin::PerhapsSameDatabase) => "perhaps for the same database",
        None => return,
    };
    output::warning(&format!(
        "the LiveSync plug-in is enabled in this folder, {database}; two clients that write one folder make needless conflicts"
    ));
    output::hint(
        "turn the plug-in off in this vault, under Community plugins, or give livesync a folder of its own",
    );
}

pub fn hints(problems: &[Problem]) {
    let hints: std::collections::BTreeSet<_> =
        problems.iter().filter_map(|problem| hint(&problem.cause)).collect();
    hints.into_iter().for_each(output::hint);
}

/// Whether the setting `accept-unencrypted` would let the file through.
pub fn is_unencrypted(cause: &Cause) -> bool {
    matches!(cause, Cause::Undecodable(detail) | Cause::Damaged(detail) if livesync::is_unencrypted(detail))
}

fn hint(cause: &Cause) -> Option<&'static str> {
    Some(match cause {
        _ if is_unencrypted(cause) => {
            "anyone with access to the server could have written what is not encrypted, so it was not downloaded; \
             the guide, under \"Unencrypted documents\", explains how to tell a very old vault's notes from forged ones"
        }
        Cause::Conflict => {
            "`livesync conflicts` shows the differences, and `livesync resolve PATH` ends a conflict"
        }
        Cause::DeletionHeld | Cause::RemovalHeld => {
            "`livesync sync --allow-deletions` lets held deletions through, and `livesync restore` undoes them"
        }
        Cause::NotMounted => {
            "nothing was deleted; mount it again. If it is an ordinary folder now and has its files, delete its line in .livesync/mounts"
        }
        Cause::NotSent => {
            "`livesync restore PATH` takes the server's state, and moves what differs here to .livesync/trash/kept; \
             `livesync fetch --prefer remote --delete-extra` does so for every file"
        }
        Cause::NameClash(_) => {
            "rename one of the two. If they look alike, `ls -b` shows the accent or the space in which they differ"
        }
        Cause::TooLarge(_) => "`livesync config max-size-mb 0` lifts the size limit",
        Cause::Damaged(_) => {
            "`livesync repair`, on a device that has this version of the file, repairs the server's copy. If none has it, \
             `livesync cat --unchecked PATH` shows what the server has, and `livesync repair --accept PATH` takes it"
        }
        Cause::MissingChunk(_) | Cause::Undecodable(_) | Cause::Misaddressed => {
            "`livesync repair`, on a device that has the file, repairs the server's copy"
        }
        Cause::NameWouldShow => {
            "`livesync config encrypt-hidden-names true` hides the names (it needs plug-in 1.0.33 everywhere), and `livesync config expose-hidden-names true` accepts them"
        }
        Cause::Symlink | Cause::Special => {
            "a line in .livesync/ignore leaves a path out, and ends this warning"
        }
        _ => return None,
    })
}

fn summary(report: &Report) -> String {
    let (uploaded, deleted) = match report.peers.as_deref() {
        None => ("uploaded", "deleted on the server"),
        Some([]) => ("ready to be sent", "to be deleted on the peers"),
        Some(_) => ("uploaded", "deleted on the peers"),
    };
    let parts = [
        (ActionKind::Download, "downloaded"),
        (ActionKind::Upload, uploaded),
        (ActionKind::Reconcile, "changed on both sides"),
        (ActionKind::DeleteLocal, "removed here"),
        (ActionKind::DeleteRemote, deleted),
    ];
    let number = |kind| report.actions.iter().filter(|action| action.kind == kind).count();
    let parts = parts
        .iter()
        .filter(|(kind, _)| number(*kind) > 0)
        .map(|(kind, done)| format!("{} {done}", count(number(*kind), "file")));
    let done = parts.collect::<Vec<_>>().join(", ");
    let state = match report.problems.len() {
        0 => match report.peers.as_deref() {
            None => "In step".to_owned(),
            Some([]) => "No peer has been synced with".to_owned(),
            Some(peers) => format!("In step with {}", safe(peers.join(", "))),
        },
        1 => "1 path needs attention".to_owned(),
        many => format!("{many} paths need attention"),
    };
    let state = match report.peers.as_deref() {
        Some(peers @ [_, ..]) if !report.problems.is_empty() => {
            format!("Synced with {}, but {state}", safe(peers.join(", ")))
        }
        _ => state,
    };
    if done.is_empty() {
        format!("{state}.")
    } else {
        format!("{state}: {done}.").replacen("attention:", "attention;", 1)
    }
}
