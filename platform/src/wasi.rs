//! WASI. A program is one thread inside its worker, which holds it to its limits and serves its calls.

pub(crate) mod calls {
    use std::{io, path::Path};

    use crate::calls::WASI_DESCRIPTOR;

    #[repr(C)]
    struct Slice(*const u8, usize);

    // These are standard imports, so that the program also loads in runtimes other than Covey's.
    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        fn sock_send(socket: u32, slices: *const Slice, count: usize, flags: u32, sent: *mut usize) -> i32;
        fn sock_recv(
            socket: u32,
            slices: *const Slice,
            count: usize,
            flags: u32,
            received: *mut usize,
            received_flags: *mut u16,
        ) -> i32;
    }

    fn check(code: i32) -> io::Result<()> {
        if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
    }

    pub fn call(_: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
        // The worker gives the length of its reply in the place of the count that was sent.
        let mut length = 0;
        // SAFETY: the pointers outlive the call, and the slice is only read.
        check(unsafe {
            sock_send(WASI_DESCRIPTOR, &Slice(request.as_ptr(), request.len()), 1, 0, &mut length)
        })?;
        let mut reply = vec![0; length];
        if length > 0 {
            let slice = Slice(reply.as_mut_ptr(), length);
            // SAFETY: the pointers outlive the call, and the slice covers only the vector.
            check(unsafe { sock_recv(WASI_DESCRIPTOR, &slice, 1, 0, &mut length, &mut 0) })?;
        }
        Ok(reply)
    }
}

pub(crate) mod process {
    use std::{
        io,
        sync::LazyLock,
        time::{Duration, Instant},
    };

    pub fn become_worker() -> io::Result<()> {
        Ok(())
    }

    pub fn limit_memory(_: u64) {}

    pub fn lower_priority() {}

    /// WASI has no clock of processor time, so this is the time since the first call.
    pub fn thread_cpu_time() -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

pub(crate) mod stream {
    use std::io;

    pub type Stream = std::fs::File;

    pub fn from_stdin() -> io::Result<Stream> {
        Err(io::Error::other("in WASI, only a search made with covey_sdk::split can be an application"))
    }
}
