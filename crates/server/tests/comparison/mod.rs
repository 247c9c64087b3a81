//! Asking both servers, and setting aside what may differ: sequence tokens, the order of shards and of
//! leaves, the wording of errors, and the hashes of ordinary edits.

mod script;

use std::collections::BTreeSet;

pub use script::Script;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, Client, Running, ids};

pub struct Pair {
    /// Ours, then CouchDB.
    pub sides: [Side; 2],
    /// The hashes that CouchDB and we gave to the same edit. The script uses CouchDB's.
    aliases: Vec<(String, String)>,
    _server: (Running, TempDir),
}

pub struct Side {
    pub client: Client,
    pub database: String,
    /// Where its feed was last left.
    pub since: String,
}

impl Pair {
    pub async fn new(name: &str) -> Self {
        let url = std::env::var("LIVESYNC_E2E_URL")
            .expect("LIVESYNC_E2E_URL must be http://USER:PASSWORD@HOST:PORT");
        let url = url::Url::parse(&url).unwrap();
        let couchdb =
            Client::new(&url.origin().ascii_serialization(), url.username(), url.password().unwrap());
        let dir = tempfile::tempdir().unwrap();
        let server = Running::start(support::options(dir.path())).await;
        let database = format!("/differential-{name}-{:x}", fastrand::u64(..));
        let side = |client| Side { client, database: database.clone(), since: "0".into() };
        let sides = [side(server.client.clone()), side(couchdb)];
        let mut pair = Self { sides, aliases: Vec::new(), _server: (server, dir) };
        pair.same("PUT", "", "").await;
        pair
    }

    pub async fn finish(mut self) {
        self.same("DELETE", "", "").await;
    }

    /// Sends a request below the database to both, and returns the answer that they agree on.
    pub async fn same(&mut self, method: &str, path: &str, body: impl ToString) -> Value {
        let body = body.to_string();
        let to_ours = |text: &str| {
            self.aliases.iter().fold(text.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours))
        };
        let (our_status, ours) = self.sides[0].ask(method, &to_ours(path), to_ours(&body)).await;
        let (their_status, theirs) = self.sides[1].ask(method, path, body.clone()).await;
        self.learn_aliases(&ours, &theirs);
        let ours =
            self.aliases.iter().fold(ours.to_string(), |text, (theirs, ours)| text.replace(ours, theirs));
        let (ours, theirs) = (normal(serde_json::from_str(&ours).unwrap()), normal(theirs));
        let database = &self.sides[0].database;
        assert!(
            (our_status, &ours) == (their_status, &theirs),
            "{method} {database}{path} {body}\n   ours: {our_status} {ours}\nCouchDB: {their_status} {theirs}"
        );
        theirs
    }

    /// Follows both feeds to their ends in pages, from where they were left or from the start.
    pub async fn same_feed(&mut self, query: &str, body: Value, limit: usize, resume: bool) {
        let mut feeds = Vec::new();
        // CouchDB can skip a row when a filtered page reaches its limit.
        let limits = [limit, if query.contains("filter=") { 1_000_000 } else { limit }];
        for (side, limit) in self.sides.iter_mut().zip(limits) {
            let (mut since, mut rows) = (if resume { side.since.clone() } else { "0".into() }, Vec::new());
            loop {
                let path = format!("/_changes?{query}&limit={limit}&since={since}");
                let (status, mut page) = side.ask("POST", &path, body.to_string()).await;
                assert_eq!(status, 200, "{path} {body}: {page}");
                let found = page["results"].as_array_mut().unwrap();
                assert!(found.len() <= limit);
                let is_last = found.len() < limit;
                rows.append(found);
                since = page["last_seq"].as_str().unwrap().to_owned();
                if is_last || page["pending"] == 0 {
                    break;
                }
            }
            if resume {
                side.since = since;
            }
            feeds.push(json!({ "results": rows }));
        }
        let ours =
            self.aliases.iter().fold(feeds[0].to_string(), |text, (theirs, ours)| text.replace(ours, theirs));
        let (ours, theirs) = (normal(serde_json::from_str(&ours).unwrap()), normal(feeds.remove(1)));
        assert!(
            ours == theirs,
            "{} {query} {body}\n   ours: {ours}\nCouchDB: {theirs}",
            self.sides[0].database
        );
    }

    fn learn_aliases(&mut self, ours: &Value, theirs: &Value) {
        if let (Some(ours), Some(theirs)) = (ours.as_array(), theirs.as_array()) {
            ours.iter().zip(theirs).for_each(|(ours, theirs)| self.learn_aliases(ours, theirs));
        }
        let hash = |row: &Value| {
            Some(row["rev"].as_str().filter(|_| row["ok"] == true)?.split_once('-')?.1.to_owned())
        };
        self.aliases
            .extend(hash(theirs).zip(hash(ours)).filter(|(theirs, ours)| theirs != ours && ours.len() == 32));
    }
}

impl Side {
    async fn ask(&self, method: &str, path: &str, body: String) -> (u16, Value) {
        let (status, text) = self.client.text(method, &format!("{}{path}", self.database), body).await;
        if !path.contains("feed=continuous") {
            return (status, serde_json::from_str(&text).unwrap());
        }
        let lines = text.lines().filter(|line| !line.is_empty());
        let mut rows: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut page = rows.pop().unwrap();
        page["results"] = rows.into();
        (status, page)
    }
}

fn normal(mut value: Value) -> Value {
    match &mut value {
        Value::Object(members) => {
            if members.contains_key("db_name") {
                members.retain(|key, _| key.starts_with("doc_"));
            }
            if members.get("error").is_some_and(|error| error != "not_found") {
                members.remove("reason");
            }
            // CouchDB 3.5 adds an empty list under a selector.
            members.retain(|key, member| key != "_conflicts" || *member != json!([]));
            members.retain(|key, _| {
                !["seq", "last_seq", "offset", "bookmark", "warning"].contains(&key.as_str())
            });
            for (key, member) in members {
                *member = normal(member.take());
                let unordered =
                    ["results", "changes", "docs", "missing", "possible_ancestors", "_deleted_conflicts"];
                if let Some(list) = member.as_array_mut().filter(|_| unordered.contains(&key.as_str())) {
                    list.sort_by_key(Value::to_string);
                }
            }
        }
        Value::Array(list) => {
            list.iter_mut().for_each(|element| *element = normal(element.take()));
            // The leaves of `open_revs`.
            if list.iter().all(|element| element["ok"].is_object() || element["missing"].is_string()) {
                list.sort_by_key(Value::to_string);
            }
        }
        _ => {}
    }
    value
}

/// Each leaf of a database, with its body and ancestry.
pub async fn every_leaf(client: &Client, database: &str) -> BTreeSet<String> {
    let feed = client.get(&format!("{database}/_changes")).await;
    let docs: Value = ids(&feed["results"]).into_iter().map(|id| json!({ "id": id })).collect();
    let (_, found) =
        client.call("POST", &format!("{database}/_bulk_get?revs=true"), json!({ "docs": docs })).await;
    let leaves = found["results"].as_array().unwrap().iter().flat_map(|row| row["docs"].as_array().unwrap());
    leaves.map(|leaf| normal(leaf.clone()).to_string()).collect()
}
