//! Covey's Kubernetes resources (`covey.grid/v1`). The field comments are the user's reference.

#[doc(hidden)]
pub mod access;
mod aggregation;
mod gridjob;
mod group;
mod isolation;
mod module;
mod operation;
mod peer;
mod satjob;
mod step;
mod topology;
mod usage;
mod validate;
mod word;
mod yaml;

pub use aggregation::{Aggregation, AggregationSpec, AggregationStatus, Function, TreeMethod};
pub use gridjob::{GridJob, GridJobSpec, GridJobStatus, JobFile};
pub use group::{Dispatchers, Matchmaking, PeerGroup, PeerGroupSpec, PeerGroupStatus, Share};
pub use isolation::{
    Environments, IsolationConstraint, IsolationConstraintSpec, IsolationConstraintStatus, IsolationLevel,
    IsolationPlan, IsolationPlanSpec, IsolationPlanStatus, Placement,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use module::{Code, Directive, Limits, Module, ModuleSpec, ModuleStatus, Platform, Service};
pub use operation::{
    ModuleCall, OperationState, PeerAction, PeerOperation, PeerOperationSpec, PeerOperationStatus, PeerResult,
};
pub use peer::{Peer, PeerSpec, PeerState, PeerStatus};
pub use satjob::{
    ConfigMapKey, Formula, JobPhase, JobReason, SatJob, SatJobSpec, SatJobStatus, SatResult, Statistics,
    Strategy,
};
pub use step::{Needs, Parameter, Redundancy, Solving, Step};
pub use topology::{Topology, TopologyPart, TopologySpec, TopologyStatus, TopologyType};
pub use usage::{Usage, UsageSpec, UsageStatus};
#[doc(hidden)]
pub use {
    validate::validate,
    yaml::{from_yaml, from_yaml_as_written, to_yaml},
};

/// The definitions that a cluster needs. `crds/` holds the same as YAML.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        Aggregation::crd(),
        GridJob::crd(),
        IsolationConstraint::crd(),
        IsolationPlan::crd(),
        Module::crd(),
        Peer::crd(),
        PeerGroup::crd(),
        PeerOperation::crd(),
        SatJob::crd(),
        Topology::crd(),
        Usage::crd(),
    ]
}
