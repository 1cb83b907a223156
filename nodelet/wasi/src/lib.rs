//! Runs WebAssembly programs of WASI preview 1 with Wasmtime.
//!
//! A program runs on the calling thread. It can reach only the folders that it is given, and what its [`Host`]
//! answers. It is interrupted many times a second, even in a loop or asleep, so that its host can stop it.

mod imports;
mod output;
mod state;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use covey_core::Digest;
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep},
};
use wasmtime::{Config, Engine, InstancePre, Module, Store, Trap};
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtxBuilder, WasiView, cli::InputFile};

use self::{
    output::Output,
    state::{OverLimit, Request, State},
};

/// How often a program is interrupted, and its host asked whether it may go on.
const TICK: Duration = Duration::from_millis(20);
/// As much as a native program's first thread has. The second figure adds room for Wasmtime's own calls.
const STACK_BYTES: (usize, usize) = (8 << 20, 9 << 20);

/// All programs in a process share its own limit.
const MAX_OPEN_FILES: usize = 1024;

/// What a program is started with.
#[derive(Default)]
pub struct Setting {
    /// The first is the program's name.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Each folder of the machine's that it may read and write, and its path for the program.
    pub folders: Vec<(PathBuf, &'static str)>,
    pub stdin: Option<File>,
    pub memory_limit: Option<u64>,
}

/// Takes a piece of standard output (0) or of standard error (1). After an error, the program's writes fail.
pub type Printer = Arc<dyn Fn(usize, &[u8]) -> io::Result<()> + Send + Sync>;

/// What a running program can ask for. The program waits meanwhile.
pub trait Host {
    /// Answers a call of the SDK's.
    fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>>;

    /// For programs without the SDK, which import `covey.checkpoint`. Returns whether that has worked.
    fn checkpoint(&mut self) -> bool {
        false
    }

    /// `memory` is the bytes that the program has.
    fn may_go_on(&mut self, _memory: u64) -> bool {
        true
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    /// It did what WebAssembly forbids, or aborted. The text names that.
    Trap(String),
    OverMemoryLimit,
    /// Its host did not let it go on.
    Stopped,
}

#[derive(Debug)]
pub struct Ending {
    pub exit: Exit,
    /// With the request that passed the limit, if one did.
    pub peak_memory: u64,
}

fn failure(error: wasmtime::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

/// Turns WebAssembly into this machine's code.
pub struct Compiler(Engine);

impl Compiler {
    pub fn new() -> io::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).max_wasm_stack(STACK_BYTES.0).async_stack_size(STACK_BYTES.1);
        Engine::new(&config).map(Self).map_err(failure)
    }

    /// Names the compiled form of a file. It differs between releases of Wasmtime, and between processors.
    pub fn cache_key(&self, file: Digest) -> Digest {
        let mut settings = DefaultHasher::new();
        self.0.precompile_compatibility_hash().hash(&mut settings);
        Digest::of(&[&file.0[..], &settings.finish().to_be_bytes()].concat())
    }

    /// Also returns the compiled form, for [`Self::load`].
    pub fn compile(&self, file: &[u8]) -> io::Result<(Program, Vec<u8>)> {
        let module = Module::from_binary(&self.0, file).map_err(failure)?;
        Ok((Program::new(&module)?, module.serialize().map_err(failure)?))
    }

    /// The compiled form is run as it is, outside any sandbox of Wasmtime's. So it must come from a place that only
    /// [`Self::compile`] fills, and that checks what it gives back against a digest.
    pub fn load(&self, compiled: &[u8]) -> io::Result<Program> {
        // SAFETY: see above. Wasmtime itself refuses code from another release, or for another processor.
        Program::new(&unsafe { Module::deserialize(&self.0, compiled) }.map_err(failure)?)
    }
}

/// Many threads can run it at once, each with a memory of its own.
pub struct Program {
    linked: InstancePre<State>,
    runtime: Runtime,
}

impl Program {
    fn new(module: &Module) -> io::Result<Self> {
        let linked =
            imports::linker(module.engine()).and_then(|it| it.instantiate_pre(module)).map_err(failure)?;
        let (runtime, engine) =
            (Builder::new_multi_thread().worker_threads(1).enable_time().build()?, module.engine().clone());
        runtime.spawn(async move {
            loop {
                sleep(TICK).await;
                engine.increment_epoch();
            }
        });
        Ok(Self { linked, runtime })
    }

    /// Fails only if the program cannot be started.
    pub fn run(&self, setting: Setting, printer: Printer, host: &mut dyn Host) -> io::Result<Ending> {
        let mut wasi = WasiCtxBuilder::new();
        wasi.args(&setting.args).envs(&setting.env);
        wasi.stdout(Output::new(0, printer.clone())).stderr(Output::new(1, printer));
        if let Some(file) = setting.stdin {
            wasi.stdin(InputFile::new(file));
        }
        for (folder, seen_as) in &setting.folders {
            wasi.preopened_dir(folder, seen_as, FsPerms::ReadWrite).map_err(failure)?;
        }
        let (sender, requests) = mpsc::channel(1);
        let mut wasi = wasi.build_p1();
        wasi.ctx().table.set_max_capacity(MAX_OPEN_FILES);
        let state = State::new(wasi, setting.memory_limit, sender);
        let (memory, mut store) = (state.memory.clone(), Store::new(self.linked.module().engine(), state));
        store.limiter(|state| state);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        let exit = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = serve(requests, host, || memory.load(Relaxed)) => Exit::Stopped,
                outcome = self.start(&mut store) => outcome.map_or_else(classify, |()| Exit::Code(0)),
            }
        });
        Ok(Ending { exit, peak_memory: memory.load(Relaxed) })
    }

    async fn start(&self, store: &mut Store<State>) -> wasmtime::Result<()> {
        let instance = self.linked.instantiate_async(&mut *store).await?;
        instance.get_typed_func::<(), ()>(&mut *store, "_start")?.call_async(store, ()).await
    }
}

/// Returns once the host does not let the program go on.
async fn serve(mut requests: mpsc::Receiver<Request>, host: &mut dyn Host, memory: impl Fn() -> u64) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while host.may_go_on(memory()) {
        tokio::select! {
            _ = ticks.tick() => {}
            Some(request) = requests.recv() => match request {
                Request::Call(request, reply) => _ = reply.send(host.call(request)),
                Request::Checkpoint(reply) => _ = reply.send(host.checkpoint()),
            }
        }
    }
}

fn classify(error: wasmtime::Error) -> Exit {
    if let Some(I32Exit(code)) = error.downcast_ref() {
        Exit::Code(*code)
    } else if error.is::<OverLimit>() {
        Exit::OverMemoryLimit
    } else {
        Exit::Trap(
            error.downcast_ref::<Trap>().map_or_else(|| error.root_cause().to_string(), Trap::to_string),
        )
    }
}
