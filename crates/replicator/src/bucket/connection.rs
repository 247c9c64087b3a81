//! The handshake with a bucket, and a round's reads and writes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use chunk_delivery::ports::RemoteSource;
use datastructure::{DocId, Family, LocalDoc, Rev};
use journal::Survey;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::attachments::Refetch;
use super::milestone::adapt_milestone;
use super::outbox::{self, Outbox};
use super::pull::{Findings, Pull};
use super::{Flaw, ObjectStorage, packs};
use crate::admission::{ensure_salt, restore_salt};
use crate::control::put;
use crate::milestone::NodeEntry;
use crate::ports::{Rejection, Replica};
use crate::task::blocking;
use crate::{
    Access, Connection, ControlDocs, Device, Error, FullCopy, Member, Membership, PeerOptions, Pulled,
    Refusal, Session, fingerprint,
};

/// How long a handshake vouches for the bucket before a pack's upload checks it again.
const TRUST: Duration = Duration::from_secs(5);

pub(super) struct BucketConnection {
    remote: ObjectStorage,
    checked: Mutex<Instant>,
    /// The listing that came with the handshake.
    first_survey: Mutex<Option<Survey>>,
    findings: Mutex<Findings>,
    /// Packs go up one at a time, or a peer's cursor could pass the slower one.
    outbox: tokio::sync::Mutex<Outbox>,
}

impl BucketConnection {
    pub fn new(remote: ObjectStorage) -> Self {
        let (first_survey, findings, outbox) = Default::default();
        Self { remote, checked: Instant::now().into(), first_survey, findings, outbox }
    }

    /// Refuses a bucket that `known` does not continue in. Also gives the membership as it is now.
    async fn check(
        &self,
        replica: &dyn Replica,
        device: &Device,
        known: &Membership,
        access: Access,
    ) -> Result<(ControlDocs, Survey, Membership), Error> {
        // Before the listing, since another session may add a pack meanwhile.
        let applied = replica.packs()?;
        let (control, survey) = self.remote.look().await?;
        let mut identity = control.identity();
        let gone = applied.keys().find(|name| survey.pack(name).is_none());
        if survey.packs.is_empty() && control.milestone.is_none() {
            return Err(Refusal::Wiped.into());
        }
        // Official peers replace the salt or the milestone when a request for it fails. The packs then show that it is
        // still the same vault.
        if !known.identity.continues_as(&identity) && (gone.is_some() || applied.is_empty()) {
            return Err(Refusal::Replaced.into());
        }
        if let Some(name) = gone {
            return Err(Refusal::PackGone(name.clone()).into());
        }
        let format = match control.judge(&known.format) {
            // The packs show that it is the same vault, and the handshake puts the milestone back.
            Err(Refusal::NoMilestone) if !applied.is_empty() => known.format.clone(),
            format => format?,
        };
        if let Some(setting) = known.format.incompatibility(&format) {
            return Err(Refusal::Incompatible(setting).into());
        }
        if access == Access::Write && control.locks_out(&device.node) {
            return Err(Refusal::Locked.into());
        }
        identity.created = identity.created.or(known.identity.created);
        identity.salt = identity.salt.or(known.identity.salt.clone());
        Ok((control, survey, Membership { identity, format, ..known.clone() }))
    }

    /// Leaves the bucket with a salt, and with a note of each that this device has seen.
    async fn keep_salts(
        &self,
        (control, survey): (&ControlDocs, &mut Survey),
        known: &Membership,
        membership: &mut Membership,
    ) -> Result<(), Error> {
        let salts = [&known.identity.salt, &membership.identity.salt].into_iter().flatten();
        let mut unnoted: Vec<_> = salts.filter_map(|salt| BASE64_STANDARD.decode(salt).ok()).collect();
        unnoted.retain(|salt| !survey.salts().contains(salt));
        unnoted.dedup();
        for salt in &unnoted {
            self.remote.journal.remember_salt(salt).await?;
        }
        if !unnoted.is_empty() {
            survey.control = self.remote.journal.survey().await?.control;
        }
        if control.identity().salt.is_none() {
            let noted = survey.salts().first().map(|salt| BASE64_STANDARD.encode(salt));
            membership.identity.salt = Some(match membership.identity.salt.as_ref().or(noted.as_ref()) {
                Some(salt) => restore_salt(&self.remote, salt).await?,
                None => ensure_salt(&self.remote).await?,
            });
        }
        Ok(())
    }

    async fn survey(&self) -> Result<Survey, Error> {
        let first = self.first_survey.lock().take();
        Ok(if let Some(survey) = first { survey } else { self.remote.journal.survey().await? })
    }

    fn pull_of<'a>(&'a self, session: &'a Session, survey: &'a Survey) -> Pull<'a> {
        Pull { journal: &self.remote.journal, session, findings: &self.findings, survey }
    }

    async fn catch_up(&self, session: &Session, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<(), Error> {
        let survey = self.survey().await?;
        let pull = self.pull_of(session, &survey);
        pull.apply(pull.unread()?, progress).await
    }

    /// Stores the full packs, or with `all` everything.
    async fn send(&self, outbox: &mut Outbox, session: &Session, all: bool) -> Result<(), Error> {
        while outbox.fills_a_pack() || (all && !outbox.is_empty()) {
            self.check_again(session).await?;
            *self.first_survey.lock() = None;
            outbox.send_one(&self.remote.journal, session).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for BucketConnection {
    async fn handshake(&self, member: &Member, access: Access, now_ms: i64) -> Result<ControlDocs, Error> {
        let (PeerOptions { device, secrets, .. }, known) = (member.options(), member.membership()?);
        let (mut control, mut survey, mut membership) =
            self.check(&*member.replica, &device, &known, access).await?;
        let (codec, is_encrypted) = (member.codec(&membership)?, membership.format.encrypt);

        let is_proved = known.proof == Some(fingerprint(&secrets, known.identity.salt.as_deref()));
        let is_proved = is_proved || {
            let (sample, codec) =
                (packs::sample(&self.remote.journal, &control, &survey).await?, codec.clone());
            blocking(move || sample.prove(&codec)).await?
        };
        if access == Access::Write {
            if !codec.can_derive_ids() {
                return Err(Refusal::MissingIdKey.into());
            }
            if is_encrypted {
                self.keep_salts((&control, &mut survey), &known, &mut membership).await?;
            }
            let entry = NodeEntry { device: &device, format: &membership.format, now_ms };
            if control.milestone.is_none() {
                let mut milestone = entry.first_milestone();
                milestone.created = known.identity.created.unwrap_or(now_ms);
                entry.enter(&mut milestone, &control.info);
                adapt_milestone(&mut milestone, &codec, true);
                put(&self.remote, DocId::MILESTONE, &milestone).await?;
            }
            if entry.is_due(&control) {
                control.milestone = Some(entry.write(&self.remote, None).await?);
            }
        }
        membership.proof = is_proved.then(|| fingerprint(&secrets, membership.identity.salt.as_deref()));
        if membership != known {
            member.replica.set_membership(&membership)?;
        }
        self.outbox.lock().await.floor = survey.newest().to_owned();
        *self.first_survey.lock() = Some(survey);
        *self.checked.lock() = Instant::now();
        Ok(control)
    }

    /// The replica notes each pack as it applies it, so an interrupted copy goes on by itself.
    async fn copy(&self, session: &Session, copy: &FullCopy<'_>) -> Result<(), Error> {
        self.catch_up(session, copy.progress).await
    }

    async fn pull(&self, session: &Session) -> Result<Pulled, Error> {
        self.catch_up(session, &|_, _| {}).await.map(|()| Pulled::default())
    }

    async fn pull_by_listing(&self, session: &Session) -> Result<(), Error> {
        self.send_held(session).await?;
        self.findings.lock().begin_afresh();
        let survey = self.remote.journal.survey().await?;
        *self.first_survey.lock() = None;
        self.pull_of(session, &survey).apply(survey.packs.clone(), &|_, _| {}).await
    }

    async fn check_again(&self, session: &Session) -> Result<(), Error> {
        if self.checked.lock().elapsed() > TRUST {
            let known = session.replica.membership()?.ok_or(Refusal::NotJoined)?;
            let (_, _, now) = self.check(&*session.replica, &session.device, &known, session.access).await?;
            if now.identity.salt != known.identity.salt {
                return Err(Error::Raced("salt"));
            }
            *self.checked.lock() = Instant::now();
        }
        Ok(())
    }

    async fn store(&self, session: &Session, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        let (codec, has_metadata) =
            (session.codec.clone(), docs.iter().any(|doc| doc.id.family() != Family::Chunk));
        let (letters, rejections) = blocking(move || outbox::letters(&codec, docs)).await;
        let mut outbox = self.outbox.lock().await;
        self.findings.lock().note_held(letters.docs.iter());
        outbox.add(letters);
        self.send(&mut outbox, session, has_metadata).await?;
        Ok(rejections)
    }

    fn fills_the_replica(&self) -> bool {
        true
    }

    async fn send_held(&self, session: &Session) -> Result<(), Error> {
        self.send(&mut *self.outbox.lock().await, session, true).await
    }

    fn chunk_source(&self, member: &Arc<Member>) -> Option<Arc<dyn RemoteSource>> {
        let (journal, member) = (self.remote.journal.clone(), member.clone());
        Some(Arc::new(Refetch { journal, member, turn: Default::default() }))
    }

    fn flaws(&self) -> Vec<Flaw> {
        self.findings.lock().flaws()
    }

    fn lacks(&self, id: &DocId, rev: Option<&Rev>) -> bool {
        self.findings.lock().lacks(id, rev)
    }
}
