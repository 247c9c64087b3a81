use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::proxy::{Proxy, Request, Verdict};
use testkit::{Bucket, Couch, S3Server, escaped};

use super::server::{Server, s3_server};
use super::{Device, eventually};

pub const PASSPHRASE: &str = "correct horse battery staple";

/// Some faults hide in smaller vaults.
pub const NOTES: usize = 150;

pub fn note(number: usize) -> String {
    format!("Folder {}/Note {number}.md", number % 5)
}

pub fn note_text(number: usize) -> String {
    format!("# Note {number}\n\nfirst\n\nsecond\n\nthird\n\nlast\n")
}

/// Whether a request could change anything on the server.
pub fn is_write(request: &Request) -> bool {
    let only_reads = ["/_changes", "/_all_docs", "/_bulk_get", "/_revs_diff", "/_session"];
    !request.method().is_safe() && !only_reads.iter().any(|end| request.uri().path().ends_with(end))
}

/// A database that does not exist yet. Devices reach it through the proxy, and the test reaches it directly.
pub struct World {
    pub couch: Couch,
    pub database: String,
    pub proxy: Proxy,
    /// Present if the remote is a bucket. The CouchDB is then one that no device uses at first.
    s3: Option<(Bucket, S3Server)>,
    _server: Server,
    folder: TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::start(false, std::env::var_os("LIVESYNC_E2E_S3").is_some())
    }

    /// An empty bucket takes the database's place.
    pub fn on_bucket() -> Self {
        Self::start(false, true)
    }

    /// No other test uses the server meanwhile.
    #[cfg(feature = "real-couchdb")]
    pub fn alone() -> Self {
        Self::start(true, false)
    }

    fn start(alone: bool, on_bucket: bool) -> Self {
        let folder = TempDir::with_prefix("e2e-").unwrap();
        let server = Server::new(&folder.path().join("server"), alone);
        let (couch, database) = (server.couch.clone(), format!("e2e-{:x}", fastrand::u64(..)));
        let s3 = on_bucket.then(s3_server).map(|server| (server.create(&database).unwrap(), server));
        let proxy = Proxy::start(s3.as_ref().map_or(couch.address(), |(_, server)| &server.address)).unwrap();
        Self { proxy, couch, database, s3, _server: server, folder }
    }

    #[track_caller]
    pub fn bucket(&self) -> &Bucket {
        &self.s3.as_ref().expect("the remote is a bucket").0
    }

    pub fn region(&self) -> &str {
        self.s3.as_ref().map_or("", |(_, server)| &server.region)
    }

    /// The database's URL, with the account.
    pub fn url(&self) -> String {
        if let Some((bucket, _)) = &self.s3 {
            return bucket.connection_string(self.proxy.address(), "");
        }
        format!("{}/{}", self.couch.at(self.proxy.address()).unwrap().url(), self.database)
    }

    /// A place outside every vault.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// An empty folder.
    pub fn device(&self, name: &str) -> Device {
        Device::new(self.path(name), self.url())
    }

    /// The device that made the database from [`NOTES`] notes.
    pub fn founder(&self, options: &[&str]) -> Device {
        let device = self.device("a");
        (0..NOTES).for_each(|number| device.write(&note(number), note_text(number)));
        device.join("init", options).succeeds();
        device
    }

    /// A device that has cloned the database.
    #[track_caller]
    pub fn member(&self, name: &str) -> Device {
        let device = self.device(name);
        device.join("clone", &[]).succeeds();
        device
    }

    /// Two devices in step, with the default encryption.
    pub fn pair(&self) -> (Device, Device) {
        (self.founder(&[]), self.member("b"))
    }

    /// The same in clear, so that the test can read and write documents.
    pub fn clear_pair(&self) -> (Device, Device) {
        (self.founder(&["--no-encryption"]), self.member("b"))
    }

    /// Writes a settings file as the plug-in keeps it, with `extra` on top, and returns its path.
    pub fn settings(&self, extra: Value) -> String {
        let (user, password) = self.couch.account();
        let mut settings = json!({
            "couchDB_URI": format!("http://{}", self.proxy.address()),
            "couchDB_DBNAME": self.database,
            "couchDB_USER": user,
            "couchDB_PASSWORD": password,
            "isConfigured": true,
        });
        settings.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let path = self.path("data.json");
        std::fs::write(&path, serde_json::to_string_pretty(&settings).unwrap()).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// A request below the database's URL.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.couch.call(method, format!("{}/{path}", self.database).trim_end_matches('/'), &body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    /// CouchDB can refuse a name that it has only just deleted.
    pub fn create(&self) {
        eventually("the database is created", || {
            self.couch.call("PUT", &self.database, &Value::Null).is_ok()
        });
    }

    pub fn delete(&self) {
        self.call("DELETE", "", Value::Null);
    }

    #[track_caller]
    pub fn store(&self, docs: &[Value]) {
        self.couch.store(&self.database, docs).unwrap();
    }

    /// The metadata of a file with an ASCII name, in a clear database.
    #[track_caller]
    pub fn metadata(&self, path: &str) -> Value {
        self.get(&escaped(&path.to_lowercase()))
    }

    /// Writes a document's next revision.
    #[track_caller]
    pub fn put(&self, doc: Value) {
        let id = doc["_id"].as_str().unwrap();
        let path = id.strip_prefix("_local/").map_or(escaped(id), |name| format!("_local/{}", escaped(name)));
        self.call("PUT", &path, doc);
    }

    /// Publishes a text file in a clear database, as another tool might, whatever its path.
    pub fn forge(&self, path: &str, text: &str) {
        let chunk = format!("h:forged{:x}", fastrand::u64(..));
        self.put(json!({ "_id": chunk, "type": "leaf", "data": text }));
        self.put(json!({
            "_id": path.to_lowercase(), "path": path, "type": "plain", "children": [chunk], "eden": {},
            "size": text.len(), "ctime": 1_700_000_000_000_u64, "mtime": 1_700_000_000_000_u64,
        }));
    }

    /// Makes the database a day older, and has its only device join it again.
    pub fn backdate(&self, founder: &Device) {
        let mut milestone = self.get("_local/obsydian_livesync_milestone");
        milestone["created"] = (milestone["created"].as_i64().unwrap() - 24 * 3_600_000).into();
        self.put(milestone);
        founder.run(&["fetch"]).succeeds();
    }

    /// The winners of all live documents.
    pub fn documents(&self) -> Vec<Value> {
        rows(self.get("_all_docs?include_docs=true"))
    }

    /// What a backup of the database holds: every winner with its ancestry, and the `_local` documents.
    pub fn dump(&self) -> Vec<Value> {
        let ids: Vec<_> = self.documents().iter().map(|doc| json!({ "id": doc["_id"] })).collect();
        let found = self.call("POST", "_bulk_get?revs=true", json!({ "docs": ids }));
        let docs = found["results"].as_array().unwrap().iter().map(|result| result["docs"][0]["ok"].clone());
        docs.chain(rows(self.get("_local_docs?include_docs=true"))).collect()
    }

    /// Creates the database from such a dump.
    pub fn load(&self, dump: Vec<Value>) {
        self.create();
        let (local, docs): (Vec<_>, _) = dump.into_iter().partition(|doc| doc["_revisions"].is_null());
        // A server keeps a parent's body only if it comes first.
        let generation = |doc: &Value| doc["_revisions"]["start"].as_u64();
        let mut docs: Vec<_> = docs;
        docs.sort_by_key(generation);
        docs.chunk_by(|one, other| generation(one) == generation(other)).for_each(|docs| self.store(docs));
        for mut doc in local {
            doc.as_object_mut().unwrap().remove("_rev");
            self.put(doc);
        }
    }

    /// Runs `work`, and lists the writes that devices sent meanwhile.
    pub fn writes_during(&self, work: impl FnOnce()) -> Vec<String> {
        let writes = Arc::new(Mutex::new(Vec::new()));
        let seen = writes.clone();
        self.proxy.set_rule(move |request| {
            if is_write(request) {
                let body = String::from_utf8_lossy(request.body());
                seen.lock().unwrap().push(format!("{} {} {body}", request.method(), request.uri().path()));
            }
            Verdict::Forward
        });
        work();
        self.proxy.heal();
        writes.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_no_writes(&self, work: impl FnOnce()) {
        assert_eq!(self.writes_during(work), [""; 0], "the server was written to");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.couch.send("DELETE", &self.database, &[]);
    }
}

fn rows(listing: Value) -> Vec<Value> {
    listing["rows"].as_array().unwrap().iter().map(|row| row["doc"].clone()).collect()
}
