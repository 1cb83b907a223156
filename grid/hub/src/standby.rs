//! A replica that does not lead. It passes connections on to the one that does, so any replica's
//! address serves peers. It passes bytes only: TLS still runs from the peer to the leader.

use std::{convert::Infallible, io, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{Campaign, Ledger, Replica};

const POLL: Duration = Duration::from_millis(200);
const CONNECT: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 20_000;

/// Returns once this replica leads. `direct` is where other replicas reach it.
pub async fn stand_by(replica: &Replica, listener: &TcpListener, direct: &[String]) -> Box<dyn Ledger> {
    let leader = watch::Sender::new(Vec::new());
    let campaign = async {
        loop {
            match replica.campaign(direct).await {
                Ok(Campaign::Won(ledger)) => return ledger,
                Ok(Campaign::Lost(addresses)) => {
                    // The leader can have an address of ours: it was our predecessor, or has the same bridge.
                    let others: Vec<_> =
                        addresses.into_iter().filter(|address| !direct.contains(address)).collect();
                    if *leader.borrow() != others {
                        tracing::info!(leader = others.join(","), "standing by");
                        leader.send_replace(others);
                    }
                }
                Err(error) => tracing::warn!(%error, "cannot see who leads"),
            }
            sleep(POLL).await;
        }
    };
    tokio::select! {
        ledger = campaign => ledger,
        never = forward_all(listener, &leader) => match never {},
    }
}

async fn forward_all(listener: &TcpListener, leader: &watch::Sender<Vec<String>>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                drop(connections.spawn(forward(socket, leader.subscribe())))
            }
            _ => sleep(POLL).await,
        }
    }
}

/// Ends when the leader changes, so that the peer dials again.
async fn forward(mut caller: TcpStream, mut leader: watch::Receiver<Vec<String>>) -> io::Result<()> {
    let addresses = leader.borrow_and_update().clone();
    for address in addresses {
        if let Ok(Ok(mut hub)) = timeout(CONNECT, TcpStream::connect(address)).await {
            caller.set_nodelay(true).and(hub.set_nodelay(true))?;
            return tokio::select! {
                copied = tokio::io::copy_bidirectional(&mut caller, &mut hub) => copied.map(drop),
                _ = leader.changed() => Ok(()),
            };
        }
    }
    Ok(())
}
