//! What the server and the file system need by themselves. The client here does no work inside a timing.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testkit::Couch;
use walkdir::WalkDir;

use super::usage::settle_disk;

const CONNECTIONS: usize = 4;
const BATCH_DOCS: usize = 1_000;
const BATCH_BYTES: usize = 4_000_000;
/// CouchDB frees a database's blocks after it has answered, which would slow whatever is timed next.
pub const DELETION_PAUSE: Duration = Duration::from_secs(2);

/// The requests that move every document of a database. Each method times them afresh, in seconds.
pub struct Floors {
    couch: Couch,
    database: String,
    reads: Vec<String>,
    writes: Vec<String>,
}

/// Takes one of them.
pub type Floor = fn(&Floors) -> Result<f64>;

impl Floors {
    pub const ALL: [(&str, Floor); 3] = [
        ("floor: feed", Self::feed),
        ("floor: _bulk_get", Self::bulk_get),
        ("floor: _bulk_docs", Self::bulk_docs),
    ];

    pub fn prepare(couch: &Couch, database: &str) -> Result<Self> {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut docs = documents(couch, database, "include_docs=true")?.into_iter().peekable();
        while let Some(mut row) = docs.next() {
            bytes += row["doc"]["data"].as_str().map_or(0, str::len);
            batch.push(row["doc"].take());
            if batch.len() == BATCH_DOCS || bytes >= BATCH_BYTES || docs.peek().is_none() {
                let ids: Vec<_> = batch.iter().map(|doc| json!({ "id": doc["_id"] })).collect();
                reads.push(json!({ "docs": ids }).to_string());
                writes.push(json!({ "new_edits": false, "docs": std::mem::take(&mut batch) }).to_string());
                bytes = 0;
            }
        }
        Ok(Self { couch: couch.clone(), database: database.to_owned(), reads, writes })
    }

    /// The quicker way to read.
    pub fn read(&self) -> Result<f64> {
        settle_disk()?;
        Ok(self.feed()?.min(self.bulk_get()?))
    }

    pub fn bulk_docs(&self) -> Result<f64> {
        in_scratch(&self.couch, &self.database, |path| seconds(|| post_all(&self.couch, path, &self.writes)))
    }

    fn feed(&self) -> Result<f64> {
        let path = format!("{}/_changes?include_docs=true&style=all_docs&seq_interval=10000", self.database);
        seconds(|| drain(&self.couch, "GET", &path, ""))
    }

    fn bulk_get(&self) -> Result<f64> {
        seconds(|| post_all(&self.couch, &format!("{}/_bulk_get", self.database), &self.reads))
    }
}

/// Seconds to list the chunks, and to accept tombstones for `dead` of them.
pub fn collection(couch: &Couch, database: &str, dead: usize) -> Result<f64> {
    const CHUNKS: &str = "start_key=%22h:%22&end_key=%22h%3B%22";
    let listing = seconds(|| drain(couch, "GET", &format!("{database}/_all_docs?{CHUNKS}"), ""))?;
    let mut rows = documents(couch, database, &format!("{CHUNKS}&limit={dead}"))?;
    let bodies = |rows: &[Value], fields: Value| -> Vec<String> {
        let doc = |row: &Value| {
            let mut doc = fields.clone();
            doc["_id"] = row["id"].clone();
            doc
        };
        let batches = rows.chunks(BATCH_DOCS).map(|rows| rows.iter().map(doc).collect::<Vec<_>>());
        batches.map(|docs| json!({ "new_edits": false, "docs": docs }).to_string()).collect()
    };
    let [first, second] = ["a", "b"].map(|digit| digit.repeat(32));
    let ended =
        bodies(&rows, json!({ "_revisions": { "start": 2, "ids": [second, first] }, "_deleted": true }));
    // Dead chunks pile up in no order of id. Ending them then rewrites the whole index of sequences.
    fastrand::shuffle(&mut rows);
    let live = bodies(&rows, json!({ "_rev": format!("1-{first}"), "type": "leaf", "data": "" }));
    in_scratch(couch, database, |path| {
        post_all(couch, path, &live)?;
        Ok(listing + seconds(|| post_all(couch, path, &ended))?)
    })
}

/// Seconds to `stat` every file.
pub fn stat_walk(vault: &Path) -> Result<f64> {
    let mut entries = WalkDir::new(vault).into_iter().filter_entry(|entry| entry.file_name() != ".livesync");
    seconds(|| Ok(entries.try_for_each(|entry| entry?.metadata().map(drop))?))
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The rows of `_all_docs`.
pub fn documents(couch: &Couch, database: &str, query: &str) -> Result<Vec<Value>> {
    let mut listing = couch.get(&format!("{database}/_all_docs?{query}"))?;
    Ok(listing["rows"].as_array_mut().map(std::mem::take).unwrap_or_default())
}

/// Lends the `_bulk_docs` path of a new database.
fn in_scratch(couch: &Couch, database: &str, work: impl FnOnce(&str) -> Result<f64>) -> Result<f64> {
    // CouchDB can take a name that it has just deleted for one in use.
    let scratch = format!("{database}-floor-{}", fastrand::u32(..));
    couch.call("PUT", &scratch, &Value::Null)?;
    settle_disk()?;
    let outcome = work(&format!("{scratch}/_bulk_docs"));
    couch.call("DELETE", &scratch, &Value::Null)?;
    std::thread::sleep(DELETION_PAUSE);
    outcome
}

fn drain(couch: &Couch, method: &str, path: &str, body: &str) -> Result<()> {
    let (status, answer) = couch.send(method, path, body.as_bytes())?;
    io::copy(&mut io::BufReader::with_capacity(1 << 18, answer), &mut io::sink())?;
    ensure!(status < 300, "{method} /{path}: {status}");
    Ok(())
}

fn post_all(couch: &Couch, path: &str, bodies: &[String]) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut share = std::iter::from_fn(|| bodies.get(next.fetch_add(1, Ordering::Relaxed)));
        share.try_for_each(|body| drain(couch, "POST", path, body))
    };
    std::thread::scope(|scope| {
        let workers = [(); CONNECTIONS].map(|()| scope.spawn(work));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}
