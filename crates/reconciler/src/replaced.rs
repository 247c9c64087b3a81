//! Files that a program may still have open when they are replaced or removed.
//!
//! Such a program goes on writing to the old file. So the vault sets that file aside until it is at rest, and what
//! is written to it meanwhile is published as an edit of the revision that it held.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use datastructure::{DocId, Entry, Metadata, Rev, VaultPath};
use replicator::task::blocking;

use crate::content::BASE_BYTES;
use crate::digest::hash_of;
use crate::draft::Draft;
use crate::ports::{Change, Displaced, SetAside, Staged, Stat};
use crate::round::Inner;
use crate::{Cause, Digest, Error, Intent, Mode, Reconciler, Record, Replaced, Round, Synced};

/// What the new content of a [`Round::edit`] was made from.
pub enum Origin {
    /// The revision that the file was last in step with.
    Shown,
    /// This revision. If the file has moved on since, the two changes are merged.
    Revision(Rev),
    /// The file as it is, with any bytes that were never synced.
    OldFile,
}

impl Replaced {
    /// Setting a file aside changes its ctime, so that says nothing here.
    fn is_vouched_for(&self, file: &SetAside) -> bool {
        let now = file.found.stat;
        self.stat.is_some_and(|stat| (stat.size, stat.mtime) == (now.size, now.mtime))
    }
}

impl Reconciler {
    /// Whether a file that was set aside has been written to or has come to rest, so that a round is due.
    pub fn has_news_of_replaced_files(&self) -> Result<bool, Error> {
        let files = self.vault.set_aside()?;
        if files.is_empty() {
            return Ok(false);
        }
        let records: HashMap<_, _> = self.ledger.replaced()?.into_iter().collect();
        let is_news = |file: &SetAside| {
            file.is_at_rest || records.get(&file.name).is_some_and(|record| !record.is_vouched_for(file))
        };
        Ok(files.iter().any(is_news))
    }
}

impl Round {
    /// Writes or removes a file on the user's behalf, as an editor would. The next run publishes that.
    ///
    /// `old` is the file that is there now. If it has bytes that were never synced, they go to the trash for good,
    /// unless the new content was made from them.
    pub fn edit(
        &self,
        id: &DocId,
        old: Option<(VaultPath, Stat)>,
        new: Option<(VaultPath, Staged)>,
        origin: Origin,
    ) -> Result<Result<(), Cause>, Error> {
        let Reconciler { vault, ledger, .. } = &self.0.reconciler;
        let mut replacing = None;
        if let Some((path, stat)) = old {
            let digest = match vault.open(&path).and_then(Digest::of) {
                Ok(digest) => digest,
                Err(error) => return Ok(Err(Cause::unreadable(error))),
            };
            let synced = ledger.record(id)?.synced;
            let keep = !matches!(origin, Origin::OldFile)
                && synced.as_ref().is_none_or(|synced| synced.digest != digest);
            let rev = synced.map(|synced| synced.rev);
            let replaced =
                Replaced { id: id.clone(), path, rev, digest: Some(digest), intent: None, stat: None };
            replacing = Some(self.0.record_displacement(&replaced, stat, keep)?);
            self.0.session.replica.flush()?;
        }
        let record = ledger.record(id)?;
        if let (Origin::Revision(rev), Some(synced)) = (origin, record.synced.clone())
            && rev != synced.rev
        {
            let synced = Some(Synced { rev, digest: Digest::UNSEEN, stat: None, ..synced });
            ledger.set_record(id, &Record { synced, ..record })?;
            self.0.session.replica.flush()?;
        }
        let (path, change) = match (new, replacing) {
            (Some((path, staged)), replacing) => (path.clone(), Change::Put { staged, path, replacing }),
            (None, Some(old)) => (old.path.clone(), Change::Remove(old)),
            (None, None) => return Ok(Ok(())),
        };
        let applied = vault.apply(vec![change])?.pop().unwrap_or(Err(Cause::Changing));
        Ok(applied.map(|applied| self.0.note_kept(&path, applied.kept_as)))
    }

    /// Publishes what was written to replaced files, and releases those that are at rest.
    pub(crate) async fn take_in_replaced(&self) -> Result<(), Error> {
        let inner = self.0.clone();
        for (file, record) in blocking(move || inner.release_unchanged()).await? {
            let may_publish =
                self.0.options.mode == Mode::TwoWay && self.0.tally.lock().taken_in.insert(file.name.clone());
            let is_published = may_publish && self.publish_replaced(&file, &record).await?;
            let is_hopeless = !is_published && (may_publish || self.0.options.mode == Mode::PullOnly);
            if file.is_at_rest && (is_published || is_hopeless) {
                self.0.release(&file.name, is_hopeless.then_some(&record.path))?;
            }
        }
        Ok(())
    }

    /// Tells whether the file could become a revision.
    async fn publish_replaced(&self, file: &SetAside, record: &Replaced) -> Result<bool, Error> {
        let (Reconciler { vault, ledger, settings, .. }, replica) =
            (&self.0.reconciler, &self.0.session.replica);
        let (tree, Stat { size, mtime, .. }) = (replica.tree(&record.id)?, file.found.stat);
        let is_sendable = size <= BASE_BYTES
            && settings.check_size(size).is_ok()
            && vault.exclusion(&record.path).is_none();
        let Some(rev) = record.rev.as_ref().filter(|rev| is_sendable && tree.get(rev).is_some()) else {
            return Ok(false);
        };
        let mut bytes = Vec::new();
        if vault.open_set_aside(&file.name).and_then(|file| file.take(size).read_to_end(&mut bytes)).is_err()
        {
            return Ok(false);
        }
        let digest = Digest::of(&bytes[..])?;
        let (mtime, parent) = (mtime / 1_000_000, replica.entry(&record.id, rev)?);
        let ctime = parent.as_ref().and_then(Entry::as_file).map_or(mtime, |parent| parent.ctime);
        let metadata = Metadata { path: record.path.prefixed(), mtime, ctime, ..Metadata::default() };
        let draft = Draft { bytes: Some(bytes), ..Draft::new(&record.id, Some(tree.history(rev)), metadata) };
        let Ok(docs) = self.prepare(vec![draft], &HashSet::new()).await? else { return Ok(false) };
        let rev = docs.first().map(|doc| doc.rev().clone());
        if !self.publish_revisions(docs).await?.is_empty() {
            return Ok(false);
        }
        let record = Replaced {
            rev,
            digest: Some(digest),
            intent: None,
            stat: file.found.trusted(),
            ..record.clone()
        };
        ledger.set_replaced(&file.name, Some(&record))?;
        replica.flush()?;
        Ok(true)
    }
}

impl Inner {
    /// Records a file that is about to be set aside. The record must be flushed before that happens.
    pub fn record_displacement(
        &self,
        replaced: &Replaced,
        stat: Stat,
        keep: bool,
    ) -> Result<Displaced, Error> {
        let unique = format!("{} {} {stat:?}", self.options.random, self.tally.lock().pass);
        let name = format!("{:032x}", u128::from_be_bytes(hash_of([unique.as_str(), replaced.id.as_str()])));
        self.reconciler.ledger.set_replaced(&name, Some(replaced))?;
        Ok(Displaced { path: replaced.path.clone(), stat, keep, set_aside_as: name })
    }

    /// Releases the files that are at rest with nothing new in them, and returns those with something new.
    fn release_unchanged(self: Arc<Self>) -> Result<Vec<(SetAside, Replaced)>, Error> {
        let Reconciler { vault, ledger, .. } = &self.reconciler;
        let (mut records, mut changed): (HashMap<_, _>, _) =
            (ledger.replaced()?.into_iter().collect(), Vec::new());
        let mut done = Vec::new();
        for file in vault.set_aside()? {
            let Some(record) = records.remove(&file.name) else {
                // The local state was lost, so nothing says whether this was ever synced.
                if let (true, Ok(path)) =
                    (file.is_at_rest, VaultPath::new(&format!("replaced/{}", file.name)))
                {
                    self.release(&file.name, Some(&path))?;
                }
                continue;
            };
            // After a crash in the middle of a replacement, it may be the file in the vault, or the new content.
            let in_place = vault.probe(&record.path).ok().flatten();
            let digest = match record.is_vouched_for(&file) {
                true => record.digest,
                false => vault.open_set_aside(&file.name).and_then(Digest::of).ok(),
            };
            let is_unchanged = record.is_vouched_for(&file) || (digest.is_some() && digest == record.digest);
            let successor = match &record.intent {
                Some(Intent::Write(successor)) => Some(successor.clone()),
                _ => None,
            };
            let is_successor =
                !is_unchanged && successor.as_ref().is_some_and(|new| Some(new.digest) == digest);
            if in_place.is_some_and(|found| found.stat.inode == file.found.stat.inode)
                || (is_successor && file.is_at_rest)
            {
                done.push(file.name);
                continue;
            }
            // The change happened, even if a crash lost its record and the user has been at that path since.
            if record.intent.is_some() && ledger.record(&record.id)?.intent == record.intent {
                ledger.set_record(&record.id, &successor.into())?;
            }
            if !is_unchanged {
                changed.push((file, record));
            } else if file.is_at_rest {
                done.push(file.name);
            } else if !record.is_vouched_for(&file) && !file.found.is_recent {
                ledger.set_replaced(&file.name, Some(&Replaced { stat: Some(file.found.stat), ..record }))?;
            }
        }
        if !done.is_empty() {
            self.session.replica.flush()?;
        }
        done.iter().try_for_each(|name| self.release(name, None))?;
        records.keys().try_for_each(|name| ledger.set_replaced(name, None))?;
        Ok(changed)
    }

    fn release(&self, name: &str, keep_as: Option<&VaultPath>) -> Result<(), Error> {
        let kept_as = self.reconciler.vault.release(name, keep_as)?;
        if let Some(path) = keep_as {
            self.note_kept(path, kept_as);
        }
        Ok(self.reconciler.ledger.set_replaced(name, None)?)
    }
}
