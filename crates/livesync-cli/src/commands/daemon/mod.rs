mod endpoint;
mod hook;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use livesync::daemon::{self, Event, Live, Options};
use livesync::{Action, Kept, Problem, Roster};

use self::hook::Hook;
use crate::context::Context;
use crate::failure::{Exit, Result, hint};
use crate::output::{self, safe};
use crate::{memory, report, secrets, signal};

/// How long after an event free memory is returned. By then the round has dropped its buffers.
const RELEASE_AFTER: Duration = Duration::from_millis(500);

/// Keep syncing until stopped
///
/// It catches up, then follows the server's feed and watches the folder. It waits for a server that is down, and
/// every other command works while it runs. With --json it prints one event to a line.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync -C ~/notes daemon\n  livesync daemon --metrics 127.0.0.1:9184 -- ~/bin/commit-notes"
)]
pub struct Args {
    /// Poll this often, where long connections or watchers do not work
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
    /// Scan the whole folder this often, for whatever the watcher missed
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "300")]
    rescan: Duration,
    /// Serve /health and Prometheus /metrics on this loopback address
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
    /// Run this in the vault at the start and after each batch of changes, with the changed paths on its standard
    /// input, one to a line. It is run again until it succeeds
    #[arg(last = true, value_name = "COMMAND")]
    hook: Vec<OsString>,
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, from 0.1 up")
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let (root, stop, json) = (context.root()?, signal::stop()?, context.json);
    let (triggers, triggered) = hook::triggers();
    let (activity, mut events) = tokio::sync::watch::channel(());
    tokio::spawn(async move {
        while events.changed().await.is_ok() {
            tokio::time::sleep(RELEASE_AFTER).await;
            memory::release();
        }
    });
    let last_roster = context.is_among_peers().then(Mutex::default);
    let live = Live::new(move |event| {
        activity.send_replace(());
        triggers.note(&event);
        // A reader that has gone away must not stop the syncing.
        if json { drop(output::json(&event)) } else { log(&event, last_roster.as_ref()) }
    });
    let hook = Hook::start(args.hook, root.clone(), triggered, live.clone());
    if let Some(address) = args.metrics {
        endpoint::start(address, live.clone()).await?;
    }
    let options = Options { interval: args.interval, rescan: args.rescan };
    let outcome = daemon::run(&root, secrets::from_environment()?, options, live, stop).await;
    hook.finish().await;
    Ok(outcome.map(|()| Exit::Done)?)
}

/// Only what is new since `last`.
fn log_peers(last: &Roster, now: &Roster) {
    for peer in now.peers.iter().filter(|peer| peer.online && !last.peers.contains(peer)) {
        match &peer.failure {
            Some(failure) => tracing::warn!("{}", safe(failure)),
            None if peer.syncing => tracing::info!("in step with {}", safe(&peer.name)),
            None if peer.accepted => tracing::info!("{} is online", safe(&peer.name)),
            None => tracing::warn!("a peer is waiting; {}", super::devices::how_to_accept(&peer.name)),
        }
    }
    let is_online = |name| now.peers.iter().any(|peer| peer.online && peer.name == name);
    for peer in last.peers.iter().filter(|peer| peer.online && !is_online(peer.name.clone())) {
        tracing::info!("{} has left", safe(&peer.name));
    }
    for trouble in now.troubles.iter().filter(|trouble| !now.is_cut_off && !last.troubles.contains(trouble)) {
        tracing::warn!("{}", safe(trouble));
    }
}

/// `last_roster` is there if the remote is other devices.
fn log(event: &Event, last_roster: Option<&Mutex<Roster>>) {
    match event {
        Event::Peers(now) => {
            if let Some(mut last) =
                last_roster.map(|last| last.lock().unwrap_or_else(PoisonError::into_inner))
            {
                log_peers(&std::mem::replace(&mut last, now.clone()), now);
            }
        }
        Event::Online if last_roster.is_some() => tracing::info!("online, and ready for peers"),
        Event::Online => tracing::info!("online, and in step with the server"),
        Event::Interrupted { kind, reason, .. } => {
            let hint = hint(*kind)
                .filter(|_| !matches!(kind, livesync::ErrorKind::Unreachable | livesync::ErrorKind::NoPeer));
            tracing::warn!("not syncing: {}; {}", safe(reason), hint.unwrap_or("it will keep trying"));
        }
        Event::Synced(report) => {
            for Action { path, kind } in &report.actions {
                tracing::info!("{} {}", report::label(*kind), safe(path));
            }
            for Kept { path, kept_as } in &report.kept {
                tracing::warn!("kept a discarded version of {} in {}", safe(path), safe(kept_as));
            }
            for Problem { path, cause } in &report.problems {
                tracing::warn!("{}: {}", safe(path), safe(cause));
            }
        }
    }
}
