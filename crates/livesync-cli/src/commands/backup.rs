use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use livesync::{BackedUp, BackupRequest, ErrorKind, transfer_file};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{count, is_terminal, safe, say, size};

/// Write the whole database to one file
///
/// The backup is encrypted if the database is. It includes the salt, the milestone and the history that the server has.
/// Restoring it needs the same passphrase.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync backup ~/backups/notes.lsbackup\n  \
                        livesync backup -")]
pub struct Args {
    /// Where to write it, outside the vault, or - for stdout. An earlier backup is replaced once the new one is whole
    file: PathBuf,
}

pub async fn run(Args { file }: Args, context: &Context) -> Result<Exit> {
    let is_stdout = ["-", "/dev/stdout", "/dev/fd/1"].iter().any(|name| file == Path::new(name));
    let backup = if is_stdout && (context.json || is_terminal()) {
        return Err(Failure::usage("a backup on stdout needs a pipe or a file there, and no --json"));
    } else if is_stdout {
        pour(context, io::stdout()).await?
    } else if file.to_string_lossy().ends_with(std::path::is_separator) {
        let example = file.join("notes.lsbackup");
        return Err(Failure::usage(format!("a backup is one file; name it, such as {}", example.display())));
    } else if is_stream(&file) {
        pour(context, File::options().write(true).open(&file)?).await?
    } else {
        context.call(BackupRequest { file: std::path::absolute(&file)? }).await?
    };
    context.print(&backup, |backup| {
        say!(
            "Wrote {} ({}) to {}.",
            count(backup.documents as usize, "document"),
            size(backup.bytes),
            if is_stdout { "stdout".to_owned() } else { safe(file.display()) }
        );
        Ok(())
    })?;
    Ok(Exit::Done)
}

/// Whether this is a pipe or a device, which can be read or written only once and in order.
pub fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The backup is finished in a temporary file first. So a failure writes nothing, and a slow reader holds up no sync.
async fn pour(context: &Context, mut out: impl Write) -> Result<BackedUp> {
    let spool = transfer_file(&context.root()?)?.into_temp_path();
    let backup = context.call(BackupRequest { file: spool.to_path_buf() }).await?;
    let mut whole = File::open(&spool)?;
    // The open file outlives its name, so not even a kill leaves it behind now.
    drop(spool);
    // For other commands a closed pipe is no failure.
    io::copy(&mut whole, &mut out).and_then(|_| out.flush()).map_err(|error| {
        Failure::new(ErrorKind::Other, format!("could not write the whole backup: {error}"))
    })?;
    Ok(backup)
}
