//! The reason and the message for a job that waits for threads.

use covey_api::JobReason;
use covey_core::quantity::describe;
use covey_hub::{Absence, Obstacle, Queued, Wait};

use crate::stager::Finding;

pub(crate) const SUSPENDED: &str = "The job is stopped while spec.suspend is true.";
pub(crate) const OVERDUE: &str = "The job used up spec.activeDeadlineSeconds. Raise it to go on.";

/// `subject` names what waits, such as "The job" or "The step build".
pub(crate) fn explain(wait: &Wait, subject: &str, group: &str) -> Finding {
    let (reason, message) = match wait {
        Wait::NoGroup => (
            JobReason::PeerGroupNotFound,
            format!("There is no peer group {group:?}. `kubectl get peergroups` lists them."),
        ),
        Wait::Forbidden => (
            JobReason::NamespaceNotAllowed,
            format!("The job's namespace is not in spec.namespaces of the peer group {group:?}."),
        ),
        Wait::NoPeers => (
            JobReason::NoPeers,
            format!(
                "No peer of the group {group:?} is connected. Add one with `covey token create` and `covey join`, \
                 and give it any labels that the group selects."
            ),
        ),
        Wait::Cordoned => (JobReason::PeersCordoned, "Every connected peer of the group is cordoned.".into()),
        Wait::Paused => (
            JobReason::PeersPaused,
            "Every available peer of the group is paused. `kubectl get peers` says why.".into(),
        ),
        Wait::Memory { needs, largest } => (
            JobReason::NotEnoughMemory,
            format!(
                "One thread needs about {} of memory, and no available peer has more than {} to give. Add a larger peer, or raise a cap.",
                describe(*needs),
                describe(*largest)
            ),
        ),
        Wait::Unmatched(why) => (JobReason::NoPeerFits, format!("{subject} {why}.")),
        Wait::Barred => {
            (JobReason::PeersBarred, "The job's worker has failed on every peer that is available.".into())
        }
        Wait::Unfit => (
            JobReason::PeersUnfit,
            "The peers that could run the job cannot take it for now, and are tried again every 15 s.".into(),
        ),
        Wait::Withheld(peer, absence) => {
            let (reason, state) = match absence {
                Absence::Paused => (JobReason::PeersPaused, "paused"),
                Absence::Cordoned => (JobReason::PeersCordoned, "cordoned"),
                Absence::Offline => (JobReason::NoPeers, "offline"),
            };
            (reason, format!("{subject} waits for a peer that meets its needs, such as {peer}, which is {state}."))
        }
        Wait::Input => (JobReason::Preparing, "The hub has lost the job's input, and reads it again.".into()),
        Wait::ProofLogQuota => (
            JobReason::ProofQuotaReached,
            "The job's derivations have reached their quota in the hub's store. It goes on if the operator makes room or \
             raises --proof-quota. Otherwise delete it, and submit it with proofByCubes, which stores far less."
                .into(),
        ),
        Wait::Busy(None) => (JobReason::PeersBusy, "Other jobs have the peers' threads or memory.".into()),
        Wait::Busy(Some(queued)) => (JobReason::PeersBusy, standing(queued, subject, group)),
    };
    Finding::new(reason, message)
}

fn standing(Queued { place, obstacle }: &Queued, subject: &str, group: &str) -> String {
    let place = match place {
        1 => "first".into(),
        ..10 => format!("number {place}"),
        _ => format!("number {place} or a little later"),
    };
    let why = match obstacle {
        Obstacle::Cap(cores) => format!("Its namespace has reached its maxCores there, which is {cores}."),
        Obstacle::OwnJobs => {
            "Other jobs or steps of its submitter are running, and a higher priority would go before them."
                .into()
        }
        Obstacle::OtherUsers => {
            "Other users have its namespace's share, and whoever has used least lately goes first.".into()
        }
        Obstacle::Guests => {
            "Other namespaces have its own peers. Their tasks end, or are evicted after reclaimAfterSeconds."
                .into()
        }
        Obstacle::OtherNamespaces => {
            "Other namespaces have the peers' threads or memory. It gets its share as their tasks end.".into()
        }
    };
    format!("{subject} is {place} in the queue of the peer group {group:?}. {why}")
}
