//! The handshake that comes before every round, and the marker that ends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use codec::Format;
use datastructure::{FetchMethod, LocalDoc};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::bulk::{self, Bulk, leaves_of};
use super::{fast_fetch, pull};
use crate::admission::{declare, ensure_salt};
use crate::control::put;
use crate::membership::random;
use crate::milestone::NodeEntry;
use crate::ports::{Changes, CouchDb, Rejection, Replica};
use crate::rollback::{self, Marker};
use crate::task::blocking;
use crate::{
    Access, Connection, ControlDocs, Device, Error, FullCopy, Lookup, Member, Membership, PeerOptions,
    Pulled, Refusal, Session, fingerprint,
};

/// How long a handshake vouches for the remote before a publication checks it again.
const TRUST: Duration = Duration::from_secs(5);

pub(super) struct CouchConnection {
    database: Arc<dyn CouchDb>,
    bulk: Bulk,
    checked: Mutex<Instant>,
    /// Whether revisions have travelled since the marker was written.
    has_moved: AtomicBool,
    /// The page of the feed that came with the handshake.
    first_page: Mutex<Option<Changes>>,
}

impl CouchConnection {
    pub fn new(database: Arc<dyn CouchDb>) -> Self {
        let (bulk, checked) = (Bulk::new(database.clone()), Instant::now().into());
        Self { database, bulk, checked, has_moved: false.into(), first_page: Mutex::default() }
    }

    /// Refuses a database that `known` does not continue in. Also gives its format, and the marker's count.
    async fn check(
        &self,
        replica: &dyn Replica,
        device: &Device,
        known: &Membership,
        access: Access,
    ) -> Result<(ControlDocs, Format, Option<u64>), Error> {
        let witnessed: Vec<_> = known.witnesses.iter().map(|(id, _)| id.clone()).collect();
        let (control, marker, leaves) = tokio::try_join!(
            biased;
            ControlDocs::read(&*self.database),
            rollback::marker(&*self.database, device),
            leaves_of(self.database.clone(), &witnessed)
        )?;
        if !known.identity.continues_as(&control.identity()) {
            return Err(Refusal::Replaced.into());
        }
        let count = marker.as_ref().map(|marker| marker.count);
        if count < known.marker || !known.witnesses.iter().all(|witness| rollback::is_known(witness, &leaves))
        {
            return Err(Refusal::RolledBack.into());
        }
        // Another session of this device may have moved the marker since `known` was read.
        if let Some(marker) = marker.filter(|marker| marker.is_foreign_to(known))
            && replica.membership()?.is_some_and(|now| marker.is_foreign_to(&now))
        {
            return Err(Refusal::Copied.into());
        }
        let format = control.judge(&known.format)?;
        if let Some(setting) = known.format.incompatibility(&format) {
            return Err(Refusal::Incompatible(setting).into());
        }
        if access == Access::Write && control.locks_out(&device.node) {
            return Err(Refusal::Locked.into());
        }
        Ok((control, format, count))
    }
}

#[async_trait]
impl Connection for CouchConnection {
    async fn handshake(&self, member: &Member, access: Access, now_ms: i64) -> Result<ControlDocs, Error> {
        let (PeerOptions { device, secrets, .. }, known) = (member.options(), member.membership()?);
        let (mut control, format, found) = self.check(&*member.replica, &device, &known, access).await?;
        // After a fetch the count goes on from the server's, so that a copy never sees it go back.
        let marker = known.marker.or(found.filter(|_| access == Access::Write));
        let mut membership = Membership { identity: control.identity(), format, marker, ..known.clone() };
        let codec = member.codec(&membership)?;
        let lacks_salt = membership.format.encrypt && membership.identity.salt.is_none();

        let proof = Some(fingerprint(&secrets, membership.identity.salt.as_deref()));
        if membership.proof != proof {
            let (sample, codec) = (bulk::sample(&self.database).await?, codec.clone());
            if lacks_salt && sample.needs_salt() {
                return Err(Refusal::SaltLost.into());
            }
            membership.proof = if blocking(move || sample.prove(&codec)).await? { proof } else { None };
        }
        if access == Access::Write {
            if !codec.can_derive_ids() {
                return Err(Refusal::MissingIdKey.into());
            }
            if lacks_salt {
                membership.identity.salt = Some(ensure_salt(&*self.database).await?);
            }
            let entry = NodeEntry { device: &device, format: &membership.format, now_ms };
            if entry.is_due(&control) {
                control.milestone = Some(entry.write(&*self.database, None).await?);
            }
            declare(&*self.database, &control, &membership.format).await?;
        }
        if membership != known {
            member.replica.set_membership(&membership)?;
        }
        self.has_moved.store(known.marker.is_none(), Ordering::Relaxed);
        *self.checked.lock() = Instant::now();
        Ok(control)
    }

    async fn prepare_pull(&self, member: &Member) -> Result<(), Error> {
        // If it fails, the pull asks again and reports that.
        let page = self.database.changes(&member.replica.checkpoint()?, pull::PAGE_ROWS, None).await.ok();
        *self.first_page.lock() = page;
        Ok(())
    }

    async fn copy(&self, session: &Session, copy: &FullCopy<'_>) -> Result<(), Error> {
        let end = match copy.method {
            FetchMethod::Fast => fast_fetch::run(&self.bulk, session, copy).await?,
            FetchMethod::Standard => pull::copy(&*self.database, session, copy).await?,
        };
        Ok(session.replica.set_checkpoint(&end)?)
    }

    async fn pull(&self, session: &Session) -> Result<Pulled, Error> {
        let first_page = self.first_page.lock().take();
        pull::catch_up(&*self.database, session, first_page, &self.has_moved).await
    }

    async fn pull_by_listing(&self, session: &Session) -> Result<(), Error> {
        fast_fetch::list(&self.bulk, session).await
    }

    async fn check_again(&self, session: &Session) -> Result<(), Error> {
        if self.checked.lock().elapsed() > TRUST {
            let membership = session.replica.membership()?.ok_or(Refusal::NotJoined)?;
            self.check(&*session.replica, &session.device, &membership, session.access).await?;
            *self.checked.lock() = Instant::now();
        }
        Ok(())
    }

    async fn store(&self, session: &Session, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        let codec = session.codec.clone();
        let encoded: Result<Vec<_>, _> =
            blocking(move || docs.into_iter().map(|doc| codec.encode(doc)).collect()).await;
        self.has_moved.store(true, Ordering::Relaxed);
        Ok(self.database.store(&encoded?).await?)
    }

    /// Moves this device's marker on, if revisions have travelled.
    async fn close(&self, session: &Session) -> Result<(), Error> {
        if session.access == Access::Read || !self.has_moved.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let mut membership = session.replica.membership()?.ok_or(Refusal::NotJoined)?;
        let count = membership.marker.unwrap_or(0).saturating_add(1);
        // Writing it into a database that has taken the place of ours would hide the change for good.
        self.check_again(session).await?;
        if membership.marker_token.is_none() {
            membership.marker_token = Some(u32::from_le_bytes(random()?));
            session.replica.set_membership(&membership)?;
        }
        session.flush().await?;
        let marker = Marker { rev: format!("0-{count}"), count, token: membership.marker_token.take() };
        put(&*self.database, &session.device.marker_id(), &marker).await?;
        membership.marker = Some(count);
        membership.witnesses.clear();
        Ok(session.replica.set_membership(&membership)?)
    }

    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        Some(Arc::new(self.bulk.clone()))
    }
}
