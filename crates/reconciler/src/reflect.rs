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
use crate::{
    Cause, Checked, Digest, Error, Intent, Kept, Phase, Record, Replaced, Round, Sink, Synced, Version,
};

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
    /// Carries out each [`Step::Remove`] that has passed the gate.
    pub(crate) async fn remove(&self, removals: Vec<Planned>) -> Result<(), Error> {
        let inner = self.0.clone();
        blocking(move || {
            let mut lot = Vec::new();
            for planned in removals {
                let is_cleared = inner.tally.lock().cleared.contains(&planned.id);
                let (Step::Remove { file, keep, .. }, true) = (&planned.step, is_cleared) else { continue };
                let intent = planned.synced.as_ref().map(|synced| Intent::Remove(synced.rev.clone()));
                let record = Record { intent: intent.clone(), ..planned.synced.clone().into() };
                inner.reconciler.ledger.set_record(&planned.id, &record)?;
                match inner.displace(&planned, file, *keep, intent)? {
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
            let change = match staged {
                Ok(staged) => self.put(&planned, version, replacing.as_ref(), *keep, staged)?,
                Err(cause) => Err(cause),
            };
            match change {
                Ok((change, synced)) => lot.push((change, Some(synced), planned)),
                Err(cause) => self.fail(&planned, cause)?,
            }
        }
        self.commit(lot)
    }

    /// The change that puts a staged version in place, with its intent recorded.
    fn put(
        &self,
        planned: &Planned,
        version: &Version,
        replacing: Option<&Seen>,
        keep: bool,
        (staged, digest): StagedFile,
    ) -> Result<Result<(Change, Synced), Cause>, Error> {
        let path = match version.file.vault_path() {
            Ok(wanted) => {
                let respelt = replacing.filter(|old| same_name(old.path.as_str(), wanted.as_str()));
                respelt.map_or(wanted, |old| old.path.clone())
            }
            Err(error) => return Ok(Err(Cause::BadPath(error.to_string()))),
        };
        let (rev, size) = (version.rev().clone(), version.file.size);
        let synced =
            Synced { path: path.clone(), rev, digest, size, stat: None, identity: Some(staged.identity) };
        let intent = Intent::Write(synced.clone());
        let displace = |old: &Seen| {
            self.displace(planned, old, keep && old.digest != Some(digest), Some(intent.clone()))
        };
        let replacing = match replacing.map(displace).transpose()?.transpose() {
            Ok(replacing) => replacing,
            Err(cause) => return Ok(Err(cause)),
        };
        self.reconciler
            .ledger
            .set_record(&planned.id, &Record { intent: Some(intent), ..planned.synced.clone().into() })?;
        Ok(Ok((Change::Put { staged, path, replacing }, synced)))
    }

    fn commit(&self, lot: Vec<(Change, Option<Synced>, Planned)>) -> Result<(), Error> {
        if lot.is_empty() {
            return Ok(());
        }
        self.session.replica.flush()?;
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

    fn displace(
        &self,
        planned: &Planned,
        file: &Seen,
        keep: bool,
        intent: Option<Intent>,
    ) -> Result<Result<Displaced, Cause>, Error> {
        // A `stat` this young would not show a second write in the same tick of the clock.
        if file.found.is_recent && file.digest.is_some() {
            match self.reconciler.vault.open(&file.path).and_then(Digest::of) {
                Ok(digest) if Some(digest) == file.digest => {}
                Ok(_) => return Ok(Err(Cause::Changing)),
                Err(error) => return Ok(Err(Cause::unreadable(error))),
            }
        }
        let synced = planned.synced.as_ref().filter(|synced| Some(synced.digest) == file.digest);
        let replaced = Replaced {
            id: planned.id.clone(),
            path: file.path.clone(),
            rev: synced.map(|synced| synced.rev.clone()),
            digest: file.digest,
            intent,
            stat: file.found.trusted(),
        };
        Ok(Ok(self.record_displacement(&replaced, file.found.stat, keep)?))
    }

    pub fn note_kept(&self, path: &VaultPath, kept_as: Option<String>) {
        self.tally.lock().kept.extend(kept_as.map(|kept_as| Kept { path: path.clone(), kept_as }));
    }
}
