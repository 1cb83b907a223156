//! Errors of Kubernetes and the hub, in words for the user.

use anyhow::anyhow;

/// The API server's own message, or why it was not reached.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.is_already_exists() => {
            anyhow!("{}: delete it with kubectl, or choose another --name", status.message.trim())
        }
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => {
            let cause = anyhow!(other).root_cause().to_string();
            anyhow!(
                "cannot reach Kubernetes ({cause}); check the kubeconfig, or start the cluster with `covey up`"
            )
        }
    }
}

pub fn hub_error(status: tonic::Status) -> anyhow::Error {
    anyhow!("the hub says: {}", status.message())
}

/// An error and its causes on one line. A cause that an outer message already quotes is left out.
pub fn describe(error: &anyhow::Error) -> String {
    error.chain().map(ToString::to_string).fold(String::new(), |text, cause| match text.as_str() {
        "" => cause,
        _ if text.contains(&cause) => text,
        _ => format!("{text}: {cause}"),
    })
}
