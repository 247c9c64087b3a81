//! The steps of a rebuild, against scripted collaborators.

use async_trait::async_trait;
use mockall::{Sequence, mock};
use rebuilder::ports::*;
use rebuilder::*;

mock! {
    Server {}
    #[async_trait]
    impl Server for Server {
        async fn preflight(&self) -> Result<(), BoxError>;
        async fn exists(&self) -> Result<bool, BoxError>;
        async fn is_begun(&self) -> Result<bool, BoxError>;
        async fn finish(&self) -> Result<(), BoxError>;
        async fn lock(&self) -> Result<(), BoxError>;
        async fn delete(&self) -> Result<(), BoxError>;
        async fn create(&self) -> Result<(), BoxError>;
        async fn initialise(&self) -> Result<(), BoxError>;
        async fn is_initialised(&self) -> Result<bool, BoxError>;
    }
}

mock! {
    Folder {}
    #[async_trait]
    impl Folder for Folder {
        async fn confirm(&self) -> Result<bool, BoxError>;
        async fn preflight(&self) -> Result<(), BoxError>;
        async fn preserve(&self) -> Result<(), BoxError>;
        async fn reset(&self) -> Result<(), BoxError>;
        async fn upload(&self) -> Result<(), BoxError>;
        async fn is_uploaded(&self) -> Result<bool, BoxError>;
    }
}

/// The calls of a rebuild over an existing database, by the step that each belongs to.
const CALLS: [Step; 16] = {
    use Step::*;
    [
        Confirm,
        Preflight,
        Preflight,
        Preflight,
        Preflight,
        Lock,
        Lock,
        Delete,
        VerifyDeleted,
        Create,
        Initialise,
        VerifyInitialised,
        ResetLocal,
        Upload,
        VerifyUploaded,
        VerifyUploaded,
    ]
};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// This call fails.
    Error(usize),
    /// This question gets the unwanted answer.
    Answer(usize),
}

/// What the server holds when the rebuild starts.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Old,
    Nothing,
    Begun,
}

/// Expects every call up to the faulty one in order, and none after it.
async fn rebuild(found: Found, fault: Fault) -> (Vec<Step>, Result<(), RebuildError>) {
    let (mut server, mut folder, mut order) = (MockServer::new(), MockFolder::new(), Sequence::new());
    let mut calls = (0..).take_while(|call| match fault {
        Fault::None => true,
        Fault::Error(last) | Fault::Answer(last) => *call <= last,
    });
    macro_rules! expect {
        ($port:ident.$expect:ident, $answer:expr) => {
            if let Some(call) = calls.next() {
                let answer = $answer(fault != Fault::Answer(call));
                let result = if fault == Fault::Error(call) { Err("refused".into()) } else { Ok(answer) };
                $port.$expect().once().in_sequence(&mut order).return_once(|| result);
            }
        };
    }
    let (done, yes, no) = (|_| (), |good: bool| good, |good: bool| !good);
    expect!(folder.expect_confirm, yes);
    expect!(folder.expect_preflight, done);
    expect!(server.expect_preflight, done);
    if found != Found::Nothing {
        expect!(server.expect_exists, yes);
        expect!(server.expect_is_begun, |_| found == Found::Begun);
    }
    if found == Found::Old {
        expect!(server.expect_lock, done);
        expect!(folder.expect_preserve, done);
        expect!(server.expect_delete, done);
    }
    if found != Found::Begun {
        expect!(server.expect_exists, no);
        expect!(server.expect_create, done);
    }
    expect!(server.expect_initialise, done);
    expect!(server.expect_is_initialised, yes);
    expect!(folder.expect_reset, done);
    expect!(folder.expect_upload, done);
    expect!(folder.expect_is_uploaded, yes);
    expect!(server.expect_finish, done);

    let run = async move {
        let mut begun = Vec::new();
        let result = Rebuild { server: &server, folder: &folder }.run(|step| begun.push(step)).await;
        (begun, result)
    };
    tokio::spawn(run).await.expect("the script was followed")
}

#[tokio::test]
async fn rebuild_runs_every_step_in_order() {
    let (begun, result) = rebuild(Found::Old, Fault::None).await;
    let mut steps = CALLS.to_vec();
    steps.dedup();
    assert!(result.is_ok());
    assert_eq!(begun, steps);
}

#[tokio::test]
async fn rebuild_asks_first_and_a_refusal_changes_nothing() {
    assert!(matches!(rebuild(Found::Old, Fault::Answer(0)).await.1, Err(RebuildError::Declined)));
}

#[tokio::test]
async fn rebuild_stops_at_the_first_failed_step_and_names_it() {
    for (call, expected) in CALLS.into_iter().enumerate() {
        let error = rebuild(Found::Old, Fault::Error(call)).await.1.unwrap_err();
        assert!(error.to_string().ends_with(&expected.to_string()), "{error}");
    }
}

#[tokio::test]
async fn rebuild_stops_when_a_verification_does_not_hold() {
    for call in [8, 11, 14] {
        let result = rebuild(Found::Old, Fault::Answer(call)).await.1;
        assert!(matches!(result, Err(RebuildError::Failed { step, .. }) if step == CALLS[call]));
    }
}

#[tokio::test]
async fn rebuild_that_stopped_after_deleting_can_be_run_again() {
    assert!(rebuild(Found::Nothing, Fault::None).await.1.is_ok());
}

#[tokio::test]
async fn rebuild_that_stopped_after_creating_goes_on_without_deleting() {
    assert!(rebuild(Found::Begun, Fault::None).await.1.is_ok());
}
