use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datastructure::{DocId, RemoteDoc, Seq};
use serde_json::json;
use streaming_fetch::ports::Listing;
use streaming_fetch::*;

use crate::script::*;

/// Live documents in byte order. One that is not among them comes back as a tombstone.
struct Database(&'static [&'static str]);

const DATABASE: Database = Database(&["_design/x", "a", "b", "h:chunk", "z"]);
const AFTER_B: &str = r#"listing ["target","b"]"#;

#[async_trait]
impl Listing for Database {
    async fn ids(&self, start: &str, end: Option<&str>, _: usize) -> Result<Vec<DocId>, Failure> {
        let ids = self.0.iter().filter(|id| **id >= start && end.is_none_or(|end| **id < end));
        Ok(ids.map(|id| DocId::new(*id)).collect())
    }

    async fn leaves(&self, ids: &[DocId]) -> Result<Vec<RemoteDoc>, Failure> {
        let leaf =
            |id: &DocId| json!({ "_id": id, "_rev": "1-a", "_deleted": !self.0.contains(&id.as_str()) });
        Ok(ids.iter().map(|id| serde_json::from_value(leaf(id)).expect("a document")).collect())
    }
}

fn in_pairs() -> Options {
    Options { batch_docs: 2, ..Options::default() }
}

/// Gives the feed's start, and each report of progress.
async fn list(script: Script, from: &str) -> Result<(String, Vec<(u64, u64)>), Failure> {
    let (ports, reports) = (Arc::new(script.ports), Mutex::new(Vec::new()));
    let fetch =
        StreamingFetch { feed: &*ports, decoder: ports.clone(), writer: &*ports, options: script.options };
    let report =
        |progress: &Progress| reports.lock().expect("no panic").push((progress.rows, progress.total));
    let start =
        fetch.list(&DATABASE, Seq::new(from), vec![DocId::new("gone"), DocId::new("a")], report).await?;
    Ok((start.as_since().to_owned(), reports.into_inner().expect("no panic")))
}

#[tokio::test]
async fn listing_skips_chunks_checkpoints_each_batch_and_ends_where_the_feed_stood_before_it() {
    let script = Script::new(in_pairs()).stores(&["a", "b"], AFTER_B).writes(&["gone", "z"]);
    let script = script.checkpoints(r#"listing ["target","z"]"#).checkpoints("target");
    assert_eq!(list(script, "0").await.expect("success"), ("target".to_owned(), vec![(2, 4), (4, 4)]));
}

#[tokio::test]
async fn listing_resumes_after_its_last_batch_with_the_same_start_of_the_feed() {
    let script = Script { options: in_pairs(), ..Script::default() };
    let script = script.stores(&["gone", "z"], r#"listing ["target","z"]"#).checkpoints("target");
    assert_eq!(list(script, AFTER_B).await.expect("success"), ("target".to_owned(), vec![(2, 2)]));
    assert_eq!(list(Script::default(), "7-x").await.expect("success"), ("7-x".to_owned(), vec![]));
}

#[tokio::test]
async fn failed_batch_of_a_listing_leaves_the_checkpoint_and_never_reaches_the_server_as_a_sequence() {
    let script =
        Script::new(in_pairs()).stores(&["a", "b"], AFTER_B).writes_with(&["gone", "z"], Err("full".into()));
    assert_eq!(list(script, "0").await.expect_err("a failure").stage, Stage::Storage);
    assert_eq!(feed_start(Seq::new(AFTER_B)).as_since(), "0");
}
