//! Links between revisions that the tree cannot record, such as a merge's second parent, written into revision ids.
//!
//! A merge has two parents, and a revision tree records one. Bodies do not travel with a revision's ancestry and are
//! compacted away, but ids travel and stay. Other peers treat an id as any 32 hex digits. Ours are:
//!
//! | Digits | Hold |
//! |---|---|
//! | 8 | a hash that tells the revision from its siblings |
//! | 5 | [`MARKER`] |
//! | 1 | the kind of [`Link`] |
//! | 9 | the [`Tag`] of a document, or else of the revision's content |
//! | 9 | the [`Tag`] of a revision, or more of the hash |

use datastructure::{DocId, History, Rev};
use xxhash_rust::xxh3::xxh3_64;

const MARKER: u128 = 0x11fe5;
const TAG_BITS: u32 = 36;
const TAG_MASK: u128 = (1 << TAG_BITS) - 1;

/// What one of our revision ids says beside its parent.
///
/// Its `Debug` form goes into the ids of merges, on which devices must agree, so these names must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Link {
    /// An ordinary revision, with no second parent.
    Plain,
    /// A merge, with this second parent.
    Merged(Tag),
    /// The revision that goes on after this side of a conflict was discarded.
    Discarded(Tag),
    /// The deletion that a move leaves at the old path. The file continues as `rev` of `document`.
    Moved { document: Tag, rev: Tag },
    /// That deletion again, after the concurrent edit `rev` was carried over to the moved file in `document`.
    Forwarded { document: Tag, rev: Tag },
    /// A revision at the new path that includes the changes of `rev`, made at the old path in `document`.
    Followed { document: Tag, rev: Tag },
    /// A different file that has taken the name of its parent. On a tombstone it means that a repair gave the
    /// branch up, so every version on that branch counts as discarded.
    Unrelated,
}

/// A short hash of a revision, of a document's id, or of content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(u64);

impl Tag {
    /// The destination of a move that could have gone to any of several documents.
    pub const UNKNOWN: Self = Self(0);

    /// The tag of a revision.
    pub fn of_rev(rev: &Rev) -> Self {
        Self::of(&rev.to_string())
    }

    /// The tag of a document.
    pub fn of_document(id: &DocId) -> Self {
        Self::of(id.as_str())
    }

    /// The tag of a revision's content, if its id carries one.
    pub fn of_content_in(rev: &Rev) -> Option<Self> {
        let names_content =
            matches!(Link::of(rev)?, Link::Plain | Link::Unrelated | Link::Merged(_) | Link::Discarded(_));
        let bits = u128::from_str_radix(rev.hash(), 16).ok().filter(|_| names_content)?;
        Some(Self((bits >> TAG_BITS & TAG_MASK) as u64))
    }

    /// Writes this content tag into a digest for [`Link::revision`], in the digits that a move uses for a document.
    pub fn written_into(self, digest: [u8; 16]) -> [u8; 16] {
        (u128::from_be_bytes(digest) & !(TAG_MASK << TAG_BITS) | u128::from(self.0) << TAG_BITS).to_be_bytes()
    }

    pub(crate) fn of(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()) >> (u64::BITS - TAG_BITS))
    }
}

impl Link {
    /// `None` for a revision that another client made.
    pub fn of(rev: &Rev) -> Option<Self> {
        let bits =
            u128::from_str_radix(rev.hash(), 16).ok().filter(|bits| bits >> 76 & 0xf_ffff == MARKER)?;
        let [document, rev] = [bits >> TAG_BITS, bits].map(|bits| Tag((bits & TAG_MASK) as u64));
        match bits >> 72 & 0xf {
            0 => Some(Self::Plain),
            1 => Some(Self::Merged(rev)),
            2 => Some(Self::Discarded(rev)),
            3 => Some(Self::Moved { document, rev }),
            4 => Some(Self::Forwarded { document, rev }),
            5 => Some(Self::Followed { document, rev }),
            6 => Some(Self::Unrelated),
            _ => None,
        }
    }

    /// A revision with this link, as a child of `parent` or as a root. `digest` tells it from its siblings.
    pub fn revision(self, parent: Option<&History>, digest: [u8; 16]) -> History {
        let (kind, document, rev) = match self {
            Self::Plain => (0, None, None),
            Self::Merged(rev) => (1, None, Some(rev)),
            Self::Discarded(rev) => (2, None, Some(rev)),
            Self::Moved { document, rev } => (3, Some(document), Some(rev)),
            Self::Forwarded { document, rev } => (4, Some(document), Some(rev)),
            Self::Followed { document, rev } => (5, Some(document), Some(rev)),
            Self::Unrelated => (6, None, None),
        };
        let hash = u128::from_be_bytes(digest);
        let field =
            |tag: Option<Tag>, shift| tag.map_or(hash >> shift & TAG_MASK, |tag| tag.0.into()) << shift;
        let bits = hash >> 96 << 96 | MARKER << 76 | kind << 72 | field(document, TAG_BITS) | field(rev, 0);
        History::after(parent, bits.to_be_bytes())
    }

    /// The document that a deleted file was moved to.
    pub fn destination(self) -> Option<Tag> {
        match self {
            Self::Moved { document, .. } | Self::Forwarded { document, .. } => Some(document),
            _ => None,
        }
    }
}

/// Whether a revision deletes a file that was moved.
pub(crate) fn is_move(rev: &Rev) -> bool {
    Link::of(rev).and_then(Link::destination).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These ids are in users' databases, so their meaning must never change.
    #[test]
    fn a_link_is_read_back_from_its_revision() {
        let (document, rev) = (Tag::of_document(&DocId::new("a.md")), Tag::of_rev(&"2-abc".parse().unwrap()));
        for (link, expected) in [
            (Link::Plain, "1-7777777711fe50777777777777777777"),
            (Link::Unrelated, "1-7777777711fe56777777777777777777"),
            (Link::Merged(rev), "1-7777777711fe51777777777d9b1ac924"),
            (Link::Discarded(rev), "1-7777777711fe52777777777d9b1ac924"),
            (Link::Moved { document, rev }, "1-7777777711fe53174860abbd9b1ac924"),
            (Link::Forwarded { document, rev }, "1-7777777711fe54174860abbd9b1ac924"),
            (Link::Followed { document, rev }, "1-7777777711fe55174860abbd9b1ac924"),
        ] {
            let history = link.revision(None, [0x77; 16]);
            assert_eq!((history.rev().to_string().as_str(), Link::of(history.rev())), (expected, Some(link)));
        }
    }

    #[test]
    fn another_clients_revision_has_no_link() {
        for rev in ["3-917fa2381192822767f010b95b45325b", "1-x", "1-0", "1-7777777711fe5f777777777777777777"]
        {
            assert_eq!(Link::of(&rev.parse().unwrap()), None);
        }
    }
}
