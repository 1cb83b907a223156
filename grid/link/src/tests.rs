use covey_core::Digest;
use futures::StreamExt;
use tokio::net::TcpListener;
use tonic::{Code, Status, body::Body, codegen::http, service::Routes, transport::server::Connected};
use tower::ServiceExt;

use super::*;

/// Dials a listener that shows `shown`, and checks that the listener learns the caller's key.
async fn meet(shown: &Identity, trust: Trust) -> Result<(), DialError> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (mut incoming, caller) = (accept(listener, shown).unwrap(), Identity::generate().unwrap());
    let accepted = tokio::spawn(async move { incoming.next().await });
    let _link = dial(&Tcp, &address, &caller, trust, PATIENT).await?;
    assert_eq!(accepted.await.unwrap().unwrap().unwrap().connect_info().key, caller.key());
    Ok(())
}

#[tokio::test]
async fn a_peer_must_show_the_key_that_was_vouched_for() {
    let (peer, other) = (Identity::generate().unwrap(), Identity::generate().unwrap());
    meet(&Identity::from_pem(&peer.to_pem()).unwrap(), Trust::Peer(peer.key())).await.unwrap();
    assert!(matches!(meet(&other, Trust::Peer(peer.key())).await, Err(DialError::Stranger(_))));
}

#[tokio::test]
async fn a_hub_must_be_signed_by_the_pinned_authority() {
    let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let (hub, mut stranger) = (ours.issue_hub_identity().unwrap(), theirs.issue_hub_identity().unwrap());
    meet(&hub, Trust::Hub(ours.pin())).await.unwrap();
    assert!(matches!(meet(&stranger, Trust::Hub(ours.pin())).await, Err(DialError::Stranger(_))));
    // The authority's certificate is public, so showing it proves nothing.
    stranger.chain[1] = hub.chain[1].clone();
    assert!(meet(&stranger, Trust::Hub(ours.pin())).await.is_err());
}

#[tokio::test]
async fn a_call_from_another_release_is_told_to_upgrade() {
    let (peer, caller) = (Identity::generate().unwrap(), Identity::generate().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let incoming = accept(listener, &peer).unwrap();
    tokio::spawn(server().add_routes(Routes::default()).serve_with_incoming(incoming));
    let link = dial(&Tcp, &address, &caller, Trust::Peer(peer.key()), PATIENT).await.unwrap();

    let call = http::Request::post("/covey.v1.Portal/CallOfAnotherRelease").body(Body::empty()).unwrap();
    let response = link.channel.oneshot(call).await.unwrap();
    let status = Status::from_header_map(response.headers()).unwrap();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().ends_with("upgrade the older one"), "{status}");
}

#[test]
fn a_token_survives_wrapping_but_not_truncation() {
    let token = Token::generate(Digest([1; 32]), vec!["hub.example:7447".into(), "[::1]:1".into()]);
    let text = token.to_string();
    assert!(format!("{}\r\n {}\n", &text[..40], &text[40..]).parse() == Ok(token));
    for cut in 6..text.len() {
        assert_eq!(text[..cut].parse::<Token>().err(), Some(BadToken::Damaged));
    }
    assert_eq!("abcdef.0123456789abcdef".parse::<Token>().err(), Some(BadToken::Foreign));
}
