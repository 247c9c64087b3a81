//! The life cycle of a fetch, against scripted collaborators.

use std::time::Duration;

use async_trait::async_trait;
use datastructure::Seq;
use mockall::{Sequence, mock};
use rebuilder::FetchMethod::{Fast, Standard};
use rebuilder::ports::*;
use rebuilder::*;
use tokio::time::Instant;

mock! {
    Ports {}
    #[async_trait]
    impl LocalDatabase for Ports {
        async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError>;
        async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), BoxError>;
        async fn clear_checkpoint(&self) -> Result<(), BoxError>;
        async fn reset(&self) -> Result<(), BoxError>;
        async fn resume_reflection(&self) -> Result<(), BoxError>;
    }
    #[async_trait]
    impl Source for Ports {
        async fn identity(&self) -> Result<String, Failure>;
        async fn transfer(&self, from: &Checkpoint) -> Result<(), Failure>;
        async fn mark_resolved(&self) -> Result<(), BoxError>;
    }
}

/// Expects calls in the order in which they are scripted, and no others.
#[derive(Default)]
struct Script {
    ports: MockPorts,
    order: Sequence,
    method: FetchMethod,
}

macro_rules! next {
    ($script:ident.$expect:ident) => {
        $script.ports.$expect().once().in_sequence(&mut $script.order)
    };
}

fn at(seq: &str) -> Checkpoint {
    Checkpoint { remote: "notes".into(), method: Fast, seq: Seq::new(seq), complete: false }
}

fn failure(transient: bool, retry_after: Option<u64>) -> Failure {
    Failure { transient, retry_after: retry_after.map(Duration::from_secs), error: std::fmt::Error.into() }
}

impl Script {
    fn by(method: FetchMethod) -> Self {
        Self { method, ..Self::default() }
    }

    /// Up to the first transfer, which starts at `7`.
    fn resuming() -> Self {
        Self::by(Fast).meets("notes").finds(Some(at("7"))).saves("7", false)
    }

    fn meets(mut self, remote: &'static str) -> Self {
        next!(self.expect_identity).return_once(|| Ok(remote.into()));
        self
    }

    fn finds(mut self, checkpoint: Option<Checkpoint>) -> Self {
        next!(self.expect_checkpoint).return_once(|| Ok(checkpoint));
        self
    }

    fn is_at(&self, seq: &'static str, complete: bool) -> impl Fn(&Checkpoint) -> bool + use<> {
        let expected = ("notes", self.method, seq, complete);
        move |at| (&*at.remote, at.method, at.seq.as_since(), at.complete) == expected
    }

    fn saves(mut self, seq: &'static str, complete: bool) -> Self {
        let expected = self.is_at(seq, complete);
        next!(self.expect_save_checkpoint).withf(expected).return_once(|_| Ok(()));
        self
    }

    fn transfers(mut self, since: &'static str, result: Result<(), Failure>) -> Self {
        let expected = self.is_at(since, false);
        next!(self.expect_transfer).withf(expected).return_once(|_| result);
        self
    }

    fn fails_at(self, since: &'static str, failure: Failure) -> Self {
        self.transfers(since, Err(failure)).finds(Some(at(since)))
    }

    fn breaks_off(self, since: &'static str, retry_after: Option<u64>, reached: &str) -> Self {
        self.transfers(since, Err(failure(true, retry_after))).finds(Some(at(reached))).meets("notes")
    }

    fn completes(self, since: &'static str) -> Self {
        self.transfers(since, Ok(())).finds(Some(at("end"))).meets("notes").saves("end", true)
    }

    fn clears(mut self) -> Self {
        next!(self.expect_clear_checkpoint).return_once(|| Ok(()));
        self
    }

    fn resolves(mut self, result: Result<(), BoxError>) -> Self {
        next!(self.expect_mark_resolved).return_once(|| result);
        self
    }

    fn fetch(&self) -> Fetch<'_> {
        Fetch { local: &self.ports, source: &self.ports }
    }

    async fn downloads_after(self, seconds: u64) {
        let start = Instant::now();
        self.fetch().download(self.method).await.expect("a download");
        assert_eq!(start.elapsed().as_secs(), seconds);
    }

    async fn fails(self) -> FetchError {
        self.fetch().run(self.method, Reflection::Resume).await.expect_err("a failure")
    }
}

#[tokio::test(start_paused = true)]
async fn database_is_reset_unless_the_checkpoint_belongs_to_this_remote() {
    let other_remote = Checkpoint { remote: "notes, before a rebuild".into(), ..at("7") };
    let may_have_skipped = Checkpoint { method: Standard, ..at("7") };
    for old in [None, Some(other_remote), Some(may_have_skipped)] {
        let mut script = Script::by(Fast).meets("notes").finds(old).clears();
        next!(script.expect_reset).return_once(|| Ok(()));
        script.saves("0", false).completes("0").downloads_after(0).await;
    }
    Script::resuming().completes("7").downloads_after(0).await;
}

#[tokio::test(start_paused = true)]
async fn transient_failures_retry_from_the_latest_durable_checkpoint() {
    let script = Script::resuming().breaks_off("7", None, "8").breaks_off("8", None, "8");
    script.completes("8").downloads_after(2 + 5).await;
}

#[tokio::test(start_paused = true)]
async fn durable_progress_restores_every_attempt() {
    let stuck = |script, seq| (0..3).fold(script, |script: Script, _| script.breaks_off(seq, None, seq));
    let script = stuck(Script::resuming(), "7").breaks_off("7", None, "7").breaks_off("7", None, "8");
    stuck(script, "8").completes("8").downloads_after(2 * (2 + 5 + 10 + 20)).await;
}

#[tokio::test(start_paused = true)]
async fn retry_after_replaces_the_pause_unless_it_is_too_long() {
    Script::resuming().breaks_off("7", Some(45), "7").completes("7").downloads_after(45).await;
    let error = Script::resuming().fails_at("7", failure(true, Some(3_600))).fails().await;
    assert!(matches!(error, FetchError::Transfer { attempts: 1, transient: true, .. }));
}

#[tokio::test(start_paused = true)]
async fn exhausted_retries_return_the_classified_failure() {
    let script = (0..4).fold(Script::resuming(), |script, _| script.breaks_off("7", None, "7"));
    let start = Instant::now();
    let error = script.fails_at("7", failure(true, None)).fails().await;
    assert!(
        matches!(error, FetchError::Transfer { attempts: 5, transient: true, source } if source.is::<std::fmt::Error>())
    );
    assert_eq!(start.elapsed().as_secs(), 2 + 5 + 10 + 20);
}

#[tokio::test(start_paused = true)]
async fn terminal_failures_are_attempted_once() {
    let error = Script::resuming().fails_at("7", failure(false, Some(1))).fails().await;
    assert!(matches!(error, FetchError::Transfer { attempts: 1, transient: false, .. }));
}

#[tokio::test]
async fn success_resolves_resumes_when_requested_and_clears_in_that_order() {
    for reflection in [Reflection::Resume, Reflection::KeepSuspended] {
        let mut script = Script::resuming().completes("7").resolves(Ok(()));
        if reflection == Reflection::Resume {
            next!(script.expect_resume_reflection).return_once(|| Ok(()));
        }
        assert!(script.clears().fetch().run(Fast, reflection).await.is_ok());
    }
}

#[tokio::test]
async fn failure_does_not_resolve_resume_or_clear() {
    let mut unreachable = Script::default();
    next!(unreachable.expect_identity).return_once(|| Err(failure(false, None)));
    assert!(matches!(unreachable.fails().await, FetchError::Transfer { .. }));
    let broken = Script::resuming().fails_at("7", failure(false, None));
    assert!(matches!(broken.fails().await, FetchError::Transfer { .. }));
    let refused = Script::resuming().completes("7").resolves(Err("forbidden".into()));
    assert!(matches!(refused.fails().await, FetchError::MarkResolved(_)));
}

#[tokio::test(start_paused = true)]
async fn remote_rebuilt_during_the_fetch_is_not_resolved() {
    for result in [Ok(()), Err(failure(true, None))] {
        let error =
            Script::resuming().transfers("7", result).finds(Some(at("7"))).meets("rebuilt").fails().await;
        assert!(matches!(error, FetchError::RemoteChanged));
    }
}

#[tokio::test(start_paused = true)]
async fn standard_fetch_is_an_explicit_choice_and_never_a_fallback() {
    let failed = Script::resuming().fails_at("7", failure(false, None));
    assert!(matches!(failed.fails().await, FetchError::Transfer { .. }));
    Script::by(Standard)
        .meets("notes")
        .finds(Some(at("7")))
        .saves("7", false)
        .completes("7")
        .downloads_after(0)
        .await;
}

#[tokio::test]
async fn separate_finalisation_needs_a_completed_download_of_this_remote() {
    let finalise = async |script: Script| script.fetch().finalise(Reflection::KeepSuspended).await;
    let done = || Script::default().finds(Some(Checkpoint { complete: true, ..at("end") }));
    assert!(finalise(done().meets("notes").resolves(Ok(())).clears()).await.is_ok());
    assert!(matches!(finalise(done().meets("rebuilt")).await, Err(FetchError::RemoteChanged)));
    for partial in [None, Some(at("7"))] {
        assert!(matches!(finalise(Script::default().finds(partial)).await, Err(FetchError::Incomplete)));
    }
}
