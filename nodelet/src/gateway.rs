//! A way to the cluster's API server from a desk that reaches only the hub.
//!
//! To kubectl it is an HTTP proxy. Whichever host a client names, its bytes go to the hub, which passes them to the API
//! server. They are TLS from end to end, so neither the nodelet nor the hub sees a credential.

use std::{convert::Infallible, io, net::Ipv4Addr, time::Duration};

use covey_link::Socket;
use covey_proto::v1::{self, hub_client::HubClient};
use futures::StreamExt;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use crate::hub_connection::HubDialler;

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: u64 = 16 << 10;
/// For a client's request, and for the hub's answers.
const PATIENCE: Duration = Duration::from_secs(10);

/// Listens on the port for as long as there is one. A change of the port ends all connections.
pub(crate) async fn keep_open(gateway: HubDialler, mut port: watch::Receiver<Option<u16>>) {
    loop {
        let wanted = *port.borrow_and_update();
        let serving = async {
            let Some(port) = wanted else { return std::future::pending().await };
            let Err(error) = listen(&gateway, port).await;
            tracing::warn!(port, %error, "cannot keep the gateway open");
            sleep(PATIENCE).await;
        };
        tokio::select! {
            () = serving => {}
            changed = port.changed() => if changed.is_err() { return },
        }
    }
}

async fn listen(gateway: &HubDialler, port: u16) -> io::Result<Infallible> {
    let (mut listener, mut open) =
        (gateway.network.listen((Ipv4Addr::LOCALHOST, port).into()).await?, JoinSet::new());
    tracing::info!(port, "the gateway is open");
    loop {
        let socket = listener.next_socket().await?;
        while open.try_join_next().is_some() {}
        if open.len() < MAX_CONNECTIONS {
            open.spawn(serve(socket, gateway.clone()));
        }
    }
}

/// Reads a request up to its empty line, and returns whether it is a CONNECT.
async fn read_request(client: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<bool> {
    let (mut head, mut limited) = (Vec::new(), client.take(MAX_HEAD_BYTES));
    while limited.read_until(b'\n', &mut head).await? > "\r\n".len() {}
    Ok(head.starts_with(b"CONNECT "))
}

async fn serve(socket: Socket, gateway: HubDialler) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(socket.wire);
    let mut reader = BufReader::new(reader);
    if !timeout(PATIENCE, read_request(&mut reader)).await?? {
        return writer
            .write_all(b"HTTP/1.1 405 This proxy leads only to the API server, over HTTPS\r\n\r\n")
            .await;
    }
    let (sender, sent) = mpsc::channel(4);
    // Each connection has a link of its own. On the session's, a client that stops reading would hold up the hub's messages.
    let opened = match gateway.dial(PATIENCE).await {
        Ok(link) => HubClient::new(link.channel)
            .gateway(ReceiverStream::new(sent))
            .await
            .map_err(|status| status.message().to_owned()),
        Err(error) => Err(error.to_string()),
    };
    let mut received = match opened {
        Ok(received) => received.into_inner(),
        // kubectl shows the text after the status code.
        Err(why) => {
            return writer
                .write_all(format!("HTTP/1.1 502 {}\r\n\r\n", why.replace(char::is_control, " ")).as_bytes())
                .await;
        }
    };
    writer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let _sending = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut read = ReaderStream::new(reader);
        while let Some(Ok(data)) = read.next().await
            && sender.send(v1::Chunk { data }).await.is_ok()
        {}
    }));
    while let Ok(Some(chunk)) = received.message().await {
        writer.write_all(&chunk.data).await?;
    }
    writer.shutdown().await
}
