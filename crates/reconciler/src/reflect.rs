//! Changing the vault: stage, check that the target is still what was planned against, rename, make durable,
//! then record.

use std::io;
use std::sync::Arc;

use datastructure::{Metadata, VaultPath};
use replicator::task::blocking;
use tokio::sync::mpsc;

use crate::content::Finished;
use crate::plan::{Planned, Seen, Step, same_name};
use crate::ports::{Applied, Change, Displaced, Found, Staged, Staging, Vault};
use crate::round::Inner;
use crate::{Cause, Checked, Digest, Error, Intent, Kept, Phase, Record, Round, Sink, Synced, Version};

/// Files are made durable in lots, since that costs about as much for one as for hundreds.
const LOT_FILES: usize = 500;
const LOT_BYTES: u64 = 64 << 20;

type StagedFile = (Staged, Digest);

/// Stages files in the vault.
pub(crate) struct Stager(pub Arc<dyn Vault>);

impl Sink for Stager {
    type Writer = Box<dyn Staging>;
    type Output = StagedFile;

    fn open(&mut self) -> io::Result<Self::Writer> {
        self.0.stage()
    }

    fn close(&mut self, writer: Self::Writer, file: &Metadata, checked: Checked) -> io::Result<Self::Output> {
        Ok((writer.finish(file.mtime)?, checked.digest))
    }
}

impl Round {
    /// Carries out each [`Step::Remove`].
    pub(crate) async fn remove(&self, removals: Vec<Planned>) -> Result<(), Error> {
        let inner = self.0.clone();
        blocking(move || {
            let mut lot = Vec::new();
            for planned in removals {
                let Step::Remove { file, keep } = &planned.step else { continue };
                match inner.displace(file, *keep) {
                    Ok(displaced) => lot.push((Change::Remove(displaced), None, planned)),
                    Err(cause) => inner.fail(&planned, cause)?,
                }
            }
            inner.commit(lot)
        })
        .await
    }

    /// Carries out each [`Step::Write`]. Fetching, assembling and making durable overlap.
    pub(crate) async fn write(&self, writes: Vec<Planned>) -> Result<(), Error> {
        let files: Vec<_> =
            writes.iter().filter_map(|planned| Some(planned.step.writes()?.file.clone())).collect();
        let (total, mut done) = (files.iter().map(|file| file.size).fold(0, u64::saturating_add), 0);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let staging =
            self.assemble(files, Stager(self.0.reconciler.vault.clone()), move |finished, bytes| {
                // The receiver is gone only if committing has failed, which ends this too.
                let _ = sender.send((finished, bytes));
            });
        let committing = async {
            let mut writes: Vec<_> = writes.into_iter().map(Some).collect();
            let (mut lot, mut lot_bytes): (Finished<_>, _) = (Vec::new(), 0);
            loop {
                let next = receiver.recv().await;
                let is_last = next.is_none();
                if let Some((finished, bytes)) = next {
                    lot.extend(finished);
                    (lot_bytes, done) = (lot_bytes + bytes, done + bytes);
                    self.0.progress(Phase::Downloading, done, total);
                }
                if is_last || (receiver.is_empty() && (lot.len() >= LOT_FILES || lot_bytes >= LOT_BYTES)) {
                    let staged: Vec<_> = lot
                        .drain(..)
                        .filter_map(|(index, result)| Some((writes[index].take()?, result)))
                        .collect();
                    let inner = self.0.clone();
                    blocking(move || inner.place(staged)).await?;
                    lot_bytes = 0;
                }
                if is_last {
                    return Ok::<_, Error>(());
                }
            }
        };
        // Whole files that were staged before a failure are still placed, so that the next round need not fetch them.
        let staging = async { Ok(staging.await) };
        let (staged, ()) = tokio::try_join!(staging, committing)?;
        staged
    }

    /// Saves versions in the trash for good. One that cannot be read is beyond saving, and is passed over.
    pub(crate) async fn keep(&self, versions: &[Version]) -> Result<(), Error> {
        let files: Vec<_> =
            versions.iter().map(|version| version.file.clone()).filter(|file| !file.deleted).collect();
        let staged = self.read_into(files.clone(), Stager(self.0.reconciler.vault.clone())).await?;
        let inner = self.0.clone();
        blocking(move || {
            for (file, staged) in files.iter().zip(staged) {
                let (path, staged) = match (file.vault_path(), staged) {
                    (Ok(path), Ok((staged, _))) => (path, staged),
                    (_, Err(cause @ Cause::Unwritable(_))) => return Err(io::Error::other(cause).into()),
                    _ => continue,
                };
                for applied in
                    inner.reconciler.vault.apply(vec![Change::Keep { staged, path: path.clone() }])?
                {
                    inner.note_kept(&path, applied.map_err(io::Error::other)?.kept_as);
                }
            }
            Ok(())
        })
        .await
    }
}

impl Step {
    pub fn writes(&self) -> Option<&Version> {
        match self {
            Self::Write { version, .. } => Some(version),
            _ => None,
        }
    }
}

impl Inner {
    fn place(&self, staged: Vec<(Planned, Result<StagedFile, Cause>)>) -> Result<(), Error> {
        let mut lot = Vec::new();
        for (planned, staged) in staged {
            let Step::Write { version, replacing, keep } = &planned.step else { continue };
            let change = staged.and_then(|(staged, digest)| {
                let wanted = version.file.vault_path().map_err(|error| Cause::BadPath(error.to_string()))?;
                let respelt = replacing.as_ref().filter(|old| same_name(old.path.as_str(), wanted.as_str()));
                let path = respelt.map_or(wanted, |old| old.path.clone());
                let replacing = replacing
                    .as_ref()
                    .map(|old| self.displace(old, *keep && old.digest != Some(digest)))
                    .transpose()?;
                let synced = Synced {
                    path: path.clone(),
                    rev: version.rev().clone(),
                    digest,
                    size: version.file.size,
                    stat: None,
                };
                Ok((Change::Put { staged, path, replacing }, synced))
            });
            match change {
                Ok((change, synced)) => {
                    let intent = Some(Intent::Write(synced.clone()));
                    self.reconciler
                        .ledger
                        .set_record(&planned.id, &Record { intent, ..planned.synced.clone().into() })?;
                    lot.push((change, Some(synced), planned));
                }
                Err(cause) => self.fail(&planned, cause)?,
            }
        }
        if !lot.is_empty() {
            self.session.replica.flush()?;
        }
        self.commit(lot)
    }

    fn commit(&self, lot: Vec<(Change, Option<Synced>, Planned)>) -> Result<(), Error> {
        if lot.is_empty() {
            return Ok(());
        }
        self.reconciler.ensure_mounted()?;
        let (changes, plans): (Vec<_>, Vec<_>) =
            lot.into_iter().map(|(change, synced, planned)| (change, (synced, planned))).unzip();
        for (applied, (synced, planned)) in self.reconciler.vault.apply(changes)?.into_iter().zip(plans) {
            match applied {
                Ok(Applied { found, kept_as }) => {
                    if let Ok(path) = VaultPath::new(&planned.label) {
                        self.note_kept(&path, kept_as);
                    }
                    self.succeed(
                        &planned,
                        synced.map(|synced| Synced { stat: found.and_then(Found::trusted), ..synced }),
                    )?;
                }
                Err(cause) => self.fail(&planned, cause)?,
            }
        }
        Ok(())
    }

    fn displace(&self, file: &Seen, keep: bool) -> Result<Displaced, Cause> {
        // A `stat` this young would not show a second write in the same tick of the clock.
        if file.found.is_recent && file.digest.is_some() {
            let digest =
                self.reconciler.vault.open(&file.path).and_then(Digest::of).map_err(Cause::unreadable)?;
            if Some(digest) != file.digest {
                return Err(Cause::Changing);
            }
        }
        Ok(Displaced { path: file.path.clone(), stat: file.found.stat, keep })
    }

    fn note_kept(&self, path: &VaultPath, kept_as: Option<String>) {
        self.tally.lock().kept.extend(kept_as.map(|kept_as| Kept { path: path.clone(), kept_as }));
    }
}
