//! Streams of bytes to other peers, carried as frames in the session with the hub.
//!
//! TLS runs over them, so the hub can neither read nor forge what it relays. The gRPC inside limits
//! what is in flight, and a tunnel whose frames pile up all the same is closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use covey_core::PeerKey;
use covey_proto::{MAX_RELAY_BYTES, v1::Frame};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::mpsc,
};

const MAX_TUNNELS: usize = 2048;
/// How many frames may wait to be read from one tunnel, and to be sent from all tunnels together.
const INCOMING: usize = 512;
const OUTGOING: usize = 16;

#[derive(Default)]
struct State {
    session: Option<mpsc::Sender<Frame>>,
    open: BTreeMap<(PeerKey, u64), mpsc::Sender<Bytes>>,
}

#[derive(Clone)]
pub(crate) struct Tunnels {
    state: Arc<Mutex<State>>,
    accepted: mpsc::Sender<DuplexStream>,
}

impl Tunnels {
    /// Also returns the tunnels that other peers open.
    pub fn new() -> (Self, mpsc::Receiver<DuplexStream>) {
        let (accepted, incoming) = mpsc::channel(MAX_TUNNELS);
        (Self { state: Arc::default(), accepted }, incoming)
    }

    /// Returns the frames for the new session to send.
    pub fn begin_session(&self) -> mpsc::Receiver<Frame> {
        let (session, frames) = mpsc::channel(OUTGOING);
        *self.state() = State { session: Some(session), open: BTreeMap::new() };
        frames
    }

    pub fn end_session(&self) {
        *self.state() = State::default();
    }

    /// `None` while there is no session.
    pub fn open(&self, peer: PeerKey) -> Option<DuplexStream> {
        self.add_tunnel(&mut self.state(), peer, fastrand::u64(..), true)
    }

    pub fn handle_frame(&self, frame: Frame) {
        let (Ok(peer), mut state) = (covey_proto::peer_key(&frame.peer), self.state()) else { return };
        let name = (peer, frame.tunnel);
        if frame.data.is_empty() {
            return drop(state.open.remove(&name));
        }
        if frame.opens && !state.open.contains_key(&name) {
            self.add_tunnel(&mut state, peer, frame.tunnel, false)
                .map(|tunnel| self.accepted.try_send(tunnel));
        }
        match (state.open.get(&name), &state.session) {
            (Some(incoming), _) if incoming.try_send(frame.data.clone()).is_ok() => {}
            (Some(_), _) => drop(state.open.remove(&name)),
            // The tunnel ended with an earlier session, which the other end does not know, so it is told to close.
            (None, Some(session)) => {
                drop(session.try_send(Frame { data: Bytes::new(), opens: false, ..frame }))
            }
            (None, None) => {}
        }
    }

    /// Starts the task that turns a stream's bytes into frames and back. `opens` is true on the dialling end.
    fn add_tunnel(
        &self,
        state: &mut State,
        peer: PeerKey,
        tunnel: u64,
        mut opens: bool,
    ) -> Option<DuplexStream> {
        let session = state.session.clone().filter(|_| state.open.len() < MAX_TUNNELS)?;
        let ((ours, theirs), (sender, mut incoming)) =
            (tokio::io::duplex(MAX_RELAY_BYTES), mpsc::channel(INCOMING));
        state.open.insert((peer, tunnel), sender);
        let (tunnels, (mut reader, mut writer)) = (self.clone(), tokio::io::split(ours));
        tokio::spawn(async move {
            let mut frame = |data| Frame {
                peer: Bytes::from_owner(peer.0.0),
                tunnel,
                opens: std::mem::take(&mut opens),
                data,
            };
            let send = async {
                let mut buffer = vec![0; MAX_RELAY_BYTES];
                while let Ok(count @ 1..) = reader.read(&mut buffer).await
                    && session.send(frame(Bytes::copy_from_slice(&buffer[..count]))).await.is_ok()
                {
                }
            };
            let receive = async {
                while let Some(data) = incoming.recv().await
                    && writer.write_all(&data).await.is_ok()
                {}
            };
            tokio::select! {
                () = send => {}
                () = receive => {}
            }
            tunnels.state().open.remove(&(peer, tunnel));
            session.send(frame(Bytes::new())).await.ok();
        });
        Some(theirs)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}
