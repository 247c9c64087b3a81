//! The order of a setup, against scripted collaborators.

use async_trait::async_trait;
use mockall::{Sequence, mock, predicate::eq};
use setup_orchestrator::ports::*;
use setup_orchestrator::*;

mock! {
    Ports {}
    impl SetupState for Ports {
        fn is_paused(&self) -> Result<bool, BoxError>;
        fn flag(&self) -> Result<bool, BoxError>;
        fn set_flag(&self, up: bool) -> Result<(), BoxError>;
        fn choices(&self) -> Result<Option<Choices>, BoxError>;
        fn set_choices(&self, choices: Option<Choices>) -> Result<(), BoxError>;
        fn suspend(&self, suspension: Suspension);
    }
    #[async_trait]
    impl Steps for Ports {
        type Report = &'static str;
        async fn fetch(&self, method: FetchMethod) -> Result<(), BoxError>;
        async fn scan(&self, choices: Choices) -> Result<&'static str, BoxError>;
        async fn finalise(&self) -> Result<(), BoxError>;
    }
}

/// Expects calls in the order in which they are scripted, and no others.
#[derive(Default)]
struct Script {
    ports: MockPorts,
    order: Sequence,
}

macro_rules! next {
    ($script:ident.$expect:ident) => {
        $script.ports.$expect().once().in_sequence(&mut $script.order)
    };
}

const CHOSEN: Choices = Choices { prefer: Prefer::Remote, delete_extra: true, method: FetchMethod::Fast };

fn outcome(succeeds: bool) -> Result<(), BoxError> {
    if succeeds { Ok(()) } else { Err(std::fmt::Error.into()) }
}

fn unpaused() -> Script {
    Script::default().paused(false)
}

impl Script {
    fn paused(mut self, paused: bool) -> Self {
        next!(self.expect_is_paused).return_once(move || Ok(paused));
        self
    }

    fn flag(mut self, up: bool) -> Self {
        next!(self.expect_flag).return_once(move || Ok(up));
        self
    }

    fn suspends(mut self, suspension: Suspension) -> Self {
        next!(self.expect_suspend).with(eq(suspension)).return_const(());
        self
    }

    fn fetches(mut self, choices: Choices, succeeds: bool) -> Self {
        self = self.suspends(Suspension::BOTH);
        next!(self.expect_set_choices).with(eq(Some(choices))).return_once(|_| Ok(()));
        next!(self.expect_set_flag).with(eq(true)).return_once(|_| Ok(()));
        next!(self.expect_fetch).with(eq(choices.method)).return_once(move |_| outcome(succeeds));
        self
    }

    fn scans(mut self, choices: Choices, succeeds: bool) -> Self {
        self = self.fetches(choices, true).paused(false);
        next!(self.expect_scan).with(eq(choices)).return_once(move |_| outcome(succeeds).map(|()| "scanned"));
        self
    }

    fn finalises(mut self, choices: Choices, succeeds: bool) -> Self {
        self = self.scans(choices, true);
        next!(self.expect_finalise).return_once(move || outcome(succeeds));
        self
    }

    fn completes(mut self, choices: Choices) -> Self {
        self = self.finalises(choices, true);
        next!(self.expect_set_flag).with(eq(false)).return_once(|_| Ok(()));
        next!(self.expect_set_choices).with(eq(None)).return_once(|_| Ok(()));
        self.leaves(Suspension::NONE)
    }

    fn leaves(self, suspension: Suspension) -> Self {
        self.paused(false).suspends(suspension)
    }

    fn setup(&self) -> Setup<'_> {
        Setup { state: &self.ports }
    }

    async fn run(self, requested: Option<Choices>) -> Result<&'static str, SetupError> {
        let run = async move { self.setup().run(&self.ports, requested).await };
        tokio::spawn(run).await.expect("the script was followed")
    }
}

#[tokio::test]
async fn success_fetches_scans_finalises_cleans_up_and_resumes() {
    assert_eq!(unpaused().completes(CHOSEN).run(Some(CHOSEN)).await.unwrap(), "scanned");
}

#[tokio::test]
async fn failure_performs_no_success_only_action_and_stays_suspended() {
    let result = unpaused().fetches(CHOSEN, false).leaves(Suspension::BOTH).run(Some(CHOSEN)).await;
    assert!(matches!(result, Err(SetupError::Fetch(error)) if error.is::<std::fmt::Error>()));
}

#[tokio::test]
async fn late_failure_keeps_the_flag_the_choice_and_both_suspensions() {
    let run = async |script: Script| script.leaves(Suspension::BOTH).run(Some(CHOSEN)).await;
    assert!(matches!(run(unpaused().scans(CHOSEN, false)).await, Err(SetupError::Scan(_))));
    assert!(matches!(run(unpaused().finalises(CHOSEN, false)).await, Err(SetupError::Finalise(_))));
    let mut stuck_flag = unpaused().finalises(CHOSEN, true);
    next!(stuck_flag.expect_set_flag).return_once(|_| outcome(false));
    assert!(matches!(run(stuck_flag).await, Err(SetupError::State(_))));
}

#[tokio::test]
async fn unfinished_setup_resumes_with_the_remembered_choice() {
    let mut script = unpaused().flag(true);
    next!(script.expect_choices).return_once(|| Ok(Some(CHOSEN)));
    assert!(script.completes(CHOSEN).run(None).await.is_ok());
}

#[tokio::test]
async fn new_setup_keeps_both_sides_by_default() {
    let keep_both = Choices { prefer: Prefer::Both, delete_extra: false, method: FetchMethod::Fast };
    assert!(unpaused().flag(false).completes(keep_both).run(None).await.is_ok());
}

#[tokio::test]
async fn standard_fetch_follows_the_ordinary_policy() {
    let standard = Choices { method: FetchMethod::Standard, ..CHOSEN };
    assert!(unpaused().completes(standard).run(Some(standard)).await.is_ok());
    let failed = unpaused().fetches(standard, false).leaves(Suspension { watching: false, reflection: true });
    assert!(failed.run(Some(standard)).await.is_err());
}

#[tokio::test]
async fn scram_resumes_nothing_even_after_success() {
    let script = Script::default().suspends(Suspension::BOTH).leaves(Suspension::BOTH);
    assert!(script.setup().suspended(Policy::Scram, async { outcome(true) }).await.is_ok());
}

#[tokio::test]
async fn red_flag_pauses_everything() {
    let paused = |script: Script| script.paused(true).suspends(Suspension::BOTH);
    assert!(matches!(paused(Script::default()).run(None).await, Err(SetupError::Paused)));
    assert!(matches!(paused(Script::default()).setup().may_sync(), Err(SetupError::Paused)));
    let raised_during_the_fetch = paused(paused(unpaused().fetches(CHOSEN, true)));
    assert!(matches!(raised_during_the_fetch.run(Some(CHOSEN)).await, Err(SetupError::Paused)));
}

#[test]
fn ordinary_sync_is_refused_while_a_setup_is_unfinished() {
    assert!(matches!(unpaused().flag(true).setup().may_sync(), Err(SetupError::Unfinished)));
    assert!(unpaused().flag(false).setup().may_sync().is_ok());
}

#[test]
fn choices_can_be_remembered_as_json() {
    let json = r#"{"prefer":"remote","delete_extra":true,"method":"fast"}"#;
    assert_eq!(serde_json::to_string(&CHOSEN).unwrap(), json);
    assert_eq!(serde_json::from_str::<Choices>(json).unwrap(), CHOSEN);
}
