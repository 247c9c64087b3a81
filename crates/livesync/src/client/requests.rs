//! Everything that can be asked of an open vault, in a form that also crosses the daemon's socket.

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Client;
use crate::operations::exports::*;
use crate::operations::{
    backup, conflicts, devices, drafts, edit, fetch, files, gc, log, rebuild, rekey, repair, restore, share,
    status, sync, usage, verify,
};
use crate::{Error, Observer, Report};

/// A request, with the type of its answer.
pub trait Call: Into<Request> {
    /// The answer.
    type Output: DeserializeOwned;

    /// Serves it in this process.
    fn serve<'a>(
        self,
        client: &'a Client,
        observer: &'a Observer,
    ) -> BoxFuture<'a, Result<Self::Output, Error>>;
}

macro_rules! lend {
    ($client:ident, $observer:ident, $module:ident::$operation:ident { $($part:ident),* $(; $progress:ident)? }) => {
        $module::$operation { $($part: &$client.$part,)* $($progress: $observer)? }
    };
}

macro_rules! requests {
    ($($module:ident::$operation:ident $parts:tt serves $($method:ident($name:ident) -> $output:ty),+;)*) => {
        /// Any request.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request {
            $($(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)+)*
        }

        $($(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Call for $name {
                type Output = $output;

                #[allow(unused_variables, reason = "some operations have no progress to report")]
                fn serve<'a>(self, client: &'a Client, observer: &'a Observer) -> BoxFuture<'a, Result<$output, Error>> {
                    Box::pin(async move { lend!(client, observer, $module::$operation $parts).$method(self).await })
                }
            }
        )+)*

        impl Client {
            /// Serves any request, and gives its answer as JSON.
            pub(super) async fn serve(&self, request: Request, observer: &Observer) -> Result<Value, Error> {
                match request {
                    $($(Request::$name(request) => Ok(serde_json::json!(request.serve(self, observer).await?)),)+)*
                }
            }
        }
    };
}

requests! {
    sync::Syncing { peer, rounds; observer } serves sync(SyncRequest) -> Report;
    fetch::Fetcher { guards, peer, root, rounds, state, vault; observer } serves fetch(FetchRequest) -> Report;
    rebuild::Rebuilder { guards, peer, root, rounds, settings, state, vault; observer }
        serves stakes(StakesRequest) -> Stakes, rebuild(RebuildRequest) -> Report;
    rekey::Rekeyer { guards, peer, root, rounds, state, vault; observer }
        serves plan_rekey(RekeyPlanRequest) -> RekeyPlan, rekey(RekeyRequest) -> RekeyReport;
    status::Inspector { guards, peer, reconciler, root, rounds, settings, state, trash, vault }
        serves status(StatusRequest) -> Status, explain(ExplainRequest) -> Explanation;
    files::Files { catalog, guards, state }
        serves list(ListRequest) -> Vec<Listed>, info(InfoRequest) -> Info, read(ReadRequest) -> Listed;
    edit::Editor { catalog, peer, rounds, settings, state, vault; observer }
        serves base(BaseRequest) -> Option<datastructure::Rev>, put(PutRequest) -> Written, remove(RemoveRequest) -> Written;
    conflicts::Conflicts { catalog, rounds, state; observer }
        serves conflicts(ConflictsRequest) -> Vec<Conflict>, resolve(ResolveRequest) -> Report;
    drafts::Drafts { catalog, rounds, settings, state, trash; observer }
        serves draft(DraftRequest) -> std::path::PathBuf, finish(FinishDraftRequest) -> Report;
    log::Log { catalog, state } serves log(LogRequest) -> Vec<Logged>;
    restore::Restorer { catalog, rounds, settings, state, vault; observer } serves restore(RestoreRequest) -> Restored;
    usage::Meter { peer, rounds, state; observer } serves usage(UsageRequest) -> Usage;
    verify::Verifier { rounds, state, vault; observer } serves verify(VerifyRequest) -> Verified;
    repair::Repairer { catalog, peer, root, rounds, state, trash, vault; observer } serves repair(RepairRequest) -> Repaired;
    gc::Collector { peer, rounds, state; observer } serves collect(CollectRequest) -> Collected;
    backup::Archiver { peer, root, vault; observer } serves back_up(BackupRequest) -> BackedUp;
    devices::Members { guards, peer, rounds; observer }
        serves devices(DevicesRequest) -> Devices, forget(ForgetRequest) -> Devices,
            encrypt_hidden_names(EncryptHiddenNamesRequest) -> ();
    share::Sharing { peer, rounds } serves shared_settings(SharedSettingsRequest) -> datastructure::Fields;
}

impl Client {
    /// Serves one request.
    pub async fn call<C: Call>(&self, call: C, observer: &Observer) -> Result<C::Output, Error> {
        call.serve(self, observer).await
    }

    pub(super) fn fetcher<'a>(&'a self, observer: &'a Observer) -> fetch::Fetcher<'a> {
        lend!(self, observer, fetch::Fetcher { guards, peer, root, rounds, state, vault; observer })
    }
}
