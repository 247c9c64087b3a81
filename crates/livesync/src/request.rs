//! Everything that can be asked of an open vault, in a form that also crosses the daemon's socket.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::operations::*;
use crate::{Client, Error, Observer, Report};

/// A request, with the type of its answer.
pub trait Call: Into<Request> {
    /// The answer.
    type Output: DeserializeOwned;
}

macro_rules! requests {
    ($($method:ident($name:ident) -> $output:ty;)*) => {
        /// Any request.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        $(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Call for $name {
                type Output = $output;
            }
        )*

        impl Client {
            /// Serves any request, and gives its answer as JSON.
            pub async fn serve(&self, request: Request, observer: &Observer) -> Result<Value, Error> {
                match request {
                    $(Request::$name(request) => {
                        Box::pin(self.$method(request, observer)).await.map(|output: $output| serde_json::json!(output))
                    })*
                }
            }
        }
    };
}

requests! {
    sync(SyncRequest) -> Report;
    fetch(FetchRequest) -> Report;
    stakes(StakesRequest) -> Stakes;
    rebuild(RebuildRequest) -> Report;
    plan_rekey(RekeyPlanRequest) -> RekeyPlan;
    rekey(RekeyRequest) -> RekeyReport;
    status(StatusRequest) -> Status;
    explain(ExplainRequest) -> Explanation;
    list(ListRequest) -> Vec<Listed>;
    info(InfoRequest) -> Info;
    read(ReadRequest) -> Listed;
    shown(ShownRequest) -> Option<datastructure::Rev>;
    put(PutRequest) -> Written;
    remove(RemoveRequest) -> Written;
    conflicts(ConflictsRequest) -> Vec<Conflict>;
    resolve(ResolveRequest) -> Report;
    log(LogRequest) -> Vec<Logged>;
    restore(RestoreRequest) -> Restored;
    usage(UsageRequest) -> Usage;
    verify(VerifyRequest) -> Verified;
    repair(RepairRequest) -> Repaired;
    collect(CollectRequest) -> Collected;
    back_up(BackupRequest) -> BackedUp;
    devices(DevicesRequest) -> Devices;
    forget(ForgetRequest) -> Devices;
    encrypt_hidden_names(EncryptHiddenNamesRequest) -> ();
    shared_settings(SharedSettingsRequest) -> datastructure::Fields;
}
