//! Every change to a file: stage it, record the intent, check that the target is still what was planned against,
//! rename, make it durable, and record the outcome.

mod history;
mod moved;
mod replaced;

use std::io;
use std::sync::Arc;

use datastructure::{DocId, Rev, VaultPath};
use replicator::ports::Replica;
use replicator::task::blocking;
use tokio::sync::mpsc;

use self::moved::Trashed;
pub(crate) use self::replaced::ReplacedFiles;
use crate::content::{Finished, Reader, Stager};
use crate::gate::Gate;
use crate::model::*;
use crate::ports::{Applied, Change, Displaced, Ledger, Staged, Vault};
use crate::state::Outcomes;

/// Files are made durable in batches, since that costs about as much for one as for hundreds.
const BATCH_FILES: usize = 500;
const BATCH_BYTES: u64 = 64 << 20;

/// What the new content of a [`Round::edit`](crate::Round::edit) was made from.
pub enum Origin {
    /// The revision that the file was last in step with.
    Base,
    /// This revision. If the file has moved on since, the two changes are merged.
    Revision(Rev),
    /// The file as it is, with any bytes that were never synced.
    OldFile,
}

#[derive(Clone)]
pub(crate) struct Applier {
    pub vault: Arc<dyn Vault>,
    pub ledger: Arc<dyn Ledger>,
    pub replica: Arc<dyn Replica>,
    pub outcomes: Arc<Outcomes>,
    /// Makes the names of the files that are set aside unique.
    pub nonce: String,
}

/// A change whose intent is recorded, what the file is in step with after it, and the step that it carries out.
type Prepared = (Change, Option<Synced>, Planned);
type StagedFile = (Staged, Digest);

impl Applier {
    /// Carries out each [`Step::Remove`] that has passed the gate.
    pub async fn remove(self, mut removals: Vec<Planned>, gate: &Gate) -> Result<Vec<Trashed>> {
        removals.retain(|planned| gate.is_cleared(&planned.id));
        blocking(move || {
            let mut batch = Vec::new();
            for planned in removals {
                let Step::Remove { file, keep, .. } = &planned.step else { continue };
                let intent = planned.synced.as_ref().map(|synced| Intent::Remove(synced.rev.clone()));
                self.ledger.set_record(&planned.id, &planned.record_with(intent.clone()))?;
                match self.displace(&planned, file, *keep, &intent)? {
                    Ok(displaced) => batch.push((Change::Remove(displaced), None, planned)),
                    Err(cause) => self.outcomes.fail(&planned, cause)?,
                }
            }
            self.commit(batch)
        })
        .await
    }

    /// Carries out each [`Step::Write`]. Downloading, assembling and making durable overlap.
    pub async fn write(self, writes: Vec<Planned>, reader: &Reader, options: &RoundOptions) -> Result<()> {
        let files: Vec<_> =
            writes.iter().filter_map(|planned| Some(planned.step.writes()?.file.clone())).collect();
        let (total, mut done) = (files.iter().map(|file| file.size).fold(0, u64::saturating_add), 0);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        // The receiver is gone only if committing has failed, which ends this too.
        let pass_on = move |finished, bytes| drop(sender.send((finished, bytes)));
        let staging = async { Ok(reader.assemble(files, Stager(self.vault.clone()), pass_on).await) };
        let committing = async {
            let mut writes: Vec<_> = writes.into_iter().map(Some).collect();
            let (mut batch, mut batch_bytes): (Finished<_>, _) = (Vec::new(), 0);
            loop {
                let next = receiver.recv().await;
                let is_last = next.is_none();
                if let Some((finished, bytes)) = next {
                    batch.extend(finished);
                    (batch_bytes, done) = (batch_bytes + bytes, done + bytes);
                    options.report_progress(Phase::Downloading, done, total);
                }
                let is_full = batch.len() >= BATCH_FILES || batch_bytes >= BATCH_BYTES;
                if is_last || (receiver.is_empty() && is_full) {
                    let staged =
                        batch.drain(..).filter_map(|(index, file)| Some((writes[index].take()?, file)));
                    let (this, staged) = (self.clone(), staged.collect());
                    blocking(move || this.place(staged)).await?;
                    batch_bytes = 0;
                }
                if is_last {
                    return Ok::<_, Error>(());
                }
            }
        };
        // Files that were staged before a failure are still placed, so that the next round need not download them.
        let written = tokio::try_join!(staging, committing).and_then(|(staged, ())| staged);
        written.and(self.vault.clear_staged().map_err(Error::from))
    }

    /// Keeps versions in `trash/kept`. One that cannot be read is skipped.
    pub async fn keep(self, versions: &[Version], reader: &Reader) -> Result<()> {
        let files: Vec<_> =
            versions.iter().map(|version| version.file.clone()).filter(|file| !file.deleted).collect();
        let staged = reader.read_into(files.clone(), Stager(self.vault.clone())).await?;
        blocking(move || {
            for (file, staged) in files.iter().zip(staged) {
                let (path, staged) = match (file.vault_path(), staged) {
                    (Ok(path), Ok((staged, _))) => (path, staged),
                    (_, Err(cause @ Cause::Unwritable(_))) => return Err(io::Error::other(cause).into()),
                    _ => continue,
                };
                for applied in self.vault.apply(vec![Change::Keep { staged, path: path.clone() }])? {
                    self.outcomes.note_kept(&path, applied.map_err(io::Error::other)?.kept_as);
                }
            }
            Ok(())
        })
        .await
    }

    /// See [`Round::edit`](crate::Round::edit).
    pub fn edit(
        &self,
        id: &DocId,
        old: Option<(VaultPath, Stat)>,
        new: Option<(VaultPath, Staged)>,
        origin: Origin,
    ) -> Attempt<()> {
        let (record, mut replacing) = (self.ledger.record(id)?, None);
        if let Some((path, stat)) = old {
            let digest = match self.vault.digest(&path) {
                Ok(digest) => Some(digest),
                Err(error) => return Ok(Err(Cause::unreadable(error))),
            };
            let synced = record.synced.as_ref();
            let keep = !matches!(origin, Origin::OldFile) && synced.map(|synced| synced.digest) != digest;
            let rev = synced.map(|synced| synced.rev.clone());
            let replaced = Replaced { id: id.clone(), path, rev, digest, intent: None, stat: None };
            replacing = Some(self.record_displacement(&replaced, stat, keep)?);
            self.replica.flush()?;
        }
        if let (Origin::Revision(rev), Some(synced)) = (origin, record.synced.clone())
            && rev != synced.rev
        {
            let synced = Some(Synced { rev, digest: Digest::Unknown, stat: None, ..synced });
            self.ledger.set_record(id, &Record { synced, ..record })?;
            self.replica.flush()?;
        }
        let (path, change) = match (new, replacing) {
            (Some((path, staged)), replacing) => (path.clone(), Change::Put { staged, path, replacing }),
            (None, Some(old)) => (old.path.clone(), Change::Remove(old)),
            (None, None) => return Ok(Ok(())),
        };
        let applied = self.vault.apply(vec![change])?.pop().unwrap_or(Err(Cause::Changing));
        Ok(applied.map(|applied| self.outcomes.note_kept(&path, applied.kept_as)))
    }

    /// Moves staged files into the vault.
    fn place(&self, files: Vec<(Planned, Result<StagedFile, Cause>)>) -> Result<()> {
        let mut batch = Vec::new();
        for (planned, staged) in files {
            match staged.map_or_else(|cause| Ok(Err(cause)), |staged| self.prepare_put(&planned, staged))? {
                Ok((change, synced)) => batch.push((change, Some(synced), planned)),
                Err(cause) => self.outcomes.fail(&planned, cause)?,
            }
        }
        self.commit(batch).map(drop)
    }

    /// The change that puts a staged version in place, with its intent recorded.
    fn prepare_put(&self, planned: &Planned, (staged, digest): StagedFile) -> Attempt<(Change, Synced)> {
        let Step::Write { version, replacing, keep } = &planned.step else { return Ok(Err(Cause::Changing)) };
        let path = match (version.file.vault_path(), replacing) {
            (Ok(wanted), Some(old)) if same_name(old.path.as_str(), wanted.as_str()) => old.path.clone(),
            (Ok(wanted), _) => self.vault.local_spelling(wanted),
            (Err(error), _) => return Ok(Err(Cause::BadPath(error.to_string()))),
        };
        let (rev, size, identity) = (version.rev().clone(), version.file.size, Some(staged.identity));
        let synced = Synced { path: path.clone(), rev, digest, size, stat: None, identity };
        let intent = Some(Intent::Write(synced.clone()));
        let displace = |old: &Seen| self.displace(planned, old, *keep && old.digest != Some(digest), &intent);
        let replacing = match replacing.as_ref().map(displace).transpose()?.transpose() {
            Ok(replacing) => replacing,
            Err(cause) => return Ok(Err(cause)),
        };
        self.ledger.set_record(&planned.id, &planned.record_with(intent))?;
        Ok(Ok((Change::Put { staged, path, replacing }, synced)))
    }

    fn commit(&self, batch: Vec<Prepared>) -> Result<Vec<Trashed>> {
        let mut trashed = Vec::new();
        if batch.is_empty() {
            return Ok(trashed);
        }
        self.replica.flush()?;
        self.vault.ensure_mounted()?;
        let (changes, plans): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|(change, synced, planned)| (change, (synced, planned))).unzip();
        for (applied, (synced, planned)) in self.vault.apply(changes)?.into_iter().zip(plans) {
            match applied {
                Ok(Applied { found, kept_as, trashed_as }) => {
                    trashed.extend(trashed_as.and_then(|place| Trashed::new(place, &planned)));
                    if let Ok(path) = VaultPath::new(&planned.label) {
                        self.outcomes.note_kept(&path, kept_as);
                    }
                    let stat = found.and_then(Found::trusted);
                    let identity = found.map(|found| found.identity);
                    let placed =
                        |synced: Synced| Synced { stat, identity: identity.or(synced.identity), ..synced };
                    self.outcomes.succeed(&planned, synced.map(placed))?;
                }
                Err(cause) => self.outcomes.fail(&planned, cause)?,
            }
        }
        Ok(trashed)
    }

    fn displace(
        &self,
        planned: &Planned,
        file: &Seen,
        keep: bool,
        intent: &Option<Intent>,
    ) -> Attempt<Displaced> {
        // A recent `stat` would not show a second write in the same tick of the clock, so compare the bytes.
        if file.found.is_recent && file.digest.is_some() {
            match self.vault.digest(&file.path) {
                Ok(digest) if Some(digest) == file.digest => {}
                Ok(_) => return Ok(Err(Cause::Changing)),
                Err(error) => return Ok(Err(Cause::unreadable(error))),
            }
        }
        let synced = planned.synced.as_ref().filter(|synced| file.has_bytes_of(synced));
        let (id, path, rev) = (planned.id.clone(), file.path.clone(), synced.map(|old| old.rev.clone()));
        let (digest, intent, stat) = (file.digest, intent.clone(), file.found.trusted());
        let replaced = Replaced { id, path, rev, digest, intent, stat };
        Ok(Ok(self.record_displacement(&replaced, file.found.stat, keep)?))
    }

    /// Records a file that is about to be set aside. The record must be flushed before that happens.
    fn record_displacement(&self, replaced: &Replaced, stat: Stat, keep: bool) -> Result<Displaced> {
        let hash = hash_of([&format!("{} {stat:?}", self.nonce), replaced.id.as_str()]);
        let name = format!("{:032x}", u128::from_be_bytes(hash));
        self.ledger.set_replaced(&name, Some(replaced))?;
        Ok(Displaced { path: replaced.path.clone(), stat, keep, set_aside_as: name })
    }
}
