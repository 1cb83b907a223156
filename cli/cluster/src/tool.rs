//! The programs that a local cluster and the tests need, with their pinned versions.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Helm,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
        }
    }

    /// For etcd it is a series, in which each source has a release of its own.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Etcd => "3.5",
            Self::ApiServer | Self::ControllerManager | Self::Kubectl => "1.34.3",
            Self::Helm => "4.2.0",
        }
    }

    /// `None` for etcd, of which conda-forge has only releases that can lose a write.
    pub(crate) fn conda_package(self) -> Option<&'static str> {
        match self {
            Self::Etcd => None,
            Self::ApiServer | Self::ControllerManager => Some("kubernetes-server"),
            Self::Kubectl => Some("kubernetes-client"),
            Self::Helm => Some("kubernetes-helm"),
        }
    }
}
