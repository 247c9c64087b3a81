//! Revision trees for tests, from a short notation.

use std::collections::HashMap;

use datastructure::{ChunkId, ContentKind, Entry, History, Metadata, Rev, RevTree};

use super::digest::hash_of;
use super::link::{Link, Tag};

pub struct TestTree {
    pub tree: RevTree<Entry>,
    histories: HashMap<String, History>,
}

impl TestTree {
    /// Revisions are separated by `;`, and each one's content is its name.
    ///
    /// | Notation | Meaning |
    /// |---|---|
    /// | `a` | a root |
    /// | `b<a` | a child of `a` |
    /// | `m<a+b`, `m<a-b` | a child of `a` that merges or discards `b` |
    /// | `b<a=` | a child with the content of `a` |
    /// | `d<a~` | a deletion |
    /// | `t<a!` | a tombstone |
    /// | `k@1500` | a revision of that generation, whose ancestors are forgotten |
    pub fn parse(text: &str) -> Self {
        let mut this = Self { tree: RevTree::default(), histories: HashMap::new() };
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, parents) = entry.split_once('<').unwrap_or((entry, ""));
            let parents = parents.trim_end_matches(['=', '~', '!']);
            let (first, link) = match (parents.split_once('+'), parents.split_once('-')) {
                (Some((first, second)), _) => (first, Link::Merged(Tag::of_rev(this.rev(second)))),
                (_, Some((first, second))) => (first, Link::Discarded(Tag::of_rev(this.rev(second)))),
                _ => (parents, Link::Plain),
            };
            let (name, history) = match name.split_once('@') {
                Some((name, generation)) => (name, format!("{generation}-f").parse::<Rev>().unwrap().into()),
                None => (name, link.revision(this.histories.get(first), hash_of([name]))),
            };
            let content = if entry.ends_with(['=', '~', '!']) { first } else { name };
            let file = Metadata { deleted: entry.ends_with('~'), ..file(content) };
            this.tree.insert(&history, entry.ends_with('!'), Some(Entry::File(file)));
            this.histories.insert(name.to_owned(), history);
        }
        this
    }

    pub fn rev(&self, name: &str) -> &Rev {
        self.histories[name].rev()
    }

    pub fn find(&self, name: &str) -> Option<&Rev> {
        self.histories.get(name).map(History::rev)
    }

    pub fn name_of(&self, rev: &Rev) -> &str {
        self.histories.iter().find(|(_, history)| history.rev() == rev).map_or("?", |(name, _)| name)
    }
}

/// The metadata of a note with this content.
pub fn file(content: &str) -> Metadata {
    Metadata {
        path: "n.md".to_owned(),
        kind: ContentKind::Text,
        children: vec![ChunkId::new(format!("h:{content}"))],
        size: content.len() as u64,
        mtime: 2_000,
        ..Metadata::default()
    }
}
