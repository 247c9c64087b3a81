//! The same seeded requests go to this server and to the CouchDB that `LIVESYNC_E2E_URL` names, and the
//! answers must agree.
#![allow(clippy::unwrap_used)]

mod comparison;
mod support;

use comparison::{Pair, Script};
use serde_json::{Value, json};
use support::{PASSWORD, USER, basic};

const SEEDS: u64 = 8;
const STEPS: usize = 250;

#[tokio::test]
async fn random_requests_get_couchdbs_answers() {
    for seed in 0..SEEDS {
        let mut script = Script::new(Pair::new(&format!("seed-{seed}")).await, seed);
        for _ in 0..STEPS {
            script.step().await;
        }
        script.check_winners().await;
        script.resolve_conflicts().await;
        script.pair.finish().await;
    }
}

#[tokio::test]
async fn bad_requests_get_couchdbs_errors_and_store_nothing() {
    let mut pair = Pair::new("errors").await;
    let bulk = |bad: &str| format!(r#"{{"new_edits":false,"docs":[{{"_id":"good","_rev":"1-a"}},{bad}]}}"#);
    // CouchDB 3.2 answers a replicated document without a revision with 500, and later releases with 400.
    let (_, welcome) = pair.sides[1].client.call("GET", "/", Value::Null).await;
    if !welcome["version"].as_str().unwrap().starts_with("3.2.") {
        pair.same("POST", "/_bulk_docs", bulk(r#"{"_id":"a"}"#)).await;
    }
    let cases = [
        ("PUT", "", String::new()),
        ("PUT", "X", String::new()),
        ("GET", "-absent", String::new()),
        ("GET", "-absent/a", String::new()),
        ("DELETE", "-absent", String::new()),
        ("DELETE", "?rev=1-a", String::new()),
        ("GET", "/absent", String::new()),
        ("GET", "/absent?open_revs=all", String::new()),
        ("GET", "/absent?rev=x", String::new()),
        ("GET", "/_reserved", String::new()),
        ("DELETE", "/absent", String::new()),
        ("DELETE", "/_local/absent", String::new()),
        ("PUT", "/_a", "{}".into()),
        ("PUT", "/a", "{".into()),
        ("PUT", "/a", "[]".into()),
        ("PUT", "/a", r#"{"_rev":"x"}"#.into()),
        ("PUT", "/a?rev=1-b", r#"{"_rev":"1-a"}"#.into()),
        ("PUT", "/a", r#"{"_other":1}"#.into()),
        ("POST", "/_bulk_docs", "{}".into()),
        ("POST", "/_bulk_docs", bulk("1")),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":"","_rev":"1-a"}"#)),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":7,"_rev":"1-a"}"#)),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":"_a","_rev":"1-a"}"#)),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":"a","_rev":"1-a","_other":1}"#)),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":"a","_rev":"1-a","text":"\ud83d"}"#)),
        ("POST", "/_bulk_docs", bulk(r#"{"_id":"a","_revisions":{"start":"1","ids":["a"]}}"#)),
        ("POST", "/_bulk_docs", bulk(&format!(r#"{{"_id":"a","_rev":"1-{}"}}"#, "z".repeat(32)))),
        ("POST", "/_bulk_get", "{}".into()),
        ("POST", "/_bulk_get", r#"{"docs":[{"id":"a"},{"id":"a","rev":"x"}]}"#.into()),
        ("POST", "/_revs_diff", r#"{"a":["x"]}"#.into()),
        ("GET", "/_changes?since=x", String::new()),
        ("GET", "/_changes?since=5", String::new()),
        ("GET", "/_changes?feed=x", String::new()),
        ("POST", "/_changes?filter=_selector", "{}".into()),
        ("GET", "/_all_docs?limit=x", String::new()),
        ("GET", "/_all_docs?include_docs=x", String::new()),
        ("GET", "/_security", String::new()),
        ("PUT", "/_security", r#"{"members":{"names":["someone"]}}"#.into()),
        ("GET", "/_security", String::new()),
        ("GET", "/_all_docs", String::new()),
    ];
    for (method, path, body) in cases {
        pair.same(method, path, body).await;
    }
    pair.finish().await;
}

#[tokio::test]
async fn couchdbs_replicator_copies_a_database_out() {
    let mut script = Script::new(Pair::new("source").await, SEEDS);
    for _ in 0..STEPS {
        script.step().await;
    }
    let [ours, couchdb] = &script.pair.sides;
    let (source, target) = (&ours.database, format!("{}-copy", couchdb.database));
    let endpoint = |url, login: &str| json!({ "url": url, "headers": { "Authorization": login } });
    let replication = json!({
        "source": endpoint(format!("{}{source}", ours.client.base), &basic(USER, PASSWORD)),
        "target": endpoint(format!("{}{target}", couchdb.client.base), couchdb.client.headers["authorization"].to_str().unwrap()),
        "create_target": true,
    });
    let (status, report) = couchdb.client.call("POST", "/_replicate", replication).await;
    assert_eq!((status, &report["history"][0]["doc_write_failures"]), (200, &json!(0)), "{report}");

    let original = comparison::every_leaf(&ours.client, source).await;
    assert!(original.len() > 20);
    assert_eq!(comparison::every_leaf(&couchdb.client, &target).await, original);
    couchdb.client.call("DELETE", &target, Value::Null).await;
    script.pair.finish().await;
}
