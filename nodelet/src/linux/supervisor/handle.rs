//! The handle on a running program, whether it runs on the peer itself or in a virtual machine.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use covey_sdk::exit::Exit;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use tokio::net::{UnixListener, UnixStream};

use crate::linux::{short_path, with_socket};

/// Connects to one of a program's services, given the service's name.
pub(crate) type ServiceConnector =
    Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<UnixStream>> + Send + Sync>;

pub(crate) struct ProcessHandle {
    /// The other end of a worker's standard input.
    pub stdio: Option<UnixStream>,
    /// The process from which all of the program's descend. `None` in a virtual machine.
    pub first_process: Option<u32>,
    /// The connections that the program makes to services, each with the name of the service that it wants.
    pub calls: BoxStream<'static, (String, UnixStream)>,
    pub connector: ServiceConnector,
    /// Resolves when the program has ended. Dropping it kills the program.
    pub exit: BoxFuture<'static, Exit>,
}

/// Listens on the socket `uses/NAME` in the program's home, for each service that it uses.
pub(super) fn listen_for_calls(
    home: &Path,
    services: &[String],
) -> io::Result<BoxStream<'static, (String, UnixStream)>> {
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
pub(super) fn connector(home: PathBuf) -> ServiceConnector {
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
