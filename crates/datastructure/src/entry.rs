use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{ChunkId, Fields, Namespace, Node, PathError, VaultPath};

/// The decoded body of a replicated document. Its `Debug` form shows no content.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A file in any namespace.
    File(Metadata),
    /// A piece of content.
    Chunk(Chunk),
    /// Any other body, unchanged: a control or design document, a Chunk Pack, an unknown type, or the empty body of a
    /// bare tombstone.
    Other(Fields),
    /// A revision that could not be decoded, with the reason.
    Unreadable(String),
}

impl Entry {
    /// The metadata, if this is a file.
    pub fn as_file(&self) -> Option<&Metadata> {
        match self {
            Self::File(metadata) => Some(metadata),
            _ => None,
        }
    }
}

impl Node<Entry> {
    /// The metadata, if this revision's body is held and is a file.
    pub fn file(&self) -> Option<&Metadata> {
        self.body.as_ref()?.as_file()
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(metadata) => metadata.fmt(f),
            Self::Chunk(chunk) => chunk.fmt(f),
            Self::Other(fields) => f.debug_tuple("Other").field(&Vec::from_iter(fields.keys())).finish(),
            Self::Unreadable(cause) => f.debug_tuple("Unreadable").field(cause).finish(),
        }
    }
}

/// One version of a file. It serialises to the fields of the clear wire form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    /// The path in its original spelling, with its namespace prefix. It is untrusted: see [`Self::vault_path`].
    pub path: String,
    /// How the content is encoded in the chunks.
    #[serde(rename = "type")]
    pub kind: ContentKind,
    /// The chunks, in order. Repeats are allowed.
    pub children: Vec<ChunkId>,
    /// Bytes of content. Some old writers left it 0.
    #[serde(deserialize_with = "whole_size")]
    pub size: u64,
    /// Modification time in Unix milliseconds.
    #[serde(deserialize_with = "whole_number")]
    pub mtime: i64,
    /// Creation time in Unix milliseconds, or 0.
    #[serde(deserialize_with = "whole_number")]
    pub ctime: i64,
    /// A logical deletion: the file is gone, but the revision is live and can take part in a conflict.
    #[serde(skip_serializing_if = "std::ops::Not::not", deserialize_with = "null_as_default")]
    pub deleted: bool,
    /// Pieces that old writers kept here in place of chunk documents.
    #[serde(deserialize_with = "null_as_default")]
    pub eden: BTreeMap<ChunkId, EdenPiece>,
    /// Fields that this crate does not interpret, a legacy document's `data` among them.
    #[serde(flatten)]
    pub unknown: Fields,
}

impl Metadata {
    /// The feature that this file belongs to.
    pub fn namespace(&self) -> Namespace {
        Namespace::split(&self.path).0
    }

    /// The path without its prefix, unchecked.
    pub fn bare_path(&self) -> &str {
        Namespace::split(&self.path).1
    }

    /// The path without its prefix, checked so that it cannot lead out of a vault.
    pub fn vault_path(&self) -> Result<VaultPath, PathError> {
        VaultPath::new(self.bare_path())
    }

    /// The children that need a chunk document, because Eden does not hold them.
    pub fn chunks(&self) -> impl Iterator<Item = &ChunkId> {
        self.children.iter().filter(|id| !self.eden.contains_key(*id))
    }
}

impl fmt::Debug for Metadata {
    /// A legacy document has its content among the unknown fields, so only their names are shown.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, kind, children, size, mtime, ctime, deleted, eden, unknown } = self;
        f.debug_struct("Metadata")
            .field("path", path)
            .field("kind", kind)
            .field("children", children)
            .field("size", size)
            .field("mtime", mtime)
            .field("ctime", ctime)
            .field("deleted", deleted)
            .field("eden", eden)
            .field("unknown", &Vec::from_iter(unknown.keys()))
            .finish()
    }
}

/// The `type` of a file's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContentKind {
    /// Each piece is literal text.
    #[serde(rename = "plain")]
    Text,
    /// Each piece is Base64, and is decoded separately.
    #[serde(rename = "newnote")]
    Binary,
    /// The content is in the document's own `data`. No current client writes this form.
    #[default]
    #[serde(rename = "notes")]
    Legacy,
}

/// One piece of content. Its `Debug` form shows only the length.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// Text, or Base64 for a binary file.
    pub data: String,
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Chunk({} bytes)", self.data.len())
    }
}

/// A piece inside a file's metadata. Its `Debug` form shows only the length.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdenPiece {
    /// As [`Chunk::data`].
    pub data: String,
    /// How many revisions it has survived.
    #[serde(default, deserialize_with = "whole_number")]
    pub epoch: i64,
}

impl fmt::Debug for EdenPiece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EdenPiece({} bytes)", self.data.len())
    }
}

/// JavaScript clients may write a fraction here, or null in place of NaN.
pub(crate) fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    Ok(null_as_default::<D, f64>(deserializer)? as i64)
}

fn whole_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(whole_number(deserializer)?.try_into().unwrap_or(0))
}

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
