use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DocId, Entry, Fields, History, Rev};

/// One revision of a document.
#[derive(Clone, Debug, PartialEq)]
pub struct Document<B> {
    /// `_id`.
    pub id: DocId,
    /// `_rev` and `_revisions`.
    pub history: History,
    /// `_deleted`. A deleted *file* is not a tombstone: see [`Metadata::deleted`](crate::Metadata::deleted).
    pub tombstone: bool,
    /// All other fields.
    pub body: B,
}

/// A decoded revision, as a local database holds it.
pub type LocalDoc = Document<Entry>;

/// A revision as the server holds it. It reads and writes CouchDB's JSON.
pub type RemoteDoc = Document<RemoteBody>;

/// A body that only a codec can interpret. Its `Debug` form shows no content.
#[derive(Clone, Default, PartialEq)]
pub struct RemoteBody(pub Fields);

impl<B> Document<B> {
    /// `_rev`.
    pub fn rev(&self) -> &Rev {
        self.history.rev()
    }

    /// The same revision in another representation.
    pub fn try_map<C, E>(self, convert: impl FnOnce(&DocId, B) -> Result<C, E>) -> Result<Document<C>, E> {
        let body = convert(&self.id, self.body)?;
        Ok(Document { id: self.id, history: self.history, tombstone: self.tombstone, body })
    }
}

impl RemoteBody {
    /// Marks a damaged body. It cannot clash with a real field, since CouchDB reserves this kind of name.
    const DAMAGED: &str = "_damaged";

    /// A placeholder for a body that the server has reported as damaged.
    pub fn damaged() -> Self {
        Self(Fields::from_iter([(Self::DAMAGED.to_owned(), true.into())]))
    }

    /// Whether this is the placeholder from [`Self::damaged`].
    pub fn is_damaged(&self) -> bool {
        self.0.contains_key(Self::DAMAGED)
    }
}

impl std::fmt::Debug for RemoteBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Serialize for RemoteDoc {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("_id", &self.id)?;
        map.serialize_entry("_rev", self.rev())?;
        if self.history.has_ancestors() {
            map.serialize_entry("_revisions", &self.history)?;
        }
        if self.tombstone {
            map.serialize_entry("_deleted", &true)?;
        }
        self.body.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for RemoteDoc {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RemoteDocVisitor)
    }
}

struct RemoteDocVisitor;

impl<'de> Visitor<'de> for RemoteDocVisitor {
    type Value = RemoteDoc;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a CouchDB document")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RemoteDoc, A::Error> {
        let (mut id, mut rev, mut history, mut tombstone) = (None, None::<Rev>, None, false);
        let mut body = Fields::new();
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "_id" => id = Some(map.next_value()?),
                "_rev" => rev = Some(map.next_value()?),
                "_revisions" => history = Some(map.next_value()?),
                "_deleted" => tombstone = map.next_value()?,
                // These describe the revision tree, not this revision.
                "_conflicts" | "_deleted_conflicts" | "_revs_info" | "_local_seq" => {
                    map.next_value::<serde::de::IgnoredAny>()?;
                }
                _ => {
                    body.insert(key, map.next_value()?);
                }
            }
        }
        Ok(Document {
            id: id.ok_or_else(|| Error::missing_field("_id"))?,
            history: history.or(rev.map(History::from)).ok_or_else(|| Error::missing_field("_rev"))?,
            tombstone,
            body: RemoteBody(body),
        })
    }
}
