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

    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Etcd => "3.4.16",
            Self::ApiServer | Self::ControllerManager | Self::Kubectl => "1.34.3",
            Self::Helm => "4.2.0",
        }
    }

    pub(crate) fn conda_package(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer | Self::ControllerManager => "kubernetes-server",
            Self::Kubectl => "kubernetes-client",
            Self::Helm => "kubernetes-helm",
        }
    }
}
