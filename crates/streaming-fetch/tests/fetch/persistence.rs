use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{DocId, LocalDoc, RemoteDoc, Seq};
use futures_util::stream;
use serde_json::json;
use streaming_fetch::ports::*;
use streaming_fetch::*;

use crate::script::*;

fn two_rows() -> Script {
    Script::with_page(2, body(continuous(&[row("a"), row("b")], "end")))
}

fn result(id: &str, outcome: Result<(), &str>) -> WriteResult {
    WriteResult { id: DocId::new(id), outcome: outcome.map_err(Into::into) }
}

fn revision(id: &str, start: u64, ids: &[&str]) -> RemoteDoc {
    serde_json::from_value(json!({"_id": id, "_revisions": {"start": start, "ids": ids}}))
        .expect("a document")
}

fn listing(id: &str, revs: &[&str], body_rev: &str) -> String {
    let changes: Vec<_> = revs.iter().map(|rev| json!({"rev": rev})).collect();
    json!({"seq": null, "id": id, "changes": changes, "doc": {"_id": id, "_rev": body_rev}}).to_string()
}

#[tokio::test]
async fn order_is_decrypt_persist_inspect_checkpoint() {
    let mut script = two_rows();
    script.ports.expect_decode().times(2).in_sequence(&mut script.order).returning(decode);
    let script = script.writes_with(&["a", "b"], Ok(vec![result("a", Ok(())), result("b", Ok(()))]));
    script.checkpoints("at-b").ends_at("end").succeeds(2, "end").await;
}

#[tokio::test]
async fn parsing_failure_prevents_checkpoint_and_completion() {
    let other_body = row("a").replace(r#""_id":"a""#, r#""_id":"b""#);
    for bad in
        ["{not json", r#"{"seq":"1"}"#, r#"{"id":"a","changes":[]}"#, r#"{"last_seq":null}"#, &other_body]
    {
        let script = Script::with_page(2, body(continuous(&[bad.into(), row("b")], "end")));
        script.fails(Stage::Protocol, false).await;
    }
}

#[tokio::test]
async fn decryption_failure_names_the_document_and_prevents_checkpoint() {
    let mut script = two_rows();
    script.ports.expect_decode().once().return_once(|_| Err(std::fmt::Error.into()));
    let failure = script.fails(Stage::Decryption, false).await;
    assert_eq!(failure.document, Some(DocId::new("a")));
    assert!(failure.to_string().ends_with(r#""a""#));
    assert!(failure.source.unwrap().is::<std::fmt::Error>());
}

#[tokio::test]
async fn partly_failed_batch_leaves_checkpoint_unchanged() {
    let results = Ok(vec![result("a", Ok(())), result("b", Err("disk full"))]);
    let failure = two_rows().decodes().writes_with(&["a", "b"], results).fails(Stage::Storage, false).await;
    assert_eq!(failure.document, Some(DocId::new("b")));
}

#[tokio::test]
async fn terminator_cannot_advance_the_checkpoint_before_its_batch_is_durable() {
    two_rows().decodes().writes_with(&["a", "b"], Err("disk full".into())).fails(Stage::Storage, false).await;
}

#[tokio::test]
async fn failed_checkpoint_is_a_storage_failure() {
    let mut script = two_rows().decodes().writes(&["a", "b"]);
    script.ports.expect_checkpoint().once().return_once(|_| Err("disk full".into()));
    script.fails(Stage::Storage, false).await;
}

#[tokio::test]
async fn row_without_a_write_flushes_earlier_documents_before_advancing() {
    let script = Script::with_page(2, body(continuous(&[row("a"), row("_design/x")], "end")));
    script.stores(&["a"], "at-_design/x").ends_at("end").succeeds(2, "end").await;
}

#[tokio::test]
async fn batches_end_at_either_limit() {
    for (batch_docs, batch_bytes) in [(2, usize::MAX), (usize::MAX, row("a").len() + 1)] {
        let mut script = Script::with_page(3, body(continuous(&["a", "b", "c"].map(row), "end")));
        script.options = Options { batch_docs, batch_bytes, ..script.options };
        script.stores(&["a", "b"], "at-b").stores(&["c"], "at-c").ends_at("end").succeeds(3, "end").await;
    }
}

#[tokio::test]
async fn pipelining_never_lets_a_checkpoint_pass_a_failed_row() {
    let mut script = Script::with_page(4, body(continuous(&["a", "b", "c", "d"].map(row), "end")));
    script.options.batch_docs = 1;
    script.ports.expect_decode().withf(|doc| doc.id.as_str() == "b").return_once(|_| Err("wrong key".into()));
    script.stores(&["a"], "at-a").fails(Stage::Decryption, false).await;
}

#[tokio::test]
async fn every_leaf_is_stored_with_its_ancestry() {
    let rows = [
        listing("new", &["1-a"], "1-a"),
        listing("edited", &["2-b"], "2-b"),
        listing("forked", &["1-b", "1-a"], "1-b"),
        listing("moved-on", &["1-a"], "2-b"),
    ];
    let mut script = Script::with_page(4, body(continuous(&rows, "end"))).decodes();
    script.ports.expect_revisions().once().in_sequence(&mut script.order).return_once(|wanted| {
        let wanted: Vec<_> = wanted.iter().map(|(id, rev)| format!("{id} {rev}")).collect();
        assert_eq!(wanted, ["edited 2-b", "forked 1-b", "forked 1-a", "moved-on 1-a"]);
        let (edited, moved_on) = (revision("edited", 2, &["b", "a"]), revision("moved-on", 2, &["b", "a"]));
        Ok(vec![edited, revision("forked", 1, &["b"]), revision("forked", 1, &["a"]), moved_on])
    });
    script.ports.expect_write().once().in_sequence(&mut script.order).return_once(|docs| {
        assert_eq!(Vec::from_iter(docs.iter().map(|doc| doc.history.revs().count())), [1, 2, 1, 1, 2]);
        Ok(Vec::new())
    });
    script.ends_at("end").succeeds(4, "end").await;
}

#[tokio::test]
async fn listed_leaf_that_is_not_sent_holds_the_checkpoint() {
    let mut script = Script::with_page(1, body(continuous(&[listing("a", &["1-b", "1-a"], "1-b")], "end")));
    script.ports.expect_revisions().once().return_once(|_| Ok(vec![revision("a", 1, &["b"])]));
    script.fails(Stage::Transport, true).await;
}

struct StuckWriter;

#[async_trait]
impl BatchWriter for StuckWriter {
    async fn write(&self, _: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        std::future::pending().await
    }

    async fn checkpoint(&self, _: &Seq) -> Result<(), BoxError> {
        panic!("nothing is durable yet")
    }
}

#[tokio::test(start_paused = true)]
async fn reading_runs_a_few_batches_ahead_of_the_writer_and_a_drop_cancels_it() {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let endless =
        stream::repeat_with(move || Ok((row(&counter.fetch_add(1, SeqCst).to_string()) + "\n").into()));
    let ports = Arc::new(Script::with_page(10_000, Box::pin(endless)).decodes().ports);
    let options = Options { batch_docs: 10, ..Options::default() };
    let fetch = StreamingFetch { feed: &*ports, decoder: ports.clone(), writer: &StuckWriter, options };
    assert!(tokio::time::timeout(Duration::from_secs(1), fetch.run(Seq::start(), |_| {})).await.is_err());
    assert!((30..=70).contains(&read.load(SeqCst)), "{read:?}");
    assert_eq!(Arc::strong_count(&read), 1);
}
