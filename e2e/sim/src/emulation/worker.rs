//! A real application's workers, as emulated threads of this process.

use std::{
    collections::VecDeque,
    io::{self, Read, Write},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use covey_core::Moment;
use covey_proto::v1::{self, from_worker::Body};
use covey_sdk::{
    Application,
    exit::{Exit, ExitCause},
    host::{Orders, Process, Spawner, attach},
    pacing,
    watchdog::Watchdog,
    wire::read_frame,
};
use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::{mpsc, watch},
    time::{sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::cores::{Cores, thread_time};
use crate::runtime::{instant, now};

/// What may wait for a worker. It is far more than a socket holds, since a worker reads only once in each slice.
const MAX_WAITING_BYTES: usize = 64 << 20;
const SOCKET_BYTES: usize = 200 << 10;

pub(crate) struct Launcher {
    pub(super) application: Arc<dyn Application + Send + Sync>,
    pub(super) cores: Arc<Cores>,
    /// When a worker first reported a derived input.
    pub(super) first_derived: watch::Sender<Option<Moment>>,
}

impl Spawner for Launcher {
    fn spawn(&self, _: &str) -> io::Result<(Orders, Process)> {
        let ((ours, theirs), (reports, written)) =
            (tokio::io::duplex(SOCKET_BYTES), mpsc::unbounded_channel());
        let (application, orders) = (self.application.clone(), OrderPipe::default());
        let carrying = carry(theirs, HostEnd(orders.clone()), written, self.first_derived.clone());
        pacing::spawn_with(Some(self.cores.add_thread(now())), thread::Builder::new(), move || {
            if let Err(error) = covey_sdk::serve_stream(&*application, orders, ReportPipe(reports)) {
                tracing::warn!(%error, "a worker gave up");
            }
        })?;
        let exit = AbortOnDropHandle::new(tokio::spawn(carrying))
            .map(|_| Exit::from(ExitCause::Lost("it ended".into())));
        Ok(attach(tokio::io::split(ours), exit.boxed(), Watchdog::with_probes(|| false, || false)))
    }
}

/// Carries bytes between the host's socket and the worker's threads, until the worker has ended.
async fn carry(
    socket: DuplexStream,
    orders: HostEnd,
    mut written: mpsc::UnboundedReceiver<(Moment, Vec<u8>)>,
    first_derived: watch::Sender<Option<Moment>>,
) {
    let (mut from_host, mut to_host) = tokio::io::split(socket);
    let inward = async {
        let mut buffer = vec![0; SOCKET_BYTES];
        while let Ok(count @ 1..) = from_host.read(&mut buffer).await {
            orders.0.state().bytes.extend(&buffer[..count]);
            while orders.0.state().bytes.len() > MAX_WAITING_BYTES {
                sleep(Duration::from_millis(1)).await;
            }
        }
    };
    let outward = async {
        while let Some((time, bytes)) = written.recv().await {
            sleep_until(instant(time)).await;
            if first_derived.borrow().is_none()
                && let Ok(v1::FromWorker { body: Some(Body::Derived(_)) }) = read_frame(&mut &bytes[..])
            {
                first_derived.send_replace(Some(now()));
            }
            to_host.write_all(&bytes).await.ok();
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

#[derive(Clone, Default)]
struct OrderPipe(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    bytes: VecDeque<u8>,
    is_closed: bool,
}

impl OrderPipe {
    fn state(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap()
    }
}

/// Dropping it ends the worker.
struct HostEnd(OrderPipe);

impl Drop for HostEnd {
    fn drop(&mut self) {
        *self.0.state() = Waiting { bytes: VecDeque::new(), is_closed: true };
    }
}

impl Read for OrderPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        pacing::pace();
        loop {
            let mut waiting = self.state();
            if waiting.is_closed || !waiting.bytes.is_empty() {
                return waiting.bytes.read(buffer);
            }
            drop(waiting);
            pacing::park();
        }
    }
}

/// The host gets each write at the virtual time of the thread that made it. One slice's writes wait at most.
struct ReportPipe(mpsc::UnboundedSender<(Moment, Vec<u8>)>);

impl Write for ReportPipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send((thread_time(), bytes.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
