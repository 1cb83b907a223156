//! Passing a connection from a peer's gateway on to the cluster's API server. The hub cannot read it.

use std::time::Duration;

use covey_core::PeerKey;
use covey_proto::v1;
use futures::{StreamExt, TryStreamExt};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use crate::{driver::Driver, service::Replies};

/// For all peers together.
static CONNECTIONS: Semaphore = Semaphore::const_new(256);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a connection ends after its peer has lost the right to it.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) async fn open(
    driver: &Driver,
    peer: PeerKey,
    mut sent: Streaming<v1::Chunk>,
) -> Result<Replies<v1::Chunk>, Status> {
    let own = driver.clone();
    let is_gateway = move || {
        own.read(|state| state.peers.roster().get(&peer).is_some_and(|it| it.terms.gateway_port.is_some()))
    };
    let address = driver.authorizer.api_server().filter(|_| is_gateway());
    let address =
        address.ok_or_else(|| Status::permission_denied("this machine's Peer has no gatewayPort"))?;
    let permit = CONNECTIONS
        .try_acquire()
        .map_err(|_| Status::resource_exhausted("the gateways have too many connections"))?;
    let connected =
        timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into()));
    let server = connected
        .map_err(|error| Status::unavailable(format!("the hub cannot reach the API server: {error}")))?;
    server.set_nodelay(true).ok();
    let (reader, mut writer) = server.into_split();
    // It runs until the client has hung up, which ends the other direction too.
    let passing = async move {
        while let Ok(Some(chunk)) = sent.message().await
            && writer.write_all(&chunk.data).await.is_ok()
        {}
    };
    let ending = driver.spawn(async move {
        let revoked = async {
            while is_gateway() {
                sleep(RECHECK).await;
            }
        };
        tokio::select! {
            () = passing => {}
            () = revoked => {}
        }
        drop(permit);
    });
    Ok(ReaderStream::new(reader)
        .map_ok(|data| v1::Chunk { data })
        .map_err(Status::from)
        .take_until(ending)
        .boxed())
}
