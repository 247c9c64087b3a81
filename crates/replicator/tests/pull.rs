//! What a pull asks of its collaborators, and in which order.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::Activity;
use datastructure::{Chunk, ChunkId, DocId, Entry, Fields, LocalDoc, RemoteDoc, Rev, RevTree, Seq};
use mockall::{Sequence, mock};
use parking_lot::Mutex;
use replicator::ports::*;
use replicator::{Couch, Device, Membership, Peer, PeerOptions, RemoteError, StorageError};
use serde_json::{Value, json};
use streaming_fetch::PageStyle;
use streaming_fetch::ports::ChangesFeed;

mock! {
    Server {}
    #[async_trait]
    impl CouchDb for Server {
        fn url(&self) -> &str;
        async fn changes(&self, since: &Seq, limit: usize, wait: Option<Duration>) -> Result<Changes, RemoteError>;
        async fn list<'a, 'b, 'c>(&'a self, start: &'b str, end: Option<&'c str>, limit: usize) -> Result<Vec<(DocId, Rev)>, RemoteError>;
        async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError>;
        async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError>;
        fn feed(&self) -> &dyn ChangesFeed;
        async fn page_style(&self) -> PageStyle;
    }
    #[async_trait]
    impl Central for Server {
        async fn info(&self) -> Result<DatabaseInfo, RemoteError>;
        async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError>;
        async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError>;
        async fn store(&self, docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError>;
        async fn is_admin(&self) -> Result<bool, RemoteError>;
        async fn create(&self) -> Result<bool, RemoteError>;
        async fn delete(&self) -> Result<(), RemoteError>;
        async fn security(&self) -> Result<Value, RemoteError>;
        async fn set_security(&self, security: &Value) -> Result<(), RemoteError>;
        async fn compact(&self) -> Result<(), RemoteError>;
    }
}

mock! {
    Local {}
    impl Replica for Local {
        fn put(&self, docs: &[LocalDoc]) -> Result<(), StorageError>;
        fn unknown(&self, id: &DocId, revs: Vec<Rev>) -> Result<Vec<Rev>, StorageError>;
        fn tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError>;
        fn winner(&self, id: &DocId) -> Result<Option<(Rev, bool)>, StorageError>;
        fn entry(&self, id: &DocId, rev: &Rev) -> Result<Option<Entry>, StorageError>;
        fn chunk(&self, id: &ChunkId) -> Result<Option<Chunk>, StorageError>;
        fn changed_since(&self, mark: u64) -> Result<(Vec<DocId>, u64), StorageError>;
        fn checkpoint(&self) -> Result<Seq, StorageError>;
        fn set_checkpoint(&self, seq: &Seq) -> Result<(), StorageError>;
        fn packs(&self) -> Result<std::collections::BTreeMap<String, String>, StorageError>;
        fn add_pack(&self, name: &str, note: &str) -> Result<(), StorageError>;
        fn add_spare_bytes(&self, bytes: u64) -> Result<(), StorageError>;
        fn membership(&self) -> Result<Option<Membership>, StorageError>;
        fn set_membership(&self, membership: &Membership) -> Result<(), StorageError>;
        fn flush(&self) -> Result<(), StorageError>;
    }
}

/// The metadata comes first, as it can on a database with several shards.
const FEED: [&str; 3] = ["note.md", "h:one", "h:two"];

/// At each request for bodies: how many it names, and how many finite activities are held.
type Requests = Arc<Mutex<Vec<(usize, usize)>>>;

/// A full replica's peer, whose server sends at most `most` documents at once.
fn peer(mut local: MockLocal, most: usize) -> (Peer, Requests) {
    let (mut server, requests, activity) =
        (MockServer::new(), Requests::default(), Arc::new(Mutex::new(Activity::default())));
    let rows =
        FEED.map(|id| Change { id: DocId::new(id), leaves: vec!["1-a".parse().unwrap()], deleted: false });
    let page = Changes { rows: rows.into(), last_seq: Seq::new("3-end"), has_more: false };
    server.expect_changes().once().return_once(|_, _, _| Ok(page));
    let (seen, watched) = (requests.clone(), activity.clone());
    server.expect_fetch().returning(move |wanted, _| {
        seen.lock().push((wanted.len(), watched.lock().finite_count()));
        if wanted.len() > most {
            Err(RemoteError::TooLarge)
        } else {
            Ok(wanted.iter().map(|(id, _)| document(id)).collect())
        }
    });

    let membership = Membership::new(Default::default(), Default::default(), None);
    local.expect_membership().returning(move || Ok(Some(membership.clone())));
    let witnesses = [(DocId::new("note.md"), "1-a".parse().unwrap())];
    local.expect_set_membership().withf(move |new| new.witnesses == witnesses).returning(|_| Ok(()));
    local.expect_checkpoint().returning(|| Ok(Seq::start()));
    local.expect_unknown().returning(|_, revs| Ok(revs));
    local.expect_tree().returning(|id| {
        let mut tree = RevTree::default();
        tree.insert(&document(id).history, false, None);
        Ok(tree)
    });
    let device = Device { node: "node".into(), name: "name".into(), vault: "vault".into() };
    let options =
        PeerOptions { device, secrets: Default::default(), all_chunks: true, accepts_unencrypted: false };
    let peer = Peer::new(Arc::new(Couch(Arc::new(server))), Arc::new(local), options);
    *activity.lock() = peer.activity().clone();
    (peer, requests)
}

fn document(id: &DocId) -> RemoteDoc {
    let doc = match id.as_str() {
        "note.md" => {
            json!({ "_id": id, "_rev": "1-a", "type": "plain", "path": id, "children": FEED[1..], "size": 2 })
        }
        _ => json!({ "_id": id, "_rev": "1-a", "type": "leaf", "data": "x" }),
    };
    serde_json::from_str(&doc.to_string()).unwrap()
}

fn are_chunks(docs: &[LocalDoc]) -> bool {
    docs.iter().all(|doc| matches!(doc.body, Entry::Chunk(_)))
}

#[tokio::test]
async fn pull_is_one_finite_activity_across_its_fallback_to_smaller_batches() {
    let mut local = MockLocal::new();
    local.expect_put().times(3).returning(|_| Ok(()));
    local.expect_set_checkpoint().once().returning(|_| Ok(()));
    let (peer, requests) = peer(local, 1);
    let session = peer.reader().unwrap();

    // A gap in the activity would make a waiting reader give up on a chunk that is yet to come.
    let mut pull = std::pin::pin!(session.pull());
    let watched = std::future::poll_fn(|context| {
        let poll = pull.as_mut().poll(context);
        assert_eq!(peer.activity().finite_count(), usize::from(poll.is_pending()));
        poll
    });
    session.commit(watched.await.unwrap()).unwrap();
    assert_eq!(*requests.lock(), [(2, 1), (1, 1), (1, 1), (1, 1)]);
}

#[tokio::test]
async fn chunks_are_stored_before_metadata_and_the_checkpoint_comes_last() {
    let (mut local, mut order) = (MockLocal::new(), Sequence::new());
    local.expect_put().withf(are_chunks).times(2).in_sequence(&mut order).returning(|_| Ok(()));
    let is_the_note = |docs: &[LocalDoc]| matches!(docs, [LocalDoc { body: Entry::File(_), .. }]);
    local.expect_put().withf(is_the_note).once().in_sequence(&mut order).returning(|_| Ok(()));
    let is_the_end = |seq: &Seq| seq.as_since() == "3-end";
    local.expect_set_checkpoint().withf(is_the_end).once().in_sequence(&mut order).returning(|_| Ok(()));
    let session = peer(local, 1).0.reader().unwrap();
    session.commit(session.pull().await.unwrap()).unwrap();
}

#[tokio::test]
async fn failure_to_store_chunks_holds_back_metadata_and_checkpoint() {
    let mut local = MockLocal::new();
    local.expect_put().withf(are_chunks).once().returning(|_| Err(std::io::Error::other("full").into()));
    local.expect_set_checkpoint().never();
    let (peer, requests) = peer(local, 2);
    assert!(peer.reader().unwrap().pull().await.is_err());
    assert_eq!((requests.lock().len(), peer.activity().finite_count()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn listed_revision_that_does_not_arrive_holds_back_the_checkpoint() {
    let mut local = MockLocal::new();
    local.expect_put().returning(|_| Ok(()));
    local.expect_tree().returning(|_| Ok(RevTree::default()));
    local.expect_set_checkpoint().never();
    let pulled = peer(local, 2).0.reader().unwrap().pull().await;
    assert!(
        matches!(pulled, Err(replicator::Error::Remote(RemoteError::Lagging(id))) if id.as_str() == FEED[0])
    );
}

#[tokio::test(start_paused = true)]
async fn listed_revision_that_comes_late_is_asked_for_again() {
    let (mut local, mut arrived) = (MockLocal::new(), RevTree::default());
    arrived.insert(&"1-a".parse::<Rev>().unwrap().into(), false, None);
    local.expect_put().returning(|_| Ok(()));
    local.expect_tree().once().returning(|_| Ok(RevTree::default()));
    local.expect_tree().once().return_once(|_| Ok(arrived));
    local.expect_set_checkpoint().once().returning(|_| Ok(()));
    let (peer, requests) = peer(local, 2);
    drop(peer.reader().unwrap().pull().await.unwrap());
    assert_eq!(requests.lock().iter().map(|(ids, _)| *ids).collect::<Vec<_>>(), [2, 1, 1]);
}
