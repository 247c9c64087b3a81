//! Writing, reading, listing and compacting.

use std::io::Write;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{Running, chunk, ids, options};

#[tokio::test]
async fn values_come_back_as_they_were_sent_and_on_one_line() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let sent = "{\"z\":1.10,\"_rev\":\"1-a\",\"a\":\"\\u00e9\\ud83d\\ude00\",\"list\":[1,\r\n12345678901234567890123]}";
    assert_eq!(client.text("PUT", "/db/h%3A%2Ba?new_edits=false", sent).await.0, 201);
    let expected =
        r#"{"_id":"h:+a","_rev":"1-a","z":1.10,"a":"\u00e9\ud83d\ude00","list":[1,12345678901234567890123]}"#;
    assert_eq!(client.text("GET", "/db/h%3A%2Ba", "").await, (200, expected.into()));
}

#[tokio::test]
async fn a_document_that_strict_readers_could_not_parse_is_refused() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let deep = format!("{}1{}", "[".repeat(201), "]".repeat(201));
    let values: [&[u8]; 9] = [
        br#""\ud83d""#,
        br#"[{"\ude00":1}]"#,
        b"\"\xff\"",
        b"[\"\xff\"]",
        b"\"a\nb\"",
        b"01",
        b"NaN",
        b"1,",
        deep.as_bytes(),
    ];
    for value in values {
        let doc = [br#"{"_id":"a","value":"#, value, b"}"].concat();
        let bulk = [br#"{"docs":[{"_id":"b"},"#, &doc[..], b"]}"].concat();
        assert_eq!(client.text("PUT", "/db/a", doc).await.0, 400, "{}", value.escape_ascii());
        assert_eq!(client.text("POST", "/db/_bulk_docs", bulk).await.0, 400, "{}", value.escape_ascii());
    }
    assert_eq!(client.text("PUT", "/db/a", "{} {}").await.0, 400);
    assert_eq!(client.text("POST", "/db/_bulk_docs", r#"{"docs":[{}]} {}"#).await.0, 400);
    assert_eq!(client.get("/db").await["doc_count"], 0);
}

#[tokio::test]
async fn of_simultaneous_edits_of_one_revision_exactly_one_succeeds() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let rev = &client.call("PUT", "/db/a", json!({})).await.1["rev"];
    let edits = (0..12).map(|n| client.call("PUT", "/db/a", json!({ "_rev": rev, "n": n })));
    let mut statuses: Vec<_> =
        futures_util::future::join_all(edits).await.into_iter().map(|(status, _)| status).collect();
    statuses.sort();
    assert_eq!(statuses, [&[201][..], &[409; 11]].concat());
}

#[tokio::test]
async fn long_answers_list_everything_once() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let all: Vec<_> = (0..2_500).map(|n| format!("{n:04}")).collect();
    client.replicate(all.iter().map(|id| chunk(id, 100))).await;
    let post = async |path, body| client.call("POST", path, body).await.1;

    assert_eq!(ids(&client.get("/db/_all_docs?include_docs=true").await["rows"]), all);
    assert_eq!(ids(&client.get("/db/_changes?include_docs=true").await["results"]), all);
    assert_eq!(ids(&post("/db/_all_docs", json!({ "keys": all })).await["rows"]), all);
    let wanted: Value = all.iter().map(|id| json!({ "id": id })).collect();
    assert_eq!(ids(&post("/db/_bulk_get", json!({ "docs": wanted })).await["results"]), all);
    let offered: Value = all.iter().map(|id| (id, json!(["1-a", "2-b"]))).collect();
    assert!(post("/db/_revs_diff", offered).await.as_object().unwrap().keys().eq(&all));
    let last = chunk("2499", 100);
    assert_eq!(
        post("/db/_find", json!({ "selector": { "data": last["data"] } })).await["docs"],
        json!([last])
    );
}

#[tokio::test]
async fn a_request_too_large_for_memory_is_stored_whole_or_not_at_all() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let docs: Vec<_> = (0..9).map(|n| chunk(&format!("chunk-{n}"), 1 << 20)).collect();
    let spoilt =
        json!({ "docs": ([&docs[..], &[json!({ "_id": "no revision" })]].concat()), "new_edits": false });
    assert_eq!(client.call("POST", "/db/_bulk_docs", spoilt).await.0, 400);
    assert_eq!(client.get("/db").await["doc_count"], 0);

    client.replicate(docs.clone()).await;
    assert_eq!(client.get("/db").await["doc_count"], 9);
    assert!(client.get("/db/chunk-8").await == docs[8]);
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_body_may_be_gzip_and_must_be_json() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let body = r#"{"docs":[{"_id":"a"}]}"#;
    let cases = [
        ("content-encoding", "gzip", body.into(), 400),
        ("content-encoding", "deflate", body.into(), 415),
        ("content-type", "text/plain", body.into(), 415),
        ("content-encoding", "gzip", gzip(body), 201),
    ];
    for (name, value, body, status) in cases {
        assert_eq!(client.with(name, value).text("POST", "/db/_bulk_docs", body).await.0, status);
    }
    assert_eq!(client.status("/db/a").await, 200);
}

#[tokio::test]
async fn compaction_frees_replaced_bodies_and_keeps_every_leaf() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let child = |hash| json!({ "_id": "a", "_revisions": { "start": 2, "ids": [hash, "a"] }, "side": hash });
    client.replicate([chunk("a", 10_000), child("b"), child("c")]).await;
    assert_eq!(client.status("/db/a?rev=1-a").await, 200);

    assert_eq!(client.text("POST", "/db/_compact", "").await.0, 202);
    while client.get("/db").await["compact_running"] == true {}

    let sizes = &client.get("/db").await["sizes"];
    assert!(
        sizes["file"].as_u64().unwrap() < 400 && sizes["active"] == 24 && sizes["external"] == 24,
        "{sizes}"
    );
    assert_eq!(client.status("/db/a?rev=1-a").await, 404);
    assert_eq!(client.get("/db/a?rev=2-b").await["side"], "b");
}

#[tokio::test]
async fn a_checkpoint_is_not_stored_without_the_documents_beside_it() {
    let dir = tempdir().unwrap();
    let server = Running::with_database(options(dir.path())).await;
    let docs = json!({ "docs": [{ "_id": "_local/checkpoint" }, { "_id": "the-document" }] });
    assert_eq!(server.client.call("POST", "/db/_bulk_docs", docs).await.0, 201);
    server.stop().await;

    // A crash keeps a prefix of the log.
    let log = std::fs::read(dir.path().join("store/000001.log")).unwrap();
    let place = |id: &str| log.windows(id.len()).position(|bytes| bytes == id.as_bytes()).unwrap();
    assert!(place("the-document") < place("_local/checkpoint"));
}

#[tokio::test]
async fn the_rest_of_couchdb_is_refused_by_name() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let cases = [
        ("POST", "/_replicate", json!({}), "POST /_replicate"),
        ("PUT", "/_node/_local/_config/cors/origins", json!("*"), "PUT /_node"),
        ("POST", "/db/_purge", json!({}), "POST /db/_purge"),
        ("GET", "/db/_design/a/_view/b", Value::Null, "_view"),
        ("GET", "/db/_changes?filter=a/b", Value::Null, "filter"),
        ("GET", "/db/_all_docs?descending=true", Value::Null, "descending"),
        ("PUT", "/db/a", json!({ "_attachments": { "a": {} } }), "attachments"),
        ("POST", "/db/_find", json!({ "selector": { "a": { "$size": 1 } } }), "$size"),
    ];
    for (method, path, body, name) in cases {
        let (status, answer) = client.call(method, path, body).await;
        assert!(status == 501 && answer["reason"].as_str().unwrap().contains(name), "{path}: {answer}");
    }
}
