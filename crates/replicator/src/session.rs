//! Pulling and publishing, in decoded documents. What differs between remotes is behind [`Connection`].

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use chunk_delivery::Activity;
use chunk_delivery::ports::RemoteSource;
use codec::{Codec, DecodeError, Piece};
use datastructure::{
    ChunkId, DocId, Document, Entry, Family, FetchMethod, Fields, History, LocalDoc, Rev, Seq,
};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::ports::{Presence, Rejection, Replica, Wanted};
use crate::task::{blocking, overlapped};
use crate::{Chunks, ControlDocs, Device, Error, Flaw, Lookup, Member, RemoteError, StorageError, rollback};

const PUBLISH_DOCS: usize = 700;

/// One kind of remote's part in a [`Session`].
#[async_trait]
pub trait Connection: Send + Sync {
    /// Checks that the remote is the database that `member` joined and may be used so, and updates its membership.
    async fn handshake(&self, member: &Member, access: Access, now_ms: i64) -> Result<ControlDocs, Error>;

    /// Runs beside the handshake when a pull is to follow, and may send the pull's first request.
    async fn prepare_pull(&self, _: &Member) -> Result<(), Error> {
        Ok(())
    }

    /// Copies the whole database into an emptied replica, and leaves its checkpoint where a pull goes on.
    async fn copy(&self, session: &Session, copy: &FullCopy<'_>) -> Result<(), Error>;

    /// Hands [`Session::receive`] whatever is new since the replica's checkpoint, and moves that on.
    async fn pull(&self, session: &Session) -> Result<Pulled, Error>;

    /// Copies all metadata that the remote lists, whatever the checkpoint says. Not every remote has such a list.
    async fn pull_by_listing(&self, _: &Session) -> Result<(), Error> {
        Ok(())
    }

    /// Repeats the handshake's checks before a publication, unless they were made a moment ago.
    async fn check_again(&self, _: &Session) -> Result<(), Error> {
        Ok(())
    }

    /// Makes revisions durable on the remote, except those that it returns as rejected.
    async fn store(&self, session: &Session, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error>;

    /// Whether [`Self::store`] puts what it has stored into the replica itself. It may then hold chunks back until it
    /// stores metadata, or until [`Self::send_held`].
    fn fills_the_replica(&self) -> bool {
        false
    }

    /// Makes the chunks durable that [`Self::store`] has held back.
    async fn send_held(&self, _: &Session) -> Result<(), Error> {
        Ok(())
    }

    /// Where a remote without a [`Lookup`] gets the chunks that the replica has let go.
    fn chunk_source(&self, _: &Arc<Member>) -> Option<Arc<dyn RemoteSource>> {
        None
    }

    /// The objects that its pulls could not read.
    fn flaws(&self) -> Vec<Flaw> {
        Vec::new()
    }

    /// Whether [`Self::pull_by_listing`] has shown that a remote without a [`Lookup`] lacks a chunk or a revision.
    fn lacks(&self, _: &DocId, _: Option<&Rev>) -> bool {
        false
    }

    /// Ends a round.
    async fn close(&self, _: &Session) -> Result<(), Error> {
        Ok(())
    }

    /// `None` for a remote that cannot be asked by id. The replica then holds all that is known of it.
    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        None
    }
}

/// What a [`Session`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It writes nothing to the remote, and the lock does not concern it.
    Read,
    /// It may publish.
    Write,
}

/// The first copy of a database, which can be resumed.
pub struct FullCopy<'a> {
    /// Fast Fetch, or an ordinary pull.
    pub method: FetchMethod,
    /// The position last given to `save`, or the start.
    pub from: Seq,
    /// The remote's control documents.
    pub control: &'a ControlDocs,
    /// The documents of files that this device has or had. They matter even if they are only tombstones now.
    pub known: Vec<DocId>,
    /// Makes a position durable, with all that the replica has stored before it. It blocks.
    pub save: Arc<dyn Fn(Seq) -> Result<(), StorageError> + Send + Sync>,
    /// Is told how many documents have been copied, and an estimate of all.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// A pull whose checkpoint is still to be recorded, with [`Session::commit`].
#[derive(Default)]
#[must_use]
pub struct Pulled {
    pub(crate) checkpoint: Option<Seq>,
    /// Hashes, since a garbage collection can end half a million chunks.
    dead_chunks: HashSet<u64>,
}

impl Pulled {
    /// Whether any chunk was seen to die. If a file still needs one, revive it before committing.
    pub fn saw_dead_chunks(&self) -> bool {
        !self.dead_chunks.is_empty()
    }

    /// Whether this chunk was seen to die. It may have been revived since.
    pub fn saw_dead(&self, id: &ChunkId) -> bool {
        self.dead_chunks.contains(&xxh3_64(id.as_str().as_bytes()))
    }

    pub(crate) fn note_dead(&mut self, id: &DocId) {
        self.dead_chunks.insert(xxh3_64(id.as_str().as_bytes()));
    }
}

/// An admitted connection. Clones share it.
#[derive(Clone)]
pub struct Session {
    /// The local database.
    pub replica: Arc<dyn Replica>,
    /// Names, splits and encrypts as this database does.
    pub codec: Arc<Codec>,
    /// Reads chunks from the replica or the remote.
    pub chunks: Chunks,
    /// What it may do.
    pub access: Access,
    /// The control documents as the handshake found them.
    pub control: Arc<ControlDocs>,
    /// Whether every chunk passes through the replica, so that reading one says nothing about the remote.
    pub all_chunks: bool,
    /// Whether the replica of a bucket keeps its large chunks too.
    pub(crate) keeps_attachments: bool,
    pub(crate) device: Arc<Device>,
    pub(crate) activity: Activity,
    /// The revisions that the server could not read.
    pub(crate) damaged: Arc<Mutex<HashSet<(DocId, Rev)>>>,
    pub(crate) connection: Arc<dyn Connection>,
}

/// Reading.
impl Session {
    /// The same session, but one that reads every chunk from the server and keeps none.
    pub fn server_only(&self) -> Self {
        Self { chunks: self.chunks.server_only(self.connection.clone()), ..self.clone() }
    }

    /// See [`Connection::copy`].
    pub async fn copy(&self, copy: &FullCopy<'_>) -> Result<(), Error> {
        let _finite = self.activity.finite_replication();
        self.connection.copy(self, copy).await
    }

    /// Catches up with the remote, as one finite replication. A revision that cannot be decoded is stored as
    /// [`Entry::Unreadable`].
    pub async fn pull(&self) -> Result<Pulled, Error> {
        let _finite = self.activity.finite_replication();
        self.connection.pull(self).await
    }

    /// Records a pull's checkpoint.
    pub fn commit(&self, pulled: Pulled) -> Result<(), Error> {
        Ok(pulled.checkpoint.map_or(Ok(()), |seq| self.replica.set_checkpoint(&seq))?)
    }

    /// See [`Connection::pull_by_listing`].
    pub async fn pull_by_listing(&self) -> Result<(), Error> {
        let _finite = self.activity.finite_replication();
        self.connection.pull_by_listing(self).await
    }

    /// Copies the leaves of one document, ahead of the checkpoint.
    pub async fn pull_document(&self, id: DocId) -> Result<(), Error> {
        match self.connection.lookup() {
            Some(_) => self.pull_leaves(vec![id]).await,
            None => self.commit(self.pull().await?),
        }
    }

    /// Copies whichever of these older revisions the remote can still supply.
    pub async fn pull_revisions(&self, revisions: Vec<(DocId, Rev)>) -> Result<(), Error> {
        let wanted = revisions.into_iter().map(|(id, rev)| (id, Wanted::Revision(rev))).collect();
        let Some(lookup) = self.connection.lookup() else { return Ok(()) };
        self.each_batch(lookup.read(wanted, self.codec.clone()), Self::store).await
    }

    pub(crate) async fn pull_leaves(&self, ids: Vec<DocId>) -> Result<(), Error> {
        self.each_batch(self.leaves(ids)?, Self::receive).await
    }

    /// The remote's own leaves of these documents, in batches. The replica does not change.
    pub fn leaves(
        &self,
        ids: Vec<DocId>,
    ) -> Result<BoxStream<'static, Result<Vec<LocalDoc>, RemoteError>>, Error> {
        if let Some(lookup) = self.connection.lookup() {
            return Ok(
                lookup.read(ids.into_iter().map(|id| (id, Wanted::Leaves)).collect(), self.codec.clone())
            );
        }
        let mut docs = Vec::new();
        for id in ids {
            let tree = self.replica.tree(&id)?;
            let held = tree.leaves().into_iter().filter(|leaf| !self.connection.lacks(&id, Some(&leaf.rev)));
            docs.extend(held.filter_map(|leaf| {
                let (history, body) = (tree.history(&leaf.rev), leaf.body.clone()?);
                Some(Document { id: id.clone(), history, tombstone: leaf.tombstone, body })
            }));
        }
        Ok(stream::iter([Ok(docs)]).boxed())
    }

    /// The remote by id, for work that cannot do without.
    pub fn lookup(&self) -> Result<Arc<dyn Lookup>, Error> {
        self.connection.lookup().ok_or(Error::NeedsServer)
    }

    /// What the remote holds under each of any number of ids, in order.
    pub async fn lookup_all(&self, ids: &[DocId]) -> Result<Vec<Presence>, Error> {
        if let Some(lookup) = self.connection.lookup() {
            return Ok(lookup.presence(ids).await?);
        }
        let presence = |id| match self.replica.winner(id)? {
            Some((rev, _)) if self.connection.lacks(id, Some(&rev)) => Ok(Presence::Absent),
            Some((rev, is_tombstone)) => Ok(if is_tombstone { Presence::Dead(rev) } else { Presence::Live }),
            None => Ok(Presence::Absent),
        };
        ids.iter().map(presence).collect()
    }

    /// Those of `ids` that are dead or absent on the remote.
    pub async fn missing_chunks(
        &self,
        ids: impl IntoIterator<Item = ChunkId>,
    ) -> Result<HashSet<ChunkId>, Error> {
        let ids: Vec<DocId> = ids.into_iter().map(DocId::from).collect();
        let presences = self.lookup_all(&ids).await?;
        let missing = ids.into_iter().zip(presences).filter(|(_, presence)| *presence != Presence::Live);
        Ok(missing.map(|(id, _)| id.into()).collect())
    }

    /// See [`Connection::flaws`].
    pub fn flaws(&self) -> Vec<Flaw> {
        self.connection.flaws()
    }

    /// Whether the server has answered this session that its copy of a revision is damaged.
    pub fn is_damaged_on_server(&self, id: &DocId, rev: &Rev) -> bool {
        self.damaged.lock().contains(&(id.clone(), rev.clone()))
    }

    /// Lets a device that only reads notice a server that is restored from an older copy. Call it after a fetch.
    pub async fn choose_witnesses(&self) -> Result<(), Error> {
        let Some(replica) = self.connection.lookup().map(|_| self.replica.clone()) else { return Ok(()) };
        Ok(blocking(move || rollback::choose_witnesses(&*replica)).await?)
    }

    /// Stores documents that have arrived, each with all its leaves. It blocks.
    pub fn receive(&self, leaves: Vec<LocalDoc>) -> Result<(), StorageError> {
        self.end_forgotten_leaves(&leaves)?;
        self.store(leaves)
    }

    pub(crate) fn store(&self, docs: Vec<LocalDoc>) -> Result<(), StorageError> {
        let damage = Entry::Unreadable(DecodeError::DamagedOnServer.to_string());
        let damaged = docs.iter().filter(|doc| doc.body == damage);
        self.damaged.lock().extend(damaged.map(|doc| (doc.id.clone(), doc.rev().clone())));
        self.replica.put(&docs)?;
        self.chunks.announce(&docs);
        Ok(())
    }

    async fn each_batch(
        &self,
        mut batches: BoxStream<'_, Result<Vec<LocalDoc>, RemoteError>>,
        take: fn(&Self, Vec<LocalDoc>) -> Result<(), StorageError>,
    ) -> Result<(), Error> {
        while let Some(docs) = batches.try_next().await? {
            let session = self.clone();
            blocking(move || take(&session, docs)).await?;
        }
        Ok(())
    }

    /// A revision carries only its latest ancestors. After a long absence they no longer reach back to the leaf that
    /// the replica has, which would then look like a conflict. It is none if the server does not have it as a leaf.
    fn end_forgotten_leaves(&self, leaves: &[LocalDoc]) -> Result<(), StorageError> {
        for leaf in leaves.iter().filter(|leaf| leaf.id.family() != Family::Chunk) {
            let oldest = leaf.history.oldest_generation();
            if oldest == 1 {
                continue;
            }
            let tree = self.replica.tree(&leaf.id)?;
            let siblings = || leaves.iter().filter(|other| other.id == leaf.id);
            let is_listed =
                |rev: &Rev| siblings().any(|other| other.history.revs().any(|known| known == *rev));
            let mut forgotten = tree.live_leaves();
            forgotten.retain(|own| own.rev.generation() < oldest && !is_listed(&own.rev));
            let tombstones = forgotten.into_iter().filter_map(|own| {
                let history = forgotten_leaf_tombstone(&tree.history(&own.rev));
                Some(Document { id: leaf.id.clone(), history, tombstone: true, body: own.body.clone()? })
            });
            self.replica.put(&tombstones.collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

/// Writing: chunks are pushed first, and then the metadata that names them is published.
impl Session {
    /// Makes each piece live on the remote, except those returned as rejected.
    ///
    /// It asks the remote every time: a chunk that was pushed once may have been collected since, and pushing its
    /// first revision again would leave it dead without an error.
    pub async fn push_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        let ids: Vec<DocId> = pieces.iter().map(|piece| piece.id.clone().into()).collect();
        let presences = self.lookup_all(&ids).await?;
        self.push(pieces.into_iter().zip(presences)).await
    }

    /// As [`Self::push_chunks`] without asking first, where [`Self::began_without_chunks`] holds. Pull afterwards, to
    /// learn of any that were collected meanwhile.
    pub async fn push_new_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        self.push(pieces.into_iter().map(|piece| (piece, Presence::Absent))).await
    }

    /// Whether the handshake found nothing but control documents.
    pub fn began_without_chunks(&self) -> bool {
        let info = &self.control.info;
        info.tombstones == 0 && info.documents <= if info.is_bucket { 0 } else { 2 }
    }

    /// Stores revisions on the remote in no order, then in the replica. The chunks that they name must be live already.
    pub async fn publish(&self, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        self.connection.check_again(self).await?;
        let session = self.clone();
        let writes = stream::iter(docs).chunks(PUBLISH_DOCS).map(move |batch| {
            let session = session.clone();
            async move { session.write(batch, true).await }
        });
        overlapped(writes).try_concat().await
    }

    /// Gives each of these leaves of chunks a bare tombstone.
    pub async fn end_chunks(&self, leaves: &[(ChunkId, History)]) -> Result<Vec<Rejection>, Error> {
        self.connection.check_again(self).await?;
        let tombstone = |(id, leaf): &(ChunkId, History)| Document {
            id: id.clone().into(),
            history: successor(leaf, "ended"),
            tombstone: true,
            body: Entry::Other(Fields::new()),
        };
        self.write(leaves.iter().map(tombstone).collect(), self.all_chunks).await
    }

    /// As [`Self::push_chunks`], but it also overwrites each live leaf that does not hold the piece.
    pub async fn repair_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        let leaves =
            self.leaves(pieces.iter().map(|piece| piece.id.clone().into()).collect())?.try_concat().await?;
        let corrections = leaves.into_iter().filter(|leaf| !leaf.tombstone).filter_map(|leaf| {
            let body = Entry::Chunk(
                pieces.iter().find(|piece| piece.id.as_str() == leaf.id.as_str())?.chunk.clone(),
            );
            (body != leaf.body).then(|| Document { history: successor(&leaf.history, "live"), body, ..leaf })
        });
        let rejected = self.write(corrections.collect(), self.all_chunks).await?;
        let rejected = [rejected, self.push_chunks(pieces).await?].concat();
        self.send_held().await.map(|()| rejected)
    }

    /// A bucket holds pushed chunks back for the metadata that follows. Call this where none does.
    pub async fn send_held(&self) -> Result<(), Error> {
        self.connection.send_held(self).await
    }

    /// Ends a round, and makes the replica durable.
    pub async fn close(&self) -> Result<(), Error> {
        self.send_held().await?;
        self.connection.close(self).await?;
        self.flush().await
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        let replica = self.replica.clone();
        Ok(blocking(move || replica.flush()).await?)
    }

    async fn push(&self, pieces: impl Iterator<Item = (Piece, Presence)>) -> Result<Vec<Rejection>, Error> {
        let docs = pieces.filter_map(|(Piece { id, chunk }, presence)| {
            let history = match presence {
                Presence::Live => return None,
                Presence::Absent => self.codec.chunk_history(&id, &chunk),
                Presence::Dead(tombstone) => successor(&tombstone.into(), "live"),
            };
            Some(Document { id: id.into(), history, tombstone: false, body: Entry::Chunk(chunk) })
        });
        self.write(docs.collect(), self.all_chunks).await
    }

    async fn write(&self, docs: Vec<LocalDoc>, to_replica_too: bool) -> Result<Vec<Rejection>, Error> {
        if docs.is_empty() {
            return Ok(Vec::new());
        }
        if self.access == Access::Read {
            return Err(RemoteError::Denied("this session is read-only".to_owned()).into());
        }
        let _bounded = self.activity.bounded();
        let copies = (to_replica_too && !self.connection.fills_the_replica()).then(|| docs.clone());
        let rejections = self.connection.store(self, docs).await?;
        if let Some(mut copies) = copies {
            let rejected: HashSet<_> = rejections.iter().map(|rejection| &rejection.id).collect();
            copies.retain(|doc| !rejected.contains(&doc.id));
            let replica = self.replica.clone();
            blocking(move || replica.put(&copies)).await?;
        }
        Ok(rejections)
    }
}

/// The tombstone that a replica gives its leaf when the server has gone on so far that no ancestry reaches back to it.
pub fn forgotten_leaf_tombstone(leaf: &History) -> History {
    successor(leaf, "forgotten")
}

/// The revision after `leaf`. Two devices that make the same change to it arrive at the same one.
fn successor(leaf: &History, change: &str) -> History {
    leaf.child(xxh3_128(format!("{change} {}", leaf.rev()).as_bytes()).to_be_bytes())
}
