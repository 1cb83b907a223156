//! The handle on a running program, whether it runs on the peer itself or in a virtual machine.

use std::{io, sync::Arc};

use covey_platform::stream::AsyncStream;
use covey_sdk::exit::Exit;
use futures::{future::BoxFuture, stream::BoxStream};

/// The connections that a program makes to services, each with the name of the service that it wants.
pub(crate) type Calls = BoxStream<'static, (String, AsyncStream)>;

/// Connects to one of a program's services, given the service's name.
pub type ServiceConnector = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<AsyncStream>> + Send + Sync>;

pub struct ProcessHandle {
    /// The other end of a worker's standard input.
    pub stdio: Option<AsyncStream>,
    /// The process from which all of the program's descend. `None` in a virtual machine.
    pub first_process: Option<u32>,
    pub calls: Calls,
    pub connector: ServiceConnector,
    /// Resolves when the program has ended. Dropping it kills the program.
    pub exit: BoxFuture<'static, Exit>,
}
