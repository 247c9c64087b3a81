//! A real process, killed under load.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use http_body_util::BodyExt;
use serde_json::{Value, json};
use server::Server;
use tokio::sync::mpsc;

use crate::support::{Client, PASSWORD, USER, chunk, options};

/// The test runs itself again with this set, and that process is the server.
const SERVE_FROM: &str = "LIVESYNC_TEST_SERVE_FROM";
const ROUNDS: usize = 6;

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_under_load_loses_no_acknowledged_write() {
    if let Some(dir) = std::env::var_os(SERVE_FROM) {
        let server = Server::bind(options(dir.as_ref())).await.unwrap();
        eprintln!("{}", server.url());
        return server.run(std::future::pending()).await;
    }
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut acknowledged, mut follower) = (Vec::new(), Follower::default());
    for round in 0..=ROUNDS {
        let (process, client) = Process::start(dir.path());
        if round == 0 {
            assert_eq!(client.text("PUT", "/db", "").await.0, 201);
        }
        assert!(follower.catch_up(&client).await);
        check(&client, &acknowledged, &follower).await;
        if round == ROUNDS {
            break;
        }

        let (report, mut reports) = mpsc::unbounded_channel();
        for writer in 0..3 {
            tokio::spawn(write(client.clone(), format!("{round}-{writer}"), report.clone()));
        }
        drop(report);
        let following = tokio::spawn(async move {
            while follower.catch_up(&client).await && client.open("POST", "/db/_compact", "").await.is_some()
            {
            }
            follower
        });
        for _ in 0..rng.usize(10..40) {
            acknowledged.extend(reports.recv().await.unwrap());
        }
        drop(process);
        while let Some(docs) = reports.recv().await {
            acknowledged.extend(docs);
        }
        follower = following.await.unwrap();
    }
}

/// Writes until the server is gone, and reports what it acknowledged.
async fn write(client: Client, name: String, report: mpsc::UnboundedSender<Vec<Value>>) {
    for batch in 0_usize.. {
        let mut docs: Vec<_> = (0..20).map(|n| chunk(&format!("{name}-{batch}-{n}"), n * 100)).collect();
        // This one moves through the feed, as a note that is being edited does.
        let ids: Vec<_> = (0..=batch).rev().map(|n| n.to_string()).collect();
        let edited = json!({ "_id": name, "_revisions": { "start": ids.len(), "ids": ids } });
        let body = json!({ "docs": ([&docs[..], &[edited]].concat()), "new_edits": false });
        let Some(answer) = client.open("POST", "/db/_bulk_docs", body.to_string()).await else { return };
        assert_eq!(answer.status(), 201);

        let local = format!("_local/{name}-{batch}");
        let answer = client.open("PUT", &format!("/db/{local}"), "{}").await;
        docs.extend(
            answer.filter(|answer| answer.status() == 201).map(|_| json!({ "_id": local, "_rev": "0-1" })),
        );
        report.send(docs).unwrap();
    }
}

async fn check(client: &Client, acknowledged: &[Value], follower: &Follower) {
    let (docs, locals) = (
        client.get("/db/_all_docs?include_docs=true").await,
        client.get("/db/_local_docs?include_docs=true").await,
    );
    let rows = |listing: &Value| -> BTreeMap<_, _> {
        listing["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["id"].to_string(), row["doc"].clone()))
            .collect()
    };
    let (docs, locals) = (rows(&docs), rows(&locals));
    for doc in acknowledged {
        let id = doc["_id"].to_string();
        assert!(docs.get(&id).or(locals.get(&id)) == Some(doc), "{id} was lost");
    }
    assert_eq!(client.get("/db").await["doc_count"], docs.len());
    let stored = docs.iter().map(|(id, doc)| (id, &doc["_rev"]));
    assert!(stored.eq(&follower.winners), "the feed skipped a change, or showed one that was taken back");
}

/// A peer that keeps its checkpoint across the crashes.
#[derive(Default)]
struct Follower {
    since: Option<String>,
    winners: BTreeMap<String, Value>,
}

impl Follower {
    /// Tells whether the server answered.
    async fn catch_up(&mut self, client: &Client) -> bool {
        let path = format!("/db/_changes?since={}", self.since.as_deref().unwrap_or("0"));
        let Some(answer) = client.open("GET", &path, "").await else { return false };
        let Ok(body) = answer.collect().await else { return false };
        let page: Value = serde_json::from_slice(&body.to_bytes()).unwrap();
        let rows = page["results"].as_array().unwrap().iter();
        self.winners.extend(rows.map(|row| (row["id"].to_string(), row["changes"][0]["rev"].clone())));
        self.since = page["last_seq"].as_str().map(str::to_owned);
        true
    }
}

/// Dropping it sends `SIGKILL`.
struct Process(Child);

impl Process {
    fn start(dir: &Path) -> (Self, Client) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "crash::a_kill_under_load_loses_no_acknowledged_write", "--nocapture"]);
        let mut process =
            Self(command.env(SERVE_FROM, dir).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(process.0.stderr.as_mut().unwrap())
            .lines()
            .map(Result::unwrap)
            .find(|line| !line.is_empty());
        let url = url.unwrap();
        assert!(url.starts_with("http://127.0.0.1:"), "the server did not start: {url}");
        (process, Client::new(&url, USER, PASSWORD))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
