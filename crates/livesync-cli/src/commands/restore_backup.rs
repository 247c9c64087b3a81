use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use livesync::{ActionKind, ErrorKind, Report, Unpacking, VaultPath, restore_to_folder};
use tempfile::NamedTempFile;

use super::backup::is_stream;
use super::connection::ConnectionArgs;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{count, out, safe, say};
use crate::progress::Bar;
use crate::{report, secrets, signal};

/// Turn a backup into plain files, or into a new database
///
/// Restoring to a folder needs the passphrase but no server, and writes each losing side of a conflict as a conflict
/// copy. Restoring to a database or a bucket keeps conflicts and history, and only a bucket needs the passphrase. The
/// target must be empty or absent. The backup is checked first.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync restore-backup notes.lsbackup ~/recovered\n  \
                        livesync restore-backup notes.lsbackup ~/recovered --only Projects/plan.md\n  \
                        livesync restore-backup notes.lsbackup --dry-run\n  \
                        livesync restore-backup notes.lsbackup https://couch.example.com/notes")]
pub struct Args {
    /// The backup, or - for stdin
    file: PathBuf,
    /// A folder, or a database URL, sls+https:// or sls+s3:// string, or Setup URI
    #[arg(value_name = "DIR|REMOTE", required_unless_present = "dry_run")]
    target: Option<String>,
    /// Restore only this file or folder, named from the vault's root, to a folder; can be repeated
    #[arg(long, value_name = "PATH", value_parser = vault_path)]
    only: Vec<VaultPath>,
    /// Check and list the backup's files, and leave the target alone. It needs the passphrase
    #[arg(long)]
    dry_run: bool,
    /// When restoring to a folder, also write the backup's unencrypted files, which a very old vault may have
    #[arg(long)]
    accept_unencrypted: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(
    Args { file, target, only, dry_run, accept_unencrypted, connection }: Args,
    context: &Context,
) -> Result<Exit> {
    let target = target.filter(|_| !dry_run);
    let is_remote = |target: &String| target.contains("://") || Path::new(target).is_file();
    if target.as_ref().is_some_and(is_remote) && !only.is_empty() {
        return Err(Failure::usage("--only restores to a folder, and not to a database"));
    }
    let spool = spool(&file)?;
    let file = spool.as_ref().map_or(&*file, NamedTempFile::path);
    let unpacking = Unpacking { only, accept_unencrypted };
    match target {
        Some(target) if is_remote(&target) => to_database(file, &target, connection, context).await,
        Some(folder) => {
            let report = to_folder(file, spool.is_some(), folder.as_ref(), &unpacking).await?;
            summarise(context, &report, |files| {
                say!("Restored {files} to {}.", safe(&folder));
                Ok(())
            })
        }
        None => {
            let report = rehearse(file, spool.is_some(), &unpacking).await?;
            summarise(context, &report, |files| {
                for path in written(&report) {
                    out!("{}", safe(path));
                }
                say!("The backup is whole, and {files} can be read from it. No target was looked at.");
                Ok(())
            })
        }
    }
}

/// A backup is read several times, so one that comes through a pipe goes into a temporary file.
pub fn spool(file: &Path) -> Result<Option<NamedTempFile>> {
    let mut source: Box<dyn Read> = match file == Path::new("-") {
        true if io::stdin().is_terminal() => return Err(Failure::usage("- needs a backup on stdin")),
        true => Box::new(io::stdin()),
        false if is_stream(file) => Box::new(File::open(file)?),
        false => return Ok(None),
    };
    let copied = NamedTempFile::new().and_then(|mut spool| io::copy(&mut source, &mut spool).map(|_| spool));
    copied.map(Some).map_err(|error| {
        Failure::new(ErrorKind::Other, format!("could not copy the backup to a temporary file: {error}"))
            .hint("set TMPDIR to a folder that has room for it")
    })
}

/// Restores into a temporary folder that only this account can enter, and that is removed also after Ctrl-C.
async fn rehearse(file: &Path, is_piped: bool, unpacking: &Unpacking) -> Result<Report> {
    let (stop, mut private) = (signal::stop()?, tempfile::Builder::new());
    #[cfg(unix)]
    private.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = private.prefix("livesync-").tempdir()?;
    tokio::select! {
        report = to_folder(file, is_piped, folder.path(), unpacking) => report,
        () = stop => {
            // A write that is under way can make the first attempt fail.
            let _ = std::fs::remove_dir_all(&folder);
            Err(Failure::new(ErrorKind::Other, "interrupted"))
        }
    }
}

async fn to_folder(file: &Path, is_piped: bool, folder: &Path, unpacking: &Unpacking) -> Result<Report> {
    let mut credentials = secrets::from_environment()?;
    loop {
        let restore =
            async |observer: &_| restore_to_folder(file, folder, &credentials, unpacking, observer).await;
        match Bar::during(restore).await {
            Ok(report) => return Ok(report),
            // The prompt reads from the terminal itself, so it also works while stdin holds the backup.
            Err(error)
                if error.kind() == ErrorKind::NeedsPassphrase && is_piped && io::stderr().is_terminal() =>
            {
                let answer = secrets::prompt("End-to-end passphrase");
                credentials.passphrase = Some(answer.map_err(|_| without_vault(error.into()))?)
            }
            Err(error) => secrets::supply(&mut credentials, without_vault(error.into()), false)?,
        }
    }
}

async fn to_database(
    file: &Path,
    target: &str,
    connection: ConnectionArgs,
    context: &Context,
) -> Result<Exit> {
    let mut remote = connection.settings(target)?;
    if remote.is_room() {
        return Err(Failure::new(ErrorKind::NeedsServer, "a backup cannot be restored into a room").hint(
            "if a device still has the vault, `livesync clone` from it. Otherwise restore to a folder, and run `livesync init` \
             there with a new room: in the old one, deleted notes would come back",
        ));
    }
    let restored = loop {
        match Bar::during(async |observer| remote.restore_backup(file, observer).await).await {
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

/// `conclude` gets the number of files, in words.
fn summarise(
    context: &Context,
    report: &Report,
    conclude: impl FnOnce(String) -> Result<()>,
) -> Result<Exit> {
    context.print(report, |report| {
        report::problems(&report.problems);
        conclude(count(written(report).count(), "file"))
    })?;
    Ok(Exit::attention_if(!report.problems.is_empty()))
}

fn written(report: &Report) -> impl Iterator<Item = &VaultPath> {
    report.actions.iter().filter(|action| action.kind == ActionKind::Download).map(|action| &action.path)
}

fn vault_path(typed: &str) -> std::result::Result<VaultPath, String> {
    let names = typed.split(['/', '\\']).filter(|name| !matches!(*name, "" | "."));
    VaultPath::new(&Vec::from_iter(names).join("/")).map_err(|error| error.to_string())
}

/// The usual hints about secrets name commands that need a vault.
fn without_vault(failure: Failure) -> Failure {
    match failure.kind {
        ErrorKind::NeedsPassphrase | ErrorKind::WrongPassphrase => failure.hint(
            "nothing was written; set LIVESYNC_PASSPHRASE or LIVESYNC_PASSPHRASE_FILE to the passphrase that the database had when the backup was made",
        ),
        ErrorKind::NotFound => failure.hint("any other paths were restored; --dry-run without --only lists the backup's files"),
        ErrorKind::WrongIds => failure.hint("nothing was written; unset LIVESYNC_ID_KEY, which restoring does not need"),
        _ => failure,
    }
}
