use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits;

/// A revision id. The order is CouchDB's: by generation, then by hash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Rev {
    generation: u64,
    hash: Box<str>,
}

/// The error for a malformed revision id or ancestry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "not a revision: expected a generation, a hyphen and a hash, as in 3-917fa2381192822767f010b95b45325b"
)]
pub struct InvalidRev;

impl Rev {
    /// Its distance from the root, which is generation 1.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The part after the hyphen.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// CouchDB sorts only hashes of 32 lower-case hex digits consistently.
    fn from_digest(generation: u64, digest: [u8; 16]) -> Self {
        Self { generation, hash: format!("{:032x}", u128::from_be_bytes(digest)).into() }
    }
}

impl FromStr for Rev {
    type Err = InvalidRev;

    fn from_str(text: &str) -> Result<Self, InvalidRev> {
        let (generation, hash) = text.split_once('-').ok_or(InvalidRev)?;
        match generation.parse() {
            Ok(generation @ 1..) if !hash.is_empty() => Ok(Self { generation, hash: hash.into() }),
            _ => Err(InvalidRev),
        }
    }
}

impl TryFrom<String> for Rev {
    type Error = InvalidRev;

    fn try_from(text: String) -> Result<Self, InvalidRev> {
        text.parse()
    }
}

impl fmt::Display for Rev {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.generation, self.hash)
    }
}

impl Serialize for Rev {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A revision and as many of its ancestors as are known. It serialises as CouchDB's `_revisions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Revisions", into = "Revisions")]
pub struct History {
    rev: Rev,
    /// Hashes, the parent's first.
    ancestors: Vec<Box<str>>,
}

impl History {
    /// A first revision.
    pub fn root(digest: [u8; 16]) -> Self {
        Rev::from_digest(1, digest).into()
    }

    /// A revision that follows this one.
    pub fn child(&self, digest: [u8; 16]) -> Self {
        Self::new(Rev::from_digest(self.rev.generation.saturating_add(1), digest), self.revs())
    }

    /// A child of `parent`, or else a first revision.
    pub fn after(parent: Option<&Self>, digest: [u8; 16]) -> Self {
        parent.map_or_else(|| Self::root(digest), |parent| parent.child(digest))
    }

    pub(crate) fn new(rev: Rev, ancestors: impl Iterator<Item = Rev>) -> Self {
        Self { rev, ancestors: ancestors.map(|rev| rev.hash).take(limits::REVISIONS - 1).collect() }
    }

    /// The newest revision.
    pub fn rev(&self) -> &Rev {
        &self.rev
    }

    /// The revision, then its ancestors.
    pub fn revs(&self) -> impl Iterator<Item = Rev> + '_ {
        let hashes = std::iter::once(&self.rev.hash).chain(&self.ancestors);
        (1..=self.rev.generation)
            .rev()
            .zip(hashes)
            .map(|(generation, hash)| Rev { generation, hash: hash.clone() })
    }

    /// The generation of the oldest known ancestor. It is 1 unless earlier ones were forgotten.
    pub fn oldest_generation(&self) -> u64 {
        self.rev.generation.saturating_sub(self.ancestors.len() as u64)
    }

    /// The same revision, with at most this many ancestors.
    pub fn truncated(&self, ancestors: usize) -> Self {
        Self { rev: self.rev.clone(), ancestors: self.ancestors.iter().take(ancestors).cloned().collect() }
    }

    /// Whether any ancestor is known.
    pub(crate) fn has_ancestors(&self) -> bool {
        !self.ancestors.is_empty()
    }
}

impl From<Rev> for History {
    /// A revision whose ancestors are unknown.
    fn from(rev: Rev) -> Self {
        Self { rev, ancestors: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
struct Revisions {
    start: u64,
    ids: Vec<Box<str>>,
}

impl TryFrom<Revisions> for History {
    type Error = InvalidRev;

    fn try_from(Revisions { start, mut ids }: Revisions) -> Result<Self, InvalidRev> {
        if ids.is_empty() || ids.len() as u64 > start || ids.iter().any(|hash| hash.is_empty()) {
            return Err(InvalidRev);
        }
        ids.truncate(limits::REVISIONS);
        Ok(Self { rev: Rev { generation: start, hash: ids.remove(0) }, ancestors: ids })
    }
}

impl From<History> for Revisions {
    fn from(History { rev, mut ancestors }: History) -> Self {
        ancestors.insert(0, rev.hash);
        Self { start: rev.generation, ids: ancestors }
    }
}
