//! A bucket in memory, an official peer that reads it by a cursor, and one device's unreliable link to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use journal::MemoryBucket;
use journal::ports::{BoxError, Bucket, Condition, Content, Page, Put};
use parking_lot::Mutex;

use crate::world::World;

#[derive(Default)]
pub struct Storage {
    bucket: MemoryBucket,
    /// Every pack that was stored, and those that the official peer has read.
    stored: Mutex<BTreeSet<Vec<u8>>>,
    read: Mutex<BTreeSet<Vec<u8>>>,
    cursor: Mutex<String>,
}

impl Storage {
    /// The official peer reads what is above the greatest name that it has seen.
    async fn advance_cursor(&self) -> Result<(), BoxError> {
        let cursor = self.cursor.lock().clone();
        for pack in
            self.bucket.list(&cursor, None).await?.objects.into_iter().filter(|object| is_pack(&object.name))
        {
            let content = self.bucket.get(&pack.name, usize::MAX).await?;
            self.read.lock().extend(content.map(|content| content.bytes));
            *self.cursor.lock() = pack.name;
        }
        Ok(())
    }

    /// Fails unless the official peer has got every pack.
    pub async fn check_cursor(&self) -> Result<(), BoxError> {
        self.advance_cursor().await?;
        match self.stored.lock().difference(&self.read.lock()).count() {
            0 => Ok(()),
            missed => Err(format!("the official peer has missed {missed} packs").into()),
        }
    }

    /// How many objects there are.
    pub async fn count(&self) -> Result<usize, BoxError> {
        Ok(self.bucket.list("", None).await?.objects.len())
    }
}

fn is_pack(name: &str) -> bool {
    !name.starts_with('_')
}

pub struct BucketLink {
    pub world: Arc<World>,
    pub storage: Arc<Storage>,
    pub device: usize,
}

impl BucketLink {
    /// The second device's packs get the names that an official writer would give them, by its own clock.
    fn name_for(&self, name: &str, bytes: &[u8]) -> String {
        let stored = self.storage.stored.lock();
        if self.device != 1 || !is_pack(name) || stored.contains(bytes) {
            return name.to_owned();
        }
        format!(
            "{}-docs.jsonl.gz",
            self.world.devices[self.device].files.lock().now_ms() + stored.len() as i64
        )
    }
}

#[async_trait]
impl Bucket for BucketLink {
    async fn list(&self, after: &str, token: Option<String>) -> Result<Page, BoxError> {
        self.storage.bucket.list(after, token).await
    }

    async fn get(&self, name: &str, limit: usize) -> Result<Option<Content>, BoxError> {
        self.storage.bucket.get(name, limit).await
    }

    /// An upload is slow enough for others to act meanwhile. It can fail before it arrives, or after.
    async fn put(&self, name: &str, bytes: &[u8], condition: Condition) -> Result<Put, BoxError> {
        let (Self { world, storage, device }, name) = (self, self.name_for(name, bytes));
        if world.devices[*device].config.pull_only {
            world.surprises.lock().push("a device that only pulls wrote to the bucket".to_owned());
        }
        if is_pack(&name) {
            world.interlude(*device).await;
        }
        if world.below(2) == 0 {
            storage.advance_cursor().await?;
        }
        world.devices[*device].fuse.write()?;
        let put = storage.bucket.put(&name, bytes, condition).await?;
        storage.stored.lock().extend(is_pack(&name).then(|| bytes.to_vec()));
        world.devices[*device].fuse.write()?;
        Ok(put)
    }

    async fn delete(&self, name: &str) -> Result<(), BoxError> {
        Err(format!("no command here may delete {name}").into())
    }
}
