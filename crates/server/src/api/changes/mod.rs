//! `_changes`: when a feed waits, and when it ends.

mod cursor;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use hyper::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::cursor::Cursor;
use crate::app::App;
use crate::catalogue::Db;
use crate::http::reply::{self, Reply};
use crate::http::request::{Query, Request};
use crate::http::{Refusal, Result};

/// As in CouchDB, this is both the default and the most for `timeout` and `heartbeat`.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const FASTEST_HEARTBEAT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    Longpoll,
    Continuous,
}

/// What a feed does after a time without rows.
#[derive(Clone, Copy)]
enum WhenIdle {
    Heartbeat(Duration),
    Timeout(Duration),
}

struct Feed {
    app: Arc<App>,
    db: Arc<Db>,
    changed: watch::Receiver<()>,
    when_idle: WhenIdle,
    /// When it last sent anything.
    active: Instant,
}

pub async fn feed(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let kind = match request.query.text("feed") {
        None | Some("normal") => Kind::Normal,
        Some("longpoll") => Kind::Longpoll,
        Some("continuous" | "live") => Kind::Continuous,
        Some("eventsource") => return Err(Refusal::not_implemented("`feed=eventsource`")),
        Some(_) => return Err(Refusal::bad_request("`feed` must be normal, longpoll or continuous.")),
    };
    let when_idle = WhenIdle::new(&request.query)?;
    // Subscribed before the first read, so that no write falls between reading and waiting.
    let changed = db.changed.subscribe();
    let cursor = Cursor::new(app, &db, kind, &mut request).await?;
    let feed = Feed { app: app.clone(), db, changed, when_idle, active: Instant::now() };
    Ok(reply::streamed(stream::try_unfold(Some((feed, cursor)), |state| async {
        let Some((mut feed, cursor)) = state else { return Ok(None) };
        let (bytes, cursor) = feed.advance(cursor).await?;
        Ok(Some((bytes, cursor.map(|cursor| (feed, cursor)))))
    })))
}

impl Feed {
    /// The next bytes to send, and the cursor unless they are the last.
    async fn advance(&mut self, mut cursor: Cursor) -> Result<(Vec<u8>, Option<Cursor>)> {
        if cursor.is_caught_up {
            let (WhenIdle::Heartbeat(wait) | WhenIdle::Timeout(wait)) = self.when_idle;
            tokio::select! {
                biased;
                () = self.app.stopping.cancelled() => return Ok((cursor.terminator(), None)),
                _ = self.changed.changed() => {}
                () = sleep_until(self.active + wait) => {
                    self.active = Instant::now();
                    return Ok(match self.when_idle {
                        WhenIdle::Heartbeat(_) => (b"\n".into(), Some(cursor)),
                        WhenIdle::Timeout(_) => (cursor.terminator(), None),
                    });
                }
            }
        }
        let (was_caught_up, terminator) = (cursor.is_caught_up, cursor.terminator());
        let read = self.app.read(&self.db, move |database| Ok((cursor.read(database)?, cursor)));
        match read.await {
            Ok((mut bytes, cursor)) if cursor.is_done() => {
                bytes.extend(cursor.terminator());
                Ok((bytes, None))
            }
            Ok((bytes, cursor)) => {
                if !bytes.is_empty() {
                    self.active = Instant::now();
                }
                Ok((bytes, Some(cursor)))
            }
            // A waiting feed ends in the ordinary way when its database is deleted.
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND && was_caught_up => {
                Ok((terminator, None))
            }
            Err(refusal) => Err(refusal),
        }
    }
}

impl WhenIdle {
    fn new(query: &Query) -> Result<Self> {
        let wait = |name| {
            Ok::<_, Refusal>(query.json(name)?.map_or(LONGEST_WAIT, Duration::from_millis).min(LONGEST_WAIT))
        };
        Ok(match query.text("heartbeat") {
            None | Some("false") => Self::Timeout(wait("timeout")?),
            Some("true") => Self::Heartbeat(LONGEST_WAIT),
            Some(_) => Self::Heartbeat(wait("heartbeat")?.max(FASTEST_HEARTBEAT)),
        })
    }
}
