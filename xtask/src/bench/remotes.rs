//! Other ways to a remote: a bucket, whose times stand beside ours on CouchDB, and a slow link.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use testkit::proxy::{Proxy, Verdict};
use testkit::vault;

use super::cases::Sample;
use super::median;
use super::stage::Stage;
use super::table::Table;
use super::usage::Usage;
use super::workload::Workload;
use crate::servers;

/// Of our time on CouchDB, what a bucket may take for `notes`.
const BUCKET_SHARE: f64 = 0.5;
/// Beside one listing, the requests of a `sync` with no change.
const OTHER_REQUESTS: f64 = 2.0;
/// 100 Mbit/s, in bytes a second.
const SLOW_RATE: f64 = 12.5e6;
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(50);
/// Of the time that its bytes need on the wire, what a clone may take.
const WIRE_FACTOR: f64 = 1.15;
/// Of the bytes without compression, what may travel with it.
const COMPRESSED_SHARE: f64 = 0.8;

/// `init`, `clone` and a `sync` with no change, on MinIO.
pub fn bucket(stage: &Stage, table: &mut Table) -> Result<()> {
    let minio = servers::minio()?;
    let (bucket, proxy) = (minio.create("bench")?, Proxy::start(&minio.address)?);
    let mut prefix = String::new();
    let init = || {
        prefix = format!("{:x}/", fastrand::u64(..));
        let address = bucket.connection_string(&minio.address, &prefix);
        let (couchdb, copy) = (stage.init_a_copy()?, stage.copy_of_origin()?);
        Ok((stage.measure(stage.livesync().args(["init", &address]).arg(copy.path()))?, couchdb))
    };
    let share = if stage.workload == Workload::Notes { BUCKET_SHARE } else { 1.0 };
    compare(stage, table, "bucket: init", share, init)?;
    compare(stage, table, "bucket: clone", share, || {
        let (couchdb, folder) = (stage.clone_into(stage.folder()?.path(), &[])?, stage.folder()?);
        Ok((clone(stage, &bucket.connection_string(&minio.address, &prefix), folder.path(), &[])?, couchdb))
    })?;

    let folder = stage.folder()?;
    clone(stage, &bucket.connection_string(proxy.address(), &prefix), folder.path(), &[])?;
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = requests.clone();
    proxy.set_rule(move |request| {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type="));
        log.lock().into_iter().for_each(|mut log| log.push((request.method() == "GET", is_listing)));
        Verdict::Forward
    });
    let usage = stage.run(folder.path(), &["sync"])?;
    let requests = requests.lock().map_err(|_| anyhow!("the proxy has failed"))?;
    let count = |kind| requests.iter().filter(|request| **request == kind).count() as f64;
    let limits = [
        (count((true, true)), 1.0, "listings"),
        (count((true, false)), OTHER_REQUESTS, "other reads"),
        (count((false, false)), 0.0, "writes"),
    ];
    table.row("bucket: sync-none", Usage { requests: requests.len(), ..usage }.into(), limits);
    Ok(())
}

/// A clone over a slow link. With `compresses`, its bytes are compared with those of a clone that is not compressed.
pub fn slow_link(stage: &Stage, compresses: bool, table: &mut Table) -> Result<()> {
    let proxy = Proxy::start(stage.couch.address())?;
    let address = format!("{}/{}", stage.couch.at(proxy.address())?.url(), stage.database);
    let run = || {
        let (before, requests) = (proxy.bytes().1, proxy.requests());
        let usage = clone(stage, &address, stage.folder()?.path(), &[])?;
        Ok((Usage { requests: proxy.requests() - requests, ..usage }, (proxy.bytes().1 - before) as f64))
    };
    proxy.set_rule(|request| {
        request.headers_mut().remove("accept-encoding");
        Verdict::Forward
    });
    let plain_bytes = compresses.then(run).transpose()?.map(|(_, bytes)| bytes);
    proxy.heal();
    proxy.set_round_trip(SLOW_ROUND_TRIP);
    proxy.set_rate(Some(SLOW_RATE));
    let (usage, bytes) = median(stage.options.repeat, run, |(usage, _)| usage.wall)?;
    let wire = bytes / SLOW_RATE;
    let time = (stage.workload == Workload::Mixed).then_some((usage.wall / wire, WIRE_FACTOR, "× floor"));
    let size = plain_bytes.map(|plain| (bytes / plain, COMPRESSED_SHARE, "× the bytes"));
    table.row("slow link: clone", Sample { floor: Some(wire), ..usage.into() }, time.into_iter().chain(size));
    Ok(())
}

/// `run` gives a measurement and the one on CouchDB that it may take `factor` times.
pub fn compare(
    stage: &Stage,
    table: &mut Table,
    name: &str,
    factor: f64,
    run: impl FnMut() -> Result<(Usage, Usage)>,
) -> Result<()> {
    let (usage, couchdb) = median(stage.options.repeat, run, |(usage, couchdb)| usage.wall / couchdb.wall)?;
    let limits = [
        (usage.wall / couchdb.wall, factor, "× CouchDB"),
        (usage.memory_mb, stage.workload.memory_limit_mb(), "MB"),
    ];
    table.row(name, Sample { floor: Some(couchdb.wall), ..usage.into() }, limits);
    Ok(())
}

fn clone(stage: &Stage, address: &str, folder: &Path, options: &[&str]) -> Result<Usage> {
    let usage = stage.measure(stage.livesync().args(["clone", address]).arg(folder).args(options))?;
    let differences = vault::differences(&stage.origin(), folder);
    ensure!(differences.is_empty(), "the clone differs at {} paths", differences.len());
    Ok(usage)
}
