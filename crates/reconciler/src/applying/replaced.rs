//! Files that a program may still have open when they are replaced or removed.
//!
//! Such a program goes on writing to the old file. So the vault sets that file aside until it is at rest, and what
//! is written to it meanwhile is published as an edit of the revision that it held.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use datastructure::{Metadata, VaultPath};
use replicator::ports::Replica;
use replicator::task::blocking;

use crate::model::*;
use crate::ports::{Ledger, SetAside, Vault};
use crate::publishing::Publisher;
use crate::state::Outcomes;

#[derive(Clone)]
pub(crate) struct ReplacedFiles {
    pub vault: Arc<dyn Vault>,
    pub ledger: Arc<dyn Ledger>,
    pub replica: Arc<dyn Replica>,
    pub outcomes: Arc<Outcomes>,
    pub publisher: Arc<Publisher>,
    pub settings: Settings,
}

impl ReplacedFiles {
    /// Whether a file that was set aside has been written to or has come to rest.
    pub fn need_attention(vault: &dyn Vault, ledger: &dyn Ledger) -> Result<bool> {
        let files = vault.set_aside()?;
        if files.is_empty() {
            return Ok(false);
        }
        let records: HashMap<_, _> = ledger.replaced()?.into_iter().collect();
        let may_be_written =
            |file: &SetAside| records.get(&file.name).is_some_and(|old| !has_same_stat(old, file));
        Ok(files.iter().any(|file| file.is_at_rest || may_be_written(file)))
    }

    /// Publishes what was written to replaced files, and releases those that are at rest. `tried` has the files that
    /// this run has tried to publish, since one that is written to all the time must not hold the run up.
    pub async fn collect(self, mode: Mode, tried: &mut HashSet<String>) -> Result<()> {
        let this = self.clone();
        for (file, record) in blocking(move || this.release_unchanged()).await? {
            let may_publish = mode == Mode::TwoWay && tried.insert(file.name.clone());
            let is_published = may_publish && self.publish(&file, &record).await?;
            let must_keep = !is_published && (may_publish || mode == Mode::PullOnly);
            if file.is_at_rest && (is_published || must_keep) {
                self.release(&file.name, must_keep.then_some(&record.path))?;
            }
        }
        Ok(())
    }

    /// Returns whether the file could be published as a revision.
    async fn publish(&self, file: &SetAside, record: &Replaced) -> Result<bool> {
        let (tree, size, mtime) =
            (self.replica.tree(&record.id)?, file.found.stat.size, file.found.stat.mtime_ms());
        let is_allowed = size <= MERGEABLE_BYTES
            && self.settings.check_size(size).is_ok()
            && self.vault.exclusion(&record.path).is_none();
        let Some(rev) = record.rev.as_ref().filter(|rev| is_allowed && tree.get(rev).is_some()) else {
            return Ok(false);
        };
        let (source, mut bytes) = (self.vault.open_set_aside(&file.name), Vec::new());
        if source.and_then(|source| source.take(size).read_to_end(&mut bytes)).is_err() {
            return Ok(false);
        }
        let digest = Some(Digest::of(&bytes[..])?);
        let ctime = stored_file(&*self.replica, &record.id, rev)?.map_or(mtime, |parent| parent.ctime);
        let metadata = Metadata { path: record.path.prefixed(), mtime, ctime, ..Metadata::default() };
        let draft = Draft { bytes: Some(bytes), ..Draft::new(&record.id, Some(tree.history(rev)), metadata) };
        let rev @ Some(_) = self.publisher.publish_draft(draft).await? else { return Ok(false) };
        let record = Replaced { rev, digest, intent: None, stat: file.found.trusted(), ..record.clone() };
        self.ledger.set_replaced(&file.name, Some(&record))?;
        self.replica.flush()?;
        Ok(true)
    }

    /// Releases the unchanged files that are at rest, and returns those that have been written to.
    fn release_unchanged(&self) -> Result<Vec<(SetAside, Replaced)>> {
        let Self { vault, ledger, .. } = self;
        let mut records: HashMap<_, _> = ledger.replaced()?.into_iter().collect();
        let (mut changed, mut done) = (Vec::new(), Vec::new());
        for file in vault.set_aside()? {
            let Some(record) = records.remove(&file.name) else {
                // The local state was lost, so nothing says whether this was ever synced.
                let path = VaultPath::new(&format!("replaced/{}", file.name));
                if let (true, Ok(path)) = (file.is_at_rest, path) {
                    self.release(&file.name, Some(&path))?;
                }
                continue;
            };
            // After a crash in the middle of a replacement, this may be a link to the file that is still in the
            // vault, or it may be the new content. Neither is an edit.
            let in_place = vault.probe(&record.path).ok().flatten();
            let digest = match has_same_stat(&record, &file) {
                true => record.digest,
                false => vault.open_set_aside(&file.name).and_then(Digest::of).ok(),
            };
            let is_unchanged = has_same_stat(&record, &file) || (digest.is_some() && digest == record.digest);
            let successor = record.intent.as_ref().and_then(Intent::written).cloned();
            let is_successor =
                !is_unchanged && successor.as_ref().is_some_and(|new| Some(new.digest) == digest);
            if in_place.is_some_and(|found| found.stat.inode == file.found.stat.inode)
                || (is_successor && file.is_at_rest)
            {
                done.push(file.name);
                continue;
            }
            // The file was set aside, so the change happened. Record that, in case a crash lost the outcome.
            if record.intent.is_some() && ledger.record(&record.id)?.intent == record.intent {
                ledger.set_record(&record.id, &successor.into())?;
            }
            if !is_unchanged {
                changed.push((file, record));
            } else if file.is_at_rest {
                done.push(file.name);
            } else if !has_same_stat(&record, &file) && !file.found.is_recent {
                ledger.set_replaced(&file.name, Some(&Replaced { stat: Some(file.found.stat), ..record }))?;
            }
        }
        if !done.is_empty() {
            self.replica.flush()?;
        }
        done.iter().try_for_each(|name| self.release(name, None))?;
        records.keys().try_for_each(|name| ledger.set_replaced(name, None))?;
        Ok(changed)
    }

    fn release(&self, name: &str, keep_as: Option<&VaultPath>) -> Result<()> {
        let kept_as = self.vault.release(name, keep_as)?;
        if let Some(path) = keep_as {
            self.outcomes.note_kept(path, kept_as);
        }
        Ok(self.ledger.set_replaced(name, None)?)
    }
}

/// Setting a file aside changes its ctime, so only the size and the mtime are compared.
fn has_same_stat(record: &Replaced, file: &SetAside) -> bool {
    record.stat.is_some_and(|stat| (stat.size, stat.mtime) == (file.found.stat.size, file.found.stat.mtime))
}
