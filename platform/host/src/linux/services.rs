//! The sockets through which modules call each other's services.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use covey_platform::unix::with_socket;
use futures::StreamExt;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use tokio::net::{UnixListener, UnixStream};

use super::short_path;
use crate::{ServiceConnector, supervisor::Calls};

/// Listens on the socket `uses/NAME` in the program's home, for each service that it uses.
pub(crate) fn listen_for_calls(home: &Path, services: &[String]) -> io::Result<Calls> {
    let calls = |service: &String| {
        let listener = with_socket(&home.join("uses"), service, UnixListener::bind)?;
        let next = async |(listener, service): (UnixListener, String)| {
            let (caller, _) = listener.accept().await.ok()?;
            Some(((service.clone(), caller), (listener, service)))
        };
        Ok(futures::stream::unfold((listener, service.clone()), next).boxed())
    };
    Ok(futures::stream::select_all(services.iter().map(calls).collect::<io::Result<Vec<_>>>()?).boxed())
}

/// The connector dials the socket `provides/NAME` in the program's home.
pub(crate) fn connector(home: PathBuf) -> ServiceConnector {
    Arc::new(move |service| {
        let home = home.clone();
        Box::pin(async move {
            // Symbolic links are refused, since one could lead the nodelet to a socket of the owner's.
            let (flags, resolve) =
                (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
            let socket = rustix::fs::openat2(
                File::open(home)?,
                format!("provides/{service}"),
                flags,
                Mode::empty(),
                resolve,
            )?;
            UnixStream::connect(short_path(&socket)).await
        })
    })
}
