//! A real client among scripted peers, without a network.
#![cfg(test)]

mod pulling;
mod serving;
mod vector;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use codec::{Format, Secrets};
use livesync::*;
use local_store::{Memory, Store};
use parking_lot::Mutex;
use replicator::peers::PeersOptions;
use replicator::peers::ports::{Answer, Attendance, CallError, Host, Link, Room};
use replicator::{Peers, RemoteError};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;
use vault_fs::{Folder, Selection};

/// When the vector was captured.
const NOW_MS: i64 = 1_799_093_110_766;
const OWN_ID: &str = "OXywZUgVQsSJ22AvJVst";

type Reply = Result<Value, String>;
type Script = dyn Fn(&str, &[Value]) -> Reply + Send + Sync;

/// A peer that answers by a script, and notes what it was asked.
struct Scripted {
    name: &'static str,
    script: Box<Script>,
    calls: Mutex<Vec<(String, Vec<Value>)>>,
}

impl Scripted {
    fn new(
        name: &'static str,
        script: impl Fn(&str, &[Value]) -> Reply + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { name, script: Box::new(script), calls: Mutex::default() })
    }

    /// The first argument of each call of a method since the last time.
    fn take_calls(&self, method: &str) -> Vec<Value> {
        let calls = std::mem::take(&mut *self.calls.lock());
        calls.into_iter().filter(|(called, _)| called == method).map(|(_, args)| args[0].clone()).collect()
    }
}

#[async_trait]
impl Link for Scripted {
    fn id(&self) -> &str {
        self.name
    }

    fn name(&self) -> &str {
        self.name
    }

    fn platform(&self) -> &str {
        "server"
    }

    fn own_id(&self) -> &str {
        OWN_ID
    }

    async fn call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
        _: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        let args: Vec<Value> = args.iter().map(|arg| serde_json::from_str(arg.get()).unwrap()).collect();
        self.calls.lock().push((method.to_owned(), args.clone()));
        (self.script)(method, &args).map(|data| to_raw_value(&data).ok()).map_err(CallError::Remote)
    }
}

/// The database of an official peer. Each document has one revision, and its place in the list is its sequence number.
#[derive(Clone, Default)]
struct Official {
    docs: Vec<Value>,
    marks: BTreeMap<String, Value>,
    /// A document that it lists, and does not send.
    keeps_back: Option<&'static str>,
    /// On top of the usual ones.
    tweaks: serde_json::Map<String, Value>,
}

impl Official {
    fn add_chunk(&mut self, name: &str) {
        self.docs.push(json!({ "_id": format!("h:{name}"), "_rev": "1-a", "type": "leaf", "data": name }));
    }

    /// A file whose text is its name.
    fn add_metadata(&mut self, name: &str) {
        let (children, size) = ([format!("h:{name}")], name.len());
        self.docs.push(json!({ "_id": name, "_rev": "1-a", "type": "plain", "path": name, "children": children, "size": size }));
    }

    fn add_file(&mut self, name: &str) {
        self.add_chunk(name);
        self.add_metadata(name);
    }

    fn peer(self) -> (Arc<Scripted>, Arc<Mutex<Self>>) {
        let database = Arc::new(Mutex::new(self));
        let shared = database.clone();
        (Scripted::new("alpha", move |method, args| shared.lock().answer(method, args)), database)
    }

    fn answer(&mut self, method: &str, args: &[Value]) -> Reply {
        Ok(match method {
            "legacy/!reqAuth" => json!(true),
            "legacy/reqSync" => json!({ "ok": true }),
            "legacy/getTweakSettings" => {
                let mut tweaks = Format::default().to_tweaks();
                tweaks.insert("passphrase".to_owned(), Secrets::default().peer_digest(NOW_MS).into());
                tweaks.extend(self.tweaks.clone());
                tweaks.into()
            }
            "db.info" => json!({ "db_name": "official", "update_seq": self.docs.len() }),
            "db.get" => self.marks.get(args[0].as_str().unwrap()).ok_or("missing")?.clone(),
            "db.put" => {
                self.marks.insert(args[0]["_id"].as_str().unwrap().to_owned(), args[0].clone());
                json!({ "ok": true, "rev": "0-1" })
            }
            "db.changes" => {
                let since = args[0]["since"].as_u64().unwrap_or(0) as usize;
                let row = |(doc, seq): (&Value, usize)| json!({ "id": doc["_id"], "changes": [{ "rev": doc["_rev"] }], "seq": seq });
                let rows: Vec<_> = self.docs.iter().zip(1..).skip(since).take(2).map(row).collect();
                json!({ "last_seq": since + rows.len(), "results": rows })
            }
            "db.bulkGet" => {
                let outcome = |wanted: &Value| {
                    let doc = self.docs.iter().find(|doc| doc["_id"] == wanted["id"]);
                    let doc = doc.filter(|doc| doc["_id"].as_str() != self.keeps_back);
                    json!({ "id": wanted["id"], "docs": [doc.map_or(json!({ "missing": wanted["rev"] }), |doc| json!({ "ok": doc }))] })
                };
                json!({ "results": args[0]["docs"].as_array().unwrap().iter().map(outcome).collect::<Vec<_>>() })
            }
            _ => panic!("unexpected call of {method}"),
        })
    }
}

struct FixedRoom(Arc<OnceLock<Host>>, watch::Sender<Attendance>);

#[async_trait]
impl Room for FixedRoom {
    fn join(&self, host: Host) -> Result<watch::Receiver<Attendance>, RemoteError> {
        self.0.get_or_init(|| host);
        Ok(self.1.subscribe())
    }

    async fn leave(&self) {}
}

struct Clock;

impl Environment for Clock {
    fn now_ms(&self) -> i64 {
        NOW_MS
    }

    fn random(&self) -> Result<u128, Error> {
        Ok(7)
    }
}

/// Our client, which accepts `alpha` and `gamma`.
struct Device {
    client: Client,
    host: Arc<OnceLock<Host>>,
    peers: Arc<Peers>,
    folder: TempDir,
}

impl Device {
    /// One that has yet to join a vault.
    fn new(peer: &Arc<Scripted>, secrets: Secrets) -> Self {
        let (folder, host) = (tempfile::tempdir().unwrap(), Arc::<OnceLock<Host>>::default());
        std::fs::create_dir(folder.path().join(STATE_DIR)).unwrap();
        let attendance = Attendance { links: vec![peer.clone()], ..Attendance::default() };
        let options = PeersOptions {
            address: "a room".to_owned(),
            name: "beta".to_owned(),
            accepted: vec![" Alpha ".to_owned(), "gamma".to_owned()],
            timeout: Duration::from_secs(60),
            clock: Arc::new(|| NOW_MS),
        };
        let peers = Peers::new(Box::new(FixedRoom(host.clone(), watch::Sender::new(attendance))), options);
        let peers = Arc::new(peers);
        peers.listen().unwrap();
        let client = Client::assemble(Parts {
            root: folder.path().to_owned(),
            config: Config { node_id: "node".to_owned(), ..Config::default() },
            secrets,
            state: State::new(Store::on(Arc::new(Memory::default())).unwrap()).unwrap(),
            vault: Arc::new(Folder::open(folder.path(), Selection::default()).unwrap()),
            remote: peers.clone(),
            environment: Arc::new(Clock),
        });
        Self { client: client.unwrap(), host, peers, folder }
    }

    /// The first device of a vault without encryption.
    async fn founder(peer: &Arc<Scripted>) -> Self {
        let device = Self::new(peer, Secrets::default());
        device.client.initialise(&Format::default(), &quiet()).await.unwrap();
        device
    }

    async fn sync(&self) -> Result<Report, Error> {
        self.client.call(SyncRequest::default(), &quiet()).await
    }

    /// `None` if it stays silent.
    async fn ask(&self, name: &'static str, method: &str, args: Value) -> Option<Reply> {
        let args = args.as_array().unwrap().iter().map(|arg| to_raw_value(arg).unwrap()).collect();
        let from = Scripted::new(name, |method, _| panic!("unexpected call of {method}"));
        match self.host.get().unwrap().answer(from, method, args).await {
            Answer::Data(data) => {
                Some(Ok(data.map_or(Value::Null, |data| serde_json::from_str(data.get()).unwrap())))
            }
            Answer::Error(message) => Some(Err(message)),
            Answer::Silence => None,
        }
    }

    fn files(&self) -> BTreeMap<String, String> {
        let entries = std::fs::read_dir(self.folder.path()).unwrap().map(Result::unwrap);
        let file = |entry: std::fs::DirEntry| {
            Some((entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).ok()?))
        };
        entries.filter_map(file).collect()
    }

    #[track_caller]
    fn assert_has_only(&self, names: &[&str]) {
        assert_eq!(self.files(), names.iter().map(|name| (name.to_string(), name.to_string())).collect());
    }
}
