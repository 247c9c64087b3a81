use std::path::{Path, PathBuf};

use livesync::{ActionKind, ErrorKind, Report, restore_to_folder};

use super::connection::ConnectionArgs;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{count, safe, say};
use crate::progress::Bar;
use crate::{report, secrets};

/// Turn a backup into plain files, or into a new database
///
/// Restoring to a folder needs the passphrase but no server, and writes each losing side of a conflict as a conflict
/// copy. Restoring to a database needs no passphrase, and keeps conflicts and history. The target must be empty or
/// absent. The backup is checked first.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync restore-backup notes.lsbackup ~/recovered\n  \
                        livesync restore-backup notes.lsbackup https://couch.example.com/notes")]
pub struct Args {
    /// The backup
    file: PathBuf,
    /// A folder, or a database URL, sls+https:// string or Setup URI
    #[arg(value_name = "DIR|REMOTE")]
    target: String,
    /// When restoring to a folder, also write the backup's unencrypted files, which a very old vault may have
    #[arg(long)]
    accept_unencrypted: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(
    Args { file, target, accept_unencrypted, connection }: Args,
    context: &Context,
) -> Result<Exit> {
    if !target.contains("://") && !Path::new(&target).is_file() {
        let mut credentials = secrets::from_environment()?;
        loop {
            match Bar::during(async |observer| {
                restore_to_folder(&file, target.as_ref(), &credentials, accept_unencrypted, observer).await
            })
            .await
            {
                Ok(report) => return summarise(context, &report, &target),
                Err(error) => secrets::supply(&mut credentials, without_vault(error.into()), false)?,
            }
        }
    }
    let mut remote = connection.settings(&target)?;
    let restored = loop {
        match Bar::during(async |observer| remote.restore_backup(&file, observer).await).await {
            Ok(restored) => break restored,
            Err(error) => secrets::supply(&mut remote.credentials, error.into(), false)?,
        }
    };
    context.print(&restored, |restored| {
        say!(
            "Restored {}. Devices can now clone the database, or fetch.",
            count(restored.documents as usize, "document")
        );
        Ok(())
    })?;
    Ok(Exit::Done)
}

fn summarise(context: &Context, report: &Report, folder: &str) -> Result<Exit> {
    context.print(report, |report| {
        report::problems(&report.problems);
        let files = report.actions.iter().filter(|action| action.kind == ActionKind::Download).count();
        say!("Restored {} to {}.", count(files, "file"), safe(folder));
        Ok(())
    })?;
    Ok(Exit::attention_if(!report.problems.is_empty()))
}

/// The usual hints about secrets name commands that need a vault.
fn without_vault(failure: Failure) -> Failure {
    match failure.kind {
        ErrorKind::NeedsPassphrase | ErrorKind::WrongPassphrase => failure.hint(
            "nothing was written; set LIVESYNC_PASSPHRASE or LIVESYNC_PASSPHRASE_FILE to the passphrase that the database had when the backup was made",
        ),
        ErrorKind::WrongIds => failure.hint("nothing was written; unset LIVESYNC_ID_KEY, which restoring does not need"),
        _ => failure,
    }
}
