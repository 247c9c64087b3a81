//! What this device has shown, and when. It is kept apart from the replica, so it outlives whatever the server forgets.
//!
//! A [`Change`] is noted whenever a file's record changes. It names content by its key: `texts` keeps that of notes,
//! and `attachments` that of other files.

mod attachments;
mod delta;
#[cfg(test)]
mod tests;
mod texts;

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use datastructure::{DocId, Entry, Metadata, Rev, VaultPath};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use local_store::StoreError;
use reconciler::ports::Ledger;
use reconciler::{ContentKey, Intent, Record, Synced};
use replicator::StorageError;
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};

pub(super) use self::texts::RecentTexts;
use super::{State, blob, json, parse, read_blob};
use crate::Environment;

const JOURNAL: &str = "history";
/// A change is first a value of its own, which is quick to write. Tidying packs them, which is small to keep.
const LOOSE: &str = "change/";
const PACKS: &str = "changes/";
const PACK_CHANGES: usize = 2_000;
/// The metadata of shown revisions that the replica is about to forget.
const FORGOTTEN: &str = "forgotten/";
/// What a file was in step with, while its record has only an intent.
const BASELESS: &str = "baseless/";

const HOUR_MS: i64 = 60 * 60 * 1000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// One sync ages the history by at most this much, since a clock can jump. Expiry also waits this long for more.
const WEEK_MS: i64 = 7 * DAY_MS;

/// How much history a device keeps.
pub(crate) struct Retention {
    /// For how long a version is kept after it was replaced. With 0, nothing is noted.
    pub days: u32,
    pub attachment_bytes: u64,
    pub clock: Arc<dyn Environment>,
}

/// A file on this device went from one version to another. At least one of the two is there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    /// It counts up, whatever the clock does.
    pub number: u64,
    /// When this device saw it, in Unix milliseconds.
    pub at: i64,
    /// The same, unless the clock had fallen behind. It expires by this.
    kept_from: i64,
    pub id: DocId,
    /// Whether it was made on this device.
    pub is_own: bool,
    pub before: Option<Shown>,
    pub after: Option<Shown>,
    /// The revision that deleted the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Rev>,
    /// Whether the replica had it well before the disk, as when the file had been left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    /// If a restore made it, the time that undoes that restore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_at: Option<i64>,
}

/// A version that was on this disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shown {
    pub path: VaultPath,
    pub rev: Rev,
    pub size: u64,
    /// This and `mtime` are absent if the replica did not have the revision's metadata.
    pub content: Option<ContentKey>,
    pub mtime: Option<i64>,
}

/// Where the history stands.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Journal {
    /// Every change from this time on is there.
    since: i64,
    next_number: u64,
    /// The time as far as the clock is believed, and what the clock said when this was last advanced.
    believed: i64,
    clock: i64,
}

/// What [`State`] holds in memory for the history.
#[derive(Default)]
pub(super) struct Recorder {
    retention: Option<Retention>,
    /// Absent until the first round has ended, since its files are no changes.
    journal: Option<Journal>,
    /// The documents that a command has changed on the remote, each with its [`Change::undo_at`].
    expected: HashMap<DocId, Option<i64>>,
    /// The documents that were left out, and whose files are about to be changed.
    returning: HashSet<DocId>,
}

impl State {
    pub(crate) fn keep_history(&self, retention: Retention) -> Result<(), StorageError> {
        let mut recorder = self.recorder.lock();
        (recorder.journal, recorder.retention) = (self.value(JOURNAL)?, Some(retention));
        Ok(())
    }

    /// Has changes noted from now on, unless they already are or the history is turned off.
    pub(crate) fn begin_history(&self) -> Result<(), StorageError> {
        let recorder = &mut *self.recorder.lock();
        if let Some(Retention { clock, days: 1.., .. }) = &recorder.retention
            && recorder.journal.is_none()
        {
            let now = clock.now_ms();
            recorder.journal = Some(Journal { since: now, next_number: 0, believed: now, clock: now });
            self.set_value(JOURNAL, recorder.journal.as_ref())?;
        }
        Ok(())
    }

    /// The time from which [`Self::changes`] is complete.
    pub(crate) fn history_since(&self) -> Option<i64> {
        self.recorder.lock().journal.map(|journal| journal.since)
    }

    /// Has the next download of each of these documents noted as a change made here, in place of any named before.
    pub(crate) fn expect_own_changes(&self, ids: impl IntoIterator<Item = DocId>, undo_at: Option<i64>) {
        self.recorder.lock().expected = ids.into_iter().map(|id| (id, undo_at)).collect();
    }

    /// Every change that is kept, oldest first.
    pub(crate) fn changes(&self) -> Result<Vec<Change>, StorageError> {
        // A change moves from a value to a pack, so in this order none is missed while that happens.
        let mut changes: Vec<Change> = self.values(LOOSE)?.into_iter().map(|(_, change)| change).collect();
        for id in self.history_ids(PACKS)? {
            if let Some(pack) = self.intact(&self.history, &id)? {
                let text = std::io::read_to_string(flate2::read::DeflateDecoder::new(&pack[..]))?;
                changes.extend(parse::<Vec<Change>>(text.as_bytes())?);
            }
        }
        changes.sort_by_key(|change| change.number);
        changes.dedup_by_key(|change| change.number);
        Ok(changes)
    }

    /// Notes what replacing a record with `new` means for the file, if anything.
    pub(super) fn note_change(&self, id: &DocId, new: &Record) -> Result<(), StorageError> {
        let Recorder {
            retention: Some(retention @ Retention { days: 1.., .. }),
            journal: Some(journal),
            expected,
            returning,
        } = &mut *self.recorder.lock()
        else {
            return Ok(());
        };
        let mut old = self.record(id)?;
        if old.left_out && new.intent.is_some() {
            returning.insert(id.clone());
        }
        let was_left_out = new.intent.is_none() && returning.remove(id);
        // After a rebuild a file has no base while it is sent again, and that is no deletion.
        let set_aside = format!("{BASELESS}{id}");
        if new.synced.is_none() && new.intent.is_some() {
            return old.synced.map_or(Ok(()), |synced| self.set_value(&set_aside, Some(&synced)));
        } else if old.synced.is_none() && old.intent.is_some() {
            old.synced = self.value(&set_aside)?;
            self.set_value(&set_aside, None::<&Synced>)?;
        }
        let is_change = match (&old.synced, &new.synced) {
            (Some(old), Some(new)) => {
                old.path != new.path || (old.rev != new.rev && old.digest != new.digest)
            }
            (Some(_), None) => !new.left_out,
            // Otherwise the file was on the disk already, and has only been recognised.
            (None, Some(_)) => old.intent.is_some(),
            (None, None) => false,
        };
        if !is_change {
            return Ok(());
        }
        let (before, after) = (self.shown(id, old.synced)?, self.shown(id, new.synced.clone())?);
        let (now, expected) = (retention.clock.now_ms(), expected.remove(id));
        let undo_at = expected.flatten();
        let is_received = matches!(old.intent, Some(Intent::Write(_) | Intent::Remove(_)));
        let was_passed_over = before.is_none()
            && self
                .metadata()
                .get(id)?
                .is_some_and(|stored| Some(stored.seq) <= self.reconciled_up_to().ok());
        let is_late = is_received && expected.is_none() && (was_left_out || was_passed_over);
        let deletion = match (&after, old.intent) {
            (Some(_), _) => None,
            (None, Some(Intent::Delete(rev))) => Some(rev),
            (None, _) => {
                let tree = self.tree(id)?;
                let is_deleted = crate::catalog::current(&tree).is_none();
                tree.winner().filter(|_| is_deleted).map(|winner| winner.rev.clone())
            }
        };
        let (number, kept_from) = (journal.next_number, now.max(journal.believed));
        journal.next_number += 1;
        self.set_value(JOURNAL, Some(journal))?;
        if let Some((_, Some(file))) = &before {
            self.note_attachment(number, file, after.as_ref().and_then(|(_, file)| file.as_ref()))?;
        }
        let change = Change {
            number,
            at: undo_at.map_or(now, |undo_at| now.max(undo_at + 1)),
            kept_from,
            id: id.clone(),
            is_own: !is_received || expected.is_some(),
            before: before.map(|(shown, _)| shown),
            after: after.map(|(shown, _)| shown),
            deletion,
            is_late,
            undo_at,
        };
        self.set_value(&format!("{LOOSE}{number}"), Some(&change))
    }

    /// A record's version, with its metadata if that is held.
    pub(crate) fn shown(
        &self,
        id: &DocId,
        synced: Option<Synced>,
    ) -> Result<Option<(Shown, Option<Metadata>)>, StorageError> {
        let Some(Synced { path, rev, size, .. }) = synced else { return Ok(None) };
        let file = match self.entry(id, &rev)? {
            Some(Entry::File(file)) => Some(file),
            _ => read_blob(&self.history, &forgotten_id(id, &rev))?.map(|json| parse(&json)).transpose()?,
        };
        let (content, mtime) = file.as_ref().map(|file| (ContentKey::of(file), file.mtime)).unzip();
        Ok(Some((Shown { path, rev, size, content, mtime }, file)))
    }

    /// Copies the metadata of revisions that are on this disk, before the replica forgets them.
    pub(super) fn remember_shown(&self, revisions: &[(DocId, Rev)]) -> Result<(), StorageError> {
        if self.history_since().is_none() {
            return Ok(());
        }
        revisions.chunks(PACK_CHANGES).try_for_each(|revisions| {
            let mut docs = Vec::new();
            for (id, rev) in revisions {
                // A fetch is the cure for a damaged replica, so damage must not stop it.
                if let Ok(Some(Entry::File(file))) = self.entry(id, rev) {
                    docs.push(blob(forgotten_id(id, rev), json(&file)?));
                }
            }
            Ok(self.history.put(&docs)?)
        })
    }

    /// Lets time pass, and tells whether enough has expired for [`Self::prune_history`] to be due.
    pub(super) fn age_history(&self, now_ms: i64) -> Result<bool, StorageError> {
        let Recorder { retention: Some(retention), journal: Some(journal), .. } = &mut *self.recorder.lock()
        else {
            return Ok(false);
        };
        let step = now_ms.saturating_sub(journal.clock);
        if step.abs() >= HOUR_MS {
            // At twice the speed, the belief catches up with a clock that was right all along.
            let reachable = journal.believed + step.saturating_mul(2).clamp(0, WEEK_MS);
            (journal.believed, journal.clock) = (now_ms.clamp(journal.believed, reachable), now_ms);
            self.set_value(JOURNAL, Some(journal))?;
        }
        Ok(retention.days == 0 || journal.since < horizon(retention, journal) - WEEK_MS)
    }

    /// Forgets what has expired, and packs the rest. `wanted` is the content that must stay as a merge base.
    pub(super) fn prune_history(&self, wanted: HashSet<ContentKey>) -> Result<(), StorageError> {
        let mut changes = self.changes()?;
        let mut attachment_bytes = u64::MAX;
        if let Recorder { retention: Some(retention), journal: slot @ Some(_), .. } =
            &mut *self.recorder.lock()
        {
            *slot = slot.filter(|_| retention.days > 0);
            let horizon = slot.map_or(i64::MAX, |journal| horizon(retention, &journal));
            slot.iter_mut().for_each(|journal| journal.since = journal.since.max(horizon));
            changes.retain(|change| change.kept_from >= horizon);
            attachment_bytes = retention.attachment_bytes;
            if slot.is_none() {
                // The numbers start again afterwards, so no change may be left.
                self.write_changes(&[])?;
            }
            self.set_value(JOURNAL, slot.as_ref())?;
        }
        self.write_changes(&changes)?;
        self.history.purge(&self.history_ids(FORGOTTEN)?)?;
        self.trim_attachments(changes.first().map_or(u64::MAX, |oldest| oldest.number), attachment_bytes)?;
        self.prune_texts(&changes, wanted)
    }

    /// Follows the files to their new ids.
    pub(super) fn rename_in_history(
        &self,
        mut new_id: impl FnMut(&DocId, &VaultPath) -> Result<Option<DocId>, StorageError>,
    ) -> Result<(), StorageError> {
        let mut changes = self.changes()?;
        for change in &mut changes {
            if let Some(shown) = change.after.as_ref().or(change.before.as_ref())
                && let Some(id) = new_id(&change.id, &shown.path)?
            {
                change.id = id;
            }
        }
        self.write_changes(&changes)
    }

    /// Replaces all changes with these. The new packs are written first, so a crash leaves only repeats.
    fn write_changes(&self, changes: &[Change]) -> Result<(), StorageError> {
        let mut old = self.history_ids(PACKS)?;
        for pack in changes.chunks(PACK_CHANGES) {
            let (text, mut encoder) = (json(&pack)?, DeflateEncoder::new(Vec::new(), Compression::default()));
            let id = DocId::new(format!("{PACKS}{:032x}", xxhash_rust::xxh3::xxh3_128(&text)));
            if old.extract_if(.., |old| *old == id).count() == 0 {
                encoder.write_all(&text)?;
                self.history.put(&[blob(id, encoder.finish()?)])?;
            }
        }
        self.history.purge(&old)?;
        let loose: Vec<_> = self.ledger.locals(LOOSE).collect::<Result<_, _>>()?;
        Ok(loose.iter().try_for_each(|(name, _)| self.ledger.set_local(name, None))?)
    }

    fn history_ids(&self, prefix: &str) -> Result<Vec<DocId>, StoreError> {
        let ids = self.history.documents(prefix).map(|document| document.map(|(id, _)| id));
        ids.take_while(|id| id.as_ref().map_or(true, |id| id.as_str().starts_with(prefix))).collect()
    }

    /// A body, unless it is missing or damaged. Damage to old versions must not stop the sync of current ones.
    fn intact(&self, database: &local_store::Database, id: &DocId) -> Result<Option<Vec<u8>>, StorageError> {
        read_blob(database, id).or_else(|error| match error.downcast_ref() {
            Some(StoreError::DamagedDocuments(_)) => {
                tracing::warn!("a part of this device's history is damaged: {id}");
                Ok(None)
            }
            _ => Err(error),
        })
    }
}

/// Changes before this time have expired.
fn horizon(retention: &Retention, journal: &Journal) -> i64 {
    journal.believed - i64::from(retention.days) * DAY_MS
}

fn forgotten_id(id: &DocId, rev: &Rev) -> DocId {
    DocId::new(format!("{FORGOTTEN}{rev}/{id}"))
}
