//! Joining a grid, and leaving it. The machine's private key never leaves it: the handshake proves that it has one.

use covey_link::{Identity, Tcp, Token};
use covey_proto::v1::{Empty, EnrolRequest, hub_client::HubClient};

use crate::{Membership, NodeletError};

/// The token's secret is sent only once the hub has shown the authority that the token pins.
pub async fn enrol(token: &Token, identity: Identity, name: &str) -> Result<Membership, NodeletError> {
    let link =
        covey_link::dial_hub(&Tcp, &token.addresses, &identity, token.pin, covey_link::PATIENT).await?;
    let request =
        EnrolRequest { token_id: token.id.clone(), token_secret: token.secret.clone(), name: name.into() };
    let name = HubClient::new(link.channel).enrol(request).await?.into_inner().name;
    Ok(Membership { identity, name, pin: token.pin, hub_addresses: token.addresses.clone() })
}

/// Ends this machine's enrolment. One that has already ended is no error.
pub async fn withdraw(membership: &Membership, learnt: Vec<String>) -> Result<(), NodeletError> {
    let addresses = [membership.hub_addresses.clone(), learnt].concat();
    let link =
        covey_link::dial_hub(&Tcp, &addresses, &membership.identity, membership.pin, covey_link::PATIENT)
            .await?;
    HubClient::new(link.channel).leave(Empty {}).await?;
    Ok(())
}
