//! The network. Like TCP, a connection keeps its order, and loses data only by breaking.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use covey_core::Moment;
use covey_link::{Listener, Socket};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
    time::{Sleep, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::runtime::{chance, instant, now, trace, up_to};

const LATENCY: Duration = Duration::from_millis(1);
/// The connections that may wait for a listener.
const BACKLOG: usize = 1024;
/// The second byte of an address is its segment. Machines of this one can be dialled from all the others.
pub(crate) const PUBLIC_SEGMENT: u8 = 0;

pub(crate) fn address(segment: u8, host: usize) -> IpAddr {
    [10, segment, (host >> 8) as u8, host as u8].into()
}

pub(crate) fn segment(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[1],
        IpAddr::V6(_) => unreachable!("all simulated addresses are IPv4"),
    }
}

/// The troubles that befall single writes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Noise {
    /// The most that a write is held up.
    pub jitter: Duration,
    /// The chance that a write between peers is lost, with its connection.
    pub loss: f64,
}

#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<Routes>>);

#[derive(Default)]
struct Routes {
    noise: Noise,
    listeners: BTreeMap<SocketAddr, mpsc::Sender<Socket>>,
    ports_opened: u16,
    connections: Vec<Weak<Connection>>,
    /// Nothing gets from the first address to the second until then.
    partitions: BTreeMap<(IpAddr, IpAddr), Moment>,
    /// Nothing gets to or from the address until then.
    isolations: BTreeMap<IpAddr, Moment>,
    /// What each machine can send in a second, and receive. `None` for no limit.
    bandwidth: Option<f64>,
    /// Until when each machine's link is taken by what it sends, and by what it receives.
    busy_until: [BTreeMap<IpAddr, Moment>; 2],
}

impl Routes {
    /// When something that is sent now arrives. What a partition drops is sent again once it ends.
    fn arrival(&self, from: IpAddr, to: IpAddr) -> Moment {
        let blocks = [self.partitions.get(&(from, to)), self.isolations.get(&from), self.isolations.get(&to)];
        let leaves = blocks.into_iter().flatten().copied().fold(now(), Moment::max);
        // Most writes are prompt even in a storm, which lets them overtake those of other connections.
        let is_late = !self.noise.jitter.is_zero() && chance(0.1);
        leaves + LATENCY + if is_late { up_to(self.noise.jitter) } else { Duration::ZERO }
    }

    /// How long a write is held up by the sender's link and the receiver's, which may be busy with earlier writes.
    fn transmit(&mut self, ends: [IpAddr; 2], bytes: usize) -> Duration {
        let Some(bandwidth) = self.bandwidth else { return Duration::ZERO };
        let occupy = |(busy_until, address): (&mut BTreeMap<_, Moment>, IpAddr)| {
            let until = busy_until.entry(address).or_default();
            *until = now().max(*until) + Duration::from_secs_f64(bytes as f64 / bandwidth);
            *until - now()
        };
        self.busy_until.iter_mut().zip(ends).map(occupy).max().unwrap_or_default()
    }
}

impl Network {
    /// The network as one process sees it. It can open no connection once `life` is cancelled.
    pub fn interface(&self, address: IpAddr, life: CancellationToken) -> Interface {
        Interface { network: self.clone(), address, life }
    }

    pub fn set_noise(&self, noise: Noise) {
        self.routes().noise = noise;
    }

    pub fn set_bandwidth(&self, bytes_per_second: f64) {
        self.routes().bandwidth = Some(bytes_per_second);
    }

    pub fn partition(&self, from: IpAddr, to: IpAddr, until: Moment) {
        self.routes().partitions.insert((from, to), until);
    }

    pub fn isolate(&self, address: IpAddr, until: Moment) {
        self.routes().isolations.insert(address, until);
    }

    /// The open connections that have an end at this address.
    pub fn connections_of(&self, address: IpAddr) -> Vec<Arc<Connection>> {
        let connections = &mut self.routes().connections;
        connections.retain(|connection| connection.strong_count() > 0);
        connections.iter().filter_map(Weak::upgrade).filter(|it| it.ends.contains(&address)).collect()
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().unwrap()
    }
}

pub(crate) struct Interface {
    network: Network,
    address: IpAddr,
    life: CancellationToken,
}

impl Interface {
    pub fn open_port(&self, mut address: SocketAddr) -> Port {
        let (mut routes, (sender, sockets)) = (self.network.routes(), mpsc::channel(BACKLOG));
        if address.port() == 0 {
            routes.ports_opened += 1;
            address.set_port(10_000 + routes.ports_opened);
        }
        routes.listeners.insert(address, sender);
        Port { address, sockets }
    }

    async fn dial(&self, target: SocketAddr) -> io::Result<Socket> {
        let ends = [self.address, target.ip()];
        if ![PUBLIC_SEGMENT, segment(self.address)].contains(&segment(target.ip())) {
            // A firewall drops the call without a word.
            return std::future::pending().await;
        }
        for (from, to) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let arrival = self.network.routes().arrival(from, to);
            sleep_until(instant(arrival)).await;
        }
        if self.life.is_cancelled() {
            return std::future::pending().await;
        }
        let (connection, mut routes) =
            (Arc::new(Connection { ends, pipes: Default::default() }), self.network.routes());
        let listener = routes.listeners.get(&target).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        routes.connections.push(Arc::downgrade(&connection));
        drop(routes);
        let [ours, theirs] = [0, 1].map(|side| {
            let (network, connection) = (self.network.clone(), connection.clone());
            let wire = End { network, connection, side, timer: Box::pin(sleep(Duration::ZERO)) };
            Socket { wire: Box::new(wire), local: ends[side], remote: ends[1 - side] }
        });
        listener.try_send(theirs).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok(ours)
    }
}

impl covey_link::Network for Interface {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async move { self.dial(address.parse().map_err(io::Error::other)?).await }.boxed()
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        async move { Ok(Box::new(self.open_port(address)) as Box<dyn Listener>) }.boxed()
    }
}

pub(crate) struct Port {
    address: SocketAddr,
    sockets: mpsc::Receiver<Socket>,
}

impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn next_socket(&mut self) -> BoxFuture<'_, io::Result<Socket>> {
        async { self.sockets.recv().await.ok_or(io::ErrorKind::AddrInUse.into()) }.boxed()
    }
}

/// One direction of a connection. HTTP/2's flow control bounds what it holds.
#[derive(Default)]
struct Pipe {
    /// Each write, with the time when it arrives.
    in_flight: VecDeque<(Moment, Packet)>,
    reader: Option<Waker>,
    /// Whether all further writes vanish.
    is_cut: bool,
}

enum Packet {
    Data(Bytes),
    Close,
    Reset,
}

impl Pipe {
    fn push(&mut self, arrival: Moment, packet: Packet) {
        if !self.is_cut {
            self.is_cut = !matches!(packet, Packet::Data(_));
            self.in_flight.push_back((arrival, packet));
            self.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    fn reset(&mut self) {
        (self.in_flight, self.is_cut) = (VecDeque::new(), false);
        self.push(now(), Packet::Reset);
    }
}

pub(crate) struct Connection {
    /// The end that dialled, and the other.
    ends: [IpAddr; 2],
    /// What each of the ends has written.
    pipes: [Mutex<Pipe>; 2],
}

impl Connection {
    pub fn leads_to_hub(&self) -> bool {
        segment(self.ends[1]) == PUBLIC_SEGMENT
    }

    /// Loses what is in flight, and tells both ends.
    pub fn reset(&self) {
        [0, 1].into_iter().for_each(|side| self.pipe(side).reset());
    }

    /// All that one end writes from now on vanishes, and neither end is told.
    pub fn cut(&self, side: usize) {
        self.pipe(side).is_cut = true;
    }

    /// Ends the connection for a process that has died. Only a machine that still has power tells the other end.
    pub fn abandon(&self, address: IpAddr, has_power: bool) {
        let side = usize::from(self.ends[1] == address);
        if has_power {
            self.pipe(side).push(now() + LATENCY, Packet::Reset);
        }
        self.cut(side);
        self.pipe(1 - side).reset();
    }

    fn pipe(&self, side: usize) -> MutexGuard<'_, Pipe> {
        self.pipes[side].lock().unwrap()
    }
}

struct End {
    network: Network,
    connection: Arc<Connection>,
    side: usize,
    timer: Pin<Box<Sleep>>,
}

impl End {
    fn send(&self, packet: Packet) {
        let (mut routes, ends) = (self.network.routes(), self.connection.ends);
        if !self.connection.leads_to_hub() && chance(routes.noise.loss) {
            return self.connection.reset();
        }
        let (from, to) = (ends[self.side], ends[1 - self.side]);
        let bytes = if let Packet::Data(data) = &packet { data.len() } else { 0 };
        self.connection
            .pipe(self.side)
            .push(routes.arrival(from, to) + routes.transmit([from, to], bytes), packet);
    }
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let End { connection, side, timer, .. } = self.get_mut();
        let mut pipe = connection.pipe(1 - *side);
        pipe.reader = Some(cx.waker().clone());
        let Some((arrival, packet)) = pipe.in_flight.front_mut() else { return Poll::Pending };
        if *arrival > now() {
            timer.as_mut().reset(instant(*arrival));
            ready!(timer.as_mut().poll(cx));
        }
        match packet {
            Packet::Data(data) => {
                buffer.put_slice(&data.split_to(data.len().min(buffer.remaining())));
                if data.is_empty() {
                    pipe.in_flight.pop_front();
                }
                Poll::Ready(Ok(()))
            }
            Packet::Close => Poll::Ready(Ok(())),
            Packet::Reset => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
        }
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        if !data.is_empty() {
            trace((self.connection.ends, self.side, data.len()));
            self.send(Packet::Data(Bytes::copy_from_slice(data)));
        }
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(Packet::Close);
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.send(Packet::Close);
    }
}
