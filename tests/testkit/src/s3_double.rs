//! As much of S3 as a journal uses, in memory, so that `cargo test` needs no server.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

use crate::proxy::{Proxy, Request, Verdict};

const PAGE_KEYS: usize = 1_000;

type Objects = BTreeMap<String, (Bytes, SystemTime)>;

/// It is a proxy that answers every request itself.
pub(crate) fn start(access_key: &'static str) -> io::Result<Proxy> {
    let (double, buckets) = (Proxy::start("127.0.0.1:0")?, Mutex::default());
    double.set_rule(move |request| answer(request, access_key, &mut buckets.lock()));
    Ok(double)
}

fn answer(request: &Request, access_key: &str, buckets: &mut HashMap<String, Objects>) -> Verdict {
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let query: HashMap<_, _> = query.into_owned().collect();
    let option = |name: &str| query.get(name).map_or("", String::as_str);
    if option("X-Amz-Credential").split('/').next() != Some(access_key) {
        return error(403, "InvalidAccessKeyId");
    }
    let path = percent_decode_str(&request.uri().path()[1..]).decode_utf8_lossy();
    let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
    if request.method() == "PUT" && key.is_empty() {
        buckets.entry(bucket.to_owned()).or_default();
        return Verdict::answer(200, &[], "");
    }
    let Some(objects) = buckets.get_mut(bucket) else { return error(404, "NoSuchBucket") };
    let (present, header) =
        (objects.get(key).map(|(bytes, _)| bytes.clone()), |name| request.headers().get(name));
    match (request.method().as_str(), present) {
        ("GET", _) if key.is_empty() => {
            listing(objects, option("prefix"), option("start-after").max(option("continuation-token")))
        }
        ("GET", Some(bytes)) => Verdict::answer(200, &[("etag", &etag(&bytes))], bytes),
        ("PUT", Some(_)) if header("if-none-match").is_some() => error(412, "PreconditionFailed"),
        ("PUT", bytes)
            if header("if-match")
                .is_some_and(|tag| bytes.as_ref().is_none_or(|bytes| *tag != etag(bytes))) =>
        {
            error(412, "PreconditionFailed")
        }
        ("PUT", _) => {
            objects.insert(key.to_owned(), (request.body().clone(), SystemTime::now()));
            Verdict::answer(200, &[], "")
        }
        ("DELETE", _) => {
            objects.remove(key);
            Verdict::answer(204, &[], "")
        }
        _ => error(404, "NoSuchKey"),
    }
}

fn listing(objects: &Objects, prefix: &str, after: &str) -> Verdict {
    let text = |key: &str| key.replace('&', "&amp;").replace('<', "&lt;");
    let mut listed: Vec<_> =
        objects.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after).collect();
    let mut body = String::new();
    if listed.len() > PAGE_KEYS {
        listed.truncate(PAGE_KEYS);
        let token = text(listed[PAGE_KEYS - 1].0);
        body =
            format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>");
    }
    for (key, (bytes, time)) in listed {
        let (key, etag, size) = (text(key), etag(bytes), bytes.len());
        let time = jiff::Timestamp::try_from(*time).unwrap_or_default();
        body += &format!(
            "<Contents><Key>{key}</Key><ETag>{etag}</ETag><Size>{size}</Size><LastModified>{time}</LastModified></Contents>"
        );
    }
    Verdict::answer(200, &[], format!("<ListBucketResult>{body}</ListBucketResult>"))
}

fn etag(bytes: &[u8]) -> String {
    format!("\"{:x}\"", xxh3_64(bytes))
}

fn error(status: u16, code: &str) -> Verdict {
    Verdict::answer(status, &[], format!("<Error><Code>{code}</Code><Message>Refused.</Message></Error>"))
}
