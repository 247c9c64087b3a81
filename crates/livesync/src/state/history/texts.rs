//! The content of notes. Each version is first saved whole, as a merge base. Once no merge is likely to need it, it
//! is kept as its difference from the version that replaced it.

use std::collections::{HashMap, HashSet, VecDeque};

use datastructure::DocId;
use local_store::StoreError;
use reconciler::ContentKey;
use replicator::StorageError;

use super::Change;
use super::delta::Delta;
use crate::state::{State, blob, ids, read_blob};

const DELTAS: &str = "delta/";
const DELTA_BATCH: usize = 200;
const RECENT_TEXTS: usize = 4;
const RECENT_BYTES: usize = 1 << 20;

/// The last few texts that were rebuilt. A log reads each version after the one that it is rebuilt from.
pub(in crate::state) type RecentTexts = VecDeque<(ContentKey, Vec<u8>)>;

impl State {
    pub(in crate::state) fn has_text(&self, key: ContentKey) -> Result<bool, StorageError> {
        Ok(self.ledger.get(&whole_id(key))?.is_some() || self.history.get(&delta_id(key))?.is_some())
    }

    pub(in crate::state) fn text(&self, key: ContentKey) -> Result<Option<Vec<u8>>, StorageError> {
        let (mut deltas, mut next) = (Vec::new(), key);
        let source = loop {
            let recent = self.recent_texts.lock().iter().find(|(known, _)| *known == next).cloned();
            if let Some(text) = read_blob(&self.ledger, &whole_id(next))?.or(recent.map(|(_, text)| text)) {
                break text;
            }
            let Some(body) = read_blob(&self.history, &delta_id(next))? else { return Ok(None) };
            let delta = decode(&body)?;
            next = delta.source;
            deltas.push(delta);
        };
        let text = deltas.iter().rev().try_fold(source, |source, delta| delta.apply(&source));
        if let Some(text) = text.as_ref().filter(|text| !deltas.is_empty() && text.len() <= RECENT_BYTES) {
            let mut recent = self.recent_texts.lock();
            recent.truncate(RECENT_TEXTS - 1);
            recent.push_front((key, text.clone()));
        }
        Ok(text)
    }

    pub(in crate::state) fn save_texts(&self, texts: &[(ContentKey, Vec<u8>)]) -> Result<(), StorageError> {
        Ok(self
            .ledger
            .put(&texts.iter().map(|(key, body)| blob(whole_id(*key), body)).collect::<Vec<_>>())?)
    }

    /// Forgets content that has turned out to be wrong, and the versions that are rebuilt from it.
    pub(crate) fn forget_base(&self, key: ContentKey) -> Result<(), StorageError> {
        self.recent_texts.lock().clear();
        let mut wholes = self.wholes()?;
        wholes.remove(&key);
        let mut sources = self.delta_sources()?;
        sources.remove(&key);
        self.keep_deltas(&rebuildable(sources, &wholes))?;
        Ok(self.ledger.purge(&[whole_id(key)])?)
    }

    /// Keeps only the texts that are `wanted` whole or that `changes` name, the latter as deltas where it can.
    pub(super) fn prune_texts(
        &self,
        changes: &[Change],
        wanted: HashSet<ContentKey>,
    ) -> Result<(), StorageError> {
        let (mut named, mut successors) = (Vec::new(), HashMap::new());
        for Change { number, before, after, .. } in changes {
            let [before, after] = [before, after].map(|shown| shown.as_ref()?.content);
            named.extend(before.into_iter().chain(after));
            successors.extend(before.zip(after).map(|(before, after)| (before, (*number, after))));
        }
        let mut replaced: Vec<_> = successors.into_iter().filter(|(key, _)| !wanted.contains(key)).collect();
        replaced.sort_by_key(|(_, (number, _))| *number);

        // A delta's source is whole when the delta is made, so deltas never form a circle.
        let mut wholes = self.wholes()?;
        for batch in replaced.chunks(DELTA_BATCH) {
            let mut docs = Vec::new();
            for &(key, (_, successor)) in batch {
                if key != successor
                    && wholes.contains(&key)
                    && wholes.contains(&successor)
                    && let Some(text) = self.intact(&self.ledger, &whole_id(key))?
                    && let Some(source) = self.intact(&self.ledger, &whole_id(successor))?
                {
                    docs.push(blob(
                        delta_id(key),
                        postcard::to_stdvec(&Delta::new(&text, successor, &source))?,
                    ));
                    wholes.remove(&key);
                }
            }
            let mut earlier: Vec<_> = docs.iter().map(|doc| doc.id.clone()).collect();
            earlier.retain(|id| !matches!(self.history.get(id), Ok(None)));
            self.history.purge(&earlier)?;
            self.history.put(&docs)?;
        }

        let (mut sources, mut needed) = (rebuildable(self.delta_sources()?, &wholes), HashSet::new());
        for key in named.into_iter().chain(wanted) {
            let mut next = Some(key);
            while let Some(key) = next.filter(|key| needed.insert(*key)) {
                next = sources.get(&key).copied();
            }
        }
        sources.retain(|key, _| needed.contains(key));
        self.keep_deltas(&sources)?;
        let kept: HashSet<_> = wholes.intersection(&needed).copied().map(whole_id).collect();
        self.recent_texts.lock().clear();
        let mut unwanted = ids(&self.ledger)?;
        unwanted.retain(|id| !kept.contains(id));
        Ok(self.ledger.purge(&unwanted)?)
    }

    fn wholes(&self) -> Result<HashSet<ContentKey>, StorageError> {
        Ok(ids(&self.ledger)?.iter().filter_map(|id| id.as_str().parse().ok()).collect())
    }

    /// For each text that has a delta, the text that it is rebuilt from.
    fn delta_sources(&self) -> Result<HashMap<ContentKey, ContentKey>, StorageError> {
        let mut sources = HashMap::new();
        for id in self.history_ids(DELTAS)? {
            if let Some(body) = self.intact(&self.history, &id)? {
                sources.insert(id.as_str()[DELTAS.len()..].parse()?, decode(&body)?.source);
            }
        }
        Ok(sources)
    }

    fn keep_deltas(&self, kept: &HashMap<ContentKey, ContentKey>) -> Result<(), StorageError> {
        let mut unwanted = self.history_ids(DELTAS)?;
        unwanted.retain(|id| !id.as_str()[DELTAS.len()..].parse().is_ok_and(|key| kept.contains_key(&key)));
        Ok(self.history.purge(&unwanted)?)
    }
}

/// Those of `sources` that are not whole themselves, and that lead to a text that is.
fn rebuildable(
    sources: HashMap<ContentKey, ContentKey>,
    wholes: &HashSet<ContentKey>,
) -> HashMap<ContentKey, ContentKey> {
    let mut dependents: HashMap<_, Vec<_>> = HashMap::new();
    for (key, source) in sources.into_iter().filter(|(key, _)| !wholes.contains(key)) {
        dependents.entry(source).or_default().push(key);
    }
    let (mut found, mut next) = (HashMap::new(), Vec::from_iter(wholes.iter().copied()));
    while let Some(source) = next.pop() {
        for key in dependents.remove(&source).unwrap_or_default() {
            found.insert(key, source);
            next.push(key);
        }
    }
    found
}

fn decode(body: &[u8]) -> Result<Delta, StoreError> {
    postcard::from_bytes(body).map_err(|_| StoreError::Damaged("a delta is malformed"))
}

fn whole_id(key: ContentKey) -> DocId {
    DocId::new(key.to_string())
}

fn delta_id(key: ContentKey) -> DocId {
    DocId::new(format!("{DELTAS}{key}"))
}
