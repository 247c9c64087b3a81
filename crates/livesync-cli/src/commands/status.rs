use std::collections::{BTreeMap, BTreeSet};

use console::style;
use livesync::daemon::SyncState;
use livesync::{Cause, ErrorKind, ExplainRequest, Explanation, Problem, Roster, Status, StatusRequest};

use crate::context::{Context, NOT_SENT};
use crate::failure::{Exit, Failure, Result, hint};
use crate::output::{self, count, is_terminal, out, safe, time};
use crate::report;

/// Show what is in step, pending, held or in conflict
///
/// It does not contact the server. As a health check it exits with 0 when all is well, 3 when paths need attention or
/// the daemon's hook has failed, and 1 when the daemon is not syncing or the vault is paused. Among peers it also exits
/// with 3 while a change has reached none of them, or the daemon can sync with none of those that are online.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync status\n  livesync status drafts/idea.md")]
pub struct Args {
    /// Say why this one file is or is not synced
    path: Option<String>,
    /// Also exit with 1 if no daemon is running
    #[arg(long, conflicts_with = "path")]
    require_daemon: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    if let Some(path) = args.path {
        if context.root()?.join(context.path(&path)?).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Err(Failure::usage(format!("{path} is a folder"))
                .hint("name a file in it, or run `livesync status` for the whole vault"));
        }
        let explanation = context.call(ExplainRequest { path: context.vault_path(&path)? }).await?;
        context.print(&explanation, explain)?;
        return Ok(Exit::attention_if(
            explanation.unsent || explanation.cause.is_some_and(|cause| !matches!(cause, Cause::LeftOut(_))),
        ));
    }
    let status = context.call(StatusRequest).await?;
    context.print(&status, show)?;
    report::second_client(&status.vault);
    let is_syncing =
        status.daemon.as_ref().map_or(!args.require_daemon, |daemon| daemon.state == SyncState::Online);
    Ok(if !is_syncing || status.paused || status.unfinished || status.interrupted.is_some() {
        Exit::Failed
    } else {
        let has_failed = status.daemon.is_some_and(|daemon| {
            daemon.hook_failure.is_some() || daemon.room.as_ref().is_some_and(is_shut_out)
        });
        let has_unsent = status.unsent.is_some_and(|paths| !paths.is_empty());
        Exit::attention_if(has_failed || has_unsent || !status.problems.is_empty())
    })
}

fn is_shut_out(Roster { peers, .. }: &Roster) -> bool {
    peers.iter().any(|peer| peer.failure.is_some()) && !peers.iter().any(|peer| peer.syncing)
}

fn show_peers(Roster { peers, troubles, is_cut_off }: &Roster) -> Result<()> {
    let online = peers.iter().filter(|peer| peer.online).map(|peer| {
        let state = match peer {
            _ if peer.syncing => "",
            _ if peer.failure.is_some() => " (not syncing)",
            _ if peer.accepted => " (not yet in step)",
            _ => " (waiting to be accepted)",
        };
        format!("{}{state}", safe(&peer.name))
    });
    let online = online.collect::<Vec<_>>().join(", ");
    out!("Peers   {}", if online.is_empty() { "no peer is online" } else { &online });
    // A daemon that is cut off has these as its own reason.
    let troubles = troubles.iter().filter(|_| !is_cut_off);
    for reason in peers.iter().filter_map(|peer| peer.failure.as_ref()).chain(troubles) {
        out!("        {}", safe(reason));
    }
    Ok(())
}

fn explain(Explanation { path, cause, exists, in_step, unsent, missed_by }: &Explanation) -> Result<()> {
    let state = match cause {
        Some(cause) => safe(cause),
        None if *unsent => "changed here, and not yet sent to any peer".to_owned(),
        None if *in_step => "in step".to_owned(),
        None if *exists => "changed here since the last sync".to_owned(),
        None => "not in this folder; no rule would leave it out".to_owned(),
    };
    out!("{}: {state}", safe(path));
    if let Some(devices) = missed_by {
        out!("Because of its name, it will not reach {}.", safe(devices));
    }
    Ok(())
}

fn show(status: &Status) -> Result<()> {
    // The end-to-end passphrase encrypts nothing between peers.
    let has_server = status.unsent.is_none();
    let traits = [
        (has_server && status.encrypted, " (encrypted)"),
        (has_server && !status.encrypted && !status.unfinished, " (not encrypted)"),
        (status.pull_only && !status.mirror, " (pull only)"),
        (status.mirror, " (mirror)"),
    ];
    out!("Vault   {}", safe(status.vault.display()));
    out!(
        "Remote  {}{}",
        safe(&status.remote),
        traits.iter().filter(|(is, _)| *is).map(|(_, text)| *text).collect::<String>()
    );
    match &status.daemon {
        None => out!("Daemon  not running"),
        Some(daemon) => {
            let state = match daemon.state {
                SyncState::Starting => style("starting").yellow(),
                SyncState::Online => style("online").green(),
                SyncState::Offline => style("offline").red(),
                SyncState::Stopped => style("stopped").red(),
            };
            let reason =
                daemon.reason.as_ref().map(|reason| format!(": {}", safe(reason))).unwrap_or_default();
            out!("Daemon  {state} (process {}){reason}", daemon.pid);
            if let Some(room) = &daemon.room {
                show_peers(room)?;
            }
            if let Some(failure) = &daemon.hook_failure {
                out!("Hook    {}, and will be run again: {}", style("failed").red(), safe(failure));
            }
        }
    }
    let synced_at = status.daemon.as_ref().and_then(|daemon| daemon.in_step_at).max(status.synced_at);
    out!("Synced  {}", synced_at.map_or("never".to_owned(), time));
    if status.paused {
        out!("Paused, because redflag.md is in the vault.");
    }
    if let Some(command) = &status.interrupted {
        out!("`livesync {command}` has not finished.");
    } else if status.unfinished {
        out!("An init, clone or fetch has not finished.");
    }
    for name in &status.flag_files {
        out!(
            "{name} asks the plug-in to fetch or rebuild. livesync does neither unless you run the command."
        );
    }
    if !status.changes.is_empty() && status.pull_only {
        let fate = if status.mirror { "the next sync undoes" } else { "will not be sent" };
        out!("\n{} here, which {fate}:", count(status.changes.len(), "change"));
        list(status.changes.iter().map(|change| change.path.as_str()), "  ")?;
    } else if !status.changes.is_empty() {
        out!("\n{} to send:", count(status.changes.len(), "change"));
        report::actions(&status.changes, is_terminal())?;
    }
    if let Some(paths @ [_, ..]) = status.unsent.as_deref() {
        out!("\n{} not yet sent to any peer:", count(paths.len(), "change"));
        list(paths.iter().take(report::SHOWN).map(String::as_str), "  ")?;
        if paths.len() > report::SHOWN {
            out!("  and {} more", paths.len() - report::SHOWN);
        }
        if status.daemon.is_none() {
            output::hint(NOT_SENT);
        }
    }
    if !status.problems.is_empty() {
        out!("\nAttention:");
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for Problem { path, cause } in &status.problems {
        by_cause.entry(safe(cause)).or_default().push(path.as_str());
    }
    for (cause, paths) in by_cause {
        if let [path] = paths[..] {
            out!("  {}: {cause}", style(safe(path)).yellow());
        } else {
            out!("  {}: {cause}", style(count(paths.len(), "path")).yellow());
            list(paths, "    ")?;
        }
    }
    if !status.server_ahead.is_empty() {
        out!(
            "\nThe server is ahead. It has changed or deleted these, and the change made here keeps that out:"
        );
        list(status.server_ahead.iter().map(String::as_str), "  ")?;
    }
    let missing: BTreeSet<_> = status.unportable.iter().map(|file| &file.missed_by).collect();
    for devices in missing {
        out!("\nSynced, but until they are renamed these will not reach {}:", safe(devices));
        let files = status.unportable.iter().filter(|file| file.missed_by == *devices);
        list(files.map(|file| file.path.as_str()), "  ")?;
    }
    if !status.kept.is_empty() {
        out!(
            "\n{} in .livesync/trash/kept: delete what you do not need.",
            count(status.kept.len(), "discarded version")
        );
    }
    report::hints(&status.problems);
    let blocker = status
        .daemon
        .as_ref()
        .and_then(|daemon| daemon.kind)
        .or(status.interrupted.as_ref().map(|_| ErrorKind::Interrupted))
        .or(status.unfinished.then_some(ErrorKind::Unfinished));
    blocker.and_then(hint).into_iter().for_each(output::hint);
    Ok(())
}

fn list<'a>(paths: impl IntoIterator<Item = &'a str>, indent: &str) -> Result<()> {
    for path in paths {
        out!("{indent}{}", safe(path));
    }
    Ok(())
}
