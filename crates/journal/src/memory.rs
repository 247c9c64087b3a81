use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use async_trait::async_trait;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::ports::{BoxError, Bucket, Condition, Content, Object, Page, Put};

const PAGE_OBJECTS: usize = 1_000;
const START_MS: i64 = 1_800_000_000_000;

/// A bucket in memory, for examples and tests. Its clock moves on by a second with each write.
#[derive(Default)]
pub struct MemoryBucket(Mutex<Objects>);

#[derive(Default)]
struct Objects {
    by_name: BTreeMap<String, (Object, Vec<u8>)>,
    writes: i64,
}

#[async_trait]
impl Bucket for MemoryBucket {
    async fn list(&self, after: &str, token: Option<String>) -> Result<Page, BoxError> {
        let all = self.0.lock();
        let above = all.by_name.range((Excluded(token.unwrap_or(after.to_owned())), Unbounded));
        let objects: Vec<_> = above.take(PAGE_OBJECTS).map(|(_, (object, _))| object.clone()).collect();
        Ok(Page { next: objects.get(PAGE_OBJECTS - 1).map(|last| last.name.clone()), objects })
    }

    async fn get(&self, name: &str, limit: usize) -> Result<Option<Content>, BoxError> {
        match self.0.lock().by_name.get(name) {
            Some((_, bytes)) if bytes.len() > limit => Err("the object is too large".into()),
            found => {
                Ok(found.map(|(object, bytes)| Content { bytes: bytes.clone(), etag: object.etag.clone() }))
            }
        }
    }

    async fn put(&self, name: &str, bytes: &[u8], condition: Condition) -> Result<Put, BoxError> {
        let mut all = self.0.lock();
        let present = all.by_name.get(name).map(|(object, _)| Condition::Unchanged(object.etag.clone()));
        if condition != Condition::None && condition != present.unwrap_or(Condition::Absent) {
            return Ok(Put::Declined);
        }
        all.writes += 1;
        let (etag, modified) = (format!("{:x}", xxh3_64(bytes)), START_MS + all.writes * 1000);
        let object = Object { name: name.to_owned(), etag, size: bytes.len() as u64, modified };
        all.by_name.insert(name.to_owned(), (object, bytes.to_vec()));
        Ok(Put::Stored)
    }

    async fn delete(&self, name: &str) -> Result<(), BoxError> {
        self.0.lock().by_name.remove(name);
        Ok(())
    }
}
