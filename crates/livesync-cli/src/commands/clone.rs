use std::path::{Path, PathBuf};

use livesync::{ErrorKind, STATE_DIR};

use super::connection::JoinArgs;
use super::fetch::ChoiceArgs;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{safe, say};
use crate::progress::Bar;
use crate::{report, secrets};

/// Join an existing database
///
/// The settings come from the server. Files that the folder already has are uploaded, and one that differs stays as
/// a conflict. Without DIR it uses the working directory if that is empty or an Obsidian vault, and otherwise a
/// folder named after the database. Repeating the command resumes an interrupted one.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync clone 'obsidian://setuplivesync?settings=...' ~/notes\n  \
                        livesync clone https://couch.example.com/notes backup --pull-only")]
pub struct Args {
    #[command(flatten)]
    join: JoinArgs,
    /// Never write to the server
    #[arg(long)]
    pull_only: bool,
    /// Only pull, and let the server always win: what is changed or added here goes to .livesync/trash/kept
    #[arg(long, conflicts_with = "prefer")]
    mirror: bool,
    #[command(flatten)]
    choices: ChoiceArgs,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let mut remote = args.join.settings()?;
    for (key, is_set) in [("pull-only", args.pull_only || args.mirror), ("mirror", args.mirror)] {
        remote.overrides.extend(is_set.then(|| (key.to_owned(), vec!["true".to_owned()])));
    }
    let dir = args.join.dir(context).unwrap_or_else(|| default_dir(remote.database()));
    loop {
        match Bar::during(async |observer| remote.clone_into(&dir, args.choices.choices(), observer).await)
            .await
        {
            Ok((client, report)) => {
                client.leave().await;
                if !context.json {
                    say!("Cloned into {}.", safe(client.root().display()));
                }
                report::second_client(client.root());
                return report::summarise(context, &report);
            }
            Err(error) => {
                let failure = before_joining(error.into());
                let failure = if remote.is_room() { failure.among_peers() } else { failure };
                secrets::supply(&mut remote.credentials, failure, false)?
            }
        }
    }
}

/// The usual hints about the passphrase name commands that need a vault.
fn before_joining(failure: Failure) -> Failure {
    if let Some(name) = failure.waiting_peer() {
        return failure
            .hint(format!("if that device is yours, repeat the command with --accept-peer={name}"));
    }
    match failure.kind {
        ErrorKind::NeedsPassphrase | ErrorKind::WrongPassphrase => failure.hint(
            "nothing was written; set LIVESYNC_PASSPHRASE or LIVESYNC_PASSPHRASE_FILE to the database's end-to-end passphrase. \
             A Setup URI or settings file that has an older one must be made afresh",
        ),
        _ => failure,
    }
}

/// Cloning into whatever folder one happens to be in would upload all of it.
fn default_dir(database: &str) -> PathBuf {
    let is_empty = std::fs::read_dir(".").is_ok_and(|mut entries| entries.next().is_none());
    let is_a_vault = [".obsidian", STATE_DIR].iter().any(|marker| Path::new(marker).is_dir());
    if is_empty || is_a_vault { ".".into() } else { database.replace(['/', '\\', '.'], "-").into() }
}
