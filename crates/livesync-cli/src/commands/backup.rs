use std::path::PathBuf;

use livesync::BackupRequest;

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, safe, say, size};

/// Write the whole database to one file
///
/// The backup is encrypted if the database is. It includes the salt, the milestone and the history that the server has.
/// Restoring it needs the same passphrase.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync backup ~/backups/notes.lsbackup")]
pub struct Args {
    /// Where to write it, outside the vault. An earlier backup there is replaced once the new one is whole
    file: PathBuf,
}

pub async fn run(Args { file }: Args, context: &Context) -> Result<Exit> {
    context.print(&context.call(BackupRequest { file: std::path::absolute(&file)? }).await?, |backup| {
        say!(
            "Wrote {} ({}) to {}.",
            count(backup.documents as usize, "document"),
            size(backup.bytes),
            safe(file.display())
        );
        Ok(())
    })?;
    Ok(Exit::Done)
}
