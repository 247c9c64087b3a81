//! Turning a backup into plain files: a pull-only client clones it, with no server.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use codec::Format;
use datastructure::VaultPath;
use local_store::Store;
use reconciler::{Report, plain_spelling};
use replicator::task::blocking;
use replicator::verify;
use vault_fs::{Folder, STATE_DIR, private};

use super::{Client, Parts};
use crate::catalog::folded;
use crate::environment::System;
use crate::{BackupFile, Chunks, Config, Credentials, Error, Observer, State};

/// What the name of a conflict copy has before its suffix, as an expression.
const CONFLICT_MARK: &str = r"( \(conflict \w+\))?";

/// Which of a backup's files to write.
#[derive(Clone, Debug, Default)]
pub struct Unpacking {
    /// If there are any, only these files and folders, from the vault's root.
    pub only: Vec<VaultPath>,
    /// As in [`Config`].
    pub accept_unencrypted: bool,
}

/// Writes a backup's current files, hidden ones too, into `dir`, which must be empty or absent. Each other side
/// of a conflict becomes a conflict copy.
pub async fn restore_to_folder(
    backup: &Path,
    dir: &Path,
    credentials: &Credentials,
    &Unpacking { ref only, accept_unencrypted }: &Unpacking,
    observer: &Observer,
) -> Result<Report, Error> {
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Precondition(format!("{} is not empty", dir.display())));
    }
    let path = backup.to_owned();
    let remote = Arc::new(blocking(move || BackupFile::open(&path)).await?);
    let secrets = verify(&*remote, credentials.secrets(), &Format::default()).await?.secrets;
    let (chunks, pull_only, hidden) = (Chunks::All, true, true);
    let mut config =
        Config { chunks, pull_only, hidden, accept_unencrypted, max_size_mb: 0, ..Config::default() };
    config.only_patterns = only.iter().map(pattern_for).collect();
    config.hidden_only_patterns = config.only_patterns.clone();

    let scratch = dir.join(STATE_DIR);
    private::create_dir(&scratch)
        // A sync leaves out other programs' litter by default, but what is in a backup was wanted.
        .and_then(|()| fs::write(scratch.join("ignore"), "!*\n"))
        .map_err(Error::at(&scratch))?;
    let unpack = async {
        let state = State::new(Store::open(&scratch.join("store"))?)?;
        let vault = Arc::new(Folder::open(dir, config.selection(false)).map_err(reconciler::Error::from)?);
        let (root, environment) = (dir.to_owned(), Arc::new(System));
        Client::assemble(Parts { root, config, secrets, state, vault, remote, environment })?
            .unpack(observer)
            .await
    };
    let report = unpack.await;
    fs::remove_dir_all(&scratch).map_err(Error::at(&scratch))?;
    let report = report?;
    match only.iter().find(|wanted| !mentions(&report, wanted)) {
        Some(absent) => Err(Error::NotFound(format!("the backup has no such file or folder: {absent}"))),
        None => Ok(report),
    }
}

fn mentions(report: &Report, wanted: &VaultPath) -> bool {
    let comparable = |path: &str| folded(path) + "/";
    let (wanted, written) =
        (comparable(wanted.as_str()), report.actions.iter().map(|action| action.path.as_str()));
    written
        .chain(report.problems.iter().map(|problem| &*problem.path))
        .any(|path| comparable(path).starts_with(&wanted))
}

/// The expression for a file with its conflict copies, or for a folder with all that is in it.
fn pattern_for(path: &VaultPath) -> String {
    let mut pattern = "^".to_owned();
    for character in plain_spelling(path.as_str()).chars() {
        if character == '.' {
            pattern += CONFLICT_MARK;
        }
        match character.is_ascii_punctuation() {
            true => pattern += &format!(r"\x{:02x}", u32::from(character)),
            false => pattern.push(character),
        }
    }
    pattern + CONFLICT_MARK + "(/|$)"
}

impl Client {
    /// Fetches, and makes each other side of a conflict a file of its own, in this replica alone. It is for a
    /// pull-only client that is thrown away afterwards.
    pub async fn unpack(&self, observer: &Observer) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        let verified = verify(&**self.peer.remote(), self.peer.options().secrets, &Format::default()).await?;
        let report = self.fetcher(observer).set_up(&verified, None).await?;
        let round = self.rounds.begin(observer).await?;
        round.split_conflicts_into_copies()?;
        self.rounds.finish_first_round(&round, report).await
    }
}
