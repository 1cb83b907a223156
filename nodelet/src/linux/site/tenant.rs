//! The handle on a running program, wherever it runs.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use tokio::net::{UnixListener, UnixStream};

use crate::linux::{short_path, with_socket};

/// Connects to one of a program's services.
pub(crate) type Doorway = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<UnixStream>> + Send + Sync>;

pub(crate) struct Tenant {
    /// The other end of a worker's standard input.
    pub stdio: Option<UnixStream>,
    /// `None` in a virtual machine.
    pub first_process: Option<u32>,
    /// Its calls of other services, each with the name that it asked for.
    pub calls: BoxStream<'static, (String, UnixStream)>,
    pub doorway: Doorway,
    /// Says how it ended. Dropping this kills it.
    pub end: BoxFuture<'static, String>,
}

/// Listens at `uses/NAME` for each service.
pub(super) fn listen(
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

/// Connects to `provides/NAME`.
pub(super) fn doorway(home: PathBuf) -> Doorway {
    Arc::new(move |service| {
        let home = home.clone();
        Box::pin(async move {
            // A link there could lead the nodelet to a socket of the owner's.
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
