//! Answering peers. An accepted one can read the documents and its own mark, and ask to be pulled from.

use std::sync::{Arc, Weak};

use codec::Secrets;
use datastructure::{DocId, Document, Fields, History, RemoteBody, RemoteDoc};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::feed::Position;
use super::guest::Guest;
use super::marks::Marks;
use super::ports::{Answer, Link};
use super::wire::{self, BulkGet, Info, Outcome, Outcomes, Wanted, raw};
use super::{Home, Shared, greeting};
use crate::admission::version_info;
use crate::control::fields;
use crate::member::CLEAR;
use crate::task::blocking;
use crate::{Error, Refusal, StorageError};

const MOST_ROWS: usize = 10_000;
const MOST_ANSWER_BYTES: usize = 30 << 20;
const MOST_MARK_BYTES: usize = 2_048;
const MARK_REV: &str = "0-1";
/// What a device answers in the first moments of its `clone`.
pub(super) const STILL_JOINING: &str = "it is still joining the vault";

type Args = Vec<Box<RawValue>>;

/// Answers the requests that reach a [`Room`](super::ports::Room).
#[derive(Clone)]
pub struct Host(pub(super) Weak<Shared>);

/// The message that a peer gets.
struct Declined(String);

impl From<&str> for Declined {
    fn from(message: &str) -> Self {
        Self(message.to_owned())
    }
}

impl From<Error> for Declined {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(Refusal::NotJoined) => STILL_JOINING.into(),
            error => Self(error.to_string()),
        }
    }
}

impl From<StorageError> for Declined {
    fn from(error: StorageError) -> Self {
        tracing::warn!("could not answer a peer: {error}");
        "its store has failed".into()
    }
}

impl Host {
    /// Whether a peer of this name gets answers.
    pub fn accepts(&self, name: &str) -> bool {
        self.0.upgrade().is_some_and(|shared| shared.accepts(name))
    }

    /// Serves one request. It may call the peer back.
    pub async fn answer(&self, from: Arc<dyn Link>, method: &str, args: Args) -> Answer {
        let Some(shared) = self.0.upgrade() else { return Answer::Silence };
        let Some(guest) = shared.guest(from) else {
            return if method == wire::AUTHORISE { Answer::Data(Some(raw(&false))) } else { Answer::Silence };
        };
        guest.standing.lock().last_request = Instant::now();
        let answer = match method {
            wire::AUTHORISE => Ok(raw(&true)),
            // A daemon asks to be pulled from after each change, which does more than a broadcast.
            wire::IS_BROADCASTING | wire::START_BROADCASTING => Ok(raw(&shared.is_staying())),
            wire::PROGRESS_ACKNOWLEDGED => return Answer::Data(None),
            wire::PROGRESS => {
                guest.standing.lock().has_announced = true;
                guest.wake.notify_one();
                return Answer::Data(None);
            }
            wire::SYNC => Ok(raw(&match shared.pull_on_request(&guest).await {
                Ok(()) => json!({ "ok": true, "status": "completed" }),
                Err(error) => json!({ "error": Declined::from(error).0, "status": "failed" }),
            })),
            _ => {
                let method = method.to_owned();
                blocking(move || shared.read(&guest, &method, &args)).await
            }
        };
        answer.map_or_else(|Declined(message)| Answer::Error(message), |data| Answer::Data(Some(data)))
    }
}

impl Shared {
    async fn pull_on_request(&self, guest: &Arc<Guest>) -> Result<(), Error> {
        let pulled = async {
            self.pull(guest, &drop).await?;
            let replica = self.home()?.member.replica.clone();
            Ok(blocking(move || replica.flush()).await?)
        };
        let pulled = pulled.await;
        guest.standing.lock().has_asked_for_a_pull = true;
        self.changed.send_replace(());
        pulled
    }

    /// It blocks.
    fn read(&self, guest: &Guest, method: &str, args: &Args) -> Result<Box<RawValue>, Declined> {
        let home = self.home()?;
        let ((format, secrets), _bounded) = (home.keys()?, home.activity.bounded());
        let marks = Marks { home, name: &guest.name };
        let own_mark = |id: &str| match id.starts_with(wire::MARK_PREFIX) && id.len() <= MOST_MARK_BYTES {
            true => {
                guest.standing.lock().mark = Some(id.to_owned());
                Ok(())
            }
            false => Err(Declined::from("only a checkpoint mark can be read or written by its id")),
        };
        Ok(match method {
            wire::TWEAKS => {
                let is_in_use = format.uses_passphrase() || guest.standing().has_passphrase;
                let secrets = if is_in_use { secrets } else { Secrets::default() };
                raw(&greeting::tweaks(&format, &secrets, &first::<String>(args)?, (self.options.clock)()))
            }
            wire::INFO => {
                let (db_name, update_seq) = (home.database_name(), home.end().number());
                raw(&Info { db_name, update_seq, visiting: Some(self.is_visiting()) })
            }
            wire::GET => {
                let id: String = first(args)?;
                own_mark(&id)?;
                raw(&marks.get(&id)?.ok_or(wire::MISSING)?)
            }
            wire::PUT if args.iter().any(|arg| arg.get().len() > MOST_MARK_BYTES) => {
                return Err("the document is too large for a checkpoint mark".into());
            }
            wire::PUT => {
                let mut doc: Fields = first(args)?;
                let id = doc.get("_id").and_then(Value::as_str).unwrap_or_default().to_owned();
                own_mark(&id)?;
                doc.insert("_rev".to_owned(), MARK_REV.into());
                // Only this client says how far it has come. It may leave before it can be asked to pull.
                let place = Position::from_number(doc.get("since").and_then(Value::as_u64).unwrap_or(0));
                marks.put(&id, doc)?;
                if place.metadata > 0 {
                    home.note_pulled(place)?;
                }
                raw(&json!({ "ok": true, "id": id, "rev": MARK_REV }))
            }
            wire::CHANGES => {
                let Listing { since, limit } = first(args)?;
                let since = Position::from_number(since.as_u64().unwrap_or(0));
                let page = home.page(since, limit.unwrap_or(MOST_ROWS).clamp(1, MOST_ROWS))?;
                let end = Position::from_number(page.last_seq);
                if !guest.standing().mark.map_or(Ok(true), |id| marks.serve(&id, since, end))? {
                    return Err(
                        "its store was restored from an older copy, so the next sync reads all of it".into(),
                    );
                }
                // After a power cut, other changes would take the numbers that were given out.
                home.member.replica.flush()?;
                raw(&page)
            }
            wire::BULK_GET => home.bulk_get(first(args)?)?,
            _ => return Err(Declined(format!("Method not found: {method:.100}"))),
        })
    }
}

#[derive(Deserialize)]
struct Listing {
    /// A number, or empty text for the start.
    #[serde(default)]
    since: Value,
    limit: Option<usize>,
}

fn first<T: DeserializeOwned>(args: &Args) -> Result<T, Declined> {
    args.first().and_then(|arg| serde_json::from_str(arg.get()).ok()).ok_or("the request is malformed".into())
}

impl Home {
    fn bulk_get(&self, request: BulkGet) -> Result<Box<RawValue>, Declined> {
        let (mut results, mut bytes) = (Vec::new(), 0);
        for Wanted { id, rev } in request.docs {
            let outcome = match (self.wire_form(&id, rev.clone())?, rev) {
                (Some(doc), _) => Outcome { ok: Some(doc), ..Outcome::default() },
                (None, Some(rev)) => Outcome { missing: Some(json!(rev)), ..Outcome::default() },
                (None, None) => {
                    let error = json!({ "status": 404, "name": "not_found", "message": wire::MISSING });
                    Outcome { error: Some(error), ..Outcome::default() }
                }
            };
            results.push(raw(&Outcomes { id, docs: vec![outcome] }));
            bytes += results.last().map_or(0, |result| result.get().len());
            if bytes > MOST_ANSWER_BYTES {
                return Err("the documents are too large for one answer".into());
            }
        }
        Ok(raw(&std::collections::BTreeMap::from([("results", results)])))
    }

    fn wire_form(&self, id: &DocId, rev: Option<datastructure::Rev>) -> Result<Option<RemoteDoc>, Declined> {
        let rev = match rev {
            None => {
                self.member.replica.winner(id)?.filter(|(_, is_tombstone)| !is_tombstone).map(|(rev, _)| rev)
            }
            rev => rev,
        };
        match rev {
            Some(rev) => Ok(self.feed.revision(id, &rev)?.and_then(|doc| CLEAR.encode(doc).ok())),
            // Official peers that use a feature want it declared.
            None if id.as_str() == DocId::VERSION => {
                let version = version_info(&self.keys()?.0);
                let (history, body) = (History::root([1; 16]), RemoteBody(fields(&version)));
                Ok(version.used_features.map(|_| Document {
                    id: id.clone(),
                    history,
                    tombstone: false,
                    body,
                }))
            }
            None => Ok(None),
        }
    }
}
