//! What a revision says about itself beside its parent, written into its id.
//!
//! A merge has two parents, and a revision tree records one. Bodies do not travel with a revision's ancestry and are
//! compacted away, but ids travel and stay. Every peer treats an id as 32 random hex digits, so the second half of
//! ours is a [`Link`], masked with a hash of the first half.

use datastructure::{DocId, History, Rev};
use xxhash_rust::xxh3::xxh3_64;

const TAG_BITS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// An ordinary revision, with no second parent.
    Plain,
    /// It holds the changes of this revision too.
    Merged(Tag),
    /// It takes the place of this revision, whose changes were given up.
    Discarded(Tag),
    /// It deletes a file that was moved to this document.
    Moved(Tag),
}

/// A short hash of a revision or of a document's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Tag(u64);

impl Tag {
    /// The destination of a file that may have been moved to any of several places.
    pub(crate) const UNCLEAR: Self = Self(0);

    pub(crate) fn of_rev(rev: &Rev) -> Self {
        Self::of(&rev.to_string())
    }

    pub(crate) fn of_document(id: &DocId) -> Self {
        Self::of(id.as_str())
    }

    fn of(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()) >> (u64::BITS - TAG_BITS))
    }
}

impl Link {
    /// `None` for a revision that another client made.
    pub fn of(rev: &Rev) -> Option<Self> {
        let digest = u128::from_str_radix(rev.hash(), 16).ok()?;
        let bits = digest as u64 ^ mask((digest >> 64) as u64);
        let tag = Tag(bits & ((1 << TAG_BITS) - 1));
        match bits >> TAG_BITS {
            0 if bits == 0 => Some(Self::Plain),
            1 => Some(Self::Merged(tag)),
            2 => Some(Self::Discarded(tag)),
            3 => Some(Self::Moved(tag)),
            _ => None,
        }
    }

    /// A revision with this link, as a child of `parent` or as a root. `digest` tells it from its siblings.
    pub fn revision(self, parent: Option<&History>, digest: [u8; 16]) -> History {
        let bits = match self {
            Self::Plain => 0,
            Self::Merged(Tag(tag)) => 1 << TAG_BITS | tag,
            Self::Discarded(Tag(tag)) => 2 << TAG_BITS | tag,
            Self::Moved(Tag(tag)) => 3 << TAG_BITS | tag,
        };
        let first = (u128::from_be_bytes(digest) >> 64) as u64;
        History::after(parent, (u128::from(first) << 64 | u128::from(bits ^ mask(first))).to_be_bytes())
    }
}

fn mask(first_half: u64) -> u64 {
    xxh3_64(&first_half.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These ids are in users' databases, so their meaning must never change.
    #[test]
    fn a_link_is_read_back_from_its_revision() {
        let (rev, id) = (Tag::of_rev(&"2-abc".parse().unwrap()), Tag::of_document(&DocId::new("a.md")));
        for (link, expected) in [
            (Link::Plain, "1-PLAIN"),
            (Link::Merged(rev), "1-MERGED"),
            (Link::Discarded(rev), "1-DISCARDED"),
            (Link::Moved(id), "1-MOVED"),
        ] {
            let history = link.revision(None, [7; 16]);
            assert_eq!((history.rev().to_string().as_str(), Link::of(history.rev())), (expected, Some(link)));
        }
    }

    #[test]
    fn another_clients_revision_has_no_link() {
        for rev in
            ["3-917fa2381192822767f010b95b45325b", "1-x", "1-0", "1-917fa2381192822767f010b95b45325b00"]
        {
            assert_eq!(Link::of(&rev.parse().unwrap()), None);
        }
    }
}
