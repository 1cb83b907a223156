//! Joining a grid, and leaving it. The machine's private key is never sent: the TLS handshake proves that it has it.

use covey_link::{Identity, Network, Token};
use covey_proto::v1::{Empty, EnrolRequest, hub_client::HubClient};

use crate::{Membership, NodeletError};

/// Enrols a key. The token's secret is sent only after the hub has shown the authority that the token names.
pub async fn enrol(
    network: &dyn Network,
    token: &Token,
    identity: Identity,
    name: &str,
) -> Result<Membership, NodeletError> {
    let link =
        covey_link::dial_hub(network, &token.addresses, &identity, token.pin, covey_link::PATIENT).await?;
    let request =
        EnrolRequest { token_id: token.id.clone(), token_secret: token.secret.clone(), name: name.into() };
    let enrolled = HubClient::new(link.channel).enrol(request).await.map_err(NodeletError::of_enrolment)?;
    let name = enrolled.into_inner().name;
    Ok(Membership { identity, name, pin: token.pin, hub_addresses: token.addresses.clone() })
}

/// Ends this machine's enrolment. It is no error if the enrolment has already ended.
pub async fn withdraw(
    network: &dyn Network,
    membership: &Membership,
    learnt: Vec<String>,
) -> Result<(), NodeletError> {
    let addresses = [membership.hub_addresses.clone(), learnt].concat();
    let link =
        covey_link::dial_hub(network, &addresses, &membership.identity, membership.pin, covey_link::PATIENT)
            .await?;
    let left = HubClient::new(link.channel).leave(Empty {}).await;
    left.map(drop).map_err(|status| NodeletError::Hub(status.message().into()))
}
