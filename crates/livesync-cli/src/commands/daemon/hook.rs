//! The command that runs after each batch of changes. One runs at a time, and it never delays syncing.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use livesync::VaultPath;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::secrets;

/// A batch ends when nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(600);
/// A batch also ends after this long, so that the hook runs in a vault that keeps changing.
const LONGEST_BATCH: Duration = Duration::from_secs(30);
const LAST_RUN: Duration = Duration::from_secs(10);

pub struct Hook {
    task: JoinHandle<()>,
    stop: oneshot::Sender<()>,
}

impl Hook {
    /// Changed paths go to the returned sender. Without a command they are dropped.
    pub fn start(command: Vec<OsString>, vault: PathBuf) -> (Self, mpsc::UnboundedSender<VaultPath>) {
        let ((sender, mut changed), (stop, mut stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let task = tokio::spawn(async move {
            let Some((program, arguments)) = command.split_first() else { return };
            loop {
                let first =
                    tokio::select! { biased; path = changed.recv() => path, _ = &mut stopped => None };
                let Some(first) = first else { return };
                let mut paths = BTreeSet::from([first]);
                let gathering = async {
                    while let Ok(Some(path)) = timeout(QUIET, changed.recv()).await {
                        paths.insert(path);
                    }
                };
                let _ = timeout(LONGEST_BATCH, gathering).await;
                match run(Command::new(program).args(arguments), &vault, paths).await {
                    Ok(status) if status.success() => {}
                    Ok(status) => tracing::warn!("{} ended with {status}", program.display()),
                    Err(error) => tracing::warn!("could not run {}: {error}", program.display()),
                }
            }
        });
        (Self { task, stop }, sender)
    }

    /// Runs the command for the last batch, and waits a limited time for it.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = timeout(LAST_RUN, self.task).await;
    }
}

async fn run(command: &mut Command, vault: &Path, paths: BTreeSet<VaultPath>) -> io::Result<ExitStatus> {
    for name in secrets::NAMES {
        command.env_remove(format!("LIVESYNC_{name}"));
    }
    // The command must not write to our stdout, which may be a stream of JSON events.
    let mut child = command.current_dir(vault).stdin(Stdio::piped()).stdout(io::stderr()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A vault path cannot hold a line break. The command is free not to read them.
        let _ = stdin
            .write_all(paths.iter().map(|path| format!("{path}\n")).collect::<String>().as_bytes())
            .await;
    }
    child.wait().await
}
