use std::path::{Path, PathBuf};

use livesync::STATE_DIR;

use super::connection::JoinArgs;
use super::fetch::ChoiceArgs;
use crate::context::Context;
use crate::failure::{Exit, Result};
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
    #[command(flatten)]
    choices: ChoiceArgs,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let mut remote = args.join.settings()?;
    remote.overrides.extend(args.pull_only.then(|| ("pull-only".to_owned(), vec!["true".to_owned()])));
    let dir = args.join.dir(context).unwrap_or_else(|| default_dir(remote.database()));
    loop {
        match Bar::during(async |observer| remote.clone_into(&dir, args.choices.choices(), observer).await)
            .await
        {
            Ok((client, report)) => {
                if !context.json {
                    say!("Cloned into {}.", safe(client.root().display()));
                }
                report::second_client(client.root());
                return report::summarise(context, &report);
            }
            Err(error) => secrets::supply(&mut remote.credentials, error.into(), false)?,
        }
    }
}

/// Cloning into whatever folder one happens to be in would upload all of it.
fn default_dir(database: &str) -> PathBuf {
    let is_empty = std::fs::read_dir(".").is_ok_and(|mut entries| entries.next().is_none());
    let is_a_vault = [".obsidian", STATE_DIR].iter().any(|marker| Path::new(marker).is_dir());
    if is_empty || is_a_vault { ".".into() } else { database.replace(['/', '\\', '.'], "-").into() }
}
