//! The content that two branches started from, and their merge on it.

use std::collections::HashMap;
use std::sync::Arc;

use datastructure::{DocId, Entry, Metadata, Node, Rev, RevTree};
use replicator::Session;
use replicator::task::blocking;

use crate::content::Reader;
use crate::model::*;

/// The most content that is read to put one base together.
const MOST_BYTES: u64 = 4 * MERGEABLE_BYTES;

/// What two branches started from.
pub enum Base {
    /// Nothing: each side created the file.
    Absent,
    /// One revision, which may be a deletion.
    Revision(Arc<Metadata>),
    /// The merge of several.
    Merged(Vec<u8>),
    /// It is no longer available. An older base would hide an edit that undid an earlier one, so none is used.
    Unknown,
}

impl Base {
    /// Whether there was no file when the branches parted.
    pub fn is_no_file(&self) -> bool {
        matches!(self, Self::Absent) || matches!(self, Self::Revision(file) if file.deleted)
    }
}

type Sides = [Arc<Metadata>; 2];
/// Documents, each with its revisions.
pub(crate) type Documents = [(DocId, RevTree<Entry>)];

/// A file's history, with the means to read it.
pub(crate) struct Branches<'a> {
    session: &'a Session,
    reader: &'a Reader,
    /// Several, if the file has been moved.
    documents: &'a Documents,
    pub(super) ancestry: Ancestry<'a>,
}

impl<'a> Branches<'a> {
    pub fn new(session: &'a Session, reader: &'a Reader, documents: &'a Documents) -> Self {
        let trees: Vec<_> = documents.iter().map(|(_, tree)| tree).collect();
        Self { session, reader, documents, ancestry: Ancestry::of_content(&trees) }
    }

    /// The base for merging two leaves.
    pub(super) async fn base(mut self, one: &'a Rev, other: &'a Rev) -> Result<Base> {
        self.find_undeclared_merges(one, other).await?;
        self.find_undeclared_merges(other, one).await?;
        self.declared_base(one, other).await
    }

    /// Whether `heir` holds every change that `rev` has made since the two parted.
    pub async fn holds(&self, heir: &'a Rev, rev: &'a Rev) -> Result<bool> {
        let files = self.files(&[heir, rev]).await?;
        let Some([ours, theirs]) = files.as_deref() else { return Ok(false) };
        if ContentKey::of(ours) == ContentKey::of(theirs) {
            return Ok(true);
        }
        let base = self.declared_base(heir, rev).await?;
        let contents = read_sides(self.reader, base, [ours.clone(), theirs.clone()]).await?;
        let Some([base, heir, rev]) = contents else { return Ok(false) };
        let path = ours.path.clone();
        // Official peers merge by line, and by other rules than ours.
        let holds = move || {
            has_changed_lines(&heir, &base, &rev)
                || merge::merge(&path, &base, &heir, &rev).is_ok_and(|all| all == heir)
        };
        Ok(blocking(holds).await)
    }

    /// Official peers do not record a merge's second parent. They store the merge on the winner, and give the other
    /// side a tombstone. This finds the ancestors of `one` that they have merged into `other` or discarded for it.
    async fn find_undeclared_merges(&mut self, one: &'a Rev, other: &'a Rev) -> Result<()> {
        let is_foreign = |rev: &Rev| Link::of(rev).is_none();
        let tombstones = self.nodes().filter(|node| node.tombstone && is_foreign(&node.rev));
        let ended: Revs = tombstones.filter_map(|node| node.parent.as_ref()).collect();
        // The tombstone may still be on its way, if `other` itself is the merge.
        let former_winner = self.ancestry.parents(other).first().copied().filter(|_| is_foreign(other));
        let unshared = &self.ancestry.before([one]) - &self.ancestry.ancestors([other]);
        let is_suspect =
            |rev: &&Rev| ended.contains(rev) || former_winner.is_some_and(|winner| winner > *rev);
        let suspects: Vec<_> = unshared.into_iter().rev().filter(is_suspect).take(BASE_DEPTH).collect();

        // Oldest first, so that each is compared with what is already known to be shared.
        for rev in suspects.into_iter().rev() {
            let heir = match ended.contains(rev) {
                true => self.heir_of(rev, other).await?,
                false => self.holds(other, rev).await?.then_some(other),
            };
            if let Some(heir) = heir {
                self.ancestry.add_parent(heir, rev);
            }
        }
        Ok(())
    }

    /// The revision on the branch of `leaf` into which `ended` was merged, or for which it was discarded.
    async fn heir_of(&self, ended: &'a Rev, leaf: &'a Rev) -> Result<Option<&'a Rev>> {
        let (before, branch) = (self.ancestry.ancestors([ended]), self.ancestry.ancestors([leaf]));
        for candidate in
            (&branch - &before).into_iter().filter(|rev| *rev != leaf).take(BASE_DEPTH).chain([leaf])
        {
            if self.holds(candidate, ended).await? {
                return Ok(Some(candidate));
            }
        }
        // It was discarded, or its merge has been edited since. If no other branch is alive, this one replaced it.
        let leaves = self.documents.iter().flat_map(|(_, tree)| tree.live_leaves());
        let alive = self.ancestry.ancestors(leaves.map(|leaf| &leaf.rev).filter(|rev| !is_move(rev)));
        let is_only_branch = alive.into_iter().all(|rev| {
            before.contains(rev) || branch.contains(rev) || self.ancestry.ancestors([rev]).contains(ended)
        });
        Ok(is_only_branch.then_some(leaf))
    }

    async fn declared_base(&self, one: &'a Rev, other: &'a Rev) -> Result<Base> {
        let Some(steps) = self.ancestry.base(one, other) else { return Ok(Base::Unknown) };
        let (mut revs, mut merges) = (Vec::new(), vec![None; steps.len()]);
        for (step, merge) in steps.into_iter().zip(&mut merges) {
            match step {
                BaseStep::Read(rev) => revs.push(rev),
                BaseStep::Merge { base, sides } => *merge = Some((base, sides)),
            }
        }
        let Some(files) = self.files(&revs).await? else { return Ok(Base::Unknown) };
        let path = match &files[..] {
            [] => return Ok(Base::Absent),
            [file] => return Ok(Base::Revision(file.clone())),
            [file, ..] => file.path.clone(),
        };
        let Some(contents) = read_mergeable(self.reader, files).await? else { return Ok(Base::Unknown) };
        let merge_all = move || {
            let (mut contents, mut results) = (contents.into_iter(), Vec::<Vec<u8>>::new());
            for merge in merges {
                results.push(match merge {
                    None => contents.next()?,
                    Some((base, [ours, theirs])) => {
                        let base = base.map(|base| &results[base][..]);
                        merge_bytes(merge::merge_crossed, &path, base, [&results[ours], &results[theirs]])?
                    }
                });
            }
            results.pop()
        };
        Ok(blocking(merge_all).await.map_or(Base::Unknown, Base::Merged))
    }

    /// The metadata of each revision, unless one of them is neither here nor on the server.
    pub async fn files(&self, revs: &[&Rev]) -> Result<Option<Vec<Arc<Metadata>>>> {
        let home = |rev: &Rev| self.documents.iter().find(|(_, tree)| tree.get(rev).is_some());
        let mut missing = Vec::new();
        for rev in revs {
            let Some((id, tree)) = home(rev) else { return Ok(None) };
            missing.extend(self.file(id, tree, rev)?.is_none().then(|| (id.clone(), (*rev).clone())));
        }
        self.session.pull_revisions(missing).await?;
        revs.iter().map(|rev| home(rev).map_or(Ok(None), |(id, tree)| self.file(id, tree, rev))).collect()
    }

    fn file(&self, id: &DocId, tree: &RevTree<Entry>, rev: &Rev) -> Result<Option<Arc<Metadata>>> {
        // A tombstone repeats the body of the leaf that it ended, and outlasts compaction.
        let mut tombstones =
            tree.nodes().iter().filter(|node| node.tombstone && node.parent.as_ref() == Some(rev));
        let stored = stored_file(&*self.session.replica, id, rev)?;
        Ok(stored.or_else(|| tombstones.find_map(Node::file).cloned().map(Arc::new)))
    }

    fn nodes(&self) -> impl Iterator<Item = &'a Node<Entry>> + use<'a> {
        self.documents.iter().flat_map(|(_, tree)| tree.nodes())
    }
}

/// The merge of two versions of the file at `path`, if one preserves the meaning of both.
pub async fn merge_sides(reader: &Reader, path: &str, base: Base, sides: Sides) -> Result<Option<Merged>> {
    let [ours, theirs] = &sides;
    for (untouched, edited) in [(theirs, ours), (ours, theirs)] {
        let key = ContentKey::of(untouched);
        let is_unchanged =
            matches!(&base, Base::Revision(base) if !base.deleted && ContentKey::of(base) == key);
        let is_blank = base.is_no_file() && is_empty(untouched);
        if is_unchanged || is_blank || key == ContentKey::of(edited) {
            return Ok(Some(Merged::SameAs(edited.clone())));
        }
    }
    let three_way = if matches!(base, Base::Merged(_)) { merge::merge_crossed } else { merge::merge };
    let Some([base, ours, theirs]) = read_sides(reader, base, sides).await? else { return Ok(None) };
    let path = path.to_owned();
    let merged = blocking(move || merge_bytes(three_way, &path, Some(&base), [&ours, &theirs])).await;
    Ok(merged.map(Merged::Bytes))
}

/// The bytes of the base and of each side, if there is a base and all can be merged.
async fn read_sides(reader: &Reader, base: Base, sides: Sides) -> Result<Option<[Vec<u8>; 3]>> {
    let (mut files, mut contents) = (sides.to_vec(), Vec::new());
    match base {
        // A deletion still lists the content that it deleted, except for a hidden file.
        Base::Revision(file) if !(file.deleted && is_empty(&file)) => files.insert(0, file),
        Base::Merged(bytes) => contents.push(bytes),
        _ => return Ok(None),
    }
    contents.extend(read_mergeable(reader, files).await?.into_iter().flatten());
    Ok(contents.try_into().ok())
}

async fn read_mergeable(reader: &Reader, files: Vec<Arc<Metadata>>) -> Result<Option<Vec<Vec<u8>>>> {
    let is_too_much = !files.iter().all(|file| is_mergeable(file))
        || files.iter().map(|file| file.size).sum::<u64>() > MOST_BYTES;
    if is_too_much {
        return Ok(None);
    }
    Ok(reader.read(files).await?.into_iter().collect::<Result<_, _>>().ok())
}

/// Whether `edited` has added or removed lines of `base`, and `heir` has each of those additions and removals.
fn has_changed_lines(heir: &[u8], base: &[u8], edited: &[u8]) -> bool {
    let mut counts = HashMap::<_, [usize; 3]>::new();
    for (index, text) in [heir, base, edited].into_iter().enumerate() {
        for line in text.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            counts.entry(line).or_default()[index] += 1;
        }
    }
    counts.retain(|_, [_, base, edited]| base != edited);
    let is_held =
        |[heir, base, edited]: [usize; 3]| if edited > base { heir >= edited } else { heir <= edited };
    !counts.is_empty() && counts.into_values().all(is_held)
}

/// Some old writers left the size 0, and stored the content in the document itself.
fn is_empty(file: &Metadata) -> bool {
    file.size == 0 && file.children.is_empty() && codec::inline_pieces(file).into_iter().all(str::is_empty)
}

type ThreeWay = fn(&str, &[u8], &[u8], &[u8]) -> Result<Vec<u8>, merge::Declined>;

fn merge_bytes(three_way: ThreeWay, path: &str, base: Option<&[u8]>, sides: [&[u8]; 2]) -> Option<Vec<u8>> {
    let [ours, theirs] = sides;
    match base {
        _ if ours == theirs => Some(ours.to_vec()),
        Some(base) => three_way(path, base, ours, theirs).ok(),
        None => (ours.is_empty() || theirs.is_empty()).then(|| sides.concat()),
    }
}
