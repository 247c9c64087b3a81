//! The command that runs at the start and after each batch of changes. One runs at a time, and it never delays syncing.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use livesync::VaultPath;
use livesync::daemon::{Event, Live, SyncState};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::secrets;

/// A batch ends when nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(600);
/// A batch also ends after this long, so that the hook runs in a vault that keeps changing.
const LONGEST_BATCH: Duration = Duration::from_secs(30);
const LAST_RUN: Duration = Duration::from_secs(10);
/// The pause after a failed run doubles from the first to the longest.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// The paths that have changed. The run at the start is due even if there are none.
type Changes = Vec<VaultPath>;

/// Tells the hook when it is due.
pub struct Triggers {
    sender: mpsc::UnboundedSender<Changes>,
    has_started: AtomicBool,
}

pub fn triggers() -> (Triggers, mpsc::UnboundedReceiver<Changes>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Triggers { sender, has_started: false.into() }, receiver)
}

impl Triggers {
    pub fn note(&self, event: &Event) {
        let changes = match event {
            Event::Synced(report) if !report.actions.is_empty() => {
                report.actions.iter().map(|action| action.path.clone()).collect()
            }
            // The first run waits for the catch-up, and for a vault that is paused or not mounted.
            Event::Online | Event::Interrupted { state: SyncState::Offline, .. }
                if !self.has_started.swap(true, Ordering::Relaxed) =>
            {
                Changes::new()
            }
            _ => return,
        };
        // Without a command, nobody receives them.
        let _ = self.sender.send(changes);
    }
}

pub struct Hook {
    task: JoinHandle<()>,
    stop: oneshot::Sender<()>,
}

impl Hook {
    pub fn start(
        command: Vec<OsString>,
        vault: PathBuf,
        mut triggered: mpsc::UnboundedReceiver<Changes>,
        live: Arc<Live>,
    ) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let Some((program, arguments)) = command.split_first() else { return };
            let (mut paths, mut retry_in) = (BTreeSet::new(), None);
            loop {
                tokio::select! {
                    biased;
                    Some(changes) = triggered.recv() => paths.extend(changes),
                    _ = &mut stopped => return,
                    () = sleep(retry_in.unwrap_or_default()), if retry_in.is_some() => {}
                }
                let gathering = async {
                    while let Ok(Some(changes)) = timeout(QUIET, triggered.recv()).await {
                        paths.extend(changes);
                    }
                };
                let _ = timeout(LONGEST_BATCH, gathering).await;
                let failure = match run(program, arguments, &vault, &paths).await {
                    Ok(status) if status.success() => None,
                    Ok(status) => Some(format!("it ended with {status}")),
                    Err(error) => Some(format!("it could not be run: {error}")),
                };
                if let Some(failure) = &failure {
                    tracing::warn!("{} failed, and will be run again: {failure}", program.display());
                    retry_in = Some(retry_in.map_or(FIRST_RETRY, |pause| LONGEST_RETRY.min(pause * 2)));
                } else {
                    (paths, retry_in) = (BTreeSet::new(), None);
                }
                live.note_hook(failure);
            }
        });
        Self { task, stop }
    }

    /// Runs the command for the last batch, and waits a limited time for it.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = timeout(LAST_RUN, self.task).await;
    }
}

async fn run(
    program: &OsStr,
    arguments: &[OsString],
    vault: &Path,
    paths: &BTreeSet<VaultPath>,
) -> io::Result<ExitStatus> {
    let mut command = secrets::command_without(program);
    // The command must not write to our stdout, which may be a stream of JSON events.
    let mut child =
        command.args(arguments).current_dir(vault).stdin(Stdio::piped()).stdout(io::stderr()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A vault path cannot hold a line break. The command is free not to read them.
        let _ = stdin
            .write_all(paths.iter().map(|path| format!("{path}\n")).collect::<String>().as_bytes())
            .await;
    }
    child.wait().await
}
