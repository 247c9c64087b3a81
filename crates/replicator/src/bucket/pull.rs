//! Applying every pack that the replica lacks, and healing their order.

use std::collections::HashSet;

use datastructure::{DocId, Entry, Family, LocalDoc, Rev, Seq};
use futures_util::TryStreamExt;
use journal::ports::Object;
use journal::{Journal, Position, Survey};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::attachments::Origin;
use super::packs::{self, Opened};
use crate::task::blocking;
use crate::{Access, Error, Refusal, Session, StorageError};

/// A bucket that is shared with other things may have any number.
const STRAYS_NAMED: usize = 10;
const STRAY: &str = "it is no pack of this vault, and official peers stop at it; move it out of this prefix, or if it is \
                     another vault's, move one of the two vaults to a prefix of its own";

/// An object of a bucket that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Its name below the prefix. It may hold any character.
    pub name: String,
    /// What is wrong with it.
    pub reason: String,
    /// Whether it is a pack, and so may hold part of the vault.
    pub is_pack: bool,
}

/// What a connection has found in the bucket.
#[derive(Default)]
pub(super) struct Findings {
    /// They are tried again by the next connection.
    damaged: Vec<(Object, String)>,
    strays: Vec<String>,
    /// All that the packs hold, once every one has been read afresh.
    held: Option<HashSet<u128>>,
}

impl Findings {
    pub fn flaws(&self) -> Vec<Flaw> {
        let flaw =
            |name: &str, reason: &str, is_pack| Flaw { name: name.into(), reason: reason.into(), is_pack };
        let damaged = self.damaged.iter().map(|(pack, reason)| flaw(&pack.name, reason, true));
        damaged.chain(self.strays.iter().map(|name| flaw(name, STRAY, false))).collect()
    }

    pub fn lacks(&self, id: &DocId, rev: Option<&Rev>) -> bool {
        self.held.as_ref().is_some_and(|held| !held.contains(&key(id, rev)))
    }

    pub fn note_held<'a>(&mut self, docs: impl Iterator<Item = &'a LocalDoc>) {
        if let Some(held) = &mut self.held {
            held.extend(docs.map(|doc| key(&doc.id, Some(doc.rev()))));
        }
    }

    /// Forgets all that earlier pulls found.
    pub fn begin_afresh(&mut self) {
        *self = Self { held: Some(HashSet::new()), ..Self::default() };
    }
}

fn key(id: &DocId, rev: Option<&Rev>) -> u128 {
    match rev.filter(|_| id.family() != Family::Chunk) {
        Some(rev) => xxh3_128(format!("{rev} {id}").as_bytes()),
        None => xxh3_128(id.as_str().as_bytes()),
    }
}

pub(super) struct Pull<'a> {
    pub journal: &'a Journal,
    pub session: &'a Session,
    pub findings: &'a Mutex<Findings>,
    pub survey: &'a Survey,
}

impl Pull<'_> {
    /// The packs that the replica has not applied as they are now.
    pub fn unread(&self) -> Result<Vec<Object>, StorageError> {
        let (applied, findings) = (self.session.replica.packs()?, self.findings.lock());
        let is_unread = |pack: &&Object| {
            !self.session.has_applied(pack, applied.get(&pack.name))
                && findings.damaged.iter().all(|(bad, _)| bad != *pack)
        };
        Ok(self.survey.packs.iter().filter(is_unread).cloned().collect())
    }

    /// Applies `packs`, and tells `progress` how many are done. One that is damaged stops no other.
    pub async fn apply(&self, packs: Vec<Object>, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<(), Error> {
        let Self { journal, session, findings, survey } = *self;
        findings.lock().strays = survey.strays.iter().take(STRAYS_NAMED).cloned().collect();
        findings.lock().damaged.retain(|(bad, _)| survey.pack(&bad.name) == Some(bad));
        if let Some(pack) = packs.iter().rfind(|pack| pack.is_from_the_future()) {
            tracing::warn!("the device that wrote {} has a clock that is ahead; set it right", pack.name);
        }
        let (before, total) = (Position::parse(session.replica.checkpoint()?.as_since()), packs.len() as u64);
        let (mut opened, mut new) =
            (packs::read_all(journal, packs, session.codec.clone(), survey), Vec::new());
        while let Some((pack, Opened { docs, damage })) = opened.try_next().await? {
            judge_versions(&docs)?;
            findings.lock().note_held(docs.iter());
            let (session, whole) = (session.clone(), Vec::from_iter(damage.is_none().then(|| pack.clone())));
            blocking(move || session.take_in_pack(docs, &whole, Origin::Read)).await?;
            findings.lock().damaged.extend(damage.map(|damage| (pack.clone(), damage.to_string())));
            new.push(pack);
            progress(new.len() as u64, total);
        }
        // A device's first reading shows nothing about the order in which the packs came.
        let is_first = before == Survey::default().position();
        self.heal(if is_first { &[] } else { &new }, &before).await?;
        Ok(session.replica.set_checkpoint(&Seq::new(survey.position().to_string()))?)
    }

    async fn heal(&self, new: &[Object], before: &Position) -> Result<(), Error> {
        let Self { journal, session, survey, .. } = *self;
        let hidden = survey.hidden(new, before);
        if hidden.is_empty() || session.access == Access::Read {
            return Ok(());
        }
        let applied = session.replica.packs()?;
        // The copy of a damaged pack would stop the official peers that have passed the original.
        for pack in hidden.into_iter().filter(|pack| session.has_applied(pack, applied.get(&pack.name))) {
            // So would the copy of one whose salt has been replaced, since they know only the present salt.
            if survey.salts().len() > 1
                && journal
                    .read(pack)
                    .await?
                    .ok()
                    .and_then(|stored| session.codec.open_pack(stored, &[]))
                    .is_none()
            {
                continue;
            }
            for copy in journal.heal(pack).await? {
                session.replica.add_pack(&copy.name, &copy.etag)?;
            }
        }
        Ok(())
    }
}

/// A version document can travel in a pack, and binds this client as it does in CouchDB.
fn judge_versions(docs: &[LocalDoc]) -> Result<(), Refusal> {
    for doc in docs.iter().filter(|doc| doc.id.as_str() == DocId::VERSION && !doc.tombstone) {
        if let Entry::Other(fields) = &doc.body {
            codec::judge_version(fields)?;
        }
    }
    Ok(())
}
