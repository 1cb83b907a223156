//! A TCP forwarder, which a test can cut to make an outage.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub struct Forwarder {
    pub address: SocketAddr,
    /// The callers so far, or `None` while it is cut.
    callers: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Forwarder {
    /// Serves on a free port of `ip` until the test process ends.
    pub fn start(ip: &str, target: String) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let forwarder =
            Self { address: listener.local_addr().unwrap(), callers: Arc::new(Some(Vec::new()).into()) };
        let callers = forwarder.callers.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (Some(callers), Ok(far)) = (&mut *callers.lock().unwrap(), TcpStream::connect(&target))
                else {
                    continue;
                };
                for pair in [[&near, &far], [&far, &near]] {
                    let [mut from, mut to] = pair.map(|socket| socket.try_clone().unwrap());
                    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
                }
                callers.push(near);
            }
        });
        forwarder
    }

    pub fn cut(&self) {
        let callers = self.callers.lock().unwrap().take();
        callers.into_iter().flatten().for_each(|caller| drop(caller.shutdown(Shutdown::Both)));
    }

    pub fn restore(&self) {
        self.callers.lock().unwrap().get_or_insert_default();
    }
}
