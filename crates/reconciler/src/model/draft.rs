//! Revisions that are yet to be published, and how they get their ids.

use std::sync::Arc;

use codec::Codec;
use datastructure::{Chunk, DocId, Document, Entry, History, LocalDoc, Metadata, VaultPath};

use super::digest::{ContentKey, hash_of};
use super::link::{Link, Tag};
use super::spelling::spelling_for;
use super::version::Version;

/// The revisions that end a conflict.
#[derive(Debug, Default)]
pub(crate) struct Settlement {
    /// What is published first. It includes a child of the side that stays, since another device might be
    /// discarding that side at the same moment.
    pub drafts: Vec<Draft>,
    /// The leaves that get a tombstone.
    pub discard: Vec<Version>,
}

/// A revision that comes from no file in the vault, such as a merge, a copy or the user's choice.
#[derive(Debug)]
pub(crate) struct Draft {
    pub id: DocId,
    pub parent: Option<History>,
    pub file: Metadata,
    /// New content, in place of the chunks that `file` lists.
    pub bytes: Option<Vec<u8>>,
    /// An id has room for one link, so each of these becomes a revision. Only the last has a body.
    pub links: Vec<Link>,
    /// Hashed into the id with the parent, links and content, to tell this draft from an otherwise equal one.
    pub salt: String,
}

/// The content of a merge.
pub(crate) enum Merged {
    /// That of one side, since the other changed nothing.
    SameAs(Arc<Metadata>),
    Bytes(Vec<u8>),
}

impl Draft {
    /// An ordinary revision. Devices that draft the same one give it the same id.
    pub fn new(id: &DocId, parent: Option<History>, file: Metadata) -> Self {
        Self { id: id.clone(), parent, file, bytes: None, links: vec![Link::Plain], salt: String::new() }
    }

    /// A child of `stays` with the same content, which records that the other sides were `discarded`.
    pub fn successor(id: &DocId, stays: &Version, discarded: &[Version]) -> Self {
        let links = discarded.iter().map(|version| Link::Discarded(Tag::of_rev(version.rev()))).collect();
        Self { links, ..Self::new(id, Some(stays.history.clone()), Metadata::clone(&stays.file)) }
    }

    /// The merge of `other` into `parent`, with the name and the time that `parent` has.
    pub fn merge(id: &DocId, parent: &Version, other: &Version, content: Merged) -> Self {
        let (like, bytes) = match content {
            Merged::SameAs(file) => (file, None),
            Merged::Bytes(bytes) => (parent.file.clone(), Some(bytes)),
        };
        let Metadata { path, mtime, .. } = Metadata::clone(&parent.file);
        let file = Metadata { path, mtime, ..Arc::unwrap_or_clone(like) };
        let links = vec![Link::Merged(Tag::of_rev(other.rev()))];
        Self { bytes, links, ..Self::new(id, Some(parent.history.clone()), file) }
    }

    /// A side of a conflict as a file of its own. Every device gives it the same name.
    pub fn conflict_copy(codec: &Codec, version: &Version) -> Option<Self> {
        let path = version.file.vault_path().ok()?;
        let name = path.as_str().rfind('/').map_or(0, |slash| slash + 1);
        let dot = path.as_str().rfind('.').filter(|dot| *dot > name).unwrap_or(path.as_str().len());
        let (stem, suffix) = path.as_str().split_at(dot);
        let tag: String = version.rev().hash().chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let path = VaultPath::new(&format!("{stem} (conflict {tag}){suffix}")).ok()?.prefixed();
        let (id, file) = (codec.doc_id(&path), Metadata { path, ..Metadata::clone(&version.file) });
        Some(Self { salt: version.rev().to_string(), ..Self::new(&id, None, file) })
    }

    /// The document to publish. `file` must list the chunks of the content by now.
    pub fn into_document(mut self, codec: &Codec) -> LocalDoc {
        self.file.path = spelling_for(codec, &self.id, self.file.path);
        let tag = content_tag(codec, &self.id, ContentKey::of(&self.file));
        let (content, mut history) = (ContentKey::of(&self.file).to_string(), self.parent.clone());
        for link in &self.links {
            let parent = history.as_ref().map(|parent| parent.rev().to_string()).unwrap_or_default();
            let digest = hash_of([self.id.as_str(), &parent, &format!("{link:?}"), &self.salt, &content]);
            history = Some(link.revision(history.as_ref(), tag.written_into(digest)));
        }
        let history = history.unwrap_or_else(|| Link::Plain.revision(None, hash_of([content.as_str()])));
        Document { id: self.id, history, tombstone: false, body: Entry::File(self.file) }
    }
}

impl From<Draft> for Settlement {
    fn from(draft: Draft) -> Self {
        Self { drafts: vec![draft], discard: Vec::new() }
    }
}

/// A revision for a change made in this vault. The `nonce` gives it an id that no other device or pass makes.
pub(crate) fn unique_revision(
    codec: &Codec,
    nonce: &str,
    id: &DocId,
    parent: Option<&History>,
    link: Link,
    mut file: Metadata,
) -> LocalDoc {
    file.path = spelling_for(codec, id, file.path);
    let digest = hash_of([&format!("{nonce} {:?}", parent.map(History::rev)), id.as_str()]);
    let history = link.revision(parent, content_tag(codec, id, ContentKey::of(&file)).written_into(digest));
    Document { id: id.clone(), history, tombstone: false, body: Entry::File(file) }
}

/// The tag by which a revision's id identifies its content, even after compaction. It is keyed like a chunk's id, so
/// under encryption the server learns only that two revisions of one file are equal.
pub(crate) fn content_tag(codec: &Codec, id: &DocId, key: ContentKey) -> Tag {
    Tag::of(codec.chunk_id(&Chunk { data: format!("{id} {key}") }).as_str())
}

/// Ends a leaf. Pass the leaf's whole `body`: a tombstone without one never reaches on-demand peers, and one with a
/// partial body stops their sync.
pub(crate) fn tombstone(id: &DocId, leaf: &History, body: Entry) -> LocalDoc {
    let digest = hash_of(["discard", id.as_str(), &leaf.rev().to_string()]);
    Document { id: id.clone(), history: Link::Plain.revision(Some(leaf), digest), tombstone: true, body }
}
